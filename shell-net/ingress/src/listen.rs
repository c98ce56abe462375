//! Listening sockets. They are shared, so that nodes on one machine can each serve an exposed port,
//! and they bind to addresses that the machine does not have yet, so that a leased one works on
//! arrival.

use std::io;
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use berth_base::warnings::warn;
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream, UdpSocket};

const BACKLOG: i32 = 4096;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// While this is kept, the node is known to listen at an address, for UDP or else for TCP.
pub(crate) struct Own(SocketAddr, bool);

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
    // These listeners stay for as long as the node does.
    tcp(address).inspect(|_| std::mem::forget(Own::note(address, false)))
}

impl Own {
    pub fn note(address: SocketAddr, udp: bool) -> Self {
        own().push((address, udp));
        Self(address, udp)
    }
}

impl Drop for Own {
    fn drop(&mut self) {
        let mut own = own();
        let at = own.iter().position(|&it| it == (self.0, self.1)).expect("it was noted");
        own.swap_remove(at);
    }
}

/// Whether what is sent to this address would come to the node itself. An instance cannot have that
/// socket, and a proxy that took it for one would forward to itself without end.
pub(crate) fn is_own(to: SocketAddr, udp: bool) -> bool {
    let is_local = || std::net::UdpSocket::bind((to.ip(), 0)).is_ok();
    own().iter().any(|&(at, kind)| {
        (at.port(), kind) == (to.port(), udp)
            && (at.ip() == to.ip() || (at.ip().is_unspecified() && is_local()))
    })
}

fn own() -> MutexGuard<'static, Vec<(SocketAddr, bool)>> {
    static OWN: Mutex<Vec<(SocketAddr, bool)>> = Mutex::new(Vec::new());
    OWN.lock().expect("nothing panics under this lock")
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
