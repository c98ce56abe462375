//! The record of one slot, and what it costs the nodes that it is placed on.

use std::mem::discriminant;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::spec::{OnDisconnect, Pins, Template};
use crate::model::{ByteCount, ClusterTime, Epoch, Founds, GpuSet, NodeId, Seat, WorkloadId};
use crate::state::{
    Activity, Claim, Condition, Failure, Lifetime, Orders, ResourceCondition, ResourceState,
    Revision, RevisionIndex, RevisionTable, Trouble,
};

/// A standby's slot is this plus the id of its node.
pub const FIRST_STANDBY_SLOT: u32 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct InstanceKey {
    pub workload: WorkloadId,
    pub slot: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Instance<R = Arc<Revision>> {
    /// The slot's placements, oldest first. Only the last can be a hold.
    pub placements: Vec<Placement<R>>,
    pub hint: Option<Hint>,
    /// The node of the slot's latest grant, even once that has ended.
    pub last_start: Option<NodeId>,
    /// The slot has been told to start, and is not yet up. Until it is, it starts even if it would
    /// not by itself.
    pub ordered: bool,
    /// This slot is frozen on its own, whether or not its workload is.
    pub frozen: bool,
    pub trouble: Option<Box<Trouble>>,
}

/// What the planner should know of the slot's last placement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hint {
    /// The last placement ended with this node's lease, and the node is back.
    Return(NodeId),
    /// An operator is naming the slot's node, which may then be frozen or for disaster recovery.
    Sent,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Placement<R = Arc<Revision>> {
    pub epoch: Epoch,
    pub slot: u32,
    pub node: NodeId,
    pub gpus: GpuSet,
    /// The number of each port, in the order of the template, once the placement is prepared.
    pub ports: Box<[u16]>,
    /// The addresses of the placement's containers on the overlay, each with the index of its
    /// resource.
    pub overlay: Box<[(u8, std::net::Ipv4Addr)]>,
    pub revision: R,
    /// The most memory of any revision that the placement has had. The kill margin goes by this,
    /// since a lowered limit takes back nothing at once.
    pub(crate) most_memory: ByteCount,
    /// What ran before the grant was made. The node takes that over, and does not start it.
    pub found: Option<Arc<Founds>>,
    pub orders: Orders,
    /// Since when the grant has been up with no restart, if it is up.
    pub up_since: Option<ClusterTime>,
    pub phase: Phase,
    /// The grant is fenced, and may be running although its node has no lease. So it ends only
    /// when its stop is confirmed. This outlasts `orders.anchored` until the node has obeyed.
    pub anchored: bool,
    /// The placement has room of its own, and so may run beside the slot's earlier one on its node.
    pub beside: bool,
    /// The images of its revision, as far as those are known: see `Monitor::pins`.
    pub pins: Option<Arc<Pins>>,
    /// A live switch has moved something there. It is set when the switch fails, or with the grant.
    pub(crate) migrated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// The placement is a hold: the node has room for the instance, and may not start it yet.
    Reserved {
        lifetime: Lifetime,
        prepared: bool,
    },
    Granted(Condition),
    /// The node must stop the instance, which may still be running. `failure` says why a stop has
    /// failed.
    Revoked {
        failure: Option<String>,
    },
}

impl<R> Placement<R> {
    pub fn is_reserved(&self) -> bool {
        matches!(self.phase, Phase::Reserved { .. })
    }

    pub fn is_granted(&self) -> bool {
        matches!(self.phase, Phase::Granted(_))
    }

    pub fn is_revoked(&self) -> bool {
        matches!(self.phase, Phase::Revoked { .. })
    }

    pub fn condition(&self) -> Option<&Condition> {
        match &self.phase {
            Phase::Granted(condition) => Some(condition),
            Phase::Reserved { .. } | Phase::Revoked { .. } => None,
        }
    }

    pub fn is_up(&self) -> bool {
        self.condition().is_some_and(|condition| condition.activity == Activity::Up)
    }

    /// Whether the placement's node has carried out its latest orders.
    pub fn has_obeyed(&self) -> bool {
        self.condition().is_none_or(|condition| condition.obeyed >= self.orders.serial)
    }

    /// The grant's failure. One from before the node was last told to try again does not count.
    pub fn failure(&self) -> Option<&Failure> {
        match self.condition()? {
            Condition { activity: Activity::Failed(failure), obeyed, .. }
                if *obeyed >= self.orders.retry =>
            {
                Some(failure)
            }
            _ => None,
        }
    }

    pub fn stop_failure(&self) -> Option<&str> {
        match &self.phase {
            Phase::Revoked { failure } => failure.as_deref(),
            Phase::Reserved { .. } | Phase::Granted(_) => None,
        }
    }

    /// Whether the grant is down, and its node will not bring it up unless it is told to.
    pub(crate) fn is_stuck(&self) -> bool {
        self.condition().is_some_and(|condition| match condition.activity {
            Activity::Failed(_) | Activity::Halted => true,
            Activity::Degraded => self.orders.frozen,
            Activity::Starting | Activity::Up | Activity::Completed => false,
        })
    }

    /// Whether the grant is starting or up, with no failure that a retry would clear.
    pub(super) fn is_sound(&self) -> bool {
        self.condition().is_some_and(|condition| {
            let stuck = |state| {
                matches!(
                    state,
                    ResourceState::Failed | ResourceState::Halted | ResourceState::Restarting
                )
            };
            matches!(condition.activity, Activity::Starting | Activity::Up)
                && condition.resources.iter().all(|one| one.spent == 0 && !stuck(one.state))
        })
    }

    /// Whether the grant's work is over, though it is no job: see `Resource::may_finish`.
    pub(crate) fn has_finished(&self) -> bool {
        let mut resources = self.condition().into_iter().flat_map(|is| &is.resources);
        let is_over = |is: &ResourceCondition| is.state == ResourceState::Completed;
        self.is_up()
            && resources.clone().any(is_over)
            && resources.all(|is| is.state != ResourceState::Up)
    }

    pub fn seat(&self) -> Seat {
        Seat { node: self.node, gpus: self.gpus }
    }

    pub fn lifetime(&self) -> Option<Lifetime> {
        match self.phase {
            Phase::Reserved { lifetime, .. } => Some(lifetime),
            Phase::Granted(_) | Phase::Revoked { .. } => None,
        }
    }

    fn with_revision<S>(&self, revision: S) -> Placement<S> {
        let Self { epoch, slot, node, gpus, most_memory, orders, up_since, anchored, .. } = *self;
        let (ports, phase, found) = (self.ports.clone(), self.phase.clone(), self.found.clone());
        Placement {
            epoch,
            slot,
            node,
            gpus,
            ports,
            overlay: self.overlay.clone(),
            revision,
            most_memory,
            found,
            orders,
            up_since,
            phase,
            anchored,
            beside: self.beside,
            pins: self.pins.clone(),
            migrated: self.migrated,
        }
    }
}

impl Placement {
    pub(crate) fn hold(
        epoch: Epoch,
        slot: u32,
        Seat { node, gpus }: Seat,
        revision: Arc<Revision>,
        lifetime: Lifetime,
    ) -> Self {
        let (most_memory, phase) =
            (revision.spec.template.demand.memory, Phase::Reserved { lifetime, prepared: false });
        Self {
            epoch,
            slot,
            node,
            gpus,
            ports: Box::default(),
            overlay: Box::default(),
            revision,
            most_memory,
            found: None,
            orders: Orders::default(),
            up_since: None,
            phase,
            anchored: false,
            beside: false,
            pins: None,
            migrated: false,
        }
    }

    pub fn template(&self) -> &Template {
        &self.revision.spec.template
    }

    pub fn is_fenced(&self) -> bool {
        self.template().on_disconnect == OnDisconnect::Stop
    }

    /// Whether the placement dies with its node's lease.
    pub(crate) fn is_leased(&self) -> bool {
        self.is_fenced() && !self.anchored
    }

    pub fn key(&self) -> InstanceKey {
        InstanceKey { workload: self.revision.workload, slot: self.slot }
    }

    /// Whether an expired lease is not enough to end the placement: its node, or the node's fence
    /// agent, must confirm that it has stopped. An anchored grant is left to run until it is revoked.
    pub(crate) fn needs_power_fence(&self) -> bool {
        self.revision.spec.recovery.stonith
            && (self.is_revoked() || (self.is_granted() && !self.anchored))
    }

    pub(crate) fn required_restarts(&self) -> u64 {
        let conditions = self.condition().into_iter().flat_map(|condition| &condition.resources);
        let each = self.template().resources.iter().zip(conditions);
        each.filter(|(resource, _)| resource.is_required())
            .map(|(_, is)| u64::from(is.restarts))
            .sum()
    }

    /// Whether the two placements agree in all that [`Instance::claim_on`] reads.
    pub(crate) fn claims_like(&self, other: &Placement) -> bool {
        self.seat() == other.seat()
            && discriminant(&self.phase) == discriminant(&other.phase)
            && Arc::ptr_eq(&self.revision, &other.revision)
    }

    /// Whether `self` must end before `later` is granted. Two placements on one node count too,
    /// if they share one claim on its room.
    pub(crate) fn blocks(&self, later: &Placement) -> bool {
        self.epoch < later.epoch
            && (self.is_fenced()
                || later.is_fenced()
                || (self.node == later.node && !later.beside)
                || self.stop_failure().is_some())
    }

    pub(crate) fn pack(&self, table: &mut RevisionTable) -> Placement<RevisionIndex> {
        self.with_revision(table.index(&self.revision))
    }
}

impl Placement<RevisionIndex> {
    pub(crate) fn unpack(&self, revisions: &[Arc<Revision>]) -> Option<Placement> {
        Some(self.with_revision(self.revision.resolve(revisions)?))
    }
}

impl Instance {
    /// The slot's hold: the placement that is reserved, and not yet granted.
    pub fn hold(&self) -> Option<&Placement> {
        self.placements.last().filter(|placement| placement.is_reserved())
    }

    /// The newest grant that has not been revoked.
    pub fn current(&self) -> Option<&Placement> {
        self.placements.iter().rfind(|placement| placement.is_granted())
    }

    pub fn placement(&self, epoch: Epoch) -> Option<&Placement> {
        self.placements.iter().find(|placement| placement.epoch == epoch)
    }

    pub(crate) fn claim_on(&self, node: NodeId) -> Claim {
        let mut claim = Claim { node, ..Claim::default() };
        for placement in self.placements.iter().filter(|placement| placement.node == node) {
            let earlier = if placement.beside {
                std::mem::take(&mut claim.account.active)
            } else {
                Default::default()
            };
            claim.add(
                placement.template(),
                placement.gpus,
                placement.is_reserved(),
                !placement.is_revoked(),
            );
            claim.account.active = claim.account.active.plus(earlier);
            claim.standby = placement.revision.standby;
        }
        claim
    }

    pub(crate) fn edit(&mut self, epoch: Epoch) -> &mut Placement {
        let placement = self.placements.iter_mut().find(|placement| placement.epoch == epoch);
        placement.expect("the command checked the epoch")
    }

    pub(crate) fn revoke(&mut self, epoch: Epoch) {
        let placement = self.edit(epoch);
        if !placement.is_revoked() {
            (placement.phase, placement.up_since) = (Phase::Revoked { failure: None }, None);
        }
    }

    /// Ends a hold or revokes a grant, and has the slot start again wherever it next can.
    pub(crate) fn displace(&mut self, epoch: Epoch) {
        if self.edit(epoch).is_reserved() {
            self.end(epoch);
        } else {
            self.ordered |= self.edit(epoch).revision.spec.job.is_none();
            self.revoke(epoch);
        }
    }

    /// Forgets a placement. Call it only for one that never started, or that is known to have
    /// stopped.
    pub(crate) fn end(&mut self, epoch: Epoch) {
        self.placements.retain(|placement| placement.epoch != epoch);
    }

    pub(crate) fn drop_hold(&mut self) -> Option<Placement> {
        self.placements.pop_if(|placement| placement.is_reserved())
    }

    /// Freezes the slot, and calls off any start or move that was under way for it.
    pub(crate) fn freeze(&mut self) {
        self.drop_hold();
        (self.frozen, self.ordered) = (true, false);
    }

    pub(crate) fn pack(&self, table: &mut RevisionTable) -> Instance<RevisionIndex> {
        let placements = self.placements.iter().map(|placement| placement.pack(table)).collect();
        let Self { hint, last_start, ordered, frozen, .. } = *self;
        Instance { placements, hint, last_start, ordered, frozen, trouble: self.trouble.clone() }
    }
}

impl Instance<RevisionIndex> {
    pub(crate) fn unpack(self, revisions: &[Arc<Revision>]) -> Option<Instance> {
        let placements = self.placements.iter().map(|placement| placement.unpack(revisions));
        Some(Instance {
            placements: placements.collect::<Option<_>>()?,
            hint: self.hint,
            last_start: self.last_start,
            ordered: self.ordered,
            frozen: self.frozen,
            trouble: self.trouble,
        })
    }
}

impl Default for Instance {
    fn default() -> Self {
        Self {
            placements: Vec::new(),
            hint: None,
            last_start: None,
            ordered: false,
            frozen: false,
            trouble: None,
        }
    }
}

impl InstanceKey {
    pub fn standby(workload: WorkloadId, node: NodeId) -> Self {
        Self { workload, slot: FIRST_STANDBY_SLOT + node.0 as u32 }
    }

    /// The node whose standby this slot is, if it is one.
    pub fn standby_node(self) -> Option<NodeId> {
        node_of(self.slot)
    }
}

pub(crate) fn node_of(slot: u32) -> Option<NodeId> {
    slot.checked_sub(FIRST_STANDBY_SLOT).map(|id| NodeId(id.into()))
}
