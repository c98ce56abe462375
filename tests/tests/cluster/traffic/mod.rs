//! Hostnames, ports, leased addresses, DNS and the overlay.

mod addresses;
mod clients;
mod http;
mod overlay;
mod ports;
mod rollouts;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use berth_tests::Cluster;

use crate::{BERTH, QUICK};

/// A cluster whose nodes all serve hostnames and DNS.
struct Edge {
    cluster: Cluster,
    nodes: Vec<Listeners>,
}

#[derive(Clone, Copy)]
struct Listeners {
    http: SocketAddr,
    https: SocketAddr,
    dns: SocketAddr,
}

/// One connection, which is kept alive.
struct Browser(BufReader<TcpStream>);

impl Edge {
    fn new(nodes: usize) -> Self {
        let mut edge = Self { cluster: Cluster::new(BERTH.sandbox()), nodes: Vec::new() };
        (0..nodes).for_each(|_| edge.add(&[]));
        edge.cluster.wait_until_healthy();
        edge
    }

    fn add(&mut self, more: &[&str]) {
        let addresses @ [http, https, dns] = [(); 3].map(|()| self.cluster.sandbox.free_address());
        self.nodes.push(Listeners { http, https, dns });
        let [http, https, dns] = addresses.map(|address| address.to_string());
        let flags = ["--ingress-http", &http, "--ingress-https", &https, "--dns", &dns];
        self.cluster.add(&format!("n{}", self.nodes.len()), &[&flags, more].concat());
    }

    /// The status and the body, from the first node.
    #[track_caller]
    fn ask(&self, line: &str, host: &str, rest: &str) -> (u16, String) {
        Browser::open(self.nodes[0].http)
            .send(&format!("{line} HTTP/1.1\r\nHost: {host}\r\n{rest}"))
            .unwrap()
    }

    #[track_caller]
    fn get(&self, host: &str, path: &str) -> (u16, String) {
        self.ask(&format!("GET {path}"), host, "\r\n")
    }
}

impl Browser {
    #[track_caller]
    fn open(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        Self(BufReader::new(stream))
    }

    fn send(&mut self, request: &str) -> io::Result<(u16, String)> {
        // The answer may come before all has been sent.
        self.0.get_mut().write_all(request.as_bytes()).ok();
        let head = Vec::from_iter(
            self.0.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
        );
        let status = head
            .first()
            .and_then(|line| line.split(' ').nth(1)?.parse().ok())
            .ok_or(io::ErrorKind::UnexpectedEof)?;
        let length = head
            .iter()
            .find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        self.0.read_exact(&mut body)?;
        Ok((status, String::from_utf8_lossy(&body).into_owned()))
    }
}

/// A workload's table, with these keys of its port `http` and these further lines.
pub fn origin(cluster: &Cluster, name: &str, port: &str, more: &str) -> String {
    let program = cluster.sandbox.helper("origin");
    format!(
        "[workload.{name}]\ncommand = [{program:?}]\n{QUICK}\nports.http = {{ {port} }}
        health = {{ http = '/', port = 'http', interval = '200ms' }}\n{more}\n"
    )
}
