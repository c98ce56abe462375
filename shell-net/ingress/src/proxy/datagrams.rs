//! UDP. Each client has a session with one backend, which lasts until it is idle for the route's
//! `read_timeout`, or the backend is withdrawn.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use berth_core::state::routing::Socket;
use tokio::net::UdpSocket;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval};

use super::Proxy;
use super::door::Visit;
use super::routes::{Backend, Tries};
use crate::udp::{Datagrams, Sender};

const MAX_DATAGRAM_BYTES: usize = 65_535;
/// One port has at most this many sessions. Sources can be forged, so the session that has been
/// idle longest makes way for a new one.
const MAX_SESSIONS: usize = 1024;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

struct Port {
    listener: Datagrams,
    proxy: Arc<Proxy>,
    at: Socket,
    sessions: HashMap<Sender, UdpSession>,
    /// Each task returns the client whose session has something to read.
    readable: JoinSet<Sender>,
}

struct UdpSession {
    socket: Arc<UdpSocket>,
    backend: Arc<Backend>,
    idle_timeout: Duration,
    active_at: Instant,
    _visit: Visit,
    waiter: tokio::task::AbortHandle,
}

pub(crate) async fn serve(listener: Datagrams, proxy: Arc<Proxy>, at: Socket) {
    let mut port = Port { listener, proxy, at, sessions: HashMap::new(), readable: JoinSet::new() };
    let (mut buffer, mut sweep) = (vec![0; MAX_DATAGRAM_BYTES], interval(SWEEP_INTERVAL));
    loop {
        tokio::select! {
            Ok((length, client)) = port.listener.receive(&mut buffer) => {
                port.pass_on(client, &buffer[..length]).await;
            }
            Some(woken) = port.readable.join_next() => {
                if let Ok(client) = woken {
                    port.pass_back(client, &mut buffer).await;
                }
            }
            _ = sweep.tick() => {
                port.sessions.retain(|_, it| it.active_at.elapsed() < it.idle_timeout);
            }
        }
    }
}

impl Port {
    async fn pass_on(&mut self, client: Sender, datagram: &[u8]) {
        if self.sessions.get(&client).is_none_or(|it| it.backend.standing.is_withdrawn()) {
            self.sessions.remove(&client);
            if self.sessions.len() >= MAX_SESSIONS
                && let Some((&idlest, _)) = self.sessions.iter().min_by_key(|(_, it)| it.active_at)
            {
                self.sessions.remove(&idlest);
            }
            let new = UdpSession::open(&self.proxy, self.at, client, &mut self.readable).await;
            self.sessions.extend(new.map(|new| (client, new)));
        }
        if let Some(session) = self.sessions.get_mut(&client) {
            session.active_at = Instant::now();
            session.socket.send(datagram).await.ok();
        }
    }

    async fn pass_back(&mut self, client: Sender, buffer: &mut [u8]) {
        let Some(session) = self.sessions.get_mut(&client) else { return };
        match session.socket.try_recv(buffer) {
            Ok(length) => {
                session.active_at = Instant::now();
                self.listener.answer(&buffer[..length], client).await.ok();
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(_) => {
                self.sessions.remove(&client);
                return;
            }
        }
        session.waiter = wait(&session.socket, client, &mut self.readable);
    }
}

impl UdpSession {
    async fn open(
        proxy: &Proxy,
        at: Socket,
        client: Sender,
        readable: &mut JoinSet<Sender>,
    ) -> Option<Self> {
        let door = proxy.routes().sockets.get(&at)?.clone();
        let (route, visit) = (door.route(), door.visit()?);
        let backend = Tries::new(&route.backends, &route.terms).first()?.0.clone();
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
            _visit: visit,
            waiter,
        })
    }
}

impl Drop for UdpSession {
    fn drop(&mut self) {
        self.waiter.abort();
    }
}

/// The sessions share one buffer, so a task only waits for something to read.
fn wait(
    socket: &Arc<UdpSocket>,
    client: Sender,
    readable: &mut JoinSet<Sender>,
) -> tokio::task::AbortHandle {
    let socket = socket.clone();
    readable.spawn(async move { (socket.readable().await, client).1 })
}
