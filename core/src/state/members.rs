//! The nodes of the cluster. A node's id is also its Raft id, and is never reused.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use super::id_map::IdMap;
use super::{Changes, Filter, Page, Paged, recount};
use crate::model::refusal::MembershipRefusal;
use crate::model::{
    ClusterTime, FenceAgent, Lease, NodeId, NodeName, Profile, PublicKey, RaftRole, Roles, WallTime,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub id: NodeId,
    pub name: NodeName,
    pub roles: Roles,
    pub mode: Mode,
    /// `None` unless the node is a server.
    pub raft_role: Option<RaftRole>,
    pub keys: NodeKeys,
    /// The number of the node's slice of the overlay range.
    pub slice: u32,
    pub profile: Profile,
    pub joined_at: WallTime,
    /// The node's latest lease, live or expired. This is `None` until the node first starts.
    pub lease: Option<Lease>,
    pub maintenance: Option<Maintenance>,
    /// An operator wants the node empty.
    pub drained: bool,
    /// Nothing starts, stops or restarts on the node by itself.
    pub frozen: bool,
    /// The node has been removed. This record is its tombstone, with no roles and another name.
    pub removed: bool,
    pub fence_agent: Option<FenceAgent>,
    /// Why the last attempt to turn the machine off failed, until one succeeds or the node is back.
    pub fence_failure: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Members {
    by_id: IdMap<NodeId, Arc<Member>>,
    by_name: OrdMap<NodeName, NodeId>,
    servers: OrdSet<NodeId>,
    removed: OrdSet<NodeId>,
    maintained: OrdSet<NodeId>,
    by_slice: OrdMap<u32, NodeId>,
    /// How many devices the members have of each GPU model.
    gpu_models: OrdMap<String, u32>,
}

/// The public halves of the keys that a node makes for itself, and keeps for life.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeKeys {
    /// The key of the node's certificate, as a DER `SubjectPublicKeyInfo`.
    pub tls: Bytes,
    /// Secrets and the cluster key are sealed to this key.
    pub sealing: PublicKey,
    pub wireguard: PublicKey,
    /// The Ed25519 key that verifies the node's census in a backfill.
    pub census: [u8; 32],
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Mode {
    #[default]
    Full,
    /// A server that has the whole state and never votes.
    Replicate,
    /// A server that only votes and stores the log. It serves nobody, and has no key of the cluster.
    Witness,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Maintenance {
    pub lease: Duration,
    pub until: ClusterTime,
    /// The quorum depends on the node, so every lease is as long.
    pub for_all: bool,
}

impl Member {
    /// Whether it belongs on the overlay. A witness takes no traffic.
    pub fn is_meshed(&self) -> bool {
        !self.removed && self.mode != Mode::Witness
    }

    /// Whether new instances may go to the node.
    pub(crate) fn takes_instances(&self) -> bool {
        self.roles.worker
            && self.live_lease().is_some()
            && !self.is_emptying()
            && self.maintenance.is_none()
    }

    /// Whether the node is drained, or its machine is shutting down.
    pub fn is_emptying(&self) -> bool {
        self.drained || self.profile.shutting_down
    }

    pub(crate) fn is_starting(&self) -> bool {
        self.lease.is_none() && !self.removed
    }

    pub fn live_lease(&self) -> Option<Lease> {
        self.lease.filter(|lease| lease.expired_at.is_none())
    }
}

impl Members {
    pub(crate) fn insert(&mut self, member: Arc<Member>) {
        let id = member.id;
        self.remove(id);
        self.by_name.insert(member.name.clone(), id);
        self.by_slice.insert(member.slice, id);
        self.servers.extend(member.roles.server.then_some(id));
        self.removed.extend(member.removed.then_some(id));
        self.maintained.extend(member.maintenance.map(|_| id));
        for gpu in member.profile.gpus.iter().filter(|_| !member.removed) {
            recount(&mut self.gpu_models, gpu.model.clone(), |count| *count += 1);
        }
        self.by_id.insert(id, member);
    }

    pub(crate) fn remove(&mut self, node: NodeId) {
        let Some(old) = self.by_id.remove(node) else { return };
        self.by_name.remove(&old.name);
        self.by_slice.remove(&old.slice);
        for index in [&mut self.servers, &mut self.removed, &mut self.maintained] {
            index.remove(&node);
        }
        for gpu in old.profile.gpus.iter().filter(|_| !old.removed) {
            recount(&mut self.gpu_models, gpu.model.clone(), |count| *count -= 1);
        }
    }

    pub(crate) fn record(&self, node: NodeId) -> Option<&Arc<Member>> {
        self.by_id.get(node)
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.by_id.values()
    }

    pub(crate) fn len(&self) -> usize {
        self.by_id.len()
    }

    /// How many members there are, tombstones aside.
    pub(crate) fn remaining_count(&self) -> usize {
        self.by_id.len() - self.removed.len()
    }

    /// The members in the order of their ids, tombstones included.
    pub fn iter(&self) -> impl Iterator<Item = &Member> {
        self.records().map(Arc::as_ref)
    }

    pub fn remaining(&self) -> impl Iterator<Item = &Member> {
        self.iter().filter(|member| !member.removed)
    }

    pub fn get(&self, id: NodeId) -> Option<&Member> {
        self.by_id.get(id).map(Arc::as_ref)
    }

    pub fn named(&self, name: &NodeName) -> Option<&Member> {
        self.get(*self.by_name.get(name)?)
    }

    /// Finds a member by its name, or else by its id.
    pub fn find(&self, given: &NodeName) -> Option<&Member> {
        self.named(given).or_else(|| self.get(NodeId(given.as_str().parse().ok()?)))
    }

    pub(crate) fn id_of(&self, name: &NodeName) -> Result<NodeId, MembershipRefusal> {
        let member = self.named(name).filter(|member| !member.removed);
        member.map(|member| member.id).ok_or_else(|| MembershipRefusal::NodeNotFound(name.clone()))
    }

    /// The node's name for use in a sentence, or `node ID` if it has no record.
    pub fn name_of(&self, node: NodeId) -> String {
        self.get(node).map_or_else(|| format!("node {node}"), |member| member.name.to_string())
    }

    pub fn servers(&self) -> impl Iterator<Item = &Member> {
        self.servers.iter().filter_map(|&id| self.get(id))
    }

    /// The servers that are to have the cluster key.
    pub fn key_holders(&self) -> impl Iterator<Item = &Member> {
        self.servers().filter(|it| it.mode != Mode::Witness)
    }

    pub(crate) fn gpu_models(&self) -> impl Iterator<Item = &String> {
        self.gpu_models.keys()
    }

    pub(crate) fn is_witness(&self, node: NodeId) -> bool {
        self.get(node).is_some_and(|it| it.mode == Mode::Witness)
    }

    pub fn is_live(&self, node: NodeId) -> bool {
        self.get(node).is_some_and(|member| member.live_lease().is_some())
    }

    pub(crate) fn edit(
        &mut self,
        node: NodeId,
        changes: &mut Changes,
        edit: impl FnOnce(&mut Member),
    ) {
        let mut member = self.get(node).expect("the command checked the node").clone();
        edit(&mut member);
        self.insert(Arc::new(member));
        changes.nodes.push(node);
    }

    pub fn list(&self, filter: &Filter, page: Page) -> Paged<'_, Member> {
        let members = self.by_id.iter_after(page.after);
        let members = members.map(|(_, member)| member.as_ref());
        filter.page(members.filter(|member| !member.removed), page)
    }

    pub(crate) fn maintenances(&self) -> impl Iterator<Item = (NodeId, Maintenance)> {
        let nodes = self.maintained.iter();
        nodes.filter_map(|&node| Some((node, self.get(node)?.maintenance?)))
    }

    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.servers().filter(|server| server.raft_role == Some(RaftRole::Voter))
    }

    pub(crate) fn tombstones(&self) -> impl Iterator<Item = NodeId> {
        self.removed.iter().copied()
    }

    /// The node that has this slice of the overlay range.
    pub(crate) fn with_slice(&self, slice: u32) -> Option<NodeId> {
        self.by_slice.get(&slice).copied()
    }
}
