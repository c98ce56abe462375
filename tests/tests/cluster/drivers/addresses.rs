//! Floating IPs, as the kernels of the nodes and of a client see them.

use berth_tests::{Cluster, Network, wait_until};

use super::{spare_address, wait_until_clean};
use crate::{BERTH, QUICK, holders, networked};

const IP: &str = Network::SPARE.0;
const IPV6: &str = "2001:db8::200";

#[test]
#[ignore = "needs root and iproute2"]
fn addresses_follow_a_switch_are_announced_and_go_with_a_stop() {
    let cluster = networked(&[]);
    let six = format!("[workload.ip.resource.six]\naddress = '{IPV6}/64'\ninterface = 'eth0'");
    cluster.apply(&(floating(&spare_address(), "eth0") + &six));
    let network = cluster.network();
    for address in [IP, IPV6] {
        assert_eq!(holders(&cluster, address), ["n1"]);
        // The client sends nothing to it, so only an announcement can change this.
        network.ip(
            "client",
            &format!("neigh replace {address} lladdr 2:0:0:0:0:1 dev eth0 nud stale"),
        );
    }
    cluster.run(&["switch", "ip", "--to", "n2"]).ok();
    let hardware =
        network.ip("n2", "-brief link show eth0").split_whitespace().nth(2).unwrap().to_owned();
    for address in [IP, IPV6] {
        assert_eq!(holders(&cluster, address), ["n2"]);
        let known = || network.ip("client", &format!("neigh show {address}"));
        wait_until("the announcement", known, |entry| entry.contains(&hardware));
    }
    cluster.run(&["stop", "ip"]).ok();
    assert!(holders(&cluster, IP).is_empty() && holders(&cluster, IPV6).is_empty());
}

#[test]
#[ignore = "needs root and iproute2"]
fn the_kernel_removes_an_address_in_time_when_nothing_of_berth_is_left_to() {
    let mut cluster = networked(&[]);
    cluster.apply(&floating(&spare_address(), "eth0"));
    cluster.kill_everything("n1");
    assert_eq!(holders(&cluster, IP), ["n1"]);
    wait_for_the_move(&cluster, "n1", "n2");
    cluster.start("n1");
    cluster.wait_until_healthy();
    wait_until_clean(&cluster, "n1");

    cluster.run(&["switch", "ip", "--to", "n1"]).ok();
    cluster.network().cut_off("n1");
    wait_for_the_move(&cluster, "n1", "n2");
}

#[test]
#[ignore = "needs root and iproute2"]
fn an_address_that_cannot_be_had_fails_with_its_cause_and_takes_nothing_from_the_machine() {
    let mut cluster = Cluster::networked(BERTH.sandbox());
    cluster.add("n1", &[]);
    let (own, network) = (cluster.address("n1").ip(), cluster.network());
    network.ip("n1", "link add unplugged type veth peer name other");
    for (address, interface, cause) in [
        (spare_address(), "eth9", "no such interface: eth9"),
        (spare_address(), "unplugged", "has no carrier"),
        (format!("{own}/24"), "eth0", "this machine already has"),
    ] {
        let file = floating(&address, interface).replace(", 'n2'", "");
        cluster.try_apply(&file, &[]).exits(1).says(cause);
        cluster.run(&["delete", "ip"]).ok();
    }
    assert!(network.has_address("n1", &own.to_string()) && !network.has_address("n1", IP));
    wait_until_clean(&cluster, "n1");
}

fn floating(address: &str, interface: &str) -> String {
    format!(
        "[workload.ip]\n{QUICK}\nnodes = ['n1', 'n2']
        [workload.ip.resource.four]\naddress = '{address}'\ninterface = '{interface}'\n"
    )
}

/// The new node is asked first, so both answering yes means that both had it at once.
#[track_caller]
fn wait_for_the_move(cluster: &Cluster, from: &str, to: &str) {
    let has = |node| cluster.network().has_address(node, IP);
    wait_until("the move", || has(to), |&moved| moved);
    assert!(!has(from));
}
