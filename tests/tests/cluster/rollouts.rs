//! New revisions: those that fail and are rolled back, and those made by `scale` and `rollback`.

use berth_tests::{Cluster, Terminal};
use serde_json::{Value, json};

use crate::{BERTH, IDLE, json, quick, script, workload};

const CRASH: &str = "echo starting; printf 'no such \\033[2Jtable\\n' >&2; exit 7";

fn version(number: u32, more: &str) -> String {
    quick("web", &format!("echo version {number} at $BERTH_EPOCH; exec sleep 300"), more)
}

fn revisions(cluster: &Cluster, field: &str) -> Value {
    let history = json(cluster, &["history", "web"]);
    history["revisions"].as_array().unwrap().iter().map(|one| one[field].clone()).collect()
}

#[test]
fn a_revision_that_exits_at_once_is_rolled_back_and_apply_shows_why() {
    let cluster = BERTH.cluster(3);
    cluster.apply(&version(1, ""));
    let output = cluster.try_apply(&script("web", CRASH, ""), &[]).exits(1);
    let output = output.says("the rollout of revision 2 failed").says("exited with code 7");
    let output = output.says("| starting").says("| no such \\u{1b}[2Jtable");
    assert!(!output.says("rolled back to revision 1, as revision 3").text().contains('\x1b'));

    let web = workload(&cluster, "web");
    assert_eq!((&web["status"], &web["revision"]), (&json!("up"), &json!(3)));
    cluster.wait_for_log("web", &format!("version 1 at {}", web["instances"][0]["epoch"]));
    assert_eq!(revisions(&cluster, "failed"), json!([false, true, false]));
    cluster.run(&["history", "web"]).ok().says("rolled back to 1").says("current, good");
    cluster.run(&["events", "web"]).ok().says("orchestration_failed").says("code 7");
}

#[test]
fn a_missing_program_or_user_leaves_the_running_instance_untouched() {
    let cluster = BERTH.cluster(1);
    cluster.apply(&version(1, ""));
    let process = || {
        let instances = workload(&cluster, "web")["instances"].take();
        (instances[0]["pid"].as_u64().unwrap(), instances[0]["epoch"].as_u64().unwrap())
    };
    let before = process();
    let missing = "[workload.web]\ncommand = ['no-such-program']";
    let answer: Value =
        cluster.try_apply(missing, &["--json"]).exits(1).says("no-such-program").json();
    assert_eq!(answer["error"]["code"], "orchestration_failed");
    assert_eq!(answer["outcomes"][0]["failure"]["stage"], "preparing");
    assert_eq!(answer["outcomes"][1]["restores"], 1);
    assert_eq!(process(), before);
    cluster.try_apply(&version(1, "user = 'no-such-user'"), &[]).exits(1).says("no-such-user");
    assert_eq!(process(), before);
}

#[test]
fn without_auto_rollback_a_failed_rollout_halts_until_rollback() {
    let cluster = BERTH.cluster(1);
    let settings = "replicas = 2\nrestarts = 0\nupdate.auto_rollback = false";
    cluster.apply(&version(1, settings));
    cluster.run(&["rollback", "web"]).exits(1).says("no earlier revision");
    cluster.try_apply(&script("web", CRASH, settings), &[]).exits(1).says("code 7");
    let web = workload(&cluster, "web");
    assert_eq!((&web["halted"], &web["observed_revision"]), (&json!(true), &json!(1)));
    cluster.run(&["status", "web"]).ok().says("halted").says("| starting");

    cluster.run(&["rollback", "web", "--to-revision", "9"]).exits(1).says("no revision 9");
    cluster.run(&["rollback", "web"]).ok().says("web: 2 of 2 running");
    assert_eq!(revisions(&cluster, "restores"), json!([null, null, 1]));
}

#[test]
fn scale_changes_the_count_within_its_range_and_restarts_nothing() {
    let cluster = BERTH.cluster(1);
    let range = "replicas = { min = 1, target = 1, max = 3 }";
    cluster.apply(&(version(1, range) + &quick("db", IDLE, "")));
    let first = workload(&cluster, "web")["instances"][0]["pid"].take();
    cluster.run(&["scale", "web", "3"]).ok().says("web: 3 of 3 running");
    let web = workload(&cluster, "web");
    assert_eq!(web["replicas"], json!({ "total": 3, "ready": 3, "available": 3, "updated": 3 }));
    assert_eq!(web["instances"][0]["pid"], first);
    cluster.run(&["scale", "web", "4"]).exits(1).says("from 1 to 3 replicas");
    cluster.run(&["scale", "web", "-1"]).exits(2);
    cluster.run(&["scale", "db", "2"]).exits(1).says("has one instance");
    cluster.run(&["rollback", "web", "--to-revision", "1"]).ok().says("web: 1 of 1 running");
    assert_eq!(revisions(&cluster, "cause"), json!(["applied", "scaled", "rolled_back"]));
}

#[test]
fn if_revision_refuses_a_stale_file_and_prune_deletes_what_plan_showed() {
    let cluster = BERTH.cluster(1);
    cluster
        .try_apply(&(version(1, "") + &quick("old", "exec sleep 304", "")), &["--if-revision", "0"])
        .ok();
    cluster.try_apply(&version(2, ""), &["--if-revision", "0"]).exits(1).says("at revision 1");
    cluster.try_apply(&version(2, ""), &["--prune", "--queue"]).exits(2).says("--prune");
    let plan = cluster.run(&["plan", "workloads.toml", "--prune"]).ok();
    plan.says("old: would be deleted (revision 1)\n  stop  slot 0 on n1");
    assert_eq!(cluster.status().workloads.len(), 2);

    let applied = cluster.try_apply(&version(2, ""), &["--if-revision", "1", "--prune"]);
    applied.ok().says("old: deleted").says("web: updated (revision 2)");
    assert_eq!(cluster.status().workloads.len(), 1);
    assert_eq!(cluster.sandbox.processes_with("sleep 304"), []);
}

#[test]
fn a_file_that_fails_once_it_has_left_the_queue_fails_apply() {
    let cluster = BERTH.cluster(1);
    cluster.apply(&quick("first", IDLE, "cpu = 3"));
    cluster.sandbox.write("late.toml", script("late", CRASH, "cpu = 3\nrestarts = 0"));
    let mut client = cluster.spawn(&["apply", "late.toml", "--queue"]);
    client.wait_to_print("in the queue");
    cluster.run(&["delete", "first"]).ok();
    client.wait().exits(1).says("exited with code 7");
}

#[test]
fn a_terminal_gets_a_bar() {
    let cluster = BERTH.cluster(1);
    cluster.sandbox.write("web.toml", script("web", IDLE, "replicas = 3"));
    let mut command = cluster.sandbox.command(&Terminal::WRAPPER);
    command.env("BERTH_CONFIG", "n1/admin.toml").env("TERM", "xterm");
    let mut terminal = Terminal::run(command.args(["apply", "web.toml"]), 24, 120);
    terminal.wait_to_show("░ web: 0 of 3 done");
    terminal.wait_to_show("web: 3 of 3 running");
    assert_eq!(terminal.wait(), Some(0));
}
