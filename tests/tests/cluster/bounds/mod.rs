//! The limits of the manual that a client meets, each at its edge. The numbers are written out, so
//! that a limit cannot move unnoticed.

mod connections;
mod files;
mod output;
mod requests;

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use berth_tests::{Cluster, Reply, exchange};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

/// `Err` with the message, if something is refused.
type Judgement = Result<(), String>;
type Tls = StreamOwned<ClientConnection, TcpStream>;

/// The first node's API, for requests that `berth` would not send.
struct Api {
    address: SocketAddr,
    tls: ClientConfig,
    token: String,
}

/// `most` is taken, and one more is refused with `limit` in the message.
#[track_caller]
fn edge(most: usize, limit: &str, attempt: impl Fn(usize) -> Judgement) {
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

fn verdict(Reply { status, body, .. }: Reply) -> Judgement {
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
        Self { address: cluster.address("n1"), tls, token: cluster.admin_token() }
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

    fn send(&self, request: &str) -> Judgement {
        verdict(exchange(self.connect(), request).unwrap())
    }

    fn ask(&self, line: &str, body: &str) -> Judgement {
        self.send(&format!("{}Content-Length: {}\r\n\r\n{body}", self.head(line), body.len()))
    }
}
