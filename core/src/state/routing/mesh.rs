//! The peers of the overlay.

use std::net::{Ipv4Addr, SocketAddr};

use imbl::OrdMap;
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::Routing;
use crate::model::Version;
use crate::model::{NodeId, PublicKey, slice_of};
use crate::state::Changes;

/// WireGuard's UDP port on every node.
pub const OVERLAY_PORT: u16 = 51_871;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MeshPeer {
    pub key: PublicKey,
    pub endpoint: SocketAddr,
    /// The peer's own address, which is the first of its slice.
    pub ip: Ipv4Addr,
}

impl MeshPeer {
    pub fn slice(&self) -> Ipv4Net {
        slice_of(self.ip)
    }
}

impl Routing {
    pub fn overlay_is_on(&self) -> bool {
        self.mesh.is_some()
    }

    /// Whether the node has joined the overlay, or why it could not. `None` while the overlay is
    /// off, or the node has yet to try.
    pub fn overlay_on(&self, node: NodeId) -> Option<&Result<(), String>> {
        self.installed(node).filter(|_| self.overlay_is_on())?.overlay.as_ref()
    }

    /// The overlay's peers, or `None` while it is off.
    pub(crate) fn mesh(&self) -> Option<&OrdMap<NodeId, MeshPeer>> {
        self.mesh.as_ref()
    }

    /// The last entry that changed the overlay's peers.
    pub(crate) fn mesh_version(&self) -> Version {
        self.mesh_version
    }

    pub(crate) fn set_mesh(
        &mut self,
        mesh: Option<OrdMap<NodeId, MeshPeer>>,
        entry: Version,
        changes: &mut Changes,
    ) {
        (self.mesh, self.mesh_version, changes.routes) = (mesh, entry, true);
    }
}
