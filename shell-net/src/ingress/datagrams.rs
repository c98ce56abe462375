//! UDP. Each client has a session with one backend, which lasts until it is idle for the route's
//! `read_timeout`, or the backend is withdrawn.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use berth_core::routing::Socket;
use tokio::net::UdpSocket;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval};

use super::Proxy;
use super::routes::Backend;

const MAX_DATAGRAM_BYTES: usize = 65_535;
/// Of one port. Sources can be forged, so the longest idle makes way for a new one.
const MAX_SESSIONS: usize = 1024;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

struct Session {
    socket: Arc<UdpSocket>,
    backend: Arc<Backend>,
    idle_timeout: Duration,
    active_at: Instant,
    /// It is the session's place among the connections.
    _place: tokio::sync::OwnedSemaphorePermit,
    _visit: Option<super::usage::Visit>,
    waiter: tokio::task::AbortHandle,
}

pub(super) async fn serve(listener: UdpSocket, proxy: Arc<Proxy>, at: Socket) {
    let (mut sessions, mut readable) = (HashMap::<SocketAddr, Session>::new(), JoinSet::new());
    let (mut buffer, mut sweep) = (vec![0; MAX_DATAGRAM_BYTES], interval(SWEEP_INTERVAL));
    loop {
        tokio::select! {
            Ok((length, client)) = listener.recv_from(&mut buffer) => {
                if sessions.get(&client).is_none_or(|it| it.backend.withdrawn.load(Relaxed)) {
                    sessions.remove(&client);
                    let idlest = || sessions.iter().min_by_key(|(_, it)| it.active_at).map(|(client, _)| *client);
                    if let Some(idlest) = (sessions.len() >= MAX_SESSIONS).then(idlest).flatten() {
                        sessions.remove(&idlest);
                    }
                    sessions.extend(Session::open(&proxy, at, client, &mut readable).await.map(|new| (client, new)));
                }
                if let Some(session) = sessions.get_mut(&client) {
                    session.active_at = Instant::now();
                    session.socket.send(&buffer[..length]).await.ok();
                }
            }
            Some(woken) = readable.join_next() => {
                let Some((client, session)) = woken.ok().and_then(|it| Some((it, sessions.get_mut(&it)?))) else { continue };
                match session.socket.try_recv(&mut buffer) {
                    Ok(length) => {
                        session.active_at = Instant::now();
                        listener.send_to(&buffer[..length], client).await.ok();
                    }
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    Err(_) => {
                        sessions.remove(&client);
                        continue;
                    }
                }
                session.waiter = wait(&session.socket, client, &mut readable);
            }
            _ = sweep.tick() => sessions.retain(|_, it| it.active_at.elapsed() < it.idle_timeout),
        }
    }
}

impl Session {
    async fn open(
        proxy: &Proxy,
        at: Socket,
        client: SocketAddr,
        readable: &mut JoinSet<SocketAddr>,
    ) -> Option<Self> {
        let route = proxy.routes().sockets.get(&at)?.clone();
        let place = proxy.connections.clone().try_acquire_owned().ok()?;
        let backend = route.backends.tries(&route.terms).first()?.0.clone();
        let any: SocketAddr = if backend.address.is_ipv4() {
            (Ipv4Addr::UNSPECIFIED, 0).into()
        } else {
            (Ipv6Addr::UNSPECIFIED, 0).into()
        };
        let socket = Arc::new(UdpSocket::bind(any).await.ok()?);
        socket.connect(backend.address).await.ok()?;
        let waiter = wait(&socket, client, readable);
        Some(Self {
            socket,
            backend,
            idle_timeout: route.terms.read_timeout,
            active_at: Instant::now(),
            _place: place,
            _visit: route.visit(),
            waiter,
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.waiter.abort();
    }
}

/// The sessions share one buffer, so a task only waits for something to read.
fn wait(
    socket: &Arc<UdpSocket>,
    client: SocketAddr,
    readable: &mut JoinSet<SocketAddr>,
) -> tokio::task::AbortHandle {
    let socket = socket.clone();
    readable.spawn(async move { (socket.readable().await, client).1 })
}
