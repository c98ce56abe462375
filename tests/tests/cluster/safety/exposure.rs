//! Nothing is reachable or readable that the file did not ask to be.

use std::collections::BTreeSet;

use berth_tests::{Cluster, OwnEngine, output_of, wait_until};

use super::shell;
use crate::{BERTH, IDLE, ask, quick, workload};

/// Prints each TCP port of the address that takes a connection.
const SCAN: &str = "import socket, sys
def is_open(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(0.3)
        return probe.connect_ex((sys.argv[1], port)) == 0
print(*filter(is_open, range(1, 32768)))";

#[test]
#[ignore = "needs root, iproute2, iptables, Python and dockerd"]
fn a_scan_from_outside_finds_only_the_api_and_the_ports_that_a_file_opens() {
    let mut cluster = Cluster::networked(BERTH.sandbox());
    let nodes = ["n1", "n2", "n3"];
    for node in nodes {
        cluster.add(
            node,
            &["--container-socket", &format!("{node}.sock"), "--ingress-http", "0.0.0.0:80"],
        );
    }
    let _engines = ["n1", "n2"].map(|node| OwnEngine::start(&cluster, node));
    let server = |name: &str, node: &str, port: &str| {
        let keys = format!(
            "image = '{}'\nnodes = ['{node}']\nstop_timeout = '0s'\nports.web = {{ port = 6379, {port} }}",
            OwnEngine::IMAGE
        );
        quick(name, "echo hello > /tmp/index.html; exec httpd -f -p 6379 -h /tmp", &keys)
    };
    let file = server("private", "n1", "protocol = 'tcp'")
        + &server("routed", "n1", "hostnames = ['shop.test'], expose = 22001")
        + &server("public", "n2", "host_port = 8080");
    wait_until("the engines", || cluster.try_apply(&file, &[]), |it| it.code == Some(0));

    let ip = |node| cluster.address(node).ip().to_string();
    let get = |from, url: &str| {
        let mut curl = cluster.network().command(from, "curl");
        curl.args(["-sf", "-m", "2", "--noproxy", "*", "-H", "Host: shop.test", url])
            .output()
            .unwrap()
            .stdout
    };
    let private = workload(&cluster, "private")["instances"][0]["ports"]["web"].to_string();
    let reached = [
        (Some("n3"), format!("http://{}:{private}/", ip("n1"))),
        (None, format!("http://{}/", ip("n3"))),
    ];
    for (from, url) in &reached {
        wait_until(url, || get(*from, url), |page| page == b"hello\n");
    }
    let scan = |node| {
        let found =
            output_of(cluster.network().command(None, "python3").args(["-c", SCAN, &ip(node)]));
        BTreeSet::from_iter(found.split_whitespace().map(|port| port.parse::<u16>().unwrap()))
    };
    for (node, more) in nodes.into_iter().zip([None, Some(8080), None]) {
        assert_eq!(scan(node), [80, 7400, 22001].into_iter().chain(more).collect(), "{node}");
    }

    // Before Docker 28, the engine has no rule against a neighbour that routes to its bridge.
    let on =
        |host, script: &str| output_of(cluster.network().command(host, "sh").args(["-ec", script]));
    let inner = on(
        Some("n1"),
        "iptables -t raw -F || true; iptables -I FORWARD -j ACCEPT; iptables -t nat -S",
    );
    let inner = inner.lines().find(|rule| rule.contains(&format!("--dport {private} "))).unwrap();
    let inner = inner.rsplit(' ').next().unwrap();
    for host in [Some("n3"), None] {
        on(host, &format!("ip route add {} via {}", inner.split(':').next().unwrap(), ip("n1")));
    }
    assert_eq!(
        [Some("n3"), None].map(|from| get(from, &format!("http://{inner}/"))),
        [&b"hello\n"[..], b""]
    );

    let rules = || {
        output_of(cluster.network().command(Some("n1"), "iptables").args(["-t", "mangle", "-S"]))
    };
    output_of(cluster.network().command(Some("n1"), "iptables").args(["-t", "mangle", "-F"]));
    wait_until("the rules to be back", rules, |rules| {
        rules.contains(&private) && rules.contains("DROP")
    });
    ["private", "routed"].iter().for_each(|name| _ = cluster.run(&["delete", name]).ok());
    wait_until("the rules to go", rules, |rules| !rules.contains("BERTH"));
}

#[test]
#[ignore = "needs mount namespaces"]
fn a_process_sees_only_its_own_part_of_the_nodes_directory_and_its_own_secrets() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    cluster.add("n1", &["--pool", "name=local,size=1GiB"]);
    cluster.add("n2", &[]);
    for name in ["own", "other"] {
        cluster.set_secret(name, &format!("secret of {name}")).ok();
        cluster
            .run(&[
                "volume", "create", name, "--pool", "local", "--size", "1MiB", "--source", name,
                "--node", "n1",
            ])
            .ok();
        let keys = format!(
            "volumes = [{{ name = '{name}', read_only = true }}]
            files = [{{ path = 'key', secret = '{name}' }}]"
        );
        cluster.apply(&quick(name, IDLE, &keys));
    }
    let dir = cluster.sandbox.path("n1");
    let look = format!(
        "cd {}; find . ../n2 -mindepth 1; grep -rsh 'secret of' /dev/shm; touch $BERTH_VOLUME_OWN/x || echo locked",
        dir.display()
    );
    let seen = cluster.run(&["exec", "own", "--", "sh", "-c", &look]).ok().stdout;
    assert_eq!(seen, "./pools\n./pools/local\n./pools/local/own\nsecret of own\nlocked\n");
}

