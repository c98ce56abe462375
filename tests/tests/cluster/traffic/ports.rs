//! Exposed ports.

use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::time::Duration;

use berth_tests::{require_namespaces, wait_until};

use super::{Connection, origin};
use crate::{BERTH, workload};

const REQUEST: &str = "GET / HTTP/1.1\r\n\r\n";

#[test]
fn exposed_tcp_and_udp_ports_keep_their_numbers_when_their_instances_node_dies() {
    require_namespaces();
    let mut cluster = BERTH.cluster(3);
    let ip = cluster.address("n1").ip();
    let udp = format!("ports.udp = {{ protocol = 'udp', expose = 22500 }}\nenv.ORIGIN_IP = '{ip}'");
    cluster.apply(&origin(&cluster, "db", "expose = true", &udp));
    let body = || Connection::open((ip, 22_000).into()).send(REQUEST).map(|(_, body)| body).ok();
    let echoes = || {
        let socket = UdpSocket::bind((ip, 0)).unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
        socket.send_to(b"hello", (ip, 22_500)).and_then(|_| socket.recv(&mut [0; 16])).ok()
    };
    let first = body().unwrap();
    wait_until("an echo", echoes, |length| *length == Some(5));
    cluster
        .try_apply(&origin(&cluster, "other", "expose = 22500", ""), &[])
        .exits(1)
        .says("port 22500, which is taken");

    cluster.crash(&cluster.status().running_on("db")[0]);
    wait_until("the next instance", body, |now| now.as_ref().is_some_and(|now| *now != first));
    wait_until("an echo", echoes, |length| *length == Some(5));
    cluster.run(&["delete", "db"]).ok();
    wait_until("the port to close", || TcpListener::bind((ip, 22_000)), Result::is_ok);
}

#[test]
fn a_port_that_cannot_be_bound_is_reported_and_is_served_once_it_can() {
    let cluster = BERTH.cluster(1);
    let address = SocketAddr::new(cluster.address("n1").ip(), 22_007);
    let squatter = TcpListener::bind(address).unwrap();
    let file = origin(&cluster, "db", "expose = 22007, proxy_protocol = true", "");
    cluster
        .try_apply(&file, &[])
        .ok()
        .says(&format!("not installed on n1: cannot listen on {address}"));
    let installed = || workload(&cluster, "db")["routing"]["installed"] == true;
    assert!(!installed());
    drop(squatter);
    wait_until("the route", installed, |installed| *installed);
    let (_, body) = Connection::open(address).send(REQUEST).unwrap();
    assert!(body.contains("proxy tcp4 127.") && body.contains(" 22007\n"), "{body}");
}
