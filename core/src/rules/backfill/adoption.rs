//! From findings to grants, and back. A grant that ends without being revoked is *let go*: its node
//! ceases to supervise what was found, and leaves it running.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::records;
use super::records::{recorded, set_unclaimed};
use crate::model::refusal::{BackfillRefusal as R, Objection, Refusal};
use crate::model::spec::Group;
use crate::model::{Epoch, Found, Founds, FullName, NodeId, PlanPhase, Seat, WorkloadId};
use crate::rules::placement::Want;
use crate::rules::{monitor, placement, workload};
use crate::state::backfill::Plan;
use crate::state::{
    Activity, Cause, Changes, Condition, Instance, InstanceKey, Phase, Placement, State,
};

/// The group as it is to be applied. Each adopted workload is pinned as its adoption pinned it, so
/// that applying its file again changes nothing.
pub(crate) fn as_adopted(state: &State, mut group: Group) -> Group {
    for spec in &mut group.specs {
        let workload = state.workloads.live(&spec.full_name(&group.namespace)).ok();
        let home = workload.and_then(|workload| workload.monitor.home.as_ref());
        let home = home.filter(|home| home.iter().all(|node| state.members.named(node).is_some()));
        if let Some(adopted) = home.and_then(|home| spec.adopted_on(home)) {
            *spec = adopted;
        }
    }
    group
}

/// Notes the adopted grants that their nodes have now taken over. It runs after each change to a
/// slot.
pub(crate) fn follow_adoption(state: &mut State, old: &Instance, new: &Instance) {
    for grant in old.placements.iter().filter(|one| one.found.is_some()) {
        let key = (grant.node, grant.epoch);
        let condition = new.placement(grant.epoch).and_then(Placement::condition);
        let waits = condition.is_some_and(|is| is.activity == Activity::Starting);
        if !waits && state.open_plan().is_some_and(|plan| plan.awaited.contains(&key)) {
            state.plan_mut().awaited.remove(&key);
            finish_if_taken_over(state);
        }
    }
}

pub(super) fn adopt(state: &mut State, plan: &Plan, changes: &mut Changes) -> Result<(), R> {
    let mut found = BTreeMap::<_, BTreeMap<NodeId, Founds>>::new();
    for (node, finding) in plan.findings() {
        if let Some(one) = finding.seen.found.clone() {
            found
                .entry(&finding.record)
                .or_default()
                .entry(node)
                .or_default()
                .insert(finding.resource, one);
        }
    }
    let mut owners = BTreeMap::new();
    for (name, mut copies) in found {
        let spec = recorded(state, name).spec();
        // Nodes that share a machine see the same process, and `nodes` says whose it is.
        let listed = |node| spec.nodes.contains(&plan.node_name(node));
        let theirs: Vec<_> =
            copies.iter().filter(|(node, _)| listed(**node)).map(|(_, it)| it.clone()).collect();
        copies.retain(|&node, it| {
            listed(node) || !theirs.contains(it) || it.values().all(|one| *one == Found::Script)
        });
        let (wanted, nodes) =
            (spec.topology.target(), Vec::from_iter(copies.keys().map(|&it| plan.node_name(it))));
        let distinct = BTreeSet::from_iter(copies.values()).len();
        let shared = distinct < copies.len()
            && copies.values().flatten().any(|(_, it)| *it != Found::Script);
        if copies.len() > wanted as usize || shared {
            return Err(R::FoundTwice { workload: name.clone(), wanted, nodes });
        }
        let (id, pinned) = (recorded(state, name).id, spec.adopted_on(&nodes));
        set_unclaimed(state, id, false, changes);
        if let Some(spec) = pinned {
            workload::write_spec(state, &name.namespace, &spec, Cause::Adopted, changes);
            state.workloads.edit_monitor(id, changes, |monitor| monitor.home = Some(nodes));
        }
        owners.insert(name.clone(), copies.keys().copied().collect());
        for (slot, (node, founds)) in (0..).zip(copies) {
            let epoch =
                grant_found(state, InstanceKey { workload: id, slot }, node, founds, changes)?;
            state.plan_mut().awaited.insert((node, epoch));
        }
    }
    state.plan_mut().owners = Some(Arc::new(owners));
    finish_if_taken_over(state);
    Ok(())
}

