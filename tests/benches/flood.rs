//! One token floods every route with its largest input for a minute, from 300 connections. It fails
//! if a lease lapses, the leader changes, a server outgrows 512 MiB, or another token's `status` takes
//! over 2 s. Every setting is the default.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, thread};

use berth_tests::{Berth, Cluster, full_or_quick, is_benchmark, metric, token_in};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::{Map, Value, json};

const BERTH: Berth = Berth(env!("CARGO_BIN_EXE_berth-under-test"));
const NODES: [&str; 3] = ["n1", "n2", "n3"];
const CONNECTIONS: usize = 300;
const MAX_BODY_BYTES: usize = 4 << 20;
const MAX_MEBIBYTES: u64 = 512;
const MAX_STATUS_TIME: Duration = Duration::from_secs(2);

/// A request's first line, and its body.
type Request = (String, Arc<[u8]>);

struct Client {
    tls: Arc<ClientConfig>,
    token: String,
}

fn main() -> ExitCode {
    if !is_benchmark() {
        return ExitCode::SUCCESS;
    }
    let mut cluster = Cluster::new(BERTH.sandbox());
    let metrics = NODES.map(|node| {
        let address = cluster.sandbox.free_address();
        cluster.add(node, &["--metrics", &address.to_string()]);
        address
    });
    cluster.wait_until_healthy();
    let servers = NODES.map(|node| cluster.address(node));
    let reader = cluster.run_line("api-token create reader --role reader").ok().stdout;
    let [flooder, reader] =
        [cluster.admin_token(), token_in(&reader)].map(|it| Client::new(&cluster, it));
    let ask = |line: &str| (line.to_owned(), Arc::from([]));
    let document = flooder.ask(servers[0], &ask("GET /v1/openapi.json")).unwrap().1;
    let requests = requests(&serde_json::from_slice(&document).unwrap());
    let terms = || metrics.map(|node| metric(node, "berth_raft_term")).into_iter().max().unwrap();
    let (first_term, end) = (terms(), Instant::now() + Duration::from_secs(full_or_quick(60, 15)));

    let (answers, mut slowest) = (Mutex::new(BTreeMap::<_, u64>::new()), Duration::ZERO);
    thread::scope(|scope| {
        for number in 0..CONNECTIONS {
            let (flooder, requests, answers) = (&flooder, &requests, &answers);
            scope.spawn(move || {
                let turns = requests.iter().cycle().skip(number * requests.len() / CONNECTIONS);
                for request in turns.take_while(|_| Instant::now() < end) {
                    let status = flooder.ask(servers[number % 3], request).map_or(0, |it| it.0);
                    *answers.lock().unwrap().entry(status).or_default() += 1;
                }
            });
        }
        for &server in servers.iter().cycle().take_while(|_| Instant::now() < end) {
            let began = Instant::now();
            let answered = reader.ask(server, &ask("GET /v1/status")).is_ok_and(|it| it.0 == 200);
            slowest = slowest.max(if answered { began.elapsed() } else { Duration::MAX });
            thread::sleep(Duration::from_millis(250));
        }
    });

    let elections = terms() - first_term;
    println!(
        "{} requests in turn got {:?}, with 0 for no answer",
        requests.len(),
        answers.lock().unwrap()
    );
    println!("{elections} elections; the slowest status took {slowest:.2?}");
    let mut held = elections == 0 && slowest <= MAX_STATUS_TIME;
    for (node, address) in NODES.into_iter().zip(metrics) {
        let status =
            fs::read_to_string(format!("/proc/{}/status", cluster.process(node).unwrap().pid()));
        let peak = status
            .unwrap()
            .split_whitespace()
            .skip_while(|it| *it != "VmHWM:")
            .nth(1)
            .unwrap()
            .parse::<u64>();
        let (mebibytes, lapses) =
            (peak.unwrap() >> 10, metric(address, "berth_lease_lapses_total"));
        println!("{node}: {lapses} lapses, and {mebibytes} MiB at most");
        held &= lapses == 0 && mebibytes < MAX_MEBIBYTES;
    }
    if held { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// A request for each route. Those that take a workload file, and so cost most, come several times.
/// A path names no node and no token that exists, so the cluster stays whole.
fn requests(document: &Value) -> Vec<Request> {
    let file = |count, table: Value| json!({ "workload": Map::from_iter((0..count).map(|n| (format!("w{n}"), table.clone()))) });
    let files = [
        file(
            1000,
            json!({ "command": ["true"], "disabled": true, "env": { "A": "a".repeat(850) } }),
        ),
        file(1000, json!({ "command": ["true"], "replicas": 10 })),
        file(150_000, json!({ "image": "a" })),
    ];
    let padded = |body: Value| {
        let mut bytes = body.to_string().into_bytes();
        bytes.resize(MAX_BODY_BYTES.max(bytes.len()), b' ');
        Arc::<[u8]>::from(bytes)
    };
    // Padding would make a file wait for room, and so spare the core.
    let plain = |body: Value| Arc::<[u8]>::from(body.to_string().into_bytes());
    let (bare, asked) =
        (files.clone().map(plain), files.map(|file| plain(json!({ "file": file }))));
    let (nothing, mut requests) = (padded(json!({})), Vec::new());
    for (path, methods) in document["paths"].as_object().unwrap() {
        let word = |part: &'_ str| match part {
            "{namespace}" => "default".to_owned(),
            "{name}" => "w1".to_owned(),
            _ if part.starts_with('{') => "99".to_owned(),
            _ => part.to_owned(),
        };
        let path = Vec::from_iter(path.split('/').map(word)).join("/");
        for (method, operation) in methods.as_object().unwrap() {
            let line = format!("{} {path}", method.to_uppercase());
            let (line, bodies) = match line.as_str() {
                "POST /v1/apply" => (line + "?queue=true", bare.to_vec()),
                "POST /v1/plan" | "POST /v1/explain" | "POST /v1/reservations" => {
                    (line, asked.to_vec())
                }
                _ if line.starts_with("PUT") && path.contains("/secrets/") => {
                    (line, vec![vec![b'a'; 64 << 10].into()])
                }
                _ if operation.get("requestBody").is_some() => (line, vec![nothing.clone()]),
                _ => (line, vec![Arc::from([])]),
            };
            let times = if bodies.len() > 1 { 4 } else { 1 };
            requests.extend(
                bodies
                    .iter()
                    .cycle()
                    .take(times * bodies.len())
                    .map(|it| (line.clone(), it.clone())),
            );
        }
    }
    requests
}

impl Client {
    fn new(cluster: &Cluster, token: String) -> Self {
        let mut roots = RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_file(cluster.sandbox.path("n1/ca.pem")).unwrap())
            .unwrap();
        #[expect(deprecated, reason = "it is the provider that the nodes have")]
        let tls =
            ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let tls = tls
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        Self { tls: Arc::new(tls), token }
    }

    /// The status and the body of the answer, over a new connection.
    fn ask(&self, server: SocketAddr, (line, body): &Request) -> io::Result<(u16, Vec<u8>)> {
        let name = "server.berth.internal".try_into().unwrap();
        let (session, socket) =
            (ClientConnection::new(self.tls.clone(), name).unwrap(), TcpStream::connect(server)?);
        socket.set_read_timeout(Some(Duration::from_secs(20)))?;
        let (mut stream, mut answer) = (StreamOwned::new(session, socket), Vec::new());
        let (token, length) = (&self.token, body.len());
        let head = format!(
            "{line} HTTP/1.0\r\nAuthorization: Bearer {token}\r\nContent-Length: {length}\r\n\r\n"
        );
        // The answer may come before all has been sent.
        stream.write_all(head.as_bytes()).and_then(|()| stream.write_all(body)).ok();
        stream.read_to_end(&mut answer).ok();
        let status = answer.get(9..12).and_then(|it| str::from_utf8(it).ok()?.parse().ok());
        let start = answer.array_windows().position(|it| it == b"\r\n\r\n");
        let (status, start) = status.zip(start).ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok((status, answer.split_off(start + 4)))
    }
}
