//! Admitting a group: its specs are written and room is reserved for every instance that they call
//! for, or nothing happens at all.

use super::relations::check_affinity;
use super::terms::meet_terms;
use super::{Terms, check_family, write_spec};
use crate::format::Level;
use crate::model::refusal::{PlacementRefusal, Refusal, WorkloadRefusal};
use crate::model::spec::{Group, InvalidSpec, MAX_LIST_ITEMS, Spec};
use crate::model::{FullName, Name, Place, Policy, Usage, names_model};
use crate::rules::monitor::Need;
use crate::rules::{
    backfill, image, monitor, namespace, orchestration, reservation, rollout, routing, secret,
    volume,
};
use crate::state::{
    Admitted, Cause, Changes, Goal, InstanceKey, Outcome, Revised, State, Workload,
};

/// A group whose specs have been written.
pub(crate) struct Declared {
    /// What became of each spec, in the order of the group.
    pub admitted: Vec<Admitted>,
    /// The slots that the change opens or outdates, and so must place. A slot that was already
    /// waiting for room is not among them, and waits on.
    pub unplaced: Vec<UnplacedSlot>,
}

/// A slot that a group must place.
#[derive(Clone, Copy, Debug)]
pub(crate) struct UnplacedSlot {
    /// An index into the group's specs.
    pub spec: u32,
    pub key: InstanceKey,
}

/// The group as the leader proposes it: with what the cluster knows, and its file does not say.
pub fn completed(state: &State, group: Group) -> Group {
    image::with_editions(state, backfill::as_adopted(state, group))
}

pub(crate) fn admit(
    state: &mut State,
    group: &Group,
    places: &[Place],
    changes: &mut Changes,
) -> Result<Outcome, Refusal> {
    admit_workloads(state, group, places, Default::default(), changes).map(Outcome::Admitted)
}

pub(crate) fn admit_workloads(
    state: &mut State,
    group: &Group,
    places: &[Place],
    how: (Cause, Terms),
    changes: &mut Changes,
) -> Result<Vec<Admitted>, Refusal> {
    let Declared { admitted, unplaced } = declare_on(state, group, how, changes)?;
    for place in places {
        let workload = admitted.get(place.spec as usize).ok_or(Refusal::Overtaken)?.id;
        monitor::reserve_slot(
            state,
            InstanceKey { workload, slot: place.slot },
            place.seat,
            changes,
        )?;
    }
    let placed = |slot: &UnplacedSlot| {
        monitor::need(state, slot.key) != Need::Now
            || group.specs[slot.spec as usize].policy() == Policy::None
    };
    Refusal::unless(unplaced.iter().all(placed))?;
    learn_shapes(state, group, places);
    Ok(admitted)
}

/// Does as `declare` does, but first meets the terms, and then makes the holds that have no
/// choice of node. The workloads that were pruned come last in the result.
pub(crate) fn declare_on(
    state: &mut State,
    group: &Group,
    (cause, terms): (Cause, Terms),
    changes: &mut Changes,
) -> Result<Declared, Refusal> {
    let pruned = meet_terms(state, group, terms, changes)?;
    for name in group.names().filter(|_| cause == Cause::Scaled) {
        let workload = state.workloads.live(&name)?;
        if !matches!(workload.goal(), Some(Goal::Scaled { .. })) {
            orchestration::make_way(state, workload.id, changes)?;
        }
    }
    let open = rollout::open_releases(state, group);
    let mut declared = declare(state, group, cause, changes)?;
    if cause == Cause::Applied && state.level() > Level::One {
        rollout::release(state, &declared.admitted, &open, changes);
    }
    for changed in declared.admitted.iter().filter(|one| one.verdict != Revised::Unchanged) {
        monitor::hold_own_seats(state, changed.id, changes)?;
    }
    declared.admitted.extend(pruned);
    Ok(declared)
}

/// Writes the group's specs, and places nothing. On a refusal the state must be thrown away.
pub(crate) fn declare(
    state: &mut State,
    group: &Group,
    cause: Cause,
    changes: &mut Changes,
) -> Result<Declared, Refusal> {
    declare_each(state, group, &|_| cause, changes)
}

/// Does as `declare` does, with a cause for each spec.
pub(crate) fn declare_each(
    state: &mut State,
    group: &Group,
    cause: &dyn Fn(&Spec) -> Cause,
    changes: &mut Changes,
) -> Result<Declared, Refusal> {
    check_group(state, group)?;
    state.queue.supersede(group, changes)?;
    let before = state.namespaces.usage(&group.namespace);
    volume::make_declared(state, group, &[], changes)?;
    let declared = write_specs(state, group, cause, changes);
    check_family(state, group)?;
    let changed = group
        .specs
        .iter()
        .zip(&declared.admitted)
        .filter(|(_, one)| one.verdict != Revised::Unchanged);
    check_counted(state, &group.namespace, changed.map(|(spec, _)| spec), &before)?;
    routing::claim_routes(state, group, changes)?;
    Ok(declared)
}