/// Aborts a plan that is adopting. A workload of which nothing has been taken over becomes an
/// unclaimed record again.
pub(super) fn abort_adoption(state: &mut State, changes: &mut Changes) {
    let plan = state.plan_mut().clone();
    (state.plan_mut().phase, state.plan_mut().awaited) = (PlanPhase::Aborted, Default::default());
    for record in plan.records.iter() {
        let workload = records::recorded(state, &record.name).clone();
        let grants = state.instances.of(workload.id).flat_map(|(_, instance)| &instance.placements);
        let awaited = grants.filter(|one| plan.awaited.contains(&(one.node, one.epoch))).count();
        if plan.owners.as_ref().and_then(|all| all.get(&record.name)).map(Vec::len) == Some(awaited)
        {
            let_go(state, workload.id, changes);
            let recorded =
                workload.revision_numbered(record.revision).expect("it has had one since, at most");
            workload::write_spec(
                state,
                &record.name.namespace,
                &recorded.spec,
                Cause::RolledBack(record.revision),
                changes,
            );
            Arc::make_mut(&mut state.plan_mut().returned).insert(record.name.clone());
        }
    }
}

pub(super) fn release(
    state: &mut State,
    name: &FullName,
    changes: &mut Changes,
) -> Result<(), Refusal> {
    let workload = state.workloads.live(name)?;
    if let Some(plan) = state.open_plan() {
        return Err(R::RecordFrozen { workload: name.clone(), plan: plan.id.clone() }.into());
    }
    if workload.monitor.unclaimed.is_some() {
        return Ok(());
    }
    workload.busy().map_or(Ok(()), Err)?;
    let is_as_found = |grant: &Placement| {
        let conditions = grant.condition().into_iter().flat_map(|is| &is.resources);
        let mut started =
            grant.template().resources.iter().zip(conditions).filter(|(one, _)| one.is_started());
        grant.is_up() && state.members.is_live(grant.node) && started.all(|(_, is)| is.adopted)
    };
    let grants = || state.instances.of(workload.id).flat_map(|(_, it)| &it.placements);
    if grants().next().is_none() || !grants().all(is_as_found) {
        return Err(R::NotAsAdopted(name.clone()).into());
    }
    let_go(state, workload.id, changes);
    Ok(())
}

fn let_go(state: &mut State, id: WorkloadId, changes: &mut Changes) {
    monitor::edit_slots(state, id, changes, |_, instance| {
        instance.placements.retain(|one| one.found.is_none() || !one.is_granted());
        instance.trouble = None;
    });
    set_unclaimed(state, id, true, changes);
}

fn finish_if_taken_over(state: &mut State) {
    let plan = state.plan_mut();
    if plan.awaited.is_empty() {
        plan.phase = PlanPhase::Done;
    }
}

fn grant_found(
    state: &mut State,
    key: InstanceKey,
    node: NodeId,
    founds: Founds,
    changes: &mut Changes,
) -> Result<Epoch, R> {
    let revision = state.workloads.known(key.workload).revision.clone();
    let (workload, instance) = (revision.full_name(), Instance::default());
    let name = state.members.get(node).expect("it has reported").name.clone();
    let is_taken = |one: &Found| *one != Found::Script && founds.values().any(|ours| ours == one);
    if let Some(other) = state
        .instances
        .placements_on(node)
        .map(|(_, other)| other)
        .find(|other| other.found.iter().flat_map(|it| it.values()).any(is_taken))
    {
        return Err(R::FoundForTwo { workload, other: other.revision.full_name(), node: name });
    }
    let fit = placement::fit(
        state,
        node,
        Want { name: &workload, spec: &revision.spec, instance: &instance },
    );
    let fit = fit.expect("it has reported");
    // These rules only steer what has yet to start, so they do not count against what already runs.
    let steers = |it: &Objection| {
        matches!(
            it,
            Objection::Affinity(_) | Objection::Frozen | Objection::Maintenance | Objection::Drp
        )
    };
    if let Some(objection) = fit.objections().into_iter().find(|it| !steers(it)) {
        let (workload, node, objection) = (workload.clone(), name, Box::new(objection));
        return Err(match *objection {
            Objection::Short(_) => R::CapacityExceeded { workload, node, objection },
            _ => R::NodeUnsuitable { workload, node, objection },
        });
    }
    let seat = Seat { node, gpus: fit.gpu_choices().first().copied().unwrap_or_default() };
    state.head.last_epoch += 1;
    let epoch = Epoch(state.head.last_epoch);
    let grant = Placement {
        phase: Phase::Granted(Condition::default()),
        ports: revision.spec.template.ports.values().flatten().copied().collect(),
        found: Some(Arc::new(founds)),
        ..Placement::hold(
            epoch,
            key.slot,
            seat,
            revision.clone(),
            state.lifetime(Default::default()),
        )
    };
    monitor::edit_instance(state, key, changes, |instance| {
        *instance =
            Instance { placements: vec![grant], last_start: Some(node), ..Instance::default() }
    });
    Ok(epoch)
}
