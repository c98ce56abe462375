//! The nodes of the cluster. A node's id is also its Raft id, and is never reused.

mod drain;
mod fence;
mod join;
mod profile;
#[cfg(test)]
mod tests;
mod voters;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

pub use drain::NodeStatus;
pub(crate) use fence::Fencer;
pub use fence::{FENCE_TIMEOUT, FenceAgent, MAX_FENCE_AGENT_BYTES};
pub(crate) use join::JoinToken;
pub use join::{FOUNDER, Founding, JOIN_TOKEN_TTL, Join, KeyFingerprint, MAX_JOIN_TOKENS};
pub use profile::{MAX_OVERCOMMIT_PERCENT, MAX_PROFILE_BYTES, Overcommit, Profile};
pub(crate) use voters::next_voter;

use crate::access::TokenHash;
use crate::catalog::InvalidLabel;
use crate::lease::{DEFAULT_LEASE, Lease, MAX_LEASE, MIN_LEASE};
use crate::name::NodeName;
use crate::placement::recount;
use crate::state::{Changes, Outcome, Refusal, RefusalKind, State, Version};
use crate::time::WallTime;

crate::number! {
    NodeId(u64)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub id: NodeId,
    pub name: NodeName,
    pub roles: Roles,
    /// `None` unless it is a server.
    pub raft_role: Option<RaftRole>,
    pub profile: Profile,
    pub joined_at: WallTime,
    /// Its latest lease, live or expired. `None` until it first starts.
    pub lease: Option<Lease>,
    /// An operator wants it empty.
    pub drained: bool,
    /// Nothing starts, stops or restarts on it by itself.
    pub frozen: bool,
    pub fence_agent: Option<FenceAgent>,
    /// Why the last attempt to fence it failed, until one succeeds or it is back.
    pub fence_failure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roles {
    pub server: bool,
    pub worker: bool,
    pub ingress: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum RaftRole {
    Voter,
    Learner,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub lease: Duration,
    pub max_voters: u8,
}

/// Where the servers are. Every node keeps the newest that it has seen.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Directory {
    pub version: Version,
    pub servers: BTreeMap<NodeId, SocketAddr>,
}

#[derive(
    Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum MembershipRefusal {
    #[error("this join token is unknown or has expired: make another with `berth token create`")]
    JoinTokenInvalid,
    #[error("another node has used this join token: make another with `berth token create`")]
    JoinTokenUsed,
    #[error("{MAX_JOIN_TOKENS} join tokens are already open: wait until some expire")]
    TooManyJoinTokens,
    #[error("a node named {0} is already a member: choose another --name")]
    NodeNameTaken(NodeName),
    #[error("the node's labels, GPUs and pools take more than {MAX_PROFILE_BYTES} bytes")]
    ProfileTooLarge,
    #[error("the node's capacity is out of range: {0}")]
    InvalidCapacity(String),
    #[error("the first node of a cluster needs the server role")]
    FounderNotAServer,
    #[error(
        "a lease of {0:?} is refused: it must be from {MIN_LEASE:?}, which outlasts two elections \
         and a redial, to {MAX_LEASE:?}"
    )]
    LeaseOutOfRange(Duration),
    #[error("the most voters must be 1, 3, 5 or 7, not {0}")]
    InvalidMaxVoters(u8),
    #[error("there is no node {0}: `berth node list` lists them")]
    NodeNotFound(NodeName),
    #[error(transparent)]
    InvalidLabel(InvalidLabel),
    #[error("the fence agent is refused: {0}")]
    InvalidFenceAgent(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum MembershipCommand {
    CreateJoinToken(TokenHash),
    Join(Join),
    Describe(NodeId, Profile),
    MakeVoter(NodeId),
    Configure(Settings),
    Drain(NodeName, bool),
    Freeze(NodeName, bool),
    SetFenceAgent(NodeName, Option<FenceAgent>),
    Fenced(NodeId, crate::lease::LeaseId, Result<(), String>),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Members {
    pub by_id: OrdMap<NodeId, Arc<Member>>,
    by_name: OrdMap<NodeName, NodeId>,
    servers: OrdSet<NodeId>,
    /// How many devices there are of each.
    gpu_models: OrdMap<String, u32>,
}

impl Member {
    /// Whether new instances may go to it.
    pub(crate) fn takes_instances(&self) -> bool {
        self.roles.worker && self.live_lease().is_some() && !self.drained
    }

    pub fn live_lease(&self) -> Option<Lease> {
        self.lease.filter(|lease| lease.expired_at.is_none())
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self { lease: DEFAULT_LEASE, max_voters: 5 }
    }
}

impl Settings {
    pub fn check(&self) -> Result<(), MembershipRefusal> {
        if !(MIN_LEASE..=MAX_LEASE).contains(&self.lease) {
            return Err(MembershipRefusal::LeaseOutOfRange(self.lease));
        }
        match self.max_voters {
            1 | 3 | 5 | 7 => Ok(()),
            other => Err(MembershipRefusal::InvalidMaxVoters(other)),
        }
    }
}

impl MembershipRefusal {
    pub(crate) fn kind(&self) -> RefusalKind {
        match self {
            Self::JoinTokenInvalid
            | Self::JoinTokenUsed
            | Self::TooManyJoinTokens
            | Self::NodeNameTaken(_) => RefusalKind::Conflict,
            Self::NodeNotFound(_) => RefusalKind::NotFound,
            Self::ProfileTooLarge
            | Self::InvalidLabel(_)
            | Self::InvalidFenceAgent(_)
            | Self::InvalidCapacity(_)
            | Self::FounderNotAServer
            | Self::LeaseOutOfRange(_)
            | Self::InvalidMaxVoters(_) => RefusalKind::Invalid,
        }
    }
}

impl Members {
    pub fn insert(&mut self, member: Arc<Member>) {
        self.by_name.insert(member.name.clone(), member.id);
        if member.roles.server {
            self.servers.insert(member.id);
        }
        for gpu in &member.profile.gpus {
            recount(&mut self.gpu_models, gpu.model.clone(), |count| *count += 1);
        }
        for gpu in self.by_id.insert(member.id, member).iter().flat_map(|old| &old.profile.gpus) {
            recount(&mut self.gpu_models, gpu.model.clone(), |count| *count -= 1);
        }
    }

    pub fn record(&self, node: NodeId) -> Option<&Arc<Member>> {
        self.by_id.get(&node)
    }

    pub fn records(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.by_id.values()
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }
}

impl State {
    /// In the order of their ids.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.records().map(Arc::as_ref)
    }

    pub fn member(&self, id: NodeId) -> Option<&Member> {
        self.members.by_id.get(&id).map(Arc::as_ref)
    }

    pub fn member_named(&self, name: &NodeName) -> Option<&Member> {
        self.member(*self.members.by_name.get(name)?)
    }

    pub(crate) fn node_named(&self, name: &NodeName) -> Result<NodeId, MembershipRefusal> {
        self.members
            .by_name
            .get(name)
            .copied()
            .ok_or_else(|| MembershipRefusal::NodeNotFound(name.clone()))
    }

    /// For a sentence.
    pub fn node_name(&self, node: NodeId) -> String {
        self.member(node).map_or_else(|| format!("node {node}"), |member| member.name.to_string())
    }

    pub fn servers(&self) -> impl Iterator<Item = &Member> {
        self.members.servers.iter().filter_map(|&id| self.member(id))
    }

    pub fn directory(&self) -> Directory {
        Directory {
            version: self.head.directory_version,
            servers: self.servers().map(|server| (server.id, server.profile.address)).collect(),
        }
    }

    pub(crate) fn gpu_models(&self) -> impl Iterator<Item = &String> {
        self.members.gpu_models.keys()
    }

    pub(crate) fn is_live(&self, node: NodeId) -> bool {
        self.member(node).is_some_and(|member| member.live_lease().is_some())
    }

    pub(crate) fn edit_member(
        &mut self,
        node: NodeId,
        changes: &mut Changes,
        edit: impl FnOnce(&mut Member),
    ) {
        let mut member = self.member(node).expect("the command checked the node").clone();
        edit(&mut member);
        self.members.insert(Arc::new(member));
        changes.nodes.push(node);
    }

    pub(crate) fn execute_membership(
        &mut self,
        command: &MembershipCommand,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        match command {
            MembershipCommand::CreateJoinToken(hash) => return self.create_join_token(*hash),
            MembershipCommand::Join(join) => return self.join(join, changes),
            MembershipCommand::Describe(node, profile) => self.describe(*node, profile, changes)?,
            MembershipCommand::MakeVoter(node) => self.make_voter(*node, changes)?,
            MembershipCommand::Drain(name, drained) => self.set_drained(name, *drained, changes)?,
            MembershipCommand::Freeze(name, frozen) => {
                self.set_node_frozen(name, *frozen, changes)?
            }
            MembershipCommand::SetFenceAgent(name, agent) => {
                self.set_fence_agent(name, agent.clone(), changes)?
            }
            MembershipCommand::Fenced(node, lease, result) => {
                self.record_fence(*node, *lease, result, changes)?
            }
            MembershipCommand::Configure(settings) => {
                settings.check()?;
                self.head.settings = *settings;
                self.revise_lease_lengths(changes);
            }
        }
        Ok(Outcome::Done)
    }

    fn describe(
        &mut self,
        node: NodeId,
        profile: &Profile,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        profile.check()?;
        let member = self.member(node).ok_or(Refusal::Overtaken)?;
        Refusal::unless(member.profile != *profile)?;
        if member.roles.server && member.profile.address != profile.address {
            self.head.directory_version = self.head.version;
        }
        self.edit_member(node, changes, |member| member.profile = profile.clone());
        changes.room_freed = true;
        Ok(())
    }
}
