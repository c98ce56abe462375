//! What survives when nodes stop and start again.

use berth_tests::{Cluster, Signal, Witness, require_namespaces, uptime, wait_until};

use crate::{BERTH, IDLE, PAST_A_LEASE, script};

#[test]
fn a_node_that_restarts_within_its_lease_keeps_its_instances_untouched() {
    let mut cluster = BERTH.cluster(3);
    let witness = Witness::new(&cluster.sandbox, "db");
    cluster.apply(&witness.toml(""));
    let node = witness.first_run().node;
    let before = cluster.status().workloads[0].instances.clone();
    for signal in [Signal::KILL, Signal::TERM] {
        cluster.stop(&node, signal);
        cluster.start(&node);
        witness.watch_for(PAST_A_LEASE);
        assert_eq!(witness.runs().len(), 1, "{:#?}", witness.runs());
        assert_eq!(cluster.wait_until_healthy().workloads[0].instances, before);
    }
}

#[test]
fn a_restarted_node_stops_the_whole_tree_that_it_adopted() {
    let mut cluster = BERTH.cluster(1);
    let witness = Witness::new(&cluster.sandbox, "db");
    cluster.apply(&witness.toml(""));
    witness.first_run();
    cluster.kill("n1");
    cluster.start("n1");
    cluster.wait_until_healthy();
    cluster.apply(&script("later", IDLE, ""));
    assert_eq!(cluster.sandbox.processes_with("db.witness").len(), 2);
    cluster.run(&["stop", "db"]).ok();
    assert_eq!(witness.runs().len(), 1);
    assert_eq!(cluster.sandbox.processes_with("db.witness"), []);
}

#[test]
fn a_lone_node_may_stay_away_for_longer_than_a_lease() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    // Longer than the address of a Unix socket may be.
    let name = "n".repeat(63);
    cluster.add(&name, &[]);
    let witness = Witness::new(&cluster.sandbox, "db");
    cluster.apply(&witness.toml(""));
    cluster.kill(&name);
    witness.watch_for(PAST_A_LEASE);
    cluster.start(&name);
    cluster.apply(&script("later", IDLE, ""));
    assert_eq!(cluster.status().running_on("db"), [name]);
    assert_eq!(witness.runs().len(), 1);
}

#[test]
fn killing_every_node_amid_writes_loses_nothing_acknowledged() {
    require_namespaces();
    let mut cluster = BERTH.cluster(3);
    let witness = Witness::new(&cluster.sandbox, "db");
    cluster.apply(&(witness.toml("") + &script("deleted", IDLE, "")));
    witness.first_run();
    cluster.run(&["delete", "deleted"]).ok();

    let names: Vec<_> = (0..16).map(|number| format!("w{number}")).collect();
    let mut applies = Vec::new();
    for name in &names {
        cluster.sandbox.write(name, script(name, IDLE, ""));
        applies.push(cluster.spawn(&["apply", name, "--detach"]));
    }
    let mut acknowledged = || {
        let done = names
            .iter()
            .zip(&mut applies)
            .filter_map(|(name, apply)| (apply.output().code == Some(0)).then_some(name.as_str()));
        done.collect::<Vec<_>>()
    };
    wait_until("some acknowledgements", &mut acknowledged, |done| done.len() >= 4);
    cluster.names().iter().for_each(|name| cluster.crash(name));
    let (acknowledged, crashed) = (acknowledged(), uptime());
    // A client that tried again would hide a loss.
    drop(applies);

    cluster.names().iter().for_each(|name| cluster.start(name));
    let status = cluster.status();
    assert!(acknowledged.iter().all(|name| status.workload(name).is_some()), "{status:#?}");
    assert!(status.workload("deleted").is_none());
    witness.run_after(crashed);
    cluster.wait_until_healthy();
    cluster.wait_until("everything to run", |status| {
        status.workloads.iter().all(|workload| workload.status == "up")
    });
    witness.assert_never_two_copies();
}
