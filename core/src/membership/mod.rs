//! The nodes of the cluster. A node's id is also its Raft id, and is never reused.

mod certificate;
mod directory;
mod drain;
mod fence;
mod join;
mod maintenance;
mod overlay;
mod profile;
mod refusal;
mod release;
mod removal;
mod settings;
#[cfg(test)]
mod tests;
mod voters;

use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

pub use certificate::{Certification, Validity};
pub use directory::Directory;
pub use drain::NodeStatus;
pub use fence::FenceAgent;
pub(crate) use fence::{FENCE_TIMEOUT, Fencer};
pub use join::{
    FOUNDER, Founding, JOIN_TOKEN_TTL, Join, JoinToken, MAX_JOIN_TOKEN_TTL, Mode, NewJoinToken,
    Newcomer, NodeKeys, join_token_id,
};
pub use maintenance::Maintenance;
pub use overlay::{InvalidOverlay, Overlay, slice_of};
pub use profile::{Load, MAX_OVERCOMMIT_PERCENT, MAX_PROFILE_BYTES, Overcommit, Profile, Vitals};
pub use refusal::MembershipRefusal;
pub use release::Release;
pub use removal::Departure;
pub(crate) use removal::DepartureStep;
pub use settings::{Settings, SettingsEdit};
pub(crate) use voters::Outlook;

use crate::lease::{Lease, LeaseId};
use crate::name::{Name, NodeName};
use crate::state::{Changes, IdMap, Outcome, Refusal, State, recount};
use crate::time::WallTime;

crate::number! {
    NodeId(u64)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub id: NodeId,
    pub name: NodeName,
    pub roles: Roles,
    pub mode: Mode,
    /// `None` unless it is a server.
    pub raft_role: Option<RaftRole>,
    pub keys: NodeKeys,
    /// Its number in the overlay range.
    pub slice: u32,
    pub profile: Profile,
    pub joined_at: WallTime,
    /// Its latest lease, live or expired. `None` until it first starts.
    pub lease: Option<Lease>,
    pub maintenance: Option<Maintenance>,
    /// An operator wants it empty.
    pub drained: bool,
    /// Nothing starts, stops or restarts on it by itself.
    pub frozen: bool,
    /// This is its tombstone, with no roles and another name.
    pub removed: bool,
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum MembershipCommand {
    CreateJoinToken(NewJoinToken),
    Join(Box<Join>),
    Describe(NodeId, Box<Profile>),
    SetRaftRole(NodeId, RaftRole),
    Configure(Settings),
    Drain(NodeName, bool),
    Freeze(NodeName, bool),
    SetFenceAgent(NodeName, Option<FenceAgent>),
    Fenced(NodeId, LeaseId, Result<(), String>),
    RevokeJoinToken(Name),
    Depart(Departure),
    Maintain(NodeId, Duration),
    EndMaintenance(NodeId),
    RaiseFloor,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Members {
    pub by_id: IdMap<NodeId, Arc<Member>>,
    by_name: OrdMap<NodeName, NodeId>,
    servers: OrdSet<NodeId>,
    removed: OrdSet<NodeId>,
    maintained: OrdSet<NodeId>,
    by_slice: OrdMap<u32, NodeId>,
    /// How many devices there are of each.
    gpu_models: OrdMap<String, u32>,
}

impl Member {
    /// Whether new instances may go to it.
    pub(crate) fn takes_instances(&self) -> bool {
        self.roles.worker
            && self.live_lease().is_some()
            && !self.drained
            && self.maintenance.is_none()
    }

    pub fn live_lease(&self) -> Option<Lease> {
        self.lease.filter(|lease| lease.expired_at.is_none())
    }
}

impl Members {
    pub fn insert(&mut self, member: Arc<Member>) {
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

    fn remove(&mut self, node: NodeId) {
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

    pub fn record(&self, node: NodeId) -> Option<&Arc<Member>> {
        self.by_id.get(node)
    }

    pub fn records(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.by_id.values()
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    /// Without tombstones.
    pub fn remaining(&self) -> usize {
        self.by_id.len() - self.removed.len()
    }
}

impl State {
    /// In the order of their ids, tombstones included.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.records().map(Arc::as_ref)
    }

    pub fn remaining_members(&self) -> impl Iterator<Item = &Member> {
        self.members().filter(|member| !member.removed)
    }

    pub fn member(&self, id: NodeId) -> Option<&Member> {
        self.members.by_id.get(id).map(Arc::as_ref)
    }

    pub fn member_named(&self, name: &NodeName) -> Option<&Member> {
        self.member(*self.members.by_name.get(name)?)
    }

    /// By its name, or else by its id.
    pub fn find_member(&self, given: &NodeName) -> Option<&Member> {
        self.member_named(given).or_else(|| self.member(NodeId(given.as_str().parse().ok()?)))
    }

    pub(crate) fn node_named(&self, name: &NodeName) -> Result<NodeId, MembershipRefusal> {
        let member = self.member_named(name).filter(|member| !member.removed);
        member.map(|member| member.id).ok_or_else(|| MembershipRefusal::NodeNotFound(name.clone()))
    }

    /// For a sentence.
    pub fn node_name(&self, node: NodeId) -> String {
        self.member(node).map_or_else(|| format!("node {node}"), |member| member.name.to_string())
    }

    pub fn servers(&self) -> impl Iterator<Item = &Member> {
        self.members.servers.iter().filter_map(|&id| self.member(id))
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
            MembershipCommand::CreateJoinToken(new) => return self.create_join_token(*new),
            MembershipCommand::RevokeJoinToken(id) => self.revoke_join_token(id)?,
            MembershipCommand::Depart(departure) => return self.depart(departure, changes),
            MembershipCommand::Maintain(node, lease) => self.maintain(*node, *lease, changes)?,
            MembershipCommand::EndMaintenance(node) => self.end_maintenance(*node, changes),
            MembershipCommand::RaiseFloor => self.raise_floor()?,
            MembershipCommand::Join(join) => return self.join(join, changes),
            MembershipCommand::Describe(node, profile) => self.describe(*node, profile, changes)?,
            MembershipCommand::SetRaftRole(node, role) => {
                self.set_raft_role(*node, *role, changes)?
            }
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
                self.revise_directory();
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
        self.check_release(&profile.release)?;
        Refusal::unless(self.member(node).is_some_and(|member| member.profile != *profile))?;
        self.set_profile(node, profile, changes);
        Ok(())
    }

    fn set_profile(&mut self, node: NodeId, profile: &Profile, changes: &mut Changes) {
        if self.servers().any(|it| it.id == node && it.profile.address != profile.address) {
            self.revise_directory();
        }
        self.edit_member(node, changes, |member| member.profile = profile.clone());
        changes.room_freed = true;
    }
}
