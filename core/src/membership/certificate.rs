//! What a node's certificate says, and when the node asks for the next. Its key stays the same.

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::NodeId;
use crate::node::Peer;
use crate::state::State;
use crate::time::WallTime;

#[derive(Clone, Debug)]
pub struct Certification {
    pub peer: Peer,
    /// A DER `SubjectPublicKeyInfo`.
    pub key: Bytes,
    pub validity: Validity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Validity {
    pub until: WallTime,
    /// Only a server's names its address: a worker's could otherwise pass for the API at any.
    pub ip: Option<IpAddr>,
}

impl Validity {
    /// A third of its life has gone, or the node has moved.
    pub(crate) fn is_due(self, lifetime: Duration, ip: IpAddr, now: WallTime) -> bool {
        self.until < now + lifetime * 2 / 3 || self.ip.is_some_and(|named| named != ip)
    }
}

impl State {
    /// `None` unless the node is a member.
    pub fn certification(&self, node: NodeId, now: WallTime) -> Option<Certification> {
        let member = self.member(node).filter(|member| !member.removed)?;
        let until = now + self.settings().certificate_lifetime;
        let ip = member.roles.server.then_some(member.profile.address.ip());
        let peer = Peer { id: node, is_server: member.roles.server };
        Some(Certification { peer, key: member.keys.tls.clone(), validity: Validity { until, ip } })
    }
}
