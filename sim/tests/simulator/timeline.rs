use std::process::Command;

use berth_sim::{Rule, Run, Violation};

use crate::{load, scenarios_dir};

const FAILOVER: &str = r#"
[cluster]
workers = 2

[workload.db]
nodes = ["n4", "n5"]

[workload.web]
replicas = 1
nodes = ["n5"]

[[step]]
at = "0s"
apply = ["db", "web"]

[[step]]
at = "1s"
power_off = "n4"
for = "9s"

[[step]]
at = "11s"
promote = "nothing"
"#;

fn run(scenario: &str) -> Run {
    berth_sim::run(scenario.parse().unwrap())
}

/// The hover text of each bar of this class in this lane.
fn bars<'a>(page: &'a str, lane: &str, class: &str) -> Vec<&'a str> {
    let mut lanes = page.split("<g id=\"");
    let lane = lanes.find(|text| text.starts_with(&format!("{lane}\""))).expect(lane);
    let opening = format!("<g class=\"{class}\"><title>");
    lane.split(&opening).skip(1).map(|bar| bar.split_once("</title>").unwrap().0).collect()
}

fn span(bar: &str) -> (f64, f64) {
    let (from, to) = bar.split_once("s\n").unwrap().0.split_once("s to ").unwrap();
    (from.parse().unwrap(), to.parse().unwrap())
}

#[test]
fn a_failover_is_drawn_in_the_lanes_of_its_nodes() {
    let page = run(FAILOVER).timeline("the command");
    assert!(page.contains("<h1>Seed 0 passed</h1>") && page.contains("<code>the command</code>"));
    assert!(bars(&page, "n1", "leader")[0].contains("leads in term"));

    let [fault] = bars(&page, "n4", "fault")[..] else { panic!("one fault") };
    let (from, to) = span(fault);
    assert!(
        fault.contains("power_off") && (from - 1.0).abs() + (to - 10.0).abs() < 0.01,
        "{fault}"
    );
    assert_eq!(span(bars(&page, "n4", "down")[0]), (from, to));
    assert_eq!(span(bars(&page, "n4", "lease")[0]).1, from);
    assert_eq!(bars(&page, "n4", "expiry").len(), 1);
    assert!(bars(&page, "n5", "fault").is_empty());

    let (old, new) = (bars(&page, "n4", "fenced")[0], bars(&page, "n5", "fenced")[0]);
    assert!(old.contains("db[0] epoch") && old.ends_with("gone: the power is off"), "{old}");
    assert!(span(old).1 == from && span(new).0 > from, "{new}");
    assert!(bars(&page, "n5", "unfenced")[0].contains("web[0] epoch"));

    assert!(bars(&page, "clients", "ok")[0].contains("apply"));
    assert!(bars(&page, "clients", "refused")[0].contains("promote"));
    assert!(!page.contains("class=\"violation\""));
}

#[test]
fn a_violation_is_shown_with_the_instances_that_it_names() {
    let run = berth_sim::run(load(&scenarios_dir().join("broken/one_copy.toml")));
    let (page, violation) = (run.timeline(""), run.violation.unwrap());
    assert!(page.contains("broke one_copy</h1>") && page.contains("<g class=\"violation\">"));
    assert!(page.contains(&violation.detail));
    let [old, new] = ["n4", "n5"].map(|node| bars(&page, node, "culprit").len());
    assert_eq!((old, new), (1, 1));
    assert!(bars(&page, "n4", "sabotage")[0].contains("deaf_keeper"));
}

#[test]
fn text_stays_text_and_the_page_loads_nothing() {
    let markup = "</title></svg><script>alert(1)</script><img src=x>&amp;";
    let mut run = run(&format!(
        "[[step]]\nat = '0s'\nrot_disk = {{ node = 'n1', find = '{markup}', replace = '{markup}' }}"
    ));
    run.violation = Some(Violation { rule: Rule::Sanity, detail: markup.to_owned() });
    let page = run.timeline(markup);
    let escaped = "&lt;script&gt;alert(1)&lt;/script&gt;&lt;img src=x&gt;&amp;amp;";
    assert!(bars(&page, "n1", "sabotage")[0].contains(escaped));
    for forbidden in ["<script", "<img", "<link", "href", "url(", "@import"] {
        assert!(!page.contains(forbidden), "{forbidden}");
    }
}

#[test]
fn a_long_silence_is_folded_and_has_no_ticks() {
    let page = run("[[step]]\nat = '100s'\nread = 'stale'").timeline("");
    assert_eq!(page.matches("<g class=\"fold\">").count(), 1);
    assert!(page.contains(">0s</text>") && page.contains(">100s</text>"));
    assert!(!page.contains(">50s</text>"));
}

#[test]
fn the_page_is_written_whether_the_run_passes_or_fails() {
    let directory = tempfile::tempdir().unwrap();
    let sim = |arguments: &[&str], out: &str| {
        let out = directory.path().join(out);
        let mut command = Command::new(env!("CARGO_BIN_EXE_berth-sim"));
        command.current_dir(scenarios_dir()).args(arguments).arg("--timeline").arg(&out);
        let status = command.output().unwrap().status;
        (status.code().unwrap(), std::fs::read_to_string(out).unwrap_or_default())
    };
    let (code, page) = sim(&["replay", "1", "--json"], "passes.html");
    assert!(code == 0 && page.contains("<code>cargo sim replay 1</code>"));
    let (code, page) = sim(&["run", "broken/one_copy.toml"], "fails.html");
    assert!(code == 1 && page.contains("<code>cargo sim run broken/one_copy.toml --seed 0</code>"));
    assert_eq!(sim(&["replay", "1"], "no/such/directory.html").0, 2);
}
