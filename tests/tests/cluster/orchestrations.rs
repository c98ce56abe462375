//! Each command that asks for an orchestration: what it does, and when it is refused.

use std::fs;

use berth_tests::{Cluster, Pid, Signal, Witness, require_namespaces, wait_for};
use serde_json::json;

use crate::{BERTH, IDLE, QUICK, json, quick, workload};

/// It is healthy only once the test has written the file `open`.
const GATED: &str = "health = { command = ['test', '-e', 'open'], interval = '100ms' }";

/// What the workloads have appended to `trace` since the last call.
fn take_trace(cluster: &Cluster) -> String {
    let trace = fs::read_to_string(cluster.sandbox.path("trace")).unwrap_or_default();
    cluster.sandbox.write("trace", "");
    trace.lines().collect::<Vec<_>>().join(", ")
}

/// It takes a while to be healthy and to stop, so that a relative that does not wait shows.
fn traced(name: &str, more: &str) -> String {
    let program = format!(
        "trap 'echo {name} stops >> trace; sleep 0.3; rm {name}.up; echo {name} down >> trace; exit' TERM
        echo {name} starts >> trace; sleep 0.3; echo {name} up >> trace; touch {name}.up
        while :; do sleep 0.05; done"
    );
    quick(name, &program, &format!("health.command = ['test', '-e', '{name}.up']\n{more}"))
}

fn pids(cluster: &Cluster, name: &str) -> Vec<i32> {
    let instances = workload(cluster, name)["instances"].take();
    let pids = instances.as_array().unwrap().iter().filter_map(|one| one["pid"].as_i64());
    pids.map(|pid| pid as i32).collect()
}

fn kill_sleeper(cluster: &Cluster, command: &str) {
    let ours = |all: &Vec<(Pid, String)>| Some(all.iter().find(|(_, is)| is.trim() == command)?.0);
    cluster.sandbox.signal(wait_for(command, || cluster.sandbox.processes(), ours), Signal::KILL);
}

#[test]
fn parents_start_first_and_stop_last() {
    let cluster = BERTH.cluster(1);
    cluster.apply(&(traced("app", "parents = ['db']") + &traced("db", "")));
    assert_eq!(take_trace(&cluster), "db starts, db up, app starts, app up");
    cluster.run(&["status", "app"]).ok().says("db is up");

    cluster.run(&["stop", "db", "--timeout", "1s"]).exits(1).says("waiting for its child app");
    cluster.run(&["stop", "db", "--recursive"]).ok().says("db: stopped").says("app: stopped");
    assert_eq!(take_trace(&cluster), "app stops, app down, db stops, db down");
    assert!(workload(&cluster, "db")["stopped_at"].is_string());
    cluster.run(&["restart", "db"]).exits(1).says("is stopped");

    cluster.run(&["start", "app", "--detach"]).ok().says("is under way");
    cluster.run(&["status", "app"]).ok().says("waiting for its parent db");
    let started = json(&cluster, &["start", "app", "--recursive"]);
    assert_eq!(started["orchestration_ids"].as_array().unwrap().len(), 2);
    assert_eq!(take_trace(&cluster), "db starts, db up, app starts, app up");
}

#[test]
fn apply_does_not_wait_for_the_child_of_a_parent_that_failed() {
    let cluster = BERTH.cluster(1);
    let file = traced("app", "parents = ['db']")
        + &quick("db", "exit 4", "restarts = 0\nhealth.command = ['false']");
    let output = cluster.try_apply(&file, &[]).exits(1).says("db: the start failed");
    output.says("app: the start goes on: waiting for its parent db");
    assert_eq!(take_trace(&cluster), "");
}

#[test]
fn a_busy_workload_refuses_another_request_until_it_is_aborted() {
    let cluster = BERTH.cluster(1);
    cluster.sandbox.write("db.toml", quick("db", IDLE, GATED));
    let mut apply = cluster.spawn(&["apply", "db.toml"]);
    apply.wait_to_print("slot 0 on n1 is starting");
    let running = workload(&cluster, "db")["orchestration"].take();
    assert_eq!(
        (&running["goal"], &running["progress"]["awaits"]),
        (&json!("started"), &json!("slot"))
    );
    for command in ["stop", "restart", "freeze", "provision", "giveback"] {
        cluster
            .run(&[command, "db"])
            .exits(1)
            .says(&format!("busy with orchestration {}", running["id"]));
    }
    cluster.run(&["abort", "db"]).ok().says("was aborted");
    apply.wait().exits(1).says("the start was aborted");
    cluster.run(&["abort", "db"]).exits(1).says("no orchestration to abort");
    cluster.run(&["stop", "db"]).ok();
}

