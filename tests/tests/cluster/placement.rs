//! Admission, the queue, `plan` and `explain`, and moving what has been placed.

use berth_tests::{Cluster, Process};
use serde_json::{Value, json};

use crate::{BERTH, json, script};

fn sleeper(name: &str, more: &str) -> String {
    script(name, "exec sleep 300", more)
}

#[test]
fn twenty_clients_that_race_for_room_for_six_get_six_admissions_and_fourteen_refusals() {
    let cluster = BERTH.cluster(3);
    let nodes = cluster.names();
    let race = |number: usize| {
        let file = format!("w{number}.toml");
        cluster.sandbox.write(&file, sleeper(&format!("w{number}"), "cpu = 2"));
        let server = cluster.address(&nodes[number % nodes.len()]).to_string();
        cluster.spawn(&["apply", &file, "--json", "--addr", &server])
    };
    let clients: Vec<_> = (0..20).map(race).collect();
    let (admitted, refused): (Vec<_>, Vec<_>) =
        clients.into_iter().map(Process::wait).partition(|output| output.code == Some(0));
    assert_eq!((admitted.len(), refused.len()), (6, 14), "{refused:#?}");
    for output in refused {
        let output = output.exits(1).says("short of 2 cpu").says("--queue");
        assert_eq!(output.json::<Value>()["error"]["code"], "full");
    }
    let status = cluster.status();
    let mut running: Vec<_> =
        status.workloads.iter().flat_map(|workload| status.running_on(&workload.name)).collect();
    running.sort();
    assert_eq!(running, ["n1", "n1", "n2", "n2", "n3", "n3"]);
    assert_eq!(status.workloads.len(), 6);
}

#[test]
fn the_queue_says_why_it_waits_and_admits_by_priority_once_room_is_freed() {
    let cluster = BERTH.cluster(1);
    cluster.apply(&sleeper("first", "cpu = 3"));
    cluster.try_apply(&sleeper("huge", "cpu = 5"), &["--queue"]).exits(1).says("never fit");
    let queue = |name: &str, more: &str| {
        cluster.sandbox.write(name, sleeper(name, more));
        let mut client = cluster.spawn(&["apply", name, "--queue"]);
        client.wait_to_print("short of 2 cpu");
        client
    };
    let (early, urgent) = (queue("early", "cpu = 3"), queue("urgent", "cpu = 3\npriority = 5"));
    let waiting = &json(&cluster, &["status", "early"])["queue"][0];
    assert_eq!((&waiting["position"], &waiting["reason"]["code"]), (&json!(2), &json!("full")));
    cluster.run(&["start", "early"]).exits(1).says("only queued");
    cluster.run(&["explain", "early"]).ok().says("short of 2 cpu");

    cluster.run(&["stop", "first"]).ok().says("first: stopped");
    urgent.wait().ok().says("urgent: 1 of 1 running");
    cluster.run(&["delete", "early"]).ok();
    early.wait().exits(1).says("took it out of the queue");
    assert_eq!(json(&cluster, &["status"])["queue"], json!([]));

    cluster.try_apply(&sleeper("first", "cpu = 1"), &[]).ok().says("berth start first");
    let id = json(&cluster, &["status", "first"])["workloads"][0]["id"].to_string();
    cluster.run(&["start", &id]).ok().says("first: 1 of 1 running");
}

#[test]
fn plan_and_explain_tell_what_apply_and_a_loss_would_do_and_change_nothing() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    for (name, zone) in [("n1", "zone=a"), ("n2", "zone=b"), ("n3", "zone=b")] {
        cluster.add(name, &["--label", zone]);
    }
    cluster.wait_until_healthy();
    cluster.sandbox.write("web.toml", sleeper("web", "replicas = 2\ncpu = 3"));
    let starts = json(&cluster, &["plan", "web.toml"])["workloads"][0]["starts"].take();
    assert!(cluster.status().workloads.is_empty());
    let applied = json(&cluster, &["apply", "web.toml"])["workloads"][0]["instances"].take();
    let nodes = |seats: &Value| [0, 1].map(|slot| seats[slot]["node"].as_str().unwrap().to_owned());
    assert_eq!(nodes(&starts), nodes(&applied));

    let loss = |without| json(&cluster, &["plan", "--without", without])["loss"].take();
    let (one, two) = (loss("n1"), loss("zone=b"));
    assert_eq!(
        (&one["instances"][0]["fate"], &one["keeps_quorum"]),
        (&json!("moves"), &json!(true))
    );
    assert_eq!(
        (&two["instances"][0]["fate"], &two["keeps_quorum"]),
        (&json!("waits"), &json!(false))
    );
    cluster.run(&["plan", "--without", "n9"]).exits(1).says("no node n9");
    cluster.run(&["plan", "--without", "zone=c"]).exits(1).says("zone=c");

    cluster.sandbox.write("web.toml", sleeper("web", "replicas = 1\ncpu = 3"));
    cluster.run(&["plan", "web.toml"]).ok().says("~ replicas = 2 -> 1").says("stop  slot 1");
    cluster.sandbox.write("db.toml", sleeper("db", "cpu = 2\nnode_labels = { zone = 'a' }"));
    cluster.run(&["plan", "db.toml"]).exits(1).says("+ cpu = 2").says("short of 1 cpu");
    let explained = json(&cluster, &["explain", "--file", "db.toml"]);
    let first = |node: usize| &explained["workloads"][0]["nodes"][node]["objections"][0];
    assert_eq!((&first(0)["rule"], &first(0)["short_by"]), (&json!("cpu"), &json!(1000)));
    assert_eq!(first(1)["rule"], "label");
    assert_eq!(cluster.status().running_on("web").len(), 2);
}

