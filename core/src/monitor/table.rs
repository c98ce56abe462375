//! All instances, and the one way to change them. [`State::edit_instance`] keeps the ledger and
//! every index in step, so no command can forget one.

use std::sync::Arc;

use imbl::OrdMap;

use super::{Epoch, Instance, InstanceKey, Placement};
use crate::catalog::Subject;
use crate::membership::NodeId;
use crate::reservation::Hold;
use crate::state::{Changes, IdMap, State};
use crate::workload::WorkloadId;

#[derive(Clone, Debug, Default)]
pub(crate) struct Instances {
    /// Every slot that its workload calls for, and any other that still has a placement.
    slots: IdMap<WorkloadId, IdMap<u32, Arc<Instance>>>,
    /// Each node's, in the order of their epochs.
    grants: IdMap<NodeId, Arc<Vec<(Epoch, InstanceKey)>>>,
    /// These are made on copies of the state, where a write to a map as large as `grants` is dear.
    holds: OrdMap<(NodeId, Epoch), InstanceKey>,
}

impl Instances {
    fn grants_on(&self, node: NodeId) -> &[(Epoch, InstanceKey)] {
        self.grants.get(node).map_or(&[], |grants| grants)
    }

    fn index(&mut self, key: InstanceKey, placement: &Placement) {
        let Placement { node, epoch, .. } = *placement;
        if placement.is_reserved() {
            self.holds.insert((node, epoch), key);
        } else {
            let grants = Arc::make_mut(self.grants.get_or_default(node));
            let earlier = grants.iter().rposition(|&(other, _)| other < epoch);
            grants.insert(earlier.map_or(0, |at| at + 1), (epoch, key));
        }
    }

    fn unindex(&mut self, placement: &Placement) {
        let Placement { node, epoch, .. } = *placement;
        if placement.is_reserved() {
            self.holds.remove(&(node, epoch));
        } else if let Some(grants) = self.grants.get_mut(node) {
            Arc::make_mut(grants).retain(|&(other, _)| other != epoch);
            if grants.is_empty() {
                self.grants.remove(node);
            }
        }
    }

    fn remove(&mut self, key: InstanceKey) {
        if let Some(slots) = self.slots.get_mut(key.workload) {
            slots.remove(key.slot);
            if slots.is_empty() {
                self.slots.remove(key.workload);
            }
        }
    }
}

impl State {
    pub fn instances(&self) -> impl Iterator<Item = (InstanceKey, &Instance)> {
        self.instances.slots.iter().flat_map(|(workload, slots)| keyed(workload, slots))
    }

    pub fn instances_of(
        &self,
        workload: WorkloadId,
    ) -> impl Iterator<Item = (InstanceKey, &Instance)> {
        self.instances.slots.get(workload).into_iter().flat_map(move |slots| keyed(workload, slots))
    }

    pub fn instance(&self, key: InstanceKey) -> Option<&Instance> {
        self.instances.slots.get(key.workload)?.get(key.slot).map(Arc::as_ref)
    }

    /// In the order of their epochs.
    pub fn placements_on(&self, node: NodeId) -> impl Iterator<Item = (InstanceKey, &Placement)> {
        let holds = self.instances.holds.range((node, Epoch(0))..=(node, Epoch(u64::MAX)));
        let mut holds = holds.map(|(&(_, epoch), &key)| (epoch, key)).peekable();
        let mut grants = self.instances.grants_on(node).iter().copied().peekable();
        let placed = std::iter::from_fn(move || {
            let grant = grants.next_if(|grant| holds.peek().is_none_or(|hold| grant.0 < hold.0));
            grant.or_else(|| holds.next())
        });
        placed.filter_map(|(epoch, key)| Some((key, self.instance(key)?.placement(epoch)?)))
    }

    pub(crate) fn placement(
        &self,
        node: NodeId,
        epoch: Epoch,
    ) -> Option<(InstanceKey, &Placement)> {
        let key = self.instances.holds.get(&(node, epoch)).copied().or_else(|| {
            // News is mostly of the latest.
            let mut grants = self.instances.grants_on(node).iter();
            grants.rfind(|&&(other, _)| other == epoch).map(|&(_, key)| key)
        })?;
        Some((key, self.instance(key)?.placement(epoch)?))
    }

    pub(crate) fn edit_instance(
        &mut self,
        key: InstanceKey,
        changes: &mut Changes,
        edit: impl FnOnce(&mut Instance),
    ) {
        let stored = self.instances.slots.get(key.workload).and_then(|slots| slots.get(key.slot));
        let (stored, blank) = (stored.cloned(), Instance::default());
        let old = stored.as_deref().unwrap_or(&blank);
        let mut new = old.clone();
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
        self.reindex(key, old, &new, changes);
        self.reattach(key, old, &new, changes);
        self.follow_adoption(old, &new);
        self.recharge(old, &new, changes);
        changes.instances.push(key);

        let workload = self.known(key.workload);
        if !matches!(changes.subjects.last(), Some(Subject::Workload(id, _)) if *id == workload.id)
        {
            changes.touch(Subject::Workload(workload.id, workload.revision.full_name()));
        }
        if workload.keeps(key) || !new.placements.is_empty() {
            self.instances.slots.get_or_default(key.workload).insert(key.slot, Arc::new(new));
        } else {
            self.instances.remove(key);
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
            self.instances.unindex(placement);
            changes.placements.push((placement.node, placement.epoch));
            changes.room_freed = true;
            self.touch_if_drained(placement.node, changes);
        }
        for placement in &new.placements {
            let before = old.placement(placement.epoch);
            if before.is_none_or(|before| before.is_reserved() != placement.is_reserved()) {
                before.into_iter().for_each(|before| self.instances.unindex(before));
                self.instances.index(key, placement);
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
        let mut pairs = old.placements.iter().zip(&new.placements);
        if old.placements.len() == new.placements.len() && pairs.all(|(a, b)| a.claims_like(b)) {
            return;
        }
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
        self.instances.slots.remove(workload);
    }
}

fn keyed(
    workload: WorkloadId,
    slots: &IdMap<u32, Arc<Instance>>,
) -> impl Iterator<Item = (InstanceKey, &Instance)> {
    slots.iter().map(move |(slot, instance)| (InstanceKey { workload, slot }, instance.as_ref()))
}
