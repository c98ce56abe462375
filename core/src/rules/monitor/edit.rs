//! The one way to change an instance. [`edit_instance`] keeps the ledger and every index in step,
//! so no command can forget one.

use super::{anchor, migration};
use crate::model::NodeId;
use crate::rules::{backfill, image, membership, workload};
use crate::state::{Changes, Hold, Instance, InstanceKey, Placement, State, Subject};

pub(crate) fn edit_instance(
    state: &mut State,
    key: InstanceKey,
    changes: &mut Changes,
    edit: impl FnOnce(&mut Instance),
) {
    let stored = state.instances.record(key);
    let (stored, blank) = (stored.cloned(), Instance::default());
    let old = stored.as_deref().unwrap_or(&blank);
    let mut new = old.clone();
    edit(&mut new);
    migration::follow(state, key, old, &mut new);
    new.placements.shrink_to_fit();
    // An order to start has been carried out once the instance is up. A job's order is used up when
    // its run is granted.
    let is_up = |grant: &Placement| grant.is_up() && grant.revision.spec.job.is_none();
    new.ordered &= new.hold().is_some() || !new.current().is_some_and(is_up);
    give_orders(state, key, old, &mut new);
    replace(state, key, old, new, changes);
}

/// Takes a record from a snapshot just as it is. The tables that its orders follow from may be
/// restored only later.
pub(crate) fn restore_instance(state: &mut State, key: InstanceKey, instance: Instance) {
    replace(state, key, &Instance::default(), instance, &mut Changes::default());
}

fn replace(
    state: &mut State,
    key: InstanceKey,
    old: &Instance,
    new: Instance,
    changes: &mut Changes,
) {
    reindex(state, key, old, &new, changes);
    reattach(state, key, old, &new, changes);
    backfill::follow_adoption(state, old, &new);
    recharge(state, old, &new, changes);
    changes.instances.push(key);

    let workload = state.workloads.known(key.workload);
    if !matches!(changes.subjects.last(), Some(Subject::Workload(id, _)) if *id == workload.id) {
        changes.touch(Subject::Workload(workload.id, workload.revision.full_name()));
    }
    if workload.keeps(key) || !new.placements.is_empty() {
        state.instances.insert(key, new);
    } else {
        state.instances.remove(key);
        workload::forget_if_ended(state, key.workload, changes);
    }
}

/// Edits the instance of each placement on `node`.
pub(crate) fn edit_placements_on(
    state: &mut State,
    node: NodeId,
    changes: &mut Changes,
    edit: impl Fn(&mut Instance, &Placement),
) {
    let placed: Vec<_> =
        state.instances.placements_on(node).map(|(key, p)| (key, p.clone())).collect();
    for (key, placement) in placed {
        edit_instance(state, key, changes, |instance| edit(instance, &placement));
    }
}

/// Brings the orders of each placement in line with its workload and its node.
fn give_orders(state: &State, key: InstanceKey, old: &Instance, new: &mut Instance) {
    let workload = state.workloads.known(key.workload);
    let (frozen, newest) = (workload.is_frozen(new), new.placements.last().map(|it| it.epoch));
    for placement in &mut new.placements {
        let member = state.members.get(placement.node);
        image::follow_pins(workload, placement);
        placement.orders.set_frozen(frozen || member.is_some_and(|member| member.frozen));
        placement.orders.moving =
            member.is_some_and(|it| it.profile.shutting_down) && Some(placement.epoch) != newest;
        if placement.is_granted() {
            let is_new = old.placement(placement.epoch).is_none_or(Placement::is_reserved);
            anchor::follow(state, workload, placement, is_new);
        }
    }
}

fn reindex(
    state: &mut State,
    key: InstanceKey,
    old: &Instance,
    new: &Instance,
    changes: &mut Changes,
) {
    for placement in old.placements.iter().filter(|p| new.placement(p.epoch).is_none()) {
        state.instances.unindex(placement);
        changes.placements.push((placement.node, placement.epoch));
        changes.room_freed = true;
        membership::touch_if_drained(state, placement.node, changes);
    }
    for placement in &new.placements {
        let before = old.placement(placement.epoch);
        if before.is_none_or(|before| before.is_reserved() != placement.is_reserved()) {
            before.into_iter().for_each(|before| state.instances.unindex(before));
            state.instances.index(key, placement);
        }
        if before.is_none_or(|before| {
            (&before.phase, before.orders, &before.pins)
                != (&placement.phase, placement.orders, &placement.pins)
        }) {
            changes.placements.push((placement.node, placement.epoch));
        }
        // The leader's duty to turn a lost node off begins when its anchored grant is revoked.
        if placement.anchored
            && before.is_some_and(|it| !it.needs_power_fence())
            && placement.needs_power_fence()
        {
            changes.nodes.push(placement.node);
        }
        changes.room_freed |=
            before.is_some_and(|before| before.template().demand != placement.template().demand);
    }
    let lifetime = |instance: &Instance| instance.hold()?.lifetime();
    if lifetime(old) != lifetime(new) {
        if let Some(lifetime) = lifetime(old) {
            state.reservations.unschedule(Hold::Start(key), lifetime);
        }
        if let Some(lifetime) = lifetime(new) {
            state.reservations.schedule(Hold::Start(key), lifetime);
        }
    }
}

fn reattach(
    state: &mut State,
    key: InstanceKey,
    old: &Instance,
    new: &Instance,
    changes: &mut Changes,
) {
    for (has, lacks, attached) in [(old, new, false), (new, old, true)] {
        let grants = has.placements.iter().filter(|placement| !placement.is_reserved());
        for grant in
            grants.filter(|grant| lacks.placement(grant.epoch).is_none_or(Placement::is_reserved))
        {
            state.volumes.set_attached(key, grant, attached, changes);
            state.addresses.set_attached(grant, attached);
        }
    }
}

fn recharge(state: &mut State, old: &Instance, new: &Instance, changes: &mut Changes) {
    let mut pairs = old.placements.iter().zip(&new.placements);
    if old.placements.len() == new.placements.len() && pairs.all(|(a, b)| a.claims_like(b)) {
        return;
    }
    let placements = old.placements.iter().chain(&new.placements);
    for (at, placement) in placements.clone().enumerate() {
        let node = placement.node;
        if placements.clone().take(at).all(|earlier| earlier.node != node) {
            state.ledger.exchange_claim(
                &placement.revision.full_name(),
                &old.claim_on(node),
                &new.claim_on(node),
                changes,
            );
        }
    }
}
