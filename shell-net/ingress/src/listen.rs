//! Listening sockets. They are shared, so that nodes on one machine can each serve an exposed port,
//! and they bind to addresses that the machine does not have yet, so that a leased one works on
//! arrival.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use berth_base::warnings::warn;
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream, UdpSocket};

const BACKLOG: i32 = 4096;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) fn tcp(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = bound(address, Type::STREAM)?;
    // Accepted sockets inherit these options.
    socket.set_tcp_nodelay(true)?;
    socket.set_keepalive(true)?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

/// Listens as `tcp` does, but fails if another process listens there already, or the address is not
/// the machine's.
pub(crate) fn tcp_alone(address: SocketAddr) -> io::Result<TcpListener> {
    drop(std::net::TcpListener::bind(address)?);
    tcp(address)
}

/// Whether what is sent to `to` comes to a listener at `at`.
pub(crate) fn reaches(to: SocketAddr, at: SocketAddr) -> bool {
    let is_local = || std::net::UdpSocket::bind((to.ip(), 0)).is_ok();
    at.port() == to.port() && (at.ip() == to.ip() || (at.ip().is_unspecified() && is_local()))
}

pub(crate) fn udp(address: SocketAddr) -> io::Result<UdpSocket> {
    UdpSocket::from_std(bound(address, Type::DGRAM)?.into())
}

/// Accepts the next client. It pauses after an error, since a lack of open files would give the
/// same error again at once.
pub(crate) async fn next_client(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(client) => return client,
            Err(error) => warn(format!("cannot accept a connection to a route or to DNS: {error}")),
        }
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
}

fn bound(address: SocketAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind.nonblocking(), None)?;
    socket.set_reuse_address(kind == Type::STREAM)?;
    socket.set_reuse_port(true)?;
    // This option of IPv4 holds for IPv6 too.
    socket.set_freebind_v4(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}
