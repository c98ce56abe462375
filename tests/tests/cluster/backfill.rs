//! Services that were started by hand are taken over, and keep running.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use berth_tests::{Cluster, Docker, Output, Pid, Signal, wait_for, wait_until};
use serde_json::{Value, json};

use crate::{BERTH, EXAMPLES, QUICK, json, workload};

const NODES: [&str; 3] = ["n1", "n2", "n3"];

#[test]
#[ignore = "needs root and Docker"]
fn forty_processes_and_a_container_are_adopted_while_the_leader_is_killed() {
    let sandbox = BERTH.sandbox();
    let docker = Docker::new(&sandbox);
    let mut cluster = Cluster::networked(sandbox);
    cluster.add("n1", &[]);
    cluster.add("n2", &["--container-socket", &docker.socket]);
    cluster.add("n3", &[]);
    cluster.wait_until_healthy();

    // Each node has a directory of its own at this path.
    let table = |name: &str| service(name, &format!("/run/resource-agents/{name}.pid"));
    let (mut file, mut started) = (table("nowhere"), BTreeMap::new());
    for (number, node) in (0..40).zip(NODES.iter().cycle()) {
        let name = format!("s{number}");
        file += &table(&name);
        let pid = by_hand(&cluster, "sleep 600", &format!("{node}.agents/{name}.pid"));
        started.insert(name, (*node, pid));
    }
    let (image, network) = (docker.image.as_str(), docker.network.as_str());
    docker.run(&["run", "-d", "--name", image, "--network", network, image, "sleep", "600"]);
    let container = || docker.run(&["inspect", "-f", "{{.State.Running}} {{.State.Pid}}", image]);
    let as_started = container();
    file += &format!(
        "[workload.box]\nimage = '{image}'\nnetwork = '{network}'\ncommand = ['sleep', '600']
        container_name = '{image}'\nstop_timeout = '200ms'"
    );
    collect(&cluster, &file);

    // A node that is frozen cannot take over, so the plan is adopting when its leader dies.
    let status = || json(&cluster, &["backfill", "status"]);
    wait_until("the census", status, |summary| summary["unreported"] == json!([]));
    cluster.run(&["settings", "--lease", "60s"]).ok();
    let leader = cluster.status().leader.unwrap();
    let laggard = NODES.into_iter().find(|node| *node != leader).unwrap();
    cluster.signal(laggard, Signal::STOP);
    let adopt = cluster.spawn(&["backfill", "adopt", "p", "--root-key", "n1/root.key", "--json"]);
    wait_until(
        "adoption",
        || json(&cluster, &["backfill", "status"]),
        |summary| summary["phase"] == "adopting",
    );
    cluster.kill(&leader);
    cluster.signal(laggard, Signal::CONT);
    cluster.wait_until("a new leader", |status| {
        status.leader.as_ref().is_some_and(|new| *new != leader)
    });
    cluster.start(&leader);
    let summary: Value = adopt.wait().ok().json();
    assert_eq!(
        (&summary["phase"], &summary["unowned"]),
        (&json!("done"), &json!(["default/nowhere"]))
    );

    let assert_as_started = |cluster: &Cluster| {
        let status = cluster.wait_until_healthy();
        assert_eq!(
            (status.running_on("box"), container()),
            (vec!["n2".to_owned()], as_started.clone())
        );
        for (name, &(node, pid)) in &started {
            assert_eq!(
                (status.running_on(name), pid_of(cluster, name)),
                (vec![node.to_owned()], Some(pid))
            );
            assert!(cluster.sandbox.has_process(pid), "{name}");
        }
    };
    assert_as_started(&cluster);
    for node in NODES {
        cluster.stop(node, Signal::TERM);
        cluster.start(node);
        cluster.wait_until_healthy();
    }
    assert_as_started(&cluster);

    started.values().for_each(|&(_, pid)| cluster.sandbox.signal(pid, Signal::KILL));
    started.iter().for_each(|(name, &(_, pid))| expect_restart(&cluster, name, pid));
    docker.run(&["kill", image]);
    wait_until("a new container", || docker.containers(), |all| !all.is_empty());
    drop(cluster);
}

