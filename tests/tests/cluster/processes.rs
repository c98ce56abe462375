//! What a workload's process finds around it, and how its end is told.

use std::fs;

use berth_tests::{Cluster, Signal, require_namespaces, wait_until};

use crate::{BERTH, IDLE, script};

#[test]
fn a_process_starts_clean_as_its_user_in_a_namespace_of_its_own() {
    require_namespaces();
    let mut cluster = Cluster::new(BERTH.sandbox());
    let untidy =
        "trap '' HUP PIPE; exec 7</dev/null; BERTH_X=private OTHER=private exec \"$0\" \"$@\"";
    cluster.wrapper = vec!["sh", "-c", untidy];
    cluster.add("n1", &[]);
    let look = "env; echo uid=$(id -u) init=$(cat /proc/1/comm) stdin=$(readlink /proc/$$/fd/0)
        grep SigIgn /proc/self/status; echo files=$(ls /proc/self/fd).; echo done; exec sleep 300";
    cluster.apply(&script("probe", look, "env.GREETING = 'a b $HOME'"));

    let epoch = cluster.status().workloads[0].instances[0].epoch.unwrap();
    let seen = cluster.wait_for_log("probe", "done");
    let uid = rustix::process::geteuid().as_raw();
    for expected in [
        "BERTH_NODE=n1",
        "BERTH_WORKLOAD=probe",
        "BERTH_SLOT=0",
        &format!("BERTH_EPOCH={epoch}"),
        "GREETING=a b $HOME",
        &format!("PWD={}", cluster.sandbox.path("").to_str().unwrap().trim_end_matches('/')),
        &format!("uid={uid} init=berth-init stdin=/dev/null"),
        "0000000000000000",
        // The last is the directory that `ls` is reading.
        "files=0 1 2 3.",
    ] {
        assert!(seen.lines().any(|line| line.ends_with(expected)), "no {expected:?} in:\n{seen}");
    }
    assert!(!seen.contains("private") && !seen.contains("BERTH_KEEPER"), "{seen}");
}

#[test]
fn status_tells_how_an_instance_ended() {
    let cluster = BERTH.cluster(1);
    let file = script("fails", "exit 7", "")
        + &script("crashes", "kill -USR1 $$", "")
        + "[workload.missing]\ncommand = ['no-such-thing']";
    cluster.try_apply(&file, &["--detach"]).ok();
    let signal = format!("signal {}", Signal::USR1.as_raw());
    for (name, end) in
        [("fails", "code 7"), ("crashes", &signal), ("missing", "no such program: no-such-thing")]
    {
        cluster.wait_for_status(name, end);
    }
}

#[test]
fn apply_fails_when_its_workload_cannot_start() {
    let file = "[workload.missing]\ncommand = ['no-such-thing']";
    BERTH.cluster(1).try_apply(file, &[]).exits(1).says("no such program: no-such-thing");
}

#[test]
fn a_process_is_asked_to_stop_and_killed_if_it_will_not() {
    let cluster = BERTH.cluster(1);
    let polite = "trap 'echo bye > farewell; exit' TERM; echo ready; sleep 300 & wait";
    let stubborn = "trap '' TERM; echo ready; exec sleep 300";
    cluster.apply(&script("polite", polite, ""));
    cluster.apply(&script("stubborn", stubborn, "stop_timeout = '1s'"));
    for name in ["polite", "stubborn"] {
        cluster.wait_for_log(name, "ready");
        cluster.run(&["delete", name]).ok();
    }
    assert_eq!(fs::read_to_string(cluster.sandbox.path("farewell")).unwrap(), "bye\n");
    assert_eq!(cluster.sandbox.processes_with("sleep 300"), []);
}

#[test]
fn a_keeper_outlives_the_death_of_its_spawner() {
    let cluster = BERTH.cluster(1);
    cluster.apply(&script("before", IDLE, ""));
    let keeper = cluster.keeper("n1");
    let spawner = cluster.sandbox.processes().into_iter().map(|(pid, _)| pid).find(|pid| {
        fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "berth-spawner\n")
    });
    let spawner = spawner.unwrap();
    cluster.sandbox.signal(spawner, Signal::KILL);
    wait_until("it to die", || cluster.sandbox.has_process(spawner), |lives| !lives);
    cluster.apply(&script("after", IDLE, ""));
    assert_eq!(cluster.keeper("n1"), keeper);
    assert_eq!(cluster.status().running_on("before"), ["n1"]);
}
