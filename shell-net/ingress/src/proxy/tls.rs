//! TLS, routed by the name in the client's hello. It ends here if the route has a certificate.

use std::io::{self, Cursor, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use berth_core::model::spec::Protocol;
use rustls::server::Acceptor;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::accept::Accepted;
use super::routes::TlsHandling;
use super::{Proxy, http, stream};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HELLO_BYTES: u64 = 32 << 10;
/// Another proxy sends a line before the client's hello: this prefix, the relay key, a space and
/// the client's address.
const RELAYED: &str = "BERTH ";
const MAX_RELAY_BYTES: u64 = 128;
/// A TLS record with a fatal `unrecognized_name` alert, as in RFC 6066.
const UNRECOGNIZED_NAME: [u8; 7] = [21, 3, 3, 0, 2, 2, 112];

pub(crate) async fn serve(
    proxy: Arc<Proxy>,
    Accepted { socket, address, place }: Accepted,
) -> io::Result<()> {
    let local = socket.local_addr()?;
    let (reader, mut writer) = socket.into_split();
    let mut reader = BufReader::new(reader);
    let (relayed, (name, hello)) = timeout(HANDSHAKE_TIMEOUT, async {
        io::Result::Ok((relayed_client(&mut reader, &proxy).await?, read_hello(&mut reader).await?))
    })
    .await??;
    let (route, relay_key) = {
        let routes = proxy.routes();
        (routes.hosts.get(&name).cloned(), routes.relay_key.clone().unwrap_or_default())
    };
    let served = |route: &Arc<super::routes::Route>| match (&route.owners, &route.tls) {
        (Some(_), _) => relayed.is_none(),
        (None, TlsHandling::PassesThrough) => route.protocol == Protocol::Tls,
        (None, ending) => matches!(ending, TlsHandling::Here(_)),
    };
    let Some(route) = route.filter(served) else {
        return writer.write_all(&UNRECOGNIZED_NAME).await;
    };
    let (client, address) =
        (tokio::io::join(Cursor::new(hello).chain(reader), writer), relayed.unwrap_or(address));
    match (&route.owners, &route.tls) {
        (Some([_, owners]), _) => {
            stream::pipe(
                owners,
                &route.terms,
                format!("{RELAYED}{relay_key} {address}\n").as_bytes(),
                client,
            )
            .await
        }
        (None, TlsHandling::Here(config)) => {
            let client =
                timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(config.clone()).accept(client))
                    .await??;
            match route.protocol {
                Protocol::Http => http::serve(proxy, client, address, Some(name), place).await,
                _ => stream::to_backend(&route, client, [address, local]).await,
            }
        }
        (None, _) => stream::to_backend(&route, client, [address, local]).await,
    }
}

async fn relayed_client(
    reader: &mut BufReader<impl AsyncRead + Unpin>,
    proxy: &Proxy,
) -> io::Result<Option<SocketAddr>> {
    if reader.fill_buf().await?.first() != RELAYED.as_bytes().first() {
        return Ok(None);
    }
    let mut line = String::new();
    reader.take(MAX_RELAY_BYTES).read_line(&mut line).await?;
    let words = line.trim_end().strip_prefix(RELAYED).and_then(|rest| rest.split_once(' '));
    let client = words
        .filter(|(key, _)| proxy.routes().is_relay_key(key.as_bytes()))
        .and_then(|(_, client)| client.parse().ok());
    client.map(Some).ok_or(ErrorKind::InvalidData.into())
}

/// Reads the client's hello. Returns the server name, which may be empty, and all the bytes that
/// were read.
async fn read_hello(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<(String, Vec<u8>)> {
    let (mut acceptor, mut bytes) = (Acceptor::default(), Vec::with_capacity(2048));
    let mut reader = reader.take(MAX_HELLO_BYTES);
    loop {
        let start = bytes.len();
        if reader.read_buf(&mut bytes).await? == 0 {
            return Err(ErrorKind::InvalidData.into());
        }
        let mut new = &bytes[start..];
        while !new.is_empty() {
            acceptor.read_tls(&mut new)?;
            if let Some(accepted) =
                acceptor.accept().map_err(|(error, _)| io::Error::other(error))?
            {
                return Ok((
                    accepted.client_hello().server_name().unwrap_or_default().to_ascii_lowercase(),
                    bytes,
                ));
            }
        }
    }
}
