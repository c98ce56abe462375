//! The kernel's WireGuard. A peer that stays keeps its session.

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_base::overlay::INTERFACE;
use berth_core::model::SecretKey;
use berth_core::state::routing::{MeshPeer, OVERLAY_PORT};
use nl_wireguard::{
    WireguardIpAddress, WireguardParsed, WireguardParsedPeerFlags, WireguardPeerParsed,
};
use tokio_util::task::AbortOnDropHandle;

/// Peers are set in batches, since a netlink attribute holds only 64 KiB.
const PEERS_AT_ONCE: usize = 128;

pub(super) async fn configure(key: &SecretKey, peers: &[MeshPeer]) -> anyhow::Result<()> {
    let (connection, mut kernel, _) = nl_wireguard::new_connection()?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let peers = Vec::from_iter(peers.iter().map(peer));
    for old in kernel
        .get_by_name(INTERFACE)
        .await?
        .peers
        .into_iter()
        .flatten()
        .filter_map(|it| it.public_key)
    {
        if peers.iter().all(|new| new.public_key.as_ref() != Some(&old)) {
            kernel.remove_peer(INTERFACE, &old).await?;
        }
    }
    for some in [&[][..]].into_iter().chain(peers.chunks(PEERS_AT_ONCE)) {
        let mut config = WireguardParsed::default();
        (config.iface_name, config.listen_port) = (Some(INTERFACE.to_owned()), Some(OVERLAY_PORT));
        (config.private_key, config.peers) =
            (Some(BASE64_STANDARD.encode(&key.0)), Some(some.to_vec()));
        kernel.set(config).await?;
    }
    Ok(())
}

fn peer(peer: &MeshPeer) -> WireguardPeerParsed {
    let (mut parsed, slice) = (WireguardPeerParsed::default(), peer.slice());
    (parsed.public_key, parsed.endpoint) =
        (Some(BASE64_STANDARD.encode(peer.key.0)), Some(peer.endpoint));
    parsed.allowed_ips = Some(vec![WireguardIpAddress {
        ip_addr: slice.addr().into(),
        prefix_length: slice.prefix_len(),
        flags: None,
    }]);
    parsed.flags = Some(vec![WireguardParsedPeerFlags::ReplaceAllowedIps]);
    parsed
}