#[test]
#[ignore = "needs root and Docker"]
fn the_container_that_replaces_an_adopted_one_keeps_its_images_data() {
    let sandbox = BERTH.sandbox();
    let docker = Docker::new(&sandbox);
    let mut cluster = Cluster::new(sandbox);
    cluster.add("n1", &["--container-socket", &docker.socket]);
    let (image, name, network) =
        (docker.image_with(&["VOLUME /data"]), &docker.image, &docker.network);
    docker.run(&[
        "run",
        "-d",
        "--rm",
        "--name",
        name,
        "--network",
        network,
        &image,
        "sleep",
        "600",
    ]);
    let keys = format!(
        "image = '{image}'\nnetwork = '{network}'\ncontainer_name = '{name}'\nstop_timeout = '0s'"
    );
    let script = "printf x >> /data/starts; echo starts=$(cat /data/starts).; exec sleep 600";
    collect(&cluster, &crate::quick("box", script, &keys));
    cluster.run_line("backfill adopt p --root-key n1/root.key").ok();
    docker.run(&["kill", name]);
    cluster.wait_for_log("box", "starts=x.");
    cluster.run_line("restart box").ok();
    cluster.wait_for_log("box", "starts=xx.");
    drop(cluster);
}

#[test]
fn the_manuals_guide_works_as_it_is_written() {
    let cluster = BERTH.cluster(1);
    let page = fs::read_to_string(Path::new(EXAMPLES).with_file_name("backfill.md")).unwrap();
    let block = |language| page.split_once(language).unwrap().1.split_once("```").unwrap().0;
    let here = cluster.sandbox.path("").display().to_string();
    cluster.sandbox.write(
        "services.toml",
        block("```toml").replace("/usr/local/bin/", &here).replace("/run/", &here),
    );
    fs::rename(cluster.sandbox.path("n1/root.key"), cluster.sandbox.path("root.key")).unwrap();
    shell(&cluster, "printf '#!/bin/sh\\nwhile sleep 1; do :; done' > shop; chmod +x shop");
    let pid = by_hand(&cluster, "./shop", "shop.pid");

    for line in block("```sh").trim().lines() {
        cluster.run(&Vec::from_iter(line.split_whitespace().skip(1))).ok();
    }
    assert_eq!(pid_of(&cluster, "shop"), Some(pid));
    cluster.run(&["apply", "services.toml"]).ok().says("unchanged");
    cluster.sandbox.signal(pid, Signal::KILL);
    expect_restart(&cluster, "shop", pid);
    cluster.run(&["backfill", "release", "shop"]).exits(1).says("berth delete");
}

#[test]
fn a_released_service_runs_on_and_one_that_is_adopted_again_can_be_stopped() {
    let mut cluster = BERTH.cluster(1);
    let pid = by_hand(&cluster, "sleep 601", "db.pid");
    collect(&cluster, &own_service(&cluster, "db"));
    step(&cluster, "done p").exits(1).says("is installed on n1");
    let summaries = [(); 2].map(|()| step(&cluster, "adopt p").ok().stdout);
    assert_eq!(summaries[0], summaries[1]);

    let held = cluster.children_of_keeper("n1").len();
    cluster.run(&["backfill", "release", "db"]).ok();
    wait_until(
        "the keeper to let go",
        || cluster.children_of_keeper("n1").len(),
        |&left| left < held,
    );
    cluster.crash("n1");
    cluster.start("n1");
    cluster.wait_until_healthy();
    cluster.run(&["start", "db"]).exits(1).says("--force");
    step(&cluster, "collect q").ok();
    step(&cluster, "adopt q").ok();
    assert_eq!(pid_of(&cluster, "db"), Some(pid));
    cluster.run(&["stop", "db"]).ok();
    assert!(!cluster.sandbox.has_process(pid));
}

