//! Admission, the queue, `plan` and `explain`.

use berth_tests::{Cluster, Process};
use serde_json::{Value, json};

use crate::{BERTH, json, sleeper};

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
fn the_policy_none_waits_for_a_switch_and_apply_does_not() {
    let cluster = BERTH.cluster(1);
    cluster.try_apply(&sleeper("db", "policy = 'none'"), &[]).ok().says("berth switch --to");
    assert!(cluster.status().running_on("db").is_empty());
    cluster.run(&["switch", "db", "--to", "n1"]).ok();
    assert_eq!(cluster.status().running_on("db"), ["n1"]);
}
