//! The limits of the manual that a client meets, each at its edge. The numbers are written out, so
//! that a limit cannot move unnoticed.

mod connections;
mod files;
mod output;
mod requests;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use berth_tests::Cluster;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

/// `Err` with the message, if something is refused.
type Verdict = Result<(), String>;
type Tls = StreamOwned<ClientConnection, TcpStream>;

/// The first node's API, for requests that `berth` would not send.
struct Api {
    address: SocketAddr,
    tls: ClientConfig,
    token: String,
}

/// `most` is taken, and one more is refused with `limit` in the message.
#[track_caller]
fn edge(most: usize, limit: &str, attempt: impl Fn(usize) -> Verdict) {
    assert_eq!(attempt(most), Ok(()), "at {most}");
    let Err(message) = attempt(most + 1) else { panic!("{} is taken", most + 1) };
    assert!(message.contains(limit), "{limit} is not in: {message}");
}

/// So many of `pattern`, each with its number in place of `#`.
fn numbered(count: usize, pattern: &str, between: &str) -> String {
    let item = |number: usize| pattern.replace('#', &number.to_string());
    Vec::from_iter((1..=count).map(item)).join(between)
}

fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream
}

/// The status and the body. The answer may come before all has been sent.
fn exchange(mut stream: impl Read + Write, request: &str) -> io::Result<(u16, String)> {
    stream.write_all(request.as_bytes()).and_then(|()| stream.flush()).ok();
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let status = head.first().and_then(|line| line.split(' ').nth(1)?.parse().ok());
    let length = |line: &String| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok();
    let mut body = String::new();
    reader.take(head.iter().find_map(length).unwrap_or(0)).read_to_string(&mut body)?;
    Ok((status.ok_or(io::ErrorKind::UnexpectedEof)?, body))
}

fn verdict((status, body): (u16, String)) -> Verdict {
    if status < 300 { Ok(()) } else { Err(format!("{status} {body}")) }
}

impl Api {
    fn of(cluster: &Cluster) -> Self {
        let mut roots = RootCertStore::empty();
        let ca = CertificateDer::from_pem_file(cluster.sandbox.path("n1/ca.pem"));
        roots.add(ca.unwrap()).unwrap();
        #[expect(deprecated, reason = "it is the provider that the nodes have")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let tls = tls.unwrap().with_root_certificates(roots).with_no_client_auth();
        let config = std::fs::read_to_string(cluster.sandbox.path(&cluster.config)).unwrap();
        let token = config.lines().find_map(|line| line.strip_prefix("token = ")).unwrap();
        Self { address: cluster.address("n1"), tls, token: token.trim_matches('"').to_owned() }
    }

    fn connect(&self) -> Tls {
        let name = "server.berth.internal".try_into().unwrap();
        let session = ClientConnection::new(Arc::new(self.tls.clone()), name).unwrap();
        StreamOwned::new(session, connect(self.address))
    }

    /// With two fields, and without the empty line that ends it. `line` is such as `GET status`.
    fn head(&self, line: &str) -> String {
        let (line, token) = (line.replacen(' ', " /v1/", 1), &self.token);
        format!("{line} HTTP/1.1\r\nHost: berth\r\nAuthorization: Bearer {token}\r\n")
    }

    fn send(&self, request: &str) -> Verdict {
        verdict(exchange(self.connect(), request).unwrap())
    }

    fn ask(&self, line: &str, body: &str) -> Verdict {
        self.send(&format!("{}Content-Length: {}\r\n\r\n{body}", self.head(line), body.len()))
    }
}
