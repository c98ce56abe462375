//! What a node's next certificate is to say.

use crate::model::{Certification, NodeId, Peer, Validity, WallTime};
use crate::state::State;

/// What the node's next certificate is to say, or `None` unless the node is a member.
pub fn certification(state: &State, node: NodeId, now: WallTime) -> Option<Certification> {
    let member = state.members.get(node).filter(|member| !member.removed)?;
    let until = now + state.settings().certificate_lifetime;
    let ip = member.roles.server.then_some(member.profile.address.ip());
    let peer = Peer { id: node, is_server: member.roles.server };
    Some(Certification { peer, key: member.keys.tls.clone(), validity: Validity { until, ip } })
}
