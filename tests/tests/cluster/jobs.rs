//! Jobs, schedules and syncs as the command line tells of them, and events.

use std::collections::BTreeSet;

use berth_tests::{wait_for, wait_until};
use serde_json::{Value, json};

use crate::{BERTH, IDLE, json, quick, script, workload};

#[test]
fn a_job_runs_once_for_each_start_and_a_failed_run_shows_why() {
    let cluster = BERTH.cluster(1);
    let job = script("migrate", "test ! -e locked || { echo it is locked; exit 9; }", "job = true");
    cluster.try_apply(&job, &[]).ok().says("migrate: its last run succeeded on n1");
    cluster.try_apply(&job, &[]).ok().says("unchanged");
    cluster.run(&["restart", "migrate"]).exits(1).says("is a job");
    cluster.sandbox.write("locked", "");
    cluster.run(&["start", "migrate"]).exits(1).says("code 9").says("| it is locked");
    cluster.run(&["status", "migrate"]).ok().says("down").says("code 9").says("| it is locked");
    let runs = workload(&cluster, "migrate")["job"]["runs"].take();
    let states: Vec<_> = runs.as_array().unwrap().iter().map(|run| &run["state"]).collect();
    assert_eq!(states, ["succeeded", "failed"]);
}

#[test]
fn a_schedule_runs_once_for_each_due_time_until_it_is_stopped() {
    let cluster = BERTH.cluster(1);
    let report = script("report", "true", "schedule = '* * * * * *'");
    cluster.try_apply(&report, &[]).ok().says("next run at");
    let runs = || workload(&cluster, "report")["job"]["runs"].as_array().unwrap().clone();
    wait_until("three runs", runs, |runs| runs.len() >= 3);
    cluster.run(&["stop", "report"]).ok();
    assert_eq!(workload(&cluster, "report")["job"]["next_run_at"], Value::Null);
    let runs = runs();
    let due: BTreeSet<_> = runs.iter().map(|run| run["due_at"].as_str().unwrap()).collect();
    assert_eq!(due.len(), runs.len(), "{runs:#?}");
}

#[test]
fn a_sync_that_hangs_breaches_its_rpo_and_holds_up_a_stop_unless_it_is_interrupted() {
    let cluster = BERTH.cluster(2);
    let sync = "nodes = ['n1', 'n2']
        resource.copy = { sync = ['sleep', '307'], schedule = '* * * * * *', max_delay = '2s' }";
    cluster.apply(&quick("db", IDLE, sync));
    let breached = |db: &Value| {
        let copy = &db["scheduled"][0];
        (copy["breaches"][0]["node"] == "n2" && copy["running"][0]["to"] == "n2")
            .then(|| db.clone())
    };
    let db = wait_for("a breach", || workload(&cluster, "db"), breached);
    assert_eq!((&db["status"], &db["overall"]), (&json!("up"), &json!("warn")));
    cluster
        .run(&["status", "db"])
        .ok()
        .says("running on n1 to n2")
        .says("the copy on n2 is too old");
    cluster.run(&["stop", "db", "--timeout", "1s"]).exits(1).says("waiting for its syncs");
    cluster.run(&["stop", "db", "--interrupt"]).ok();
    cluster.wait_until_no_process_has("sleep 307");
}

#[test]
fn events_are_followed_filtered_and_resumed_by_id() {
    let cluster = BERTH.cluster(1);
    cluster.run(&["events", "db"]).exits(1).says("no workload");
    cluster.apply(&(quick("db", IDLE, "") + &quick("web", IDLE, "")));
    cluster.run(&["events"]).ok().says("node n1").says("web: ");
    let mut follower = cluster.spawn(&["events", "db", "-f"]);
    follower.wait_to_print("orchestration_succeeded");
    let id = json(&cluster, &["delete", "db"])["orchestration_id"].take();
    follower.wait_to_print(&format!("orchestration {id} (deleted) succeeded"));

    let events = |flags: &[&str]| -> Vec<Value> {
        let output = cluster.run(&[&["events", "db", "--json"], flags].concat()).ok();
        output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let all = events(&[]);
    assert!(all.iter().all(|event| event["object"]["name"] == "db"), "{all:#?}");
    let up = all.iter().find(|event| event["reason"] == "instance_up").unwrap();
    assert_eq!((&up["type"], &up["reporter"]), (&json!("normal"), &json!("n1")));
    assert_eq!(events(&["--after", &all[1]["id"].to_string()]), all[2..]);
}
