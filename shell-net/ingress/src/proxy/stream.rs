//! TCP connections, passed on byte for byte.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use berth_core::state::routing::Socket;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::Instant;

use super::Proxy;
use super::accept::Accepted;
use super::door::Door;
use super::routes::{Choice, Route, Tries};

pub(crate) async fn serve(
    proxy: Arc<Proxy>,
    Accepted { socket, address, place: _place, arrival }: Accepted,
    at: Socket,
) -> io::Result<()> {
    drop(arrival);
    let door = proxy.routes().sockets.get(&at).cloned();
    let local = socket.local_addr()?;
    match door {
        Some(door) => to_backend(door, socket, [address, local]).await,
        None => Ok(()),
    }
}

/// `ends` are the client's address and the one that it dialled.
pub(super) async fn to_backend(
    door: Arc<Door>,
    client: impl AsyncRead + AsyncWrite + Unpin,
    ends: [SocketAddr; 2],
) -> io::Result<()> {
    let header = if door.route().terms.proxy_protocol { proxy_header(ends) } else { String::new() };
    pipe(door, |route| &route.backends, header.as_bytes(), client).await
}

/// Joins the client to a backend, whose stop then waits for the connection as for a request.
pub(super) async fn pipe(
    door: Arc<Door>,
    choice: fn(&Route) -> &Choice,
    header: &[u8],
    mut client: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    let (mut route, began) = (door.route(), Instant::now());
    let Some(visit) = door.visit() else { return Ok(()) };
    loop {
        let mut tries = Tries::new(choice(&route), &route.terms);
        let mut next = tries.first();
        while let Some(turn) = next {
            match turn.0.connect(&route.terms).await {
                Err(case) => {
                    next = Some(tries.after(case, false).ok_or(io::ErrorKind::NotConnected)?)
                }
                Ok(mut backend) => {
                    backend.write_all(header).await?;
                    return tokio::io::copy_bidirectional(&mut client, &mut backend)
                        .await
                        .map(drop);
                }
            }
        }
        let Some(later) = visit.next_route(&route, began).await else { return Ok(()) };
        route = later;
    }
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