pub(crate) fn write_specs(
    state: &mut State,
    group: &Group,
    cause: &dyn Fn(&Spec) -> Cause,
    changes: &mut Changes,
) -> Declared {
    // All specs are written before any is followed up, since one may be another's parent.
    let written: Vec<_> = group
        .specs
        .iter()
        .map(|spec| write_spec(state, &group.namespace, spec, cause(spec), changes))
        .collect();
    let mut declared = Declared { admitted: Vec::new(), unplaced: Vec::new() };
    for ((index, spec), (id, verdict, old)) in (0..).zip(&group.specs).zip(written) {
        let monitor = &state.workloads.known(id).monitor;
        let orchestration = match (verdict, &monitor.orchestration) {
            (Revised::Unchanged, Some(running)) => {
                Some(running.id).filter(|_| running.goal.is_for_revision())
            }
            (Revised::Unchanged, None) => (monitor.halted && cause(spec) != Cause::Scaled)
                .then(|| rollout::resume_rollout(state, id, changes)),
            _ => rollout::follow_revision(state, id, old.as_ref(), changes),
        };
        if verdict != Revised::Unchanged {
            let kept =
                old.filter(|old| old.spec().places_like(spec)).as_ref().map_or(0, Workload::target);
            let keys =
                (kept..spec.topology.target()).map(|slot| InstanceKey { workload: id, slot });
            declared.unplaced.extend(
                keys.filter(|&key| monitor::need(state, key) == Need::Now)
                    .map(|key| UnplacedSlot { spec: index, key }),
            );
        }
        let (name, revision) = (spec.name.clone(), state.workloads.known(id).revision.number);
        declared.admitted.push(Admitted { id, name, revision, verdict, orchestration });
    }
    declared
}

/// The checks that come before anything is written.
pub(crate) fn check_group(state: &State, group: &Group) -> Result<(), Refusal> {
    group.names().try_for_each(|name| backfill::check_claimed(state, &name))?;
    check_specs(state, group)
}

pub(crate) fn check_specs(state: &State, group: &Group) -> Result<(), Refusal> {
    group.check()?;
    for spec in &group.specs {
        let workload = spec.full_name(&group.namespace);
        let mut lists = spec.template.long_lists().filter(|_| state.level() == Level::One);
        if let Some((key, _)) = lists.find(|&(_, items)| items > MAX_LIST_ITEMS) {
            let cause = InvalidSpec::ListTooLong(key.to_owned());
            return Err(WorkloadRefusal::InvalidWorkload { workload: workload.name, cause }.into());
        }
        reservation::check_name_not_reserved(state, &workload)?;
        secret::check_secrets(state, &workload, spec)?;
        // A new revision would give up the hold to which a resource is migrating.
        let migrating = state
            .workloads
            .named(&workload)
            .filter(|old| old.migration().is_some() && old.spec() != spec);
        migrating.and_then(Workload::busy).map_or(Ok(()), Err)?;
        check_nodes(state, &workload, spec)?;
        let mut models = spec.template.gpu.iter().flat_map(|gpu| &gpu.models);
        if let Some(model) = models
            .find(|wanted| !state.members.gpu_models().any(|model| names_model(wanted, model)))
        {
            let known = state.members.gpu_models().take(16).cloned().collect();
            return Err(PlacementRefusal::UnknownGpuModel {
                workload,
                model: model.clone(),
                known,
            }
            .into());
        }
    }
    Ok(check_affinity(state, group)?)
}

/// A list of nodes is checked when it is first given. One of them may be removed later, which
/// must not keep the workload from being scaled, rolled back or taken from the queue.
fn check_nodes(state: &State, workload: &FullName, spec: &Spec) -> Result<(), PlacementRefusal> {
    let mut nodes = spec.nodes.iter().chain(&spec.drp_nodes);
    let Some(node) = nodes.find(|node| state.members.named(node).is_none()) else {
        return Ok(());
    };
    let revisions = state.workloads.live(workload).into_iter().flat_map(Workload::revisions);
    let queued =
        state.queue.of_workload(workload).into_iter().flat_map(|queued| &queued.group.specs);
    let known = revisions.map(|revision| &revision.spec).chain(queued).any(|old| {
        (&old.name, &old.nodes, &old.drp_nodes) == (&spec.name, &spec.nodes, &spec.drp_nodes)
    });
    let unknown =
        || PlacementRefusal::UnknownNode { workload: workload.clone(), node: node.clone() };
    known.then_some(()).ok_or_else(unknown)
}

/// The checks of specs that have been counted, so that those of one group count against each
/// other. `before` is the namespace's usage until then.
pub(crate) fn check_counted<'a>(
    state: &State,
    namespace: &Name,
    specs: impl Iterator<Item = &'a Spec>,
    before: &Usage,
) -> Result<(), Refusal> {
    for spec in specs {
        namespace::check_capped(state, namespace, spec)?;
        volume::check_volumes(state, namespace, spec)?;
        state.addresses.check(namespace, spec)?;
        state.routing.check_outside_pools(spec)?;
    }
    Ok(state.namespaces.check_quota(namespace, before)?)
}

/// Refuses a group if any of its names is taken, for requests that may only create.
pub(crate) fn check_names_free(state: &State, group: &Group) -> Result<(), WorkloadRefusal> {
    let taken =
        |name: &_| state.workloads.live(name).is_ok() || state.queue.of_workload(name).is_some();
    group.names().find(taken).map_or(Ok(()), |name| Err(WorkloadRefusal::WorkloadExists(name)))
}

pub(crate) fn learn_shapes(state: &mut State, group: &Group, places: &[Place]) {
    for run in places.chunk_by(|a, b| a.spec == b.spec) {
        state.mix.learn(&group.specs[run[0].spec as usize].template, run.len() as u32);
    }
}