#[test]
fn a_stale_pidfile_gets_a_stranger_neither_adopted_nor_signalled() {
    let cluster = BERTH.cluster(1);
    let stranger = by_hand(&cluster, "tail -f /dev/null", "db.pid");
    shell(&cluster, "touch -d '1 hour ago' db.pid");
    collect(&cluster, &own_service(&cluster, "db"));
    step(&cluster, "done p").ok().says("Unowned: default/db");
    cluster.run(&["start", "db"]).ok();
    assert_ne!(pid_of(&cluster, "db"), Some(stranger));
    cluster.run(&["delete", "db"]).ok();
    assert!(cluster.sandbox.has_process(stranger));
}

#[test]
fn a_script_is_found_by_its_status_command_and_is_not_started_again() {
    let cluster = BERTH.cluster(1);
    cluster.sandbox.write("up", "");
    let file = "[workload.app.resource.daemon]
        start = ['touch', 'up', 'started']\nstop = ['rm', 'up']\nstatus = ['test', '-e', 'up']";
    collect(&cluster, file);
    step(&cluster, "adopt p").ok();
    assert_eq!(cluster.status().running_on("app"), ["n1"]);
    cluster.run(&["stop", "app"]).ok();
    assert_eq!(["up", "started"].map(|name| cluster.sandbox.path(name).exists()), [false; 2]);
}

#[test]
fn a_dry_run_or_another_clusters_key_changes_nothing() {
    let (cluster, other) = (BERTH.cluster(1), BERTH.cluster(1));
    step(&cluster, "publish --home-region east --dry-run").ok().says("dry run");
    let key = other.sandbox.path("n1/root.key");
    let publish = |key: &str| {
        cluster.run(&["backfill", "publish", "--home-region", "east", "--root-key", key])
    };
    publish(key.to_str().unwrap()).exits(1).says("root key");
    publish("n1/admin.toml").exits(2).says("admin.toml");
    step(&cluster, "collect p").exits(1).says("no roster is published");
}

fn service(name: &str, pidfile: &str) -> String {
    format!("[workload.{name}]\ncommand = ['sleep', '602']\npidfile = '{pidfile}'\n{QUICK}\n")
}

fn own_service(cluster: &Cluster, name: &str) -> String {
    service(name, cluster.sandbox.path(&format!("{name}.pid")).to_str().unwrap())
}

fn shell(cluster: &Cluster, line: &str) {
    let mut command = Command::new("sh");
    command
        .args(["-ec", line])
        .current_dir(cluster.sandbox.path(""))
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    assert!(command.status().unwrap().success(), "{line}");
}

fn by_hand(cluster: &Cluster, program: &str, pidfile: &str) -> Pid {
    shell(cluster, &format!("{program} & echo $! > {pidfile}"));
    let text = fs::read_to_string(cluster.sandbox.path(pidfile)).unwrap();
    Pid::from_raw(text.trim().parse().unwrap()).unwrap()
}

#[track_caller]
fn step(cluster: &Cluster, words: &str) -> Output {
    cluster.run_line(&format!("backfill {words} --root-key n1/root.key"))
}

/// Opens the plan `p` on these records.
#[track_caller]
fn collect(cluster: &Cluster, file: &str) {
    cluster.try_apply(file, &["--unclaimed"]).ok();
    step(cluster, "publish --home-region east").ok();
    step(cluster, "collect p").ok();
}

fn pid_of(cluster: &Cluster, name: &str) -> Option<Pid> {
    Pid::from_raw(workload(cluster, name)["instances"][0]["resources"][0]["pid"].as_i64()? as i32)
}

#[track_caller]
fn expect_restart(cluster: &Cluster, name: &str, old: Pid) {
    let new = wait_for("a restart", || pid_of(cluster, name), |pid| pid.filter(|pid| *pid != old));
    assert!(cluster.sandbox.has_process(new), "{name}");
}
