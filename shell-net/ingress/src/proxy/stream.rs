//! TCP connections, passed on byte for byte.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use berth_core::model::spec::ProxyTerms;
use berth_core::state::routing::Socket;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use super::Proxy;
use super::accept::Accepted;
use super::routes::{Choice, Route, Tries};

pub(crate) async fn serve(
    proxy: Arc<Proxy>,
    Accepted { socket, address, place: _place }: Accepted,
    at: Socket,
) -> io::Result<()> {
    let route = proxy.routes().sockets.get(&at).cloned();
    let local = socket.local_addr()?;
    match route {
        Some(route) => to_backend(&route, socket, [address, local]).await,
        None => Ok(()),
    }
}

/// `ends` are the client's address and the one that it dialled.
pub(super) async fn to_backend(
    route: &Route,
    client: impl AsyncRead + AsyncWrite + Unpin,
    ends: [SocketAddr; 2],
) -> io::Result<()> {
    let _visit = route.visit();
    let header = if route.terms.proxy_protocol { proxy_header(ends) } else { String::new() };
    pipe(&route.backends, &route.terms, header.as_bytes(), client).await
}

/// Joins the client to a backend. An open connection does not hold up its instance's stop, since it
/// may never end.
pub(super) async fn pipe(
    choice: &Choice,
    terms: &ProxyTerms,
    header: &[u8],
    mut client: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut tries = Tries::new(choice, terms);
    let mut next = tries.first();
    while let Some(turn) = next {
        match turn.0.connect(terms).await {
            Err(case) => next = tries.after(case, false),
            Ok(mut backend) => {
                drop(turn);
                backend.write_all(header).await?;
                return tokio::io::copy_bidirectional(&mut client, &mut backend).await.map(drop);
            }
        }
    }
    Ok(())
}

/// Writes the header of version 1 of HAProxy's PROXY protocol, in which both addresses are of one
/// family.
fn proxy_header([from, to]: [SocketAddr; 2]) -> String {
    let wide = |ip| match ip {
        IpAddr::V4(ip) => IpAddr::V6(ip.to_ipv6_mapped()),
        IpAddr::V6(_) => ip,
    };
    let (family, [source, destination]) = match [from, to].map(|end| end.ip().to_canonical()) {
        both @ [IpAddr::V4(_), IpAddr::V4(_)] => ("TCP4", both),
        both => ("TCP6", both.map(wide)),
    };
    format!("PROXY {family} {source} {destination} {} {}\r\n", from.port(), to.port())
}
