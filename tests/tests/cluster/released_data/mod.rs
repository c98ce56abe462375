//! Today's binary opens the data directories and the backup that release 0.1.0 wrote.
//! `fixtures/directories/README.md` says what is in them.

mod reports;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use berth_tests::{Cluster, Docker, Status, output_of, wait_until};
use serde_json::Value;

use crate::{BERTH, ask, quick, workload};
use reports::{Report, assert_same_answers};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/directories/0.1.0");
const SERVER_ADDRESS: &str = "127.0.0.253:7400";
const OFFER: &str = "--cpu 8 --memory 8GiB --disk 10GiB --no-gpus";
const WORKER: &str = "--label zone=a,disk=ssd --pool name=local,class=ssd,size=1GiB";
/// Each record of `held/` begins with it.
const BOOT_ID: &[u8] = b"00000000-0000-4000-8000-000000000001\n";
const INTERFACE: &str = "fixture0";
/// Those of the worker's workloads that need neither root nor a container engine.
const PLAIN: [&str; 8] =
    ["process", "script", "agent", "web", "green", "rolled", "adopted-process", "adopted-script"];

#[test]
fn a_server_and_a_worker_open_their_directories_with_everything_in_them() {
    let mut cluster = unpacked(Cluster::new(BERTH.sandbox()));
    open_server(&mut cluster);
    assert_same_answers(&cluster, |_| true);
    assert_token_keeps_its_rights(&cluster, "s1");

    // The record of an address would have the node take that from the machine's own interfaces.
    claim_records(&cluster, |record| !contains(record, INTERFACE.as_bytes()));
    let before = cluster.status();
    open_worker(&mut cluster);
    wait_until_started_again(&cluster, &before, &PLAIN);

    // Only the release's records can have told the keeper what to stop, and how.
    let epoch = |status: &Status, name| status.workload(name).unwrap().instances[0].epoch.unwrap();
    let (trace, now) =
        (|name| fs::read_to_string(cluster.sandbox.path(name)).unwrap(), cluster.status());
    let [old, new] = [&before, &now].map(|status| epoch(status, "script"));
    assert_eq!(trace("script.trace"), format!("stop {old}\nstart {new}\n"));
    let [old, new] = [&before, &now].map(|status| epoch(status, "agent"));
    let agent = "default.agent.trace";
    assert_eq!(
        trace("agent.trace"),
        format!("stop {agent} {old} hello\nstart {agent} {new} hello\n")
    );
    assert_eq!(trace("legacy.trace"), format!("stop {}\n", epoch(&before, "adopted-script")));

    for Report { command, output } in reports::read("logs.jsonl") {
        cluster.run_line(&command).ok().says(output.as_str().unwrap());
    }
    assert_prints_the_same_again(&cluster, "process");
    assert_secrets_have_their_values(&cluster, "w1");
}

#[test]
#[ignore = "needs root, iproute2 and Docker"]
fn a_worker_stops_the_addresses_and_containers_of_its_records_and_starts_them_again() {
    let sandbox = BERTH.sandbox();
    let docker = Docker::new(&sandbox);
    docker.run(&["tag", &docker.image, "localhost/berth-fixture:1"]);
    let mut cluster = unpacked(Cluster::networked(sandbox));
    open_server(&mut cluster);
    claim_records(&cluster, |_| true);
    let before = cluster.status();

    enlist(&mut cluster, "w1", &format!("{WORKER} --container-socket {}", docker.socket));
    let ip = |words: &str| cluster.network().ip("w1", words);
    ip(&format!("link add {INTERFACE} up type veth peer name other"));
    ip("link set other up");
    // A node refuses to add an address that the machine has, so each must first be taken away.
    let addresses = ["198.51.100.10/24", "2001:db8::10/64", "203.0.113.10/24"];
    for address in addresses {
        ip(&format!("address add {address} dev other"));
    }
    cluster.rejoin("w1");
    let privileged = ["address", "container", "unguarded", "late", "adopted-container"];
    wait_until_started_again(&cluster, &before, &privileged);
    let on = |interface| cluster.network().ip("w1", &format!("-brief address show {interface}"));
    wait_until(
        "the addresses",
        || on(INTERFACE),
        |has| addresses.iter().all(|it| has.contains(it)),
    );
    assert!(!addresses.iter().any(|address| on("other").contains(address)));
    assert_prints_the_same_again(&cluster, "container");
    drop(cluster);
}

#[test]
fn a_backup_is_restored_with_everything_in_it() {
    let mut cluster = unpacked(Cluster::new(BERTH.sandbox()));
    let (backup, address) = (fixture("backup.snap"), cluster.sandbox.free_address());
    let line = format!("--root-key s1/root.key --dir r1 --name r1 --listen {address}");
    let words =
        ["snapshot", "restore", backup.to_str().unwrap()].into_iter().chain(line.split(' '));
    cluster.sandbox.run(&Vec::from_iter(words)).ok().says("24 workload(s) and 4 secret(s)");
    cluster.take_over("r1", address);
    let before = cluster.wait_until("the new server", |status| status.node_is("r1", "ready"));

    // A restore ends the leases and changes the members, and the backup has a shorter lease.
    let changed = ["status", "settings", "overlay", "ip list", "api-token list", "events", "audit"];
    assert_same_answers(&cluster, |command| !changed.contains(&command) && command != "pool list");
    // The new server has brought a pool of its own.
    let saved = reports::read("reports.jsonl").into_iter().find(|it| it.command == "pool list");
    let (saved, now) = (saved.unwrap().output, ask(&cluster, "pool list"));
    assert_eq!(now["items"].as_array().unwrap()[1..], saved["items"].as_array().unwrap()[..]);
    assert_token_keeps_its_rights(&cluster, "r1");
    assert_secrets_have_their_values(&cluster, "r1");

    open_worker(&mut cluster);
    wait_until_started_again(&cluster, &before, &PLAIN);
    assert_prints_the_same_again(&cluster, "process");
}

