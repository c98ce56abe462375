//! Hostnames, ports, leased addresses, DNS and the overlay.

mod acme;
mod addresses;
mod beside_nginx;
mod clients;
mod dns;
mod grpc;
mod http;
mod isolation;
mod names;
mod overlay;
mod paths;
mod ports;
mod restarts;
mod rollouts;
mod sleep;

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use berth_tests::{Cluster, Sandbox, exchange};

use crate::{BERTH, QUICK};

/// A cluster whose nodes all serve hostnames and DNS.
pub struct Edge {
    pub cluster: Cluster,
    pub nodes: Vec<Listeners>,
}

#[derive(Clone, Copy)]
pub struct Listeners {
    pub http: SocketAddr,
    pub https: SocketAddr,
    pub dns: SocketAddr,
}

/// It is kept alive.
struct Connection(TcpStream);

/// It is set even if the test fails, so that the clients end.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

impl Edge {
    fn new(nodes: usize) -> Self {
        Self::wrapped(nodes, &[])
    }

    /// With these words before each node's `berth`.
    pub fn wrapped(nodes: usize, wrapper: &[&'static str]) -> Self {
        let mut edge = Self { cluster: Cluster::new(BERTH.sandbox()), nodes: Vec::new() };
        edge.cluster.wrapper = wrapper.to_vec();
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
        Connection::open(self.nodes[0].http)
            .send(&format!("{line} HTTP/1.1\r\nHost: {host}\r\n{rest}"))
            .unwrap()
    }

    #[track_caller]
    fn get(&self, host: &str, path: &str) -> (u16, String) {
        self.ask(&format!("GET {path}"), host, "\r\n")
    }
}

impl Connection {
    #[track_caller]
    fn open(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        Self(stream)
    }

    fn send(&mut self, request: &str) -> io::Result<(u16, String)> {
        exchange(&self.0, request).map(|reply| (reply.status, reply.body))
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

/// Whatever the URL, it connects to this address. The answer ends with the status and HTTP's version.
fn curl(sandbox: &Sandbox, address: SocketAddr, words: &[&str]) -> String {
    curl_in(&sandbox.path(""), address, words)
}

fn curl_in(dir: &Path, address: SocketAddr, words: &[&str]) -> String {
    let mut command = Command::new("curl");
    command.args(["-qsS", "--noproxy", "*", "-m", "20", "-w", "%{http_code} %{http_version}"]);
    command.arg("--connect-to").arg(format!("::{address}"));
    let output = command.args(words).current_dir(dir).output().unwrap();
    String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned()
}
