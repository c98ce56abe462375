//! All instances, and the one way to change them. [`State::edit_instance`] keeps the ledger and
//! every index in step, so no command can forget one.

use std::sync::Arc;

use imbl::OrdMap;

use super::{Epoch, Instance, InstanceKey, Placement};
use crate::catalog::Subject;
use crate::membership::NodeId;
use crate::reservation::Hold;
use crate::state::{Changes, State};
use crate::workload::WorkloadId;

#[derive(Clone, Debug, Default)]
pub(crate) struct Instances {
    /// Every slot that its workload calls for, and any other that still has a placement.
    by_key: OrdMap<InstanceKey, Arc<Instance>>,
    by_node: OrdMap<(NodeId, Epoch), InstanceKey>,
}

impl State {
    pub fn instances(&self) -> impl Iterator<Item = (InstanceKey, &Instance)> {
        self.instances.by_key.iter().map(|(&key, instance)| (key, instance.as_ref()))
    }

    pub fn instances_of(
        &self,
        workload: WorkloadId,
    ) -> impl Iterator<Item = (InstanceKey, &Instance)> {
        let key = |slot| InstanceKey { workload, slot };
        let slots = self.instances.by_key.range(key(0)..=key(u32::MAX));
        slots.map(|(&key, instance)| (key, instance.as_ref()))
    }

    pub fn instance(&self, key: InstanceKey) -> Option<&Instance> {
        self.instances.by_key.get(&key).map(Arc::as_ref)
    }

    pub fn placements_on(&self, node: NodeId) -> impl Iterator<Item = (InstanceKey, &Placement)> {
        let placed = self.instances.by_node.range((node, Epoch(0))..=(node, Epoch(u64::MAX)));
        placed.filter_map(|(&(_, epoch), &key)| Some((key, self.instance(key)?.placement(epoch)?)))
    }

    pub(crate) fn placement(
        &self,
        node: NodeId,
        epoch: Epoch,
    ) -> Option<(InstanceKey, &Placement)> {
        let key = *self.instances.by_node.get(&(node, epoch))?;
        Some((key, self.instance(key)?.placement(epoch)?))
    }

    pub(crate) fn edit_instance(
        &mut self,
        key: InstanceKey,
        changes: &mut Changes,
        edit: impl FnOnce(&mut Instance),
    ) {
        let old = self.instances.by_key.get(&key).cloned().unwrap_or_default();
        let mut new = Instance::clone(&old);
        edit(&mut new);
        new.placements.shrink_to_fit();
        // A start has been carried out once it is up. A job's is used up by its grant.
        let is_up = |grant: &Placement| grant.is_up() && grant.revision.spec.job.is_none();
        new.ordered &= new.hold().is_some() || !new.current().is_some_and(is_up);
        let frozen = self.known(key.workload).is_frozen(&new);
        for placement in &mut new.placements {
            placement.orders.set_frozen(
                frozen || self.member(placement.node).is_some_and(|member| member.frozen),
            );
        }
        self.reindex(key, &old, &new, changes);
        self.reattach(key, &old, &new, changes);
        self.follow_adoption(&old, &new);
        self.recharge(&old, &new, changes);
        changes.instances.push(key);

        let workload = self.known(key.workload);
        if !matches!(changes.subjects.last(), Some(Subject::Workload(id, _)) if *id == workload.id)
        {
            changes.touch(Subject::Workload(workload.id, workload.revision.full_name()));
        }
        if workload.keeps(key) || !new.placements.is_empty() {
            self.instances.by_key.insert(key, Arc::new(new));
        } else {
            self.instances.by_key.remove(&key);
            self.forget_if_ended(key.workload, changes);
        }
    }

    /// Edits the instance of each placement on `node`.
    pub(crate) fn edit_placements_on(
        &mut self,
        node: NodeId,
        changes: &mut Changes,
        edit: impl Fn(&mut Instance, &Placement),
    ) {
        let placed: Vec<_> = self.placements_on(node).map(|(key, p)| (key, p.clone())).collect();
        for (key, placement) in placed {
            self.edit_instance(key, changes, |instance| edit(instance, &placement));
        }
    }

    fn reindex(&mut self, key: InstanceKey, old: &Instance, new: &Instance, changes: &mut Changes) {
        for placement in old.placements.iter().filter(|p| new.placement(p.epoch).is_none()) {
            self.instances.by_node.remove(&(placement.node, placement.epoch));
            changes.placements.push((placement.node, placement.epoch));
            changes.room_freed = true;
            self.touch_if_drained(placement.node, changes);
        }
        for placement in &new.placements {
            let before = old.placement(placement.epoch);
            if before.is_none() {
                self.instances.by_node.insert((placement.node, placement.epoch), key);
            }
            if before.is_none_or(|before| {
                (&before.phase, before.orders) != (&placement.phase, placement.orders)
            }) {
                changes.placements.push((placement.node, placement.epoch));
            }
            changes.room_freed |= before
                .is_some_and(|before| before.template().demand != placement.template().demand);
        }
        let lifetime = |instance: &Instance| instance.hold()?.lifetime();
        if lifetime(old) != lifetime(new) {
            if let Some(lifetime) = lifetime(old) {
                self.reservations.unschedule(Hold::Start(key), lifetime);
            }
            if let Some(lifetime) = lifetime(new) {
                self.reservations.schedule(Hold::Start(key), lifetime);
            }
        }
    }

    fn reattach(
        &mut self,
        key: InstanceKey,
        old: &Instance,
        new: &Instance,
        changes: &mut Changes,
    ) {
        for (has, lacks, attached) in [(old, new, false), (new, old, true)] {
            let grants = has.placements.iter().filter(|placement| !placement.is_reserved());
            for grant in grants
                .filter(|grant| lacks.placement(grant.epoch).is_none_or(Placement::is_reserved))
            {
                self.set_attached(key, grant, attached, changes);
                self.addresses.set_held(grant, attached);
            }
        }
    }

    fn recharge(&mut self, old: &Instance, new: &Instance, changes: &mut Changes) {
        let placements = old.placements.iter().chain(&new.placements);
        for (at, placement) in placements.clone().enumerate() {
            let node = placement.node;
            if placements.clone().take(at).all(|earlier| earlier.node != node) {
                self.exchange_claim(
                    &placement.revision.full_name(),
                    &old.claim_on(node),
                    &new.claim_on(node),
                    changes,
                );
            }
        }
    }

    /// Forgets a workload's slots, and leaves what they hold in the ledger. Only for a trial.
    pub(crate) fn detach_slots(&mut self, workload: WorkloadId) {
        for key in self.instances_of(workload).map(|(key, _)| key).collect::<Vec<_>>() {
            self.instances.by_key.remove(&key);
        }
    }
}