#[test]
#[ignore = "needs root"]
fn a_read_only_mount_covers_a_file_system_within_it() {
    let cluster = BERTH.cluster(1);
    let [host, seen] = ["host", "seen"].map(|it| cluster.sandbox.path(it).display().to_string());
    std::fs::create_dir(&host).unwrap();
    cluster.sandbox.mount_disk("host/inner");
    cluster.sandbox.write("host/inner/file", "readable\n");
    let mounts = format!("mounts = [{{ host = '{host}', path = '{seen}', read_only = true }}]");
    cluster.apply(&quick("app", IDLE, &mounts));
    let look = format!("cd {seen}/inner; cat file; touch new || echo locked");
    let said = cluster.run(&["exec", "app", "--", "sh", "-c", &look]).ok().stdout;
    assert_eq!(said, "readable\nlocked\n");
}

#[test]
fn a_token_without_host_cannot_give_a_value_to_a_process_that_a_rollback_brings_back() {
    let cluster = BERTH.cluster(1);
    cluster.set_secret("preload", "harmless").ok();
    cluster.apply(&quick("app", IDLE, "secrets = { VALUE = 'preload' }"));
    cluster.apply(&quick("app", IDLE, ""));
    let config = cluster.run_line("api-token create ci --role operator").ok().stdout;
    cluster.sandbox.write("ci.toml", config);
    shell(&cluster, "echo evil | $0 --config ci.toml secret set preload").exits(1).says("--host");
    shell(&cluster, "$0 --config ci.toml rollback app").exits(1).says("--host");
    shell(&cluster, "$0 --config ci.toml restart app").ok();
}

#[test]
fn no_control_character_is_printed_in_json_or_in_a_usage_error() {
    let cluster = BERTH.cluster(1);
    cluster.apply(&quick("app", "printf 'a\\302\\233b\\n'; exec sleep 300", ""));
    cluster.wait_for_log("app", "b");
    let logs = cluster.run_line("logs app --json").ok();
    assert_eq!(ask(&cluster, "logs app")["text"], "a\u{9b}b");
    for output in
        [logs, cluster.run(&["--\u{9b}2J"]).exits(2), cluster.run(&["--json", "\u{9b}"]).exits(2)]
    {
        assert!(!output.text().contains('\u{9b}'), "{output:?}");
    }
}