#[test]
fn a_command_follows_its_orchestration_past_the_loss_of_its_server_and_leader() {
    let mut cluster = BERTH.cluster(3);
    let leader = cluster.status().leader.unwrap();
    let home = cluster.names().into_iter().find(|name| *name != leader).unwrap();
    cluster
        .sandbox
        .write("db.toml", quick("db", IDLE, &format!("replicas = 1\nnodes = ['{home}']\n{GATED}")));
    // The next command begins with the server that answered the last.
    cluster.run(&["status", "--addr", &cluster.address(&leader).to_string()]).ok();
    let mut apply = cluster.spawn(&["apply", "db.toml"]);
    apply.wait_to_print("is starting");
    cluster.kill(&leader);
    cluster.wait_until("another leader", |status| status.leader.as_ref() != Some(&leader));
    cluster.sandbox.write("open", "");
    apply.wait().ok().says("db: 1 of 1 running");
}

#[test]
fn restart_replaces_each_instance_and_a_standby_only_with_force() {
    let cluster = BERTH.cluster(2);
    let db = format!(
        "[workload.db]\nnodes = ['n1', 'n2']\n{QUICK}\nresource.copy = {{ command = ['sleep', '300'], standby = true }}\n"
    );
    cluster.apply(&(quick("web", IDLE, "replicas = 2") + &db));
    let before = pids(&cluster, "web");
    cluster.run(&["restart", "web"]).ok().says("web: 2 of 2 running");
    let after = pids(&cluster, "web");
    assert!(after.len() == 2 && after.iter().all(|pid| !before.contains(pid)), "{after:?}");

    let standby = || workload(&cluster, "db")["standbys"][1].take();
    let before = standby();
    assert_eq!((&before["node"], &before["avail"]), (&json!("n2"), &json!("standby_up")));
    assert!(!cluster.run(&["status", "db"]).ok().says("standby  n2").text().contains("10000"));
    cluster.run(&["restart", "db"]).ok();
    assert_eq!(standby()["pid"], before["pid"]);
    cluster.run(&["restart", "db", "--force"]).ok();
    assert_ne!(standby()["pid"], before["pid"]);
}

#[test]
fn what_is_frozen_stays_down_until_it_is_unfrozen() {
    let cluster = BERTH.cluster(1);
    cluster.apply(&quick("db", "exec sleep 305", ""));
    cluster.run(&["freeze", "db", "--slot", "3"]).exits(1).says("no slot 3");
    cluster.run(&["node", "freeze", "n9"]).exits(1).says("no node n9");
    for (scope, target) in
        [(&[][..], &["db"][..]), (&[], &["db", "--slot", "0"]), (&["node"], &["n1"])]
    {
        cluster.run(&[scope, &["freeze"], target].concat()).ok().says("frozen");
        assert_eq!(workload(&cluster, "db")["instances"][0]["node_expects"], "frozen");
        kill_sleeper(&cluster, "sleep 305");
        cluster.wait_until("its exit", |status| status.running_on("db").is_empty());
        cluster.run(&["status", "db"]).ok().says("signal 9").says("berth unfreeze");
        cluster.run(&[scope, &["unfreeze"], target].concat()).ok();
        cluster.wait_until("its restart", |status| status.running_on("db") == ["n1"]);
    }
}

