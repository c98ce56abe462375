//! WireGuard by boringtun, between a TUN device and a UDP socket. Both go when this is dropped.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use berth_base::overlay::INTERFACE;
use berth_core::model::{SecretKey, slice_of};
use berth_core::state::routing::{MeshPeer, OVERLAY_PORT};
use berth_core::wire::Mesh;
use boringtun::noise::handshake::parse_handshake_anon;
use boringtun::noise::rate_limiter::RateLimiter;
use boringtun::noise::{Packet, Tunn, TunnResult};
use boringtun::x25519::{PublicKey, StaticSecret};
use ipnet::Ipv4Net;
use tokio::net::UdpSocket;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tun_rs::{AsyncDevice, DeviceBuilder};

const TICK: Duration = Duration::from_millis(250);
/// Beyond this many handshakes in a second, a sender must first prove its address.
const MAX_HANDSHAKES: u64 = 100;
const MAX_PACKET_BYTES: usize = 65_535;
/// Encryption adds this much to a packet.
const OVERHEAD_BYTES: usize = 32;

pub(super) struct Tunnel {
    mesh: watch::Sender<Arc<Mesh>>,
    _task: AbortOnDropHandle<()>,
}

struct PacketSwitch {
    secret: StaticSecret,
    public: PublicKey,
    limiter: RateLimiter,
    udp: UdpSocket,
    /// Each peer is kept under a number, which boringtun puts in the upper 24 bits of each
    /// session's index.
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
        let switch = PacketSwitch::new(key, UdpSocket::from_std(udp)?);
        let (mesh, changes) = watch::channel(mesh);
        Ok(Self { mesh, _task: AbortOnDropHandle::new(tokio::spawn(switch.run(tun, changes))) })
    }

    pub fn set_peers(&self, mesh: Arc<Mesh>) {
        self.mesh.send_replace(mesh);
    }
}

impl PacketSwitch {
    fn new(key: &SecretKey, udp: UdpSocket) -> Self {
        let secret = StaticSecret::from(*key.0);
        let public = PublicKey::from(&secret);
        let limiter = RateLimiter::new(&public, MAX_HANDSHAKES);
        let (peers, by_slice) = Default::default();
        Self { secret, public, limiter, udp, peers, by_slice, last_number: 0 }
    }

    async fn run(mut self, tun: AsyncDevice, mut mesh: watch::Receiver<Arc<Mesh>>) {
        let [mut inward, mut outward] = [(); 2].map(|()| vec![0; MAX_PACKET_BYTES]);
        let (mut made, mut tick) =
            (vec![0; MAX_PACKET_BYTES + OVERHEAD_BYTES], tokio::time::interval(TICK));
        self.follow(&mesh.borrow().peers);
        loop {
            tokio::select! {
                Ok(()) = mesh.changed() => self.follow(&mesh.borrow().peers),
                Ok(length) = tun.recv(&mut outward) => {
                    self.send(&outward[..length], &mut made).await;
                }
                Ok((length, from)) = self.udp.recv_from(&mut inward) => {
                    if let Some(length) = self.receive(&inward[..length], from, &mut made).await {
                        tun.send(&made[..length]).await.ok();
                    }
                }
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
        // `receive` has counted each handshake by the time that a session sees it.
        let unlimited = Arc::new(RateLimiter::new(&self.public, u64::MAX));
        for peer in wanted.into_values() {
            self.last_number += 1;
            let session = Tunn::new(
                self.secret.clone(),
                peer.key.0.into(),
                None,
                None,
                self.last_number,
                Some(unlimited.clone()),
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

    /// Handles one datagram. If it carried a packet, that is left at the start of `made`, and its
    /// length is returned.
    async fn receive(
        &mut self,
        mut datagram: &[u8],
        from: SocketAddr,
        made: &mut [u8],
    ) -> Option<usize> {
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
                self.udp.send_to(cookie, from).await.ok();
                return None;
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
                    return Some(packet.len());
                }
                _ => return None,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_handshake_past_a_hundred_needs_a_cookie() {
        let bind = || UdpSocket::bind("127.0.0.1:0");
        let mut switch = PacketSwitch::new(&SecretKey([1; 32].into()), bind().await.unwrap());
        let (udp, secret) = (bind().await.unwrap(), StaticSecret::from([2; 32]));
        let endpoint = udp.local_addr().unwrap();
        let key = berth_core::model::PublicKey(PublicKey::from(&secret).to_bytes());
        switch.follow(&[MeshPeer { key, endpoint, ip: [10, 0, 1, 1].into() }]);
        let mut caller = Tunn::new(secret, switch.public, None, None, 1, None);

        let mut is_welcomed = async || {
            let [mut hello, mut answer, mut made] = [[0; 256]; 3];
            let TunnResult::WriteToNetwork(hello) =
                caller.format_handshake_initiation(&mut hello, true)
            else {
                panic!("the caller made no handshake");
            };
            assert_eq!(switch.receive(hello, endpoint, &mut made).await, None);
            let heard = tokio::time::timeout(Duration::from_secs(30), udp.recv(&mut answer)).await;
            let answer = &answer[..heard.unwrap().unwrap()];
            let packet = Tunn::parse_incoming_packet(answer).unwrap();
            if let Packet::PacketCookieReply(_) = packet {
                caller.decapsulate(None, answer, &mut made);
            }
            matches!(packet, Packet::HandshakeResponse(_))
        };
        for count in 1..=100 {
            assert!(is_welcomed().await, "handshake {count}");
        }
        assert!(!is_welcomed().await);
        assert!(is_welcomed().await, "with the cookie");
    }
}
