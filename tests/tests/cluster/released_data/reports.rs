//! Compares today's answers with those that the release gave for the same data.

use std::fs;

use berth_tests::Cluster;
use serde::Deserialize;
use serde_json::Value;

use super::fixture;

/// What depends on when, where and by which binary the data is opened. Each is a command and the
/// keys that lead into its answer, where an item of a list goes by its `name`, or by `*` for any.
const UNSTABLE: [&str; 15] = [
    "*/version",
    "node floor/at_floor",
    "node floor/upgraded",
    "status/nodes/s1",
    // These are kept in the cluster's own time, which stands still while no server runs.
    "reservation list/items/*/expires_at",
    "reservation list/items/*/expires_in_millis",
    "status/queue/*/since",
    "status/workloads/*/*/*/up_since",
    "status/workloads/*/expires_at",
    "status/workloads/*/stopped/at",
    "status/workloads/*/stopped_at",
    // The schedules are due on each 29 February, and a run that was missed is launched.
    "status/nodes/w1/used",
    "status/workloads/schedule",
    "status/workloads/standby/scheduled",
    "status/workloads/standby/instances/*/resources",
];

/// Opening the data adds to these lists.
const GROWING: [&str; 2] = ["events", "audit/items"];

#[derive(Deserialize)]
pub struct Report {
    pub command: String,
    pub output: Value,
}

pub fn read(file: &str) -> Vec<Report> {
    let text = fs::read_to_string(fixture(file)).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Asks again each of the release's commands that is chosen. An answer may have gained fields.
#[track_caller]
pub fn assert_same_answers(cluster: &Cluster, is_chosen: impl Fn(&str) -> bool) {
    let mut reports = read("reports.jsonl");
    reports.retain(|report| is_chosen(&report.command));
    assert!(!reports.is_empty());
    let compare = |Report { command, output }: &Report| {
        let printed = cluster.run_line(&format!("{command} --json")).ok();
        let today = match output {
            Value::Array(_) => printed
                .stdout
                .lines()
                .map(|it| serde_json::from_str::<Value>(it).unwrap())
                .collect(),
            _ => printed.json(),
        };
        differences(&[command], output, &today)
    };
    let found = Vec::from_iter(reports.iter().flat_map(compare));
    assert!(found.is_empty(), "{}", found.join("\n"));
}

fn differences(path: &[&str], released: &Value, today: &Value) -> Vec<String> {
    let is_here = |pattern: &&str| {
        let steps = Vec::from_iter(pattern.split('/'));
        steps.len() == path.len() && steps.iter().zip(path).all(|(a, b)| *a == "*" || a == b)
    };
    let below = |step, released, today| differences(&[path, &[step]].concat(), released, today);
    match (released, today) {
        _ if UNSTABLE.iter().any(is_here) => Vec::new(),
        (Value::Object(old), Value::Object(_)) => {
            old.iter().flat_map(|(key, value)| below(key.as_str(), value, &today[key])).collect()
        }
        (Value::Array(old), Value::Array(new))
            if new.len() == old.len() || (new.len() > old.len() && GROWING.iter().any(is_here)) =>
        {
            let pairs = old.iter().zip(new);
            pairs
                .flat_map(|(old, new)| below(old["name"].as_str().unwrap_or("-"), old, new))
                .collect()
        }
        _ if released == today => Vec::new(),
        _ => vec![format!("{}: it was {released}, and is {today}", path.join("/"))],
    }
}

#[test]
fn an_answer_may_gain_a_field_and_may_lose_or_change_nothing() {
    let released = serde_json::json!({ "items": [{ "name": "a", "version": 2 }], "version": 7 });
    let count = |today: &str| differences(&["list"], &released, &today.parse().unwrap()).len();
    assert_eq!(count(r#"{ "items": [{ "name": "a", "version": 2, "new": 1 }], "version": 9 }"#), 0);
    assert_eq!(count(r#"{ "items": [{ "name": "a", "version": 3 }] }"#), 1);
    assert_eq!(count(r#"{ "items": [{ "name": "a" }] }"#), 1);
    assert_eq!(count(r#"{ "items": [] }"#), 1);
    assert_eq!(count(r#"{ "items": [{ "name": "a", "version": 2 }, { "name": "b" }] }"#), 1);
}