#[test]
fn status_tells_why_a_workload_is_down_and_clear_tries_again() {
    let cluster = BERTH.cluster(1);
    let program = "test -e mended && exec sleep 300; echo the disk is full; exit 28";
    let file = quick(
        "db",
        program,
        "restarts = 0\norchestrate = 'no'\nhealth.command = ['test', '-e', 'mended']",
    );
    cluster.try_apply(&file, &[]).exits(1).says("code 28");
    cluster.run(&["status", "db"]).ok().says("exited with code 28").says("| the disk is full");
    let status = json(&cluster, &["status", "db"]);
    assert_eq!(status["workloads"][0]["failure"]["exit"]["code"], 28);
    assert_eq!(status["last_lines"][0]["text"], "the disk is full");

    cluster.run(&["clear", "db"]).exits(1).says("code 28");
    cluster.sandbox.write("mended", "");
    cluster.run(&["clear", "db"]).ok().says("db: 1 of 1 running");
    assert_eq!(cluster.run(&["status", "db"]).ok().stdout.lines().count(), 4);
}

#[test]
fn provision_resize_unprovision_and_purge_run_the_resources_commands() {
    let cluster = BERTH.cluster(1);
    let hook = |name| {
        format!(
            "{name} = ['sh', '-c', 'echo {name} $BERTH_SIZE | tee -a trace; test ! -e broken']\n"
        )
    };
    let hooks = ["provision", "unprovision", "resize"].map(hook).concat();
    let db = format!(
        "[workload.db]\n{QUICK}\n[workload.db.resource.data]\ncommand = ['sleep', '306']\n{hooks}"
    );
    cluster.apply(&(db + &quick("plain", IDLE, "")));
    assert_eq!(workload(&cluster, "db")["provisioned"], "true");
    cluster.run(&["resize", "db", "2KiB"]).ok().says("db: resized");
    cluster.run(&["resize", "db", "lots"]).exits(2).says("lots");
    cluster.run(&["resize", "plain", "1GiB"]).exits(1).says("has a `resize` command");
    cluster.run(&["unprovision", "db"]).ok().says("db: unprovisioned");
    assert_eq!(workload(&cluster, "db")["provisioned"], "false");
    assert_eq!(take_trace(&cluster), "provision, resize 2048, unprovision");

    cluster.sandbox.write("broken", "");
    cluster.run(&["provision", "db"]).exits(1).says("exited with code 1").says("| provision");
    fs::remove_file(cluster.sandbox.path("broken")).unwrap();
    cluster.run(&["provision", "db"]).ok().says("db: provisioned");
    cluster.run(&["purge", "db"]).ok().says("db: purged");
    assert_eq!(take_trace(&cluster), "provision, provision, unprovision");
    cluster.run(&["purge", "db"]).exits(1).says("no workload");
}

#[test]
fn a_switch_and_a_giveback_never_overlap() {
    require_namespaces();
    let cluster = BERTH.cluster(3);
    let witness = Witness::new(&cluster.sandbox, "db");
    cluster.apply(&witness.toml(&format!("nodes = ['n1', 'n2', 'n3']\n{QUICK}")));
    cluster.run(&["switch", "db", "--live"]).exits(1).says("`migrate` command");
    cluster.run(&["switch", "db", "--to", "n3"]).ok().says("1 of 1 running on n3");
    cluster.run(&["giveback", "db"]).ok().says("1 of 1 running on n1");
    witness.assert_never_two_copies();
    assert_eq!(Vec::from_iter(witness.runs().into_iter().map(|run| run.node)), ["n1", "n3", "n1"]);
}

#[test]
fn a_switch_takes_replicas_to_several_nodes_and_a_live_one_migrates() {
    let cluster = BERTH.cluster(3);
    let vm = format!(
        "[workload.vm]\nnodes = ['n1', 'n2']\n{QUICK}\n[workload.vm.resource.guest]\ncommand = ['sleep', '300']
        migrate = ['sh', '-c', 'echo $BERTH_NODE to $BERTH_TARGET_NODE >> trace']\n"
    );
    cluster.apply(&(vm + &quick("web", IDLE, "replicas = 3")));
    cluster.run(&["switch", "web", "--to", "n2,n3"]).ok();
    let nodes = cluster.status().running_on("web");
    assert!(nodes.len() == 3 && !nodes.contains(&"n1".to_owned()), "{nodes:?}");
    cluster.run(&["switch", "vm", "--live"]).ok().says("1 of 1 running on n2");
    assert_eq!(take_trace(&cluster), "n1 to n2");
}
