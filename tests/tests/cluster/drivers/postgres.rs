//! The manual's PostgreSQL, judged by a client that writes and by a watcher on each node.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Duration;

use berth_tests::{Cluster, Network, Process, output_of, uptime, wait_for, wait_until};

use super::wait_until_clean;
use crate::{BERTH, EXAMPLES, holders, networked, quick, workload};

const IP: &str = Network::SPARE.0;
const PSQL: &str = "psql --no-psqlrc -Atq --username postgres";
const PASSWORD: &str = "it's $ecret";

#[test]
#[ignore = "needs root, iproute2 and postgresql"]
fn postgres_loses_no_row_and_never_has_two_primaries_through_a_kill_a_cut_and_a_switch() {
    let mut cluster = networked(&["--pool", "name=local,size=1GiB"]);
    fs::set_permissions(cluster.sandbox.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    apply(&cluster);
    query(&cluster, "create table rows (id int primary key)");
    let watch = format!(
        "for try in $(seq 9000); do echo 'select extract(epoch from clock_timestamp())
            where not pg_is_in_recovery() \\watch 0.02' | {PSQL} --host 127.0.0.1 2>/dev/null; sleep 0.1; done"
    );
    let nodes = cluster.names();
    let mut watchers = Vec::from_iter(nodes.iter().map(|node| run(&cluster, Some(node), &watch)));
    let write = format!(
        "for id in $(seq 20000); do timeout 1 {PSQL} --host {IP} -c \"insert into rows values ($id)\" \
            && echo $id $(date +%s.%N); sleep 0.01; done"
    );
    let mut writer = run(&cluster, None, &write);

    let mut primary = wait_until_whole(&cluster, &mut writer);
    for fault in ["killed", "cut off", "switched"] {
        let before = acknowledged(&mut writer).len();
        match fault {
            "killed" => cluster.kill_everything(&primary),
            "cut off" => cluster.network().cut_off(&primary),
            _ => _ = cluster.run(&["switch", "pg"]).ok(),
        }
        let moved = |all: &Vec<String>| all.len() == 1 && all[0] != primary;
        wait_until("the address to move", || holders(&cluster, IP), moved);
        wait_for_writes(&mut writer);
        let rows = acknowledged(&mut writer);
        let gap = rows[before - 1..].array_windows().map(|[a, b]| b.1 - a.1).fold(0.0, f64::max);
        // Past the harness's capture, so that it is seen when the test passes.
        writeln!(std::io::stderr(), "PostgreSQL, primary {fault}: writes resumed after {gap:.1} s")
            .unwrap();
        match fault {
            "killed" => cluster.start(&primary),
            "cut off" => cluster.network().heal(&primary),
            _ => {}
        }
        primary = wait_until_whole(&cluster, &mut writer);
    }

    let promised: BTreeSet<_> = acknowledged(&mut writer).into_iter().map(|(id, _)| id).collect();
    let kept =
        query(&cluster, "select id from rows").lines().map(|id| id.parse().unwrap()).collect();
    assert_eq!(Vec::from_iter(promised.difference(&kept)), [&0u32; 0], "these rows were lost");

    // Two primaries at once would take turns in the watchers' samples.
    let mut samples = Vec::new();
    for (node, watcher) in nodes.iter().zip(&mut watchers) {
        let text = watcher.output().stdout;
        let whole = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        samples.extend(whole.filter_map(|time| Some((time.parse::<f64>().ok()?, node))));
    }
    samples.sort_by(|a, b| a.0.total_cmp(&b.0));
    samples.dedup_by_key(|(_, node)| *node);
    assert_eq!(samples.len(), 4, "each node's first time as the primary: {samples:?}");

    cluster.run(&["purge", "pg"]).ok();
    assert!(holders(&cluster, IP).is_empty());
    for node in &nodes {
        wait_until_clean(&cluster, node);
        let pool = cluster.sandbox.path(node).join("pools/local");
        let volumes = || fs::read_dir(&pool).unwrap().flatten().filter(|it| it.path().is_dir());
        wait_until("its erasure", || volumes().count(), |&left| left == 0);
    }
}

fn apply(cluster: &Cluster) {
    cluster.set_secret("pg-password", PASSWORD).ok();
    cluster
        .run(&["volume", "create", "pg", "--pool", "local", "--size", "1GiB", "--node", "n1,n2,n3"])
        .ok();
    let peers =
        Vec::from_iter(cluster.names().iter().map(|node| cluster.address(node).ip().to_string()));
    let variables = [
        format!("--var=address={IP}"),
        format!("--var=prefix={}", Network::SPARE.1),
        "--var=interface=eth0".to_owned(),
        format!("--var=peers={}", peers.join(",")),
    ];
    let file = format!("{EXAMPLES}/postgres/postgres.toml");
    cluster.run(&[&["apply", &file][..], &variables.each_ref().map(String::as_str)].concat()).ok();
}

/// Returns the primary's node, once it has two replicas and takes writes.
#[track_caller]
fn wait_until_whole(cluster: &Cluster, writer: &mut Process) -> String {
    cluster.wait_until_healthy();
    let replicas = "select count(*) from pg_stat_replication where sync_state = 'quorum' and state = 'streaming'";
    wait_until("two replicas", || query(cluster, replicas), |count| count.trim() == "2");
    wait_for_writes(writer);
    let is_up = |workload: &serde_json::Value| workload["overall"] == "up";
    wait_until("it to be up", || workload(cluster, "pg"), is_up);
    wait_for("a primary", || cluster.status(), |status| status.running_on("pg").pop())
}

#[track_caller]
fn wait_for_writes(writer: &mut Process) {
    let before = acknowledged(writer).len();
    wait_until("writes", || acknowledged(writer).len(), |&now| now >= before + 20);
}

/// Each row's id, and when the client heard that it had committed.
fn acknowledged(writer: &mut Process) -> Vec<(u32, f64)> {
    let text = writer.output().stdout;
    let whole =
        text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')?.split_once(' '));
    whole.map(|(id, time)| (id.parse().unwrap(), time.parse().unwrap())).collect()
}

fn query(cluster: &Cluster, statement: &str) -> String {
    output_of(shell(cluster, None, &format!("{PSQL} --host {IP} -c \"$0\"")).arg(statement))
}

fn run(cluster: &Cluster, host: Option<&str>, script: &str) -> Process {
    cluster.sandbox.spawn("psql", &mut shell(cluster, host, script))
}

fn shell(cluster: &Cluster, host: Option<&str>, script: &str) -> Command {
    let mut command = cluster.network().command(host, "bash");
    command.args(["-c", script]).current_dir(cluster.sandbox.path(""));
    command.env("PGPASSWORD", PASSWORD).env("PGCONNECT_TIMEOUT", "10");
    command
}

#[test]
#[ignore = "needs root and postgresql"]
fn postgres_on_a_local_volume_commits_while_the_other_two_servers_are_down_for_a_minute() {
    let mut cluster = BERTH.cluster(3);
    fs::set_permissions(cluster.sandbox.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    cluster.run_line("volume create rows --pool local --size 100MiB --node n1").ok();
    let address = cluster.sandbox.free_address();
    let (ip, port) = (address.ip(), address.port());
    let server = format!(
        "export PATH=$(echo /usr/lib/postgresql/*/bin):$PATH PGDATA=$BERTH_VOLUME_ROWS/data
        [ -d $PGDATA ] || initdb --no-sync && echo 'host all all 127.0.0.0/8 trust' > $PGDATA/pg_hba.conf
        exec postgres -h {ip} -p {port} -k ''"
    );
    cluster.apply(&quick("pg", &server, "volumes = ['rows']\nuser = 'postgres'"));
    let ask = |query: &str| {
        let line = format!("{PSQL} --host {ip} --port {port} -c \"{query}\"");
        Command::new("sh").args(["-c", &line]).output().unwrap()
    };
    wait_until("PostgreSQL", || ask("create table rows (id int)"), |it| it.status.success());
    let started = || ask("select pg_postmaster_start_time()").stdout;
    let (first, mut rows) = (started(), 0);

    ["n2", "n3"].iter().for_each(|name| cluster.crash(name));
    let end = uptime() + Duration::from_secs(60);
    while uptime() < end {
        assert!(ask("insert into rows select 1 from pg_sleep(0.5)").status.success());
        rows += 1;
    }
    cluster.run(&["status"]).exits(3);
    ["n2", "n3"].iter().for_each(|name| cluster.start(name));
    cluster.wait_until_healthy();
    cluster.wait_until("its status", |status| status.running_on("pg") == ["n1"]);
    assert_eq!(
        (started(), ask("select count(*) from rows").stdout),
        (first, format!("{rows}\n").into())
    );
}
