//! Leased addresses, on hosts in network namespaces.

use berth_tests::{Cluster, Network, wait_until};

use super::origin;
use crate::{holders, json, networked};

#[test]
#[ignore = "needs root, iproute2 and curl"]
fn two_leases_share_an_address_which_moves_when_its_holder_is_cut_off_and_never_is_on_two() {
    let cluster = networked(&[]);
    let (ip, prefix) = Network::SPARE;
    cluster
        .run(&["ip", "pool", "set", "public", &format!("{ip}/{prefix}"), "--interface", "eth0"])
        .ok();
    let file = |name, port, key| {
        origin(
            &cluster,
            name,
            &format!("ip = {{ port = {port}, sharing_key = '{key}' }}"),
            "replicas = 3",
        )
    };
    cluster.apply(&(file("a", 80, "k") + &file("b", 81, "k")));
    cluster.try_apply(&file("c", 82, "other"), &[]).exits(1).says("public has no free address");
    let holders = || holders(&cluster, ip);
    let answers = |port| fetch(&cluster, None, &format!("http://{ip}:{port}/")).contains("slot ");
    wait_until("both ports", || [80, 81].map(answers), |both| *both == [true; 2]);

    let [first] = &holders()[..] else { panic!("{:?}", holders()) };
    cluster.network().cut_off(first);
    // The old holder is looked at last, so that a move between two looks is not taken for two
    // holders.
    wait_until("a new holder", holders, |now| now.iter().any(|node| node != first));
    assert!(!cluster.network().has_address(first, ip));
    wait_until("an answer", || answers(80), |answers| *answers);
    cluster.network().heal(first);
    assert_eq!(json(&cluster, &["ip", "list"])["items"].as_array().unwrap().len(), 2);

    cluster.run(&["ip", "pool", "delete", "public"]).exits(1).says("in use");
    cluster.run(&["ip", "release", "a", "http"]).ok();
    cluster.run(&["delete", "b"]).ok();
    wait_until("the address to go", holders, Vec::is_empty);
}

/// From a node's host, or else the clients'. It is empty if nothing answers.
pub(super) fn fetch(cluster: &Cluster, host: Option<&str>, url: &str) -> String {
    let output = cluster
        .network()
        .command(host, "curl")
        .args(["-qs", "--noproxy", "*", "-m", "2", url])
        .output();
    String::from_utf8_lossy(&output.unwrap().stdout).into_owned()
}