fn fixture(name: &str) -> PathBuf {
    Path::new(FIXTURES).join(name)
}

fn unpacked(cluster: Cluster) -> Cluster {
    let mut tar = Command::new("tar");
    output_of(tar.arg("-xzf").arg(fixture("nodes.tar.gz")).current_dir(cluster.sandbox.path("")));
    cluster
}

fn enlist(cluster: &mut Cluster, node: &str, flags: &str) {
    cluster.enlist(node, &Vec::from_iter(OFFER.split(' ').chain(flags.split_whitespace())));
}

/// On an address of the test's own, as the manual lets a node return.
fn open_server(cluster: &mut Cluster) {
    enlist(cluster, "s1", "");
    cluster.config = redirected(cluster, "s1/admin.toml", "s1");
    cluster.start("s1");
    let address = cluster.address("s1").to_string();
    cluster.wait_until("the server", |status| status.node_is("s1", "ready"));
    wait_until(
        "its new address",
        || ask(cluster, "node list"),
        |it| it["items"][0]["address"] == address,
    );
}

/// It knows only the server's old address, so it rejoins.
fn open_worker(cluster: &mut Cluster) {
    enlist(cluster, "w1", WORKER);
    cluster.rejoin("w1");
}

/// Copies a client configuration with this server in place of the old one, and returns its name.
fn redirected(cluster: &Cluster, config: &str, server: &str) -> String {
    let text = fs::read_to_string(cluster.sandbox.path(config)).unwrap();
    let copy = format!("{config}.redirected");
    cluster
        .sandbox
        .write(&copy, text.replace(SERVER_ADDRESS, &cluster.address(server).to_string()));
    copy
}

/// Gives the chosen records this boot's id, as if the release's keeper had only just been killed.
fn claim_records(cluster: &Cluster, is_chosen: impl Fn(&[u8]) -> bool) {
    let boot = fs::read("/proc/sys/kernel/random/boot_id").unwrap();
    for entry in fs::read_dir(cluster.sandbox.path("w1/held")).unwrap() {
        let path = entry.unwrap().path();
        let record = fs::read(&path).unwrap();
        if is_chosen(&record) {
            fs::write(path, [&boot, record.strip_prefix(BOOT_ID).unwrap()].concat()).unwrap();
        }
    }
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

/// A fenced instance gets a new epoch, and any other is restarted in place, with its end on record.
#[track_caller]
fn wait_until_started_again(cluster: &Cluster, before: &Status, workloads: &[&str]) {
    for &name in workloads {
        let old = &before.workload(name).unwrap().instances;
        let has_started = |new: &Value| {
            let is_new = old.iter().all(|it| it.epoch < new["epoch"].as_u64());
            new["state"] == "running" && (is_new || !new["resources"][0]["last_exit"].is_null())
        };
        let look = || workload(cluster, name)["instances"].as_array().unwrap().clone();
        let all_have = |all: &Vec<Value>| !all.is_empty() && all.iter().all(has_started);
        wait_until(&format!("{name} to start again"), look, all_have);
    }
}

/// The workload prints its variables, its secrets, its files and what its volume holds.
#[track_caller]
fn assert_prints_the_same_again(cluster: &Cluster, workload: &str) {
    let command = format!("logs {workload}");
    let report = reports::read("logs.jsonl").into_iter().find(|it| it.command == command).unwrap();
    let old = report.output.as_str().unwrap();
    let expected = format!("{old}{}\n", old.lines().last().unwrap());
    wait_until("the same line again", || cluster.run_line(&command), |it| it.stdout == expected);
}

#[track_caller]
fn assert_secrets_have_their_values(cluster: &Cluster, node: &str) {
    let secrets: [(_, _, &[u8]); 4] = [
        ("default", "password", b"correct-horse-battery\n"),
        ("default", "key", b"\x00\xff\x01binary"),
        ("default", "late", b"set-after-the-snapshot"),
        ("shop", "token", "jeton-café".as_bytes()),
    ];
    for (namespace, secret, value) in secrets {
        let copy = cluster.sandbox.path(&format!("{secret}.value"));
        let keys = format!(
            "job = true\nnodes = ['{node}']\ncpu = '10m'\nmemory = '32MiB'\nenv.COPY = {copy:?}
            files = [{{ path = 'value', secret = '{secret}' }}]"
        );
        let job = quick(&format!("read-{secret}"), r#"cat value > "$COPY""#, &keys);
        cluster.try_apply(&job, &["--namespace", namespace]).ok();
        wait_until(secret, || fs::read(&copy).ok(), |found| found.as_deref() == Some(value));
    }
}

#[track_caller]
fn assert_token_keeps_its_rights(cluster: &Cluster, server: &str) {
    let config = redirected(cluster, "ci.toml", server);
    let run = |words: &[&str]| cluster.sandbox.run(&[&["--config", &config], words].concat());
    run(&["history", "shop/orders"]).ok();
    run(&["history", "default/web", "--json"]).exits(1).says("outside_namespace");
}
