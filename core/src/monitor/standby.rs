//! Standby resources run in slots of their own, one for each of the workload's nodes. The instance
//! starts only where its standby is up, and a standby is stopped only where the instance is not.

use std::sync::Arc;

use super::{Failure, Instance, InstanceKey, Need, Placement, Waiting};
use crate::membership::NodeId;
use crate::placement::{PlacementRefusal, Seat, Want};
use crate::state::{Changes, Refusal, State};
use crate::workload::{Revision, Workload, WorkloadId};

/// A standby's slot is this plus the id of its node.
pub const FIRST_STANDBY_SLOT: u32 = 1_000_000;

pub(super) fn node_of(slot: u32) -> Option<NodeId> {
    slot.checked_sub(FIRST_STANDBY_SLOT).map(|id| NodeId(id.into()))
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

impl Workload {
    /// What a new placement in the slot would run.
    pub(crate) fn revision_for(&self, slot: u32) -> Option<&Arc<Revision>> {
        node_of(slot).map_or(Some(&self.revision), |_| self.standby.as_ref())
    }

    /// The nodes whose standby slots have records.
    pub(super) fn standby_nodes(&self) -> &[NodeId] {
        if self.standby.is_some() && !self.deleted { &self.monitor.listed } else { &[] }
    }
}

impl State {
    pub(super) fn wants_standby(&self, workload: &Workload, node: NodeId) -> bool {
        workload.standby_nodes().contains(&node)
            && !(workload.spec().disabled || workload.monitor.dismantled)
            && self.member(node).is_some_and(|member| !member.drained)
    }

    /// The standby's one possible seat, if it can have it now.
    pub(crate) fn standby_seat(&self, key: InstanceKey) -> Option<Seat> {
        let (revision, node) =
            (self.workload_by_id(key.workload)?.standby.as_ref()?, key.standby_node()?);
        let want = Want {
            name: &revision.full_name(),
            spec: &revision.spec,
            instance: self.instance(key)?,
        };
        self.fit(node, want).filter(|fit| fit.passes()).map(|_| Seat::on(node))
    }

    /// Reserves what a workload's standbys need on each ready node.
    pub(crate) fn hold_standbys(
        &mut self,
        id: WorkloadId,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        for node in self.known(id).standby_nodes().to_vec() {
            let key = InstanceKey::standby(id, node);
            let ready =
                self.member(node).is_some_and(|member| member.takes_instances() && !member.frozen);
            if ready && self.need(key) == Need::Now {
                let refusal = || self.why_waiting(key).map_or(Refusal::Overtaken, Refusal::from);
                self.hold_seat(key, self.standby_seat(key).ok_or_else(refusal)?, changes)?;
            }
        }
        Ok(())
    }

    pub(super) fn standby_failure(&self, workload: &Workload, node: NodeId) -> Option<&Failure> {
        self.standby_on(workload, node)?.current()?.failure()
    }

    /// Why the instance should not wait for this node's standby.
    pub(super) fn standby_veto(&self, workload: &Workload, hold: &Placement) -> Option<String> {
        let standby = self.standby_on(workload, hold.node).filter(|_| !hold.revision.standby)?;
        if standby.current().is_some_and(Placement::is_up) {
            return None;
        }
        let key = InstanceKey::standby(workload.id, hold.node);
        let no_room = || (self.need(key) == Need::Now).then(|| self.why_waiting(key))?;
        let failure = standby
            .trouble
            .as_ref()
            .filter(|_| standby.current().is_none_or(|grant| grant.failure().is_some()));
        match (failure, standby.hold()) {
            (_, Some(_)) => None,
            (Some(trouble), None) => {
                Some(format!("its standby has failed there: {}", trouble.last.failure))
            }
            (None, None) if self.stays_down(workload, standby) => {
                Some("its standby is down there, and does not start by itself".to_owned())
            }
            (None, None) => no_room().as_ref().map(PlacementRefusal::to_string),
        }
    }

    /// Whether the standby waits for an operator, as a frozen one does.
    fn stays_down(&self, workload: &Workload, standby: &Instance) -> bool {
        match standby.current().filter(|grant| grant.has_obeyed()) {
            Some(grant) => grant.orders.frozen && grant.is_stuck(),
            None => standby.current().is_none() && !workload.may_start(standby),
        }
    }

    /// The standby that the hold needs, unless it is up and has no replacement coming.
    pub(super) fn awaited_standby(&self, workload: &Workload, hold: &Placement) -> Option<Waiting> {
        let standby = self.standby_on(workload, hold.node).filter(|_| !hold.revision.standby)?;
        let ready =
            |grant: &Placement| grant.is_up() && !self.is_due_for_replacement(grant, workload);
        (!standby.current().is_some_and(ready)).then_some(Waiting::Standby)
    }

    /// An instance is replaced last, so that a bad revision is found out on another node's standby.
    pub(super) fn standby_to_renew_before(
        &self,
        workload: &Workload,
        grant: &Placement,
    ) -> Option<Waiting> {
        let others = workload.standby_nodes().iter().filter(|&&node| {
            node != grant.node && self.is_live(node) && self.wants_standby(workload, node)
        });
        let due = |grant: &Placement| self.is_due_for_replacement(grant, workload);
        let mut grants = others.filter_map(|&node| self.standby_on(workload, node)?.current());
        (!grant.revision.standby && due(grant) && grants.any(due)).then_some(Waiting::Turn)
    }

    /// Whether the standby beneath the grant has a replacement, which must wait until it has gone.
    pub(super) fn pins_standby(&self, workload: &Workload, grant: &Placement) -> bool {
        let standby = self.standby_on(workload, grant.node).filter(|_| !grant.revision.standby);
        let old = standby.filter(|standby| standby.hold().is_some()).and_then(Instance::current);
        old.is_some_and(|old| self.is_due_for_replacement(old, workload))
    }

    /// If the grant is a standby's, whether the instance on its node keeps it from being stopped.
    pub(super) fn user_of(&self, workload: &Workload, grant: &Placement) -> Option<Waiting> {
        let main = self
            .instance(InstanceKey { workload: workload.id, slot: 0 })
            .filter(|_| grant.revision.standby)?;
        let here = main.placements.iter().any(|one| one.node == grant.node && !one.is_reserved());
        here.then_some(Waiting::Instance)
    }

    /// The nodes that the instance should take only if it must, the worst last.
    pub(crate) fn last_choices(&self, key: InstanceKey) -> Vec<NodeId> {
        let (Some(workload), Some(instance)) =
            (self.workload_by_id(key.workload), self.instance(key))
        else {
            return Vec::new();
        };
        let here = instance.current().map(|grant| grant.node);
        let behind =
            workload.rpo_breaches().map(|(_, node, _)| node).filter(|&node| Some(node) != here);
        let failing = workload
            .standby_nodes()
            .iter()
            .copied()
            .filter(|&node| self.standby_failure(workload, node).is_some());
        let failed = instance.failed_nodes();
        behind
            .chain(failing)
            .filter(|node| !failed.contains(node))
            .chain(failed.iter().copied())
            .collect()
    }

    fn standby_on(&self, workload: &Workload, node: NodeId) -> Option<&Instance> {
        self.instance(InstanceKey::standby(workload.standby.as_ref()?.workload, node))
    }
}
