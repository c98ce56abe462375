//! What each goal waits for, and what it does next. No goal waits for a lost node.

use super::running::await_running;
use super::{awaited_parent, last_failure};
use crate::format::Level;
use crate::model::spec::{Hook, Kin};
use crate::model::{ByteCount, ClusterTime, Epoch, Name, NodeId};
use crate::rules::errand::Provisioning;
use crate::rules::{errand, monitor, status};
use crate::state::{
    Blame, Errand, Goal, InstanceKey, Move, Orchestration, Placement, Purpose, RunResult, State,
    Workload,
};

pub(super) enum Next {
    Act(Act),
    Wait(Advancement),
}

pub(super) enum Act {
    /// This many slots are done, so the deadline starts again.
    Extend(u32),
    /// Begin the next stage, with these errands.
    Stage(Vec<Errand>),
    Stop,
    Succeed(Option<String>),
    Fail(String, Option<Blame>),
}

/// How far an orchestration has got.
#[derive(Clone, Debug)]
pub struct Advancement {
    /// How many of the orchestration's `total` slots are done.
    pub done: u32,
    pub total: u32,
    pub awaited: Awaited,
    /// When the orchestration goes on even if nothing else happens.
    pub(super) until: Option<ClusterTime>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Awaited {
    Parent(Name),
    Child(Name),
    Syncs,
    /// A command of the workload is running on this node.
    Command(NodeId),
    Slot(u32),
    Canaries,
    /// Every instance is up, and has yet to stay so for long enough.
    Health,
}

impl Next {
    pub fn wait(awaited: Awaited) -> Self {
        Self::Wait(Advancement { done: 0, total: 0, awaited, until: None })
    }

