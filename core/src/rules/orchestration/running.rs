//! The barrier of every goal that ends with instances running.

use super::barrier::{Act, Next, failed_stop};
use super::{Advancement, Awaited, awaited_parent};
use crate::model::{ClusterTime, Policy, earliest};
use crate::rules::monitor::Need;
use crate::rules::{monitor, rollout};
use crate::state::{
    Blame, FailedAt, Goal, Instance, InstanceKey, Move, Orchestration, Placement, State, Workload,
};

/// How one slot stands towards the goal.
enum Standing {
    Done,
    /// The slot is up, and is done at this time if it stays up.
    Proving(ClusterTime),
    Waiting,
    /// The orchestration does not wait for the slot, for this reason.
    Excused(Excuse),
    Failed(String, Option<Blame>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Excuse {
    LostNode,
    Frozen,
    Operator,
}

#[derive(Default)]
struct Tally {
    done: u32,
    total: u32,
    waiting: Option<u32>,
    proving: Option<ClusterTime>,
    excuse: Option<Excuse>,
    /// A slot on a lost node that will be placed anew.
    stranded: Option<u32>,
}

pub(super) fn await_running(
    state: &State,
    workload: &Workload,
    orchestration: &Orchestration,
    now: ClusterTime,
) -> Next {
    let mut tally = Tally::default();
    for (key, instance) in state.instances.of(workload.id) {
        if !concerns(workload, &orchestration.goal, key) {
            continue;
        }
        if let Some(failed) = instance.placements.iter().find_map(|one| failed_stop(state, one)) {
            return failed;
        }
        let wanted = monitor::wants(state, workload, key.slot);
        tally.total += u32::from(wanted);
        match standing(state, workload, orchestration, (key, instance), now) {
            Standing::Done => tally.done += u32::from(wanted),
            Standing::Proving(at) if at <= now => tally.done += 1,
            Standing::Proving(at) => tally.proving = earliest([tally.proving, Some(at)]),
            // A slot that is on its way up says more about the wait than one that waits for its
            // turn.
            Standing::Waiting if instance.current().is_some_and(Placement::is_up) => {
                _ = tally.waiting.get_or_insert(key.slot)
            }
            Standing::Waiting => tally.waiting = Some(key.slot),
            Standing::Excused(excuse) => {
                let moves_on = workload.own_node(key.slot).is_none()
                    && monitor::need(state, key) != Need::Nothing;
                let stranded = excuse == Excuse::LostNode && moves_on;
                tally.stranded = tally.stranded.or(stranded.then_some(key.slot));
                tally.excuse = Some(excuse);
            }
            Standing::Failed(reason, blame) => return Next::Act(Act::Fail(reason, blame)),
        }
    }
    let Tally { done, total, waiting, proving, excuse, stranded } = tally;
    // If no other slot is done or up, wait for the one on a lost node to be placed anew, since the
    // loss says nothing about the goal.
    let waiting = waiting.or(stranded.filter(|_| done == 0 && proving.is_none()));
    let canaries = canaries_pass_at(state, workload, orchestration);
    let parent = awaited_parent(state, workload).filter(|_| waiting.is_some());
    let awaited = match (parent, waiting) {
        (Some(parent), _) => Awaited::Parent(parent.spec().name.clone()),
        _ if canaries.is_some_and(|at| at <= now) => return Next::Act(Act::Stage(Vec::new())),
        _ if canaries.is_some() => Awaited::Canaries,
        (None, Some(slot)) => Awaited::Slot(slot),
        (None, None) if proving.is_some() => Awaited::Health,
        (None, None) => {
            return Next::Act(conclusion(&orchestration.goal, done == 0 && total > 0, excuse));
        }
    };
    let in_turns = matches!(orchestration.goal, Goal::Restarted { .. } | Goal::Placed { .. })
        || orchestration.goal.is_rollout();
    if in_turns && done > orchestration.done {
        return Next::Act(Act::Extend(done));
    }
    Next::Wait(Advancement { done, total, awaited, until: earliest([proving, canaries]) })
}

/// The failure that says most about why the slot is not up.
pub(crate) fn last_failure(instance: &Instance) -> Option<Blame> {
    let grant = instance.current().filter(|grant| !grant.is_up());
    let own = grant.and_then(|grant| Some(grant.blame(grant.cause()?)));
    own.or_else(|| instance.trouble.as_ref().map(|trouble| trouble.last.clone()))
}

fn concerns(workload: &Workload, goal: &Goal, key: InstanceKey) -> bool {
    match goal {
        Goal::Placed { moves, .. } => move_of(moves, key).is_some(),
        Goal::Scaled { from } => key.slot >= workload.target().min(*from),
        Goal::Restarted { force } => *force || key.standby_node().is_none(),
        _ => true,
    }
}

fn standing(
    state: &State,
    workload: &Workload,
    orchestration: &Orchestration,
    (key, instance): (InstanceKey, &Instance),
    now: ClusterTime,
) -> Standing {
    let live = || instance.placements.iter().filter(|one| state.members.is_live(one.node));
    if !monitor::wants(state, workload, key.slot) {
        return match live().next() {
            Some(grant) if monitor::is_kept_by_freeze(workload, grant) => {
                Standing::Excused(Excuse::Frozen)
            }
            // A standby on a drained node stays for as long as the instance does.
            Some(grant)
                if !grant.is_granted() || monitor::user_of(state, workload, grant).is_none() =>
            {
                Standing::Waiting
            }
            Some(_) | None => Standing::Done,
        };
    }
    let failed = |blame: Blame| {
        Standing::Failed(
            format!("{}: {}", monitor::whereabouts(state, blame.slot, blame.node), blame.failure),
            Some(blame),
        )
    };
    if let Some(trouble) =
        instance.trouble.as_ref().filter(|trouble| trouble.last.epoch > orchestration.after)
    {
        let fatal = match orchestration.goal {
            Goal::Placed { .. } => true,
            Goal::RolledOut => trouble.last.failure.stage != FailedAt::Preparing,
            _ => false,
        };
        if fatal
            || trouble.exhausted
            || (instance.current().is_none() && !workload.may_start(instance))
        {
            return failed(trouble.last.clone());
        }
    }
    let newest = instance.hold().or(instance.current());
    if let Goal::Placed { moves, .. } = &orchestration.goal
        && let Some(one) = move_of(moves, key)
        && newest
            .is_none_or(|newest| newest.node != one.to.node || !state.members.is_live(newest.node))
    {
        return Standing::Failed(
            format!("{} was lost or drained on the way", state.members.name_of(one.to.node)),
            None,
        );
    }
    let own_node = workload.own_node(key.slot);
    let node =
        own_node.or(newest.or(monitor::orphan(state, workload, instance)).map(|one| one.node));
    let replaced_now =
        || matches!(monitor::need(state, key), Need::At(time) if time <= now) && own_node.is_none();
    if node.is_some_and(|node| !state.members.is_live(node)) && !replaced_now() {
        let is_astray = own_node.is_some()
            && live().any(|it| monitor::is_due_for_replacement(state, it, workload));
        return if is_astray { Standing::Waiting } else { Standing::Excused(Excuse::LostNode) };
    }
    let manual = workload.spec().policy() == Policy::None && key.standby_node().is_none();
    let node_frozen =
        || own_node.and_then(|node| state.members.get(node)).is_some_and(|member| member.frozen);
    let grant = match newest {
        None if monitor::need(state, key) == Need::Nothing || node_frozen() => {
            return Standing::Excused(Excuse::Frozen);
        }
        None if manual
            && instance.hint.is_none()
            && instance.last_start.is_none_or(|node| !state.members.is_live(node)) =>
        {
            return Standing::Excused(Excuse::Operator);
        }
        Some(grant)
            if grant.is_granted()
                && grant.has_obeyed()
                && !monitor::is_due_for_replacement(state, grant, workload)
                && !monitor::switches(state, workload, instance, grant) =>
        {
            grant
        }
        None | Some(_) => return Standing::Waiting,
    };
    match (
        (grant.is_stuck() && !workload.monitor.awaits_parents).then(|| grant.cause()).flatten(),
        rollout::proven_at(state, workload, grant),
    ) {
        (Some(cause), _) => failed(grant.blame(cause)),
        (None, Some(at)) if live().count() == 1 => Standing::Proving(at),
        (None, _) => Standing::Waiting,
    }
}

/// When a rollout may go past its canaries, if they are all up.
fn canaries_pass_at(
    state: &State,
    workload: &Workload,
    orchestration: &Orchestration,
) -> Option<ClusterTime> {
    if !workload.is_trying_canaries() {
        return None;
    }
    let update = workload.spec().update;
    let grants =
        || rollout::wanted_slots(state, workload).filter_map(|(_, instance)| instance.current());
    grants().find(|grant| {
        state.members.is_live(grant.node) && monitor::is_outdated(state, grant, workload)
    })?;
    let renewed = grants().filter(|grant| !monitor::is_outdated(state, grant, workload));
    let watched = |grant: &Placement| {
        let proven = rollout::proven_at(state, workload, grant)?;
        // A grant that was in date before the rollout began has been watched for long enough.
        Some(if grant.epoch > orchestration.after {
            proven.max(grant.up_since? + update.canary_for)
        } else {
            proven
        })
    };
    let mut times: Vec<_> = renewed.filter_map(watched).collect();
    times.sort_unstable();
    times.get(update.canaries as usize - 1).copied()
}

/// How an orchestration ends when no slot is left to wait for. A rollout succeeds even if all its
/// nodes are lost, since that is no reason to go back on a revision.
fn conclusion(goal: &Goal, nothing_done: bool, excuse: Option<Excuse>) -> Act {
    let note = excuse.map(|excuse| match excuse {
        Excuse::LostNode => "an instance is on a lost node",
        Excuse::Frozen => "it is frozen, so the rest waits for `berth unfreeze`",
        Excuse::Operator => "it waits for an operator to name a node, with `berth switch --to`",
    });
    match note.map(str::to_owned) {
        Some(note) if nothing_done && !goal.is_rollout() && excuse == Some(Excuse::LostNode) => {
            Act::Fail(note, None)
        }
        note => Act::Succeed(note),
    }
}

fn move_of(moves: &[Move], key: InstanceKey) -> Option<&Move> {
    moves.get(moves.binary_search_by_key(&key, |one| one.key).ok()?)
}