#[test]
fn an_orphan_that_was_reassigned_is_not_taken_back_until_giveback() {
    let mut cluster = BERTH.cluster(3);
    cluster.apply(&script("job", "exec sleep 302", "orchestrate = 'start'\nnodes = ['n2', 'n3']"));
    cluster.kill("n2");
    cluster.wait_until("an orphan", |status| status.workloads[0].instances[0].state == "orphaned");
    let orphan = json(&cluster, &["status", "job"])["workloads"][0]["instances"][0].take();
    assert_eq!(orphan["orphaned"]["previous_owner"], "n2");
    cluster.run(&["apply", "workloads.toml"]).ok().says("an orphan of n2");

    cluster.run(&["switch", "job", "--to", "n1"]).exits(1).says("is not in `nodes`");
    cluster.run(&["switch", "job"]).ok().says("slot 0 moves from n2 to n3");
    cluster.start("n2");
    let status = cluster.wait_until("n2 to give it up", |status| {
        status.node_is("n2", "ready") && status.workloads[0].instances.len() == 1
    });
    assert_eq!(status.running_on("job"), ["n3"]);
    let processes = cluster.sandbox.processes();
    assert_eq!(processes.iter().filter(|(_, line)| line.contains("sleep 302")).count(), 1);

    cluster.run(&["giveback", "job"]).ok();
    assert_eq!(cluster.status().running_on("job"), ["n2"]);
    cluster.run(&["giveback", "job"]).ok().says("nothing to move");
}

#[test]
fn stop_and_delete_warn_of_an_orphan_and_do_not_wait_for_it() {
    let mut cluster = BERTH.cluster(1);
    cluster.add("worker", &["--role", "worker"]);
    cluster.apply(&sleeper("job", "orchestrate = 'no'\nnodes = ['worker']"));
    cluster.kill("worker");
    cluster.wait_until("its loss", |status| status.node_is("worker", "lost"));
    for command in ["stop", "delete"] {
        cluster.run(&[command, "job"]).ok().says("worker is lost, and it may run there");
    }
}

#[test]
fn the_policy_none_waits_for_a_switch_and_apply_does_not() {
    let cluster = BERTH.cluster(1);
    cluster.try_apply(&sleeper("db", "policy = 'none'"), &[]).ok().says("berth switch --to");
    assert!(cluster.status().running_on("db").is_empty());
    cluster.run(&["switch", "db", "--to", "n1"]).ok();
    assert_eq!(cluster.status().running_on("db"), ["n1"]);
}

#[test]
fn a_reservation_holds_room_until_it_is_promoted_and_an_expired_one_holds_nothing() {
    let cluster = BERTH.cluster(1);
    cluster.sandbox.write("job.toml", sleeper("job", "cpu = 3") + &sleeper("aide", ""));
    let held = json(&cluster, &["reserve", "job.toml", "--ttl", "1h", "--node", "n1"]);
    assert_eq!((&held["name"], &held["places"][1]["node"]), (&json!("job"), &json!("n1")));
    cluster.try_apply(&sleeper("rival", "cpu = 3"), &[]).exits(1).says("no room now");
    cluster.run(&["explain", "job"]).ok().says("1 of 1 nodes could take it");
    cluster.run(&["status", "aide"]).exits(1).says("only reserved");
    cluster.run(&["reservation", "list"]).ok().says("aide, job");

    cluster.run(&["reservation", "renew", "job", "--ttl", "1s"]).ok();
    let listed = || json(&cluster, &["reservation", "list"]);
    berth_tests::wait_until("its expiry", listed, |list| list["items"] == json!([]));
    cluster.run(&["reservation", "promote", "job"]).exits(1).says("expired");
    assert_eq!(json(&cluster, &["status"])["nodes"][0]["used"]["cpu_millis"], 0);

    cluster.run(&["reserve", "job.toml", "--name", "spare"]).ok();
    cluster.run(&["reservation", "cancel", "spare"]).ok().says("spare: cancelled");
    let id = json(&cluster, &["reserve", "job.toml"])["id"].to_string();
    cluster.run(&["reservation", "promote", &id]).ok().says("job: 1 of 1 running on n1");
    cluster.run(&["reservation", "cancel", "job"]).ok().says("no such reservation");
}

#[test]
fn a_sandbox_is_only_ever_created_and_ends_in_its_time() {
    let cluster = BERTH.cluster(1);
    let create = |flags: &[&str]| {
        cluster.run(&[&["sandbox", "create", "--json"], flags, &["--", "sleep", "303"]].concat())
    };
    let made: Value = create(&["--max-age", "1h"]).ok().json();
    assert_eq!((&made["ready"], &made["urls"]), (&json!(true), &json!([])));
    let name = made["name"].as_str().unwrap();
    create(&["--name", name]).exits(1).says("workload_exists");
    create(&["--gpus", "1.5"]).exits(2).says("gpus");
    let extended = json(&cluster, &["sandbox", "extend", name, "10m"]);
    assert!(extended["expires_at"].as_str() > made["expires_at"].as_str());
    cluster.run(&["sandbox", "touch", name]).ok();
    cluster.run(&["delete", name]).ok();

    create(&["--detach", "--name", "idle", "--idle-timeout", "2s"]).ok();
    create(&["--detach", "--max-age", "2s", "--on-expiry", "delete"]).ok();
    cluster.wait_until(
        "both to end",
        |status| matches!(&status.workloads[..], [only] if only.instances.is_empty()),
    );
    assert_eq!(json(&cluster, &["status", "idle"])["workloads"][0]["stopped"]["reason"], "idle");
    cluster.wait_until_no_process_has("sleep 303");
}