    pub fn succeed() -> Self {
        Self::Act(Act::Succeed(None))
    }
}

/// How far the workload's orchestration has got. `None` if it has none, or that is about to take
/// its next step.
pub fn advancement(state: &State, workload: &Workload) -> Option<Advancement> {
    match next_for(state, workload, workload.monitor.orchestration.as_ref()?, state.time()) {
        Next::Wait(advancement) => Some(advancement),
        Next::Act(_) => None,
    }
}

/// A clause such as `waiting for its parent db to be up`.
pub fn describe_wait(state: &State, workload: &Workload, awaited: &Awaited) -> String {
    match awaited {
        Awaited::Parent(parent) => format!("waiting for its parent {parent} to be up"),
        Awaited::Child(child) => {
            format!("waiting for its child {child} to be stopped (--recursive stops that too)")
        }
        Awaited::Syncs => "waiting for its syncs to end (--interrupt does not)".to_owned(),
        Awaited::Command(node) => {
            format!("waiting for a command to end on {}", state.members.name_of(*node))
        }
        Awaited::Slot(slot) => status::describe_slot(state, workload, *slot),
        Awaited::Canaries => "watching its canaries".to_owned(),
        Awaited::Health => "waiting to see that it stays up".to_owned(),
    }
}

pub(super) fn blame_for(state: &State, workload: &Workload, awaited: &Awaited) -> Option<Blame> {
    let &Awaited::Slot(slot) = awaited else {
        return None;
    };
    last_failure(state.instances.get(InstanceKey { workload: workload.id, slot })?)
}

pub(super) fn next_for(
    state: &State,
    workload: &Workload,
    orchestration: &Orchestration,
    now: ClusterTime,
) -> Next {
    match &orchestration.goal {
        Goal::Started if workload.spec().job.is_some() => {
            await_run(state, workload, orchestration, now)
        }
        Goal::Placed { moves, live: true } if is_migrating(workload) => {
            migrate(state, workload, orchestration, moves, now)
        }
        Goal::Started
        | Goal::Restarted { .. }
        | Goal::Placed { .. }
        | Goal::Scaled { .. }
        | Goal::RolledOut
        | Goal::RolledBack => await_running(state, workload, orchestration, now),
        &Goal::Stopped { interrupt } => await_stop(state, workload, interrupt, false),
        Goal::Deleted => await_gone(state, workload, true),
        Goal::Frozen | Goal::Unfrozen | Goal::Capped => await_obedience(state, workload),
        Goal::Provisioned => provision(state, workload),
        Goal::Unprovisioned | Goal::Purged => match await_stop(state, workload, true, true) {
            Next::Act(Act::Succeed(note)) => {
                run_stage(state, workload, errand::unprovisioning(state, workload), note)
            }
            next => next,
        },
        &Goal::Resized { size } => resize(state, workload, orchestration, size),
    }
}

/// Whether a live switch has yet to hand its resources over.
pub(crate) fn is_migrating(workload: &Workload) -> bool {
    workload.monitor.orchestration.as_ref().is_some_and(|orchestration| {
        let stages = || workload.spec().template.with_hook(Hook::Migrate).len();
        matches!(&orchestration.goal, Goal::Placed { moves, live: true } if !moves.is_empty())
            && orchestration.stage as usize <= stages()
    })
}

fn await_stop(state: &State, workload: &Workload, interrupt: bool, dismantle: bool) -> Next {
    if workload.life.stopped.is_some() && (workload.monitor.dismantled || !dismantle) {
        return await_gone(state, workload, dismantle);
    }
    let is_up = |child: &&Workload| {
        placed_on_live_nodes(state, child).any(|one| !one.revision.standby && !one.is_reserved())
    };
    let child = state.workloads.relatives(workload, Kin::Child).into_iter().find(is_up);
    let syncing =
        state.errands.of(workload.id).any(|errand| matches!(errand.purpose, Purpose::Sync(_)));
    match child.filter(|_| workload.life.stopped.is_none()) {
        Some(child) => Next::wait(Awaited::Child(child.spec().name.clone())),
        None if syncing && !interrupt => Next::wait(Awaited::Syncs),
        None => Next::Act(Act::Stop),
    }
}

fn await_gone(state: &State, workload: &Workload, standbys: bool) -> Next {
    let placements = state.instances.of(workload.id).flat_map(|(_, instance)| &instance.placements);
    let (live, lost): (Vec<_>, Vec<_>) = placements
        .filter(|one| standbys || !one.revision.standby)
        .partition(|one| state.members.is_live(one.node));
    if let Some(failed) = live.iter().find_map(|one| failed_stop(state, one)) {
        return failed;
    }
    match (live.first(), lost.first()) {
        (Some(first), _) => Next::wait(Awaited::Slot(first.slot)),
        (None, Some(lost)) => Next::Act(Act::Succeed(Some(format!(
            "{} is lost, and it may run there until that node is back",
            state.members.name_of(lost.node)
        )))),
        (None, None) => Next::succeed(),
    }
}

fn await_obedience(state: &State, workload: &Workload) -> Next {
    let behind = placed_on_live_nodes(state, workload).find(|one| !one.has_obeyed());
    behind.map_or(Next::succeed(), |one| Next::wait(Awaited::Slot(one.slot)))
}

/// Whether a start of the workload lasts until its run has ended. At level 1 it lasts until the run
/// has been up for `healthy_after`.
fn awaits_runs(state: &State, workload: &Workload) -> bool {
    state.level() > Level::One && workload.spec().runs_once()
}

/// The epoch of the run under way, if a start of the workload waits for that.
pub(super) fn awaited_run(state: &State, workload: &Workload) -> Option<Epoch> {
    let run = workload.monitor.runs.last().filter(|run| run.ended.is_none())?;
    awaits_runs(state, workload).then_some(run.epoch)
}

fn await_run(
    state: &State,
    job: &Workload,
    orchestration: &Orchestration,
    now: ClusterTime,
) -> Next {
    let is_awaited = awaits_runs(state, job);
    let ordered = state.instances.get(job.first_slot()).is_some_and(|slot| slot.ordered);
    let last = job.monitor.runs.last().filter(|_| !(is_awaited && ordered));
    let Some(run) = last.filter(|run| run.epoch > orchestration.after) else {
        let parent = awaited_parent(state, job);
        let awaited =
            parent.map_or(Awaited::Slot(0), |parent| Awaited::Parent(parent.spec().name.clone()));
        return if ordered { Next::wait(awaited) } else { Next::succeed() };
    };
    let grant = state.instances.placement(run.node, run.epoch).map(|(_, grant)| grant);
    let running_at =
        grant.and_then(|grant| grant.up_since).map(|since| since + job.spec().update.healthy_after);
    match (run.result(), running_at) {
        (Some(RunResult::Succeeded), _) => Next::succeed(),
        (Some(RunResult::Failed(failure)), _) => Next::Act(Act::Fail(
            format!("on {}, {failure}", state.members.name_of(run.node)),
            run.blame(),
        )),
        (Some(RunResult::Interrupted), _) => {
            Next::Act(Act::Fail("its run was interrupted".to_owned(), None))
        }
        (None, _) if is_awaited => Next::wait(Awaited::Slot(0)),
        (None, Some(at)) if at <= now => {
            Next::Act(Act::Succeed(Some("it is still running".to_owned())))
        }
        (None, Some(at)) => {
            Next::Wait(Advancement { done: 0, total: 1, awaited: Awaited::Health, until: Some(at) })
        }
        (None, None) => Next::wait(Awaited::Slot(0)),
    }
}

fn provision(state: &State, workload: &Workload) -> Next {
    let ready =
        errand::homes(state, workload).into_iter().filter(|&node| state.members.is_live(node));
    let errands = ready.filter_map(|node| {
        match errand::provisioning(state, workload, &workload.revision, node) {
            Provisioning::Next(errand) => Some(*errand),
            Provisioning::Done | Provisioning::Waiting => None,
        }
    });
    match errand::leader_node(state, workload) {
        None if workload.spec().template.has_hook(Hook::Provision) => {
            Next::Act(Act::Fail("none of its nodes is ready".to_owned(), None))
        }
        _ => run_stage(state, workload, errands.collect(), None),
    }
}

/// A resize has one stage for each resource with that hook. It runs on every ready node or, for a
/// shared resource, only on the leader node.
fn resize(
    state: &State,
    workload: &Workload,
    orchestration: &Orchestration,
    size: ByteCount,
) -> Next {
    let stages = workload.spec().template.with_hook(Hook::Resize);
    let Some(&(index, resource)) = stages.get(orchestration.stage as usize) else {
        return run_stage(state, workload, Vec::new(), None);
    };
    let leader = errand::leader_node(state, workload);
    let nodes = errand::homes(state, workload)
        .into_iter()
        .filter(|&node| state.members.is_live(node) && (!resource.shared || Some(node) == leader));
    let errand = |node| {
        Errand::new(node, &workload.revision, index, Purpose::Hook(Hook::Resize))
            .with("BERTH_SIZE", size.0)
    };
    match leader {
        Some(_) => run_stage(state, workload, nodes.map(errand).collect(), None),
        None => Next::Act(Act::Fail("none of its nodes is ready".to_owned(), None)),
    }
}

/// A migration has one stage for each resource with that hook, and a last stage with no errand,
/// which lets the slot go on.
fn migrate(
    state: &State,
    workload: &Workload,
    orchestration: &Orchestration,
    moves: &[Move],
    now: ClusterTime,
) -> Next {
    let instance = moves.first().and_then(|one| state.instances.get(one.key));
    let Some((grant, hold)) = instance.and_then(|instance| {
        instance.current().filter(|grant| state.members.is_live(grant.node)).zip(instance.hold())
    }) else {
        let blame = instance.and_then(last_failure);
        return Next::Act(Act::Fail(
            "one of its two nodes dropped out before it had migrated".to_owned(),
            blame,
        ));
    };
    if let Some(errand) = state.errands.of(workload.id).find(|errand| errand.is_hook()) {
        return Next::wait(Awaited::Command(errand.node));
    }
    if !status::waits_for_migration(state, hold.key(), now) {
        return Next::wait(Awaited::Slot(hold.slot));
    }
    let stages = grant.template().with_hook(Hook::Migrate);
    let next = stages.get(orchestration.stage as usize);
    let errand = next.map(|&(index, _)| {
        errand::towards(
            state,
            Errand::serving(grant, index, Purpose::Hook(Hook::Migrate)),
            hold.node,
        )
    });
    Next::Act(Act::Stage(errand.into_iter().collect()))
}

/// Sends the errands once those before them have ended. With no errand left, the orchestration has
/// succeeded.
fn run_stage(
    state: &State,
    workload: &Workload,
    errands: Vec<Errand>,
    note: Option<String>,
) -> Next {
    match state.errands.of(workload.id).find(|errand| errand.is_hook()) {
        Some(errand) => Next::wait(Awaited::Command(errand.node)),
        None if errands.is_empty() => Next::Act(Act::Succeed(note)),
        None => Next::Act(Act::Stage(errands)),
    }
}

pub(super) fn failed_stop(state: &State, placement: &Placement) -> Option<Next> {
    let failure = placement.stop_failure().filter(|_| state.members.is_live(placement.node))?;
    let reason =
        format!("{}: {failure}", monitor::whereabouts(state, placement.slot, placement.node));
    Some(Next::Act(Act::Fail(reason, None)))
}

fn placed_on_live_nodes<'a>(
    state: &'a State,
    workload: &Workload,
) -> impl Iterator<Item = &'a Placement> {
    let placements = state.instances.of(workload.id).flat_map(|(_, instance)| &instance.placements);
    placements.filter(|placement| state.members.is_live(placement.node))
}
