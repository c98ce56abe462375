//! WireGuard by boringtun, between a TUN device and a UDP socket. Both go when this is dropped.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use berth_core::keys::SecretKey;
use berth_core::membership::slice_of;
use berth_core::routing::{Mesh, MeshPeer, OVERLAY_PORT};
use boringtun::noise::handshake::parse_handshake_anon;
use boringtun::noise::rate_limiter::RateLimiter;
use boringtun::noise::{Packet, Tunn, TunnResult};
use boringtun::x25519::{PublicKey, StaticSecret};
use ipnet::Ipv4Net;
use tokio::net::UdpSocket;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tun_rs::{AsyncDevice, DeviceBuilder};

use super::INTERFACE;

const TICK: Duration = Duration::from_millis(250);
/// In a second. Beyond that, a sender must first prove its address.
const MAX_HANDSHAKES: u64 = 100;
const MAX_PACKET_BYTES: usize = 65_535;
/// What encryption adds.
const OVERHEAD_BYTES: usize = 32;

pub(super) struct Tunnel {
    mesh: watch::Sender<Arc<Mesh>>,
    _task: AbortOnDropHandle<()>,
}

struct Switch {
    secret: StaticSecret,
    public: PublicKey,
    limiter: Arc<RateLimiter>,
    tun: AsyncDevice,
    udp: UdpSocket,
    /// By a number, which boringtun puts in the upper 24 bits of each session's index.
    peers: HashMap<u32, (MeshPeer, Tunn)>,
    by_slice: HashMap<Ipv4Net, u32>,
    last_number: u32,
}

impl Tunnel {
    pub fn open(key: &SecretKey, mesh: Arc<Mesh>) -> anyhow::Result<Self> {
        let tun = DeviceBuilder::new().name(INTERFACE).build_async();
        let tun = tun.with_context(|| {
            format!("cannot make {INTERFACE}, which needs root and a machine with no other node")
        })?;
        let udp = std::net::UdpSocket::bind(SocketAddr::new(mesh.listen, OVERLAY_PORT));
        let udp = udp.with_context(|| format!("cannot listen on UDP port {OVERLAY_PORT}"))?;
        udp.set_nonblocking(true)?;
        let secret = StaticSecret::from(*key.0);
        let public = PublicKey::from(&secret);
        let (limiter, (peers, by_slice)) =
            (Arc::new(RateLimiter::new(&public, MAX_HANDSHAKES)), Default::default());
        let switch = Switch {
            secret,
            public,
            limiter,
            tun,
            udp: UdpSocket::from_std(udp)?,
            peers,
            by_slice,
            last_number: 0,
        };
        let (mesh, changes) = watch::channel(mesh);
        Ok(Self { mesh, _task: AbortOnDropHandle::new(tokio::spawn(switch.run(changes))) })
    }

    pub fn set_peers(&self, mesh: Arc<Mesh>) {
        self.mesh.send_replace(mesh);
    }
}

impl Switch {
    async fn run(mut self, mut mesh: watch::Receiver<Arc<Mesh>>) {
        let [mut inward, mut outward] = [(); 2].map(|()| vec![0; MAX_PACKET_BYTES]);
        let (mut made, mut tick) =
            (vec![0; MAX_PACKET_BYTES + OVERHEAD_BYTES], tokio::time::interval(TICK));
        self.follow(&mesh.borrow().peers);
        loop {
            tokio::select! {
                Ok(()) = mesh.changed() => self.follow(&mesh.borrow().peers),
                Ok(length) = self.tun.recv(&mut outward) => { _ = self.send(&outward[..length], &mut made).await }
                Ok((length, from)) = self.udp.recv_from(&mut inward) => { _ = self.receive(&inward[..length], from, &mut made).await }
                _ = tick.tick() => {
                    self.limiter.reset_count();
                    for (peer, session) in self.peers.values_mut() {
                        if let TunnResult::WriteToNetwork(packet) = session.update_timers(&mut made) {
                            self.udp.send_to(packet, peer.endpoint).await.ok();
                        }
                    }
                }
            }
        }
    }

    fn follow(&mut self, peers: &[MeshPeer]) {
        let mut wanted = HashMap::<_, _>::from_iter(peers.iter().map(|peer| (peer.slice(), *peer)));
        self.peers.retain(|_, (peer, _)| {
            wanted.get(&peer.slice()) == Some(peer) && wanted.remove(&peer.slice()).is_some()
        });
        for peer in wanted.into_values() {
            self.last_number += 1;
            let session = Tunn::new(
                self.secret.clone(),
                peer.key.0.into(),
                None,
                None,
                self.last_number,
                Some(self.limiter.clone()),
            );
            self.peers.insert(self.last_number, (peer, session));
        }
        self.by_slice =
            self.peers.iter().map(|(&number, (peer, _))| (peer.slice(), number)).collect();
    }

    async fn send(&mut self, packet: &[u8], made: &mut [u8]) -> Option<()> {
        let IpAddr::V4(to) = Tunn::dst_address(packet)? else { return None };
        let (peer, session) = self.peers.get_mut(self.by_slice.get(&slice_of(to))?)?;
        if let TunnResult::WriteToNetwork(sealed) = session.encapsulate(packet, made) {
            self.udp.send_to(sealed, peer.endpoint).await.ok();
        }
        Some(())
    }

    async fn receive(
        &mut self,
        mut datagram: &[u8],
        from: SocketAddr,
        made: &mut [u8],
    ) -> Option<()> {
        let number = match self.limiter.verify_packet(Some(from.ip()), datagram, made) {
            Ok(Packet::HandshakeInit(hello)) => {
                let key = parse_handshake_anon(&self.secret, &self.public, &hello)
                    .ok()?
                    .peer_static_public;
                *self.peers.iter().find(|(_, (peer, _))| peer.key.0 == key)?.0
            }
            Ok(Packet::HandshakeResponse(it)) => it.receiver_idx >> 8,
            Ok(Packet::PacketCookieReply(it)) => it.receiver_idx >> 8,
            Ok(Packet::PacketData(it)) => it.receiver_idx >> 8,
            Err(TunnResult::WriteToNetwork(cookie)) => {
                return self.udp.send_to(cookie, from).await.ok().map(drop);
            }
            Err(_) => return None,
        };
        let (peer, session) = self.peers.get_mut(&number)?;
        loop {
            match session.decapsulate(Some(from.ip()), datagram, made) {
                // An empty datagram then asks for each packet that has waited for the handshake.
                TunnResult::WriteToNetwork(packet) => {
                    datagram = (self.udp.send_to(packet, peer.endpoint).await, &[]).1
                }
                TunnResult::WriteToTunnelV4(packet, source) if peer.slice().contains(&source) => {
                    return self.tun.send(packet).await.ok().map(drop);
                }
                _ => return None,
            }
        }
    }
}
