//! The next step of a slot. It is a pure function of the state, so a new leader needs no handover.

use super::standby::{standby_to_renew_before, standby_veto};
use super::{
    InstanceCommand, Need, awaited_standby, is_due_for_replacement, is_outdated, need, user_of,
    wants,
};
use crate::model::refusal::Objection;
use crate::model::spec::{Kin, Topology};
use crate::model::{ClusterTime, Epoch};
use crate::rules::errand::Provisioning;
use crate::rules::status::Waiting;
use crate::rules::{errand, orchestration, rollout, routing, volume};
use crate::state::{Goal, Instance, InstanceKey, Phase, Placement, State, Workload};

pub(crate) enum Step {
    Rest,
    Propose(InstanceCommand),
    Place,
    WaitUntil(ClusterTime),
    /// The command must wait until few enough other slots are being replaced.
    ProposeInTurn(InstanceCommand),
    WaitFor(Waiting),
}

pub(crate) fn step(state: &State, key: InstanceKey, now: ClusterTime) -> Step {
    let (Some(workload), Some(instance)) =
        (state.workloads.get(key.workload), state.instances.get(key))
    else {
        return Step::Rest;
    };
    let revoke = |grant: &Placement| Step::Propose(InstanceCommand::Revoke(key, grant.epoch));
    let at = |time, step| if time > now { Step::WaitUntil(time) } else { step };
    if !wants(state, workload, key.slot) {
        return match instance.current() {
            Some(grant) if is_kept_by_freeze(workload, grant) => Step::Rest,
            Some(grant) => {
                user_of(state, workload, grant).map_or_else(|| revoke(grant), Step::WaitFor)
            }
            None => Step::Rest,
        };
    }
    let leaving = self::leaving(state, workload, instance);
    if let Some((grant, _)) = leaving.filter(|&(_, time)| time <= now) {
        return revoke(grant);
    }
    if let Some(hold) = instance.hold() {
        return step_towards_promotion(state, workload, instance, hold);
    }
    match (need(state, key), leaving, instance.forgiven_at()) {
        (Need::Now, ..) => Step::Place,
        (Need::At(time), ..) => at(time, Step::Place),
        (Need::Nothing, Some((_, time)), _) => Step::WaitUntil(time),
        (Need::Nothing, None, Some(time)) => at(time, Step::Propose(InstanceCommand::Forgive(key))),
        (Need::Nothing, None, None) => Step::Rest,
    }
}

/// When an older grant of the slot is to be revoked, whatever else the slot waits for.
pub(crate) fn leaves_at(state: &State, key: InstanceKey) -> Option<ClusterTime> {
    let instance = state.instances.get(key).filter(|instance| instance.placements.len() > 1)?;
    Some(leaving(state, state.workloads.get(key.workload)?, instance)?.1)
}

/// Whether a grant that its workload no longer needs stays all the same, because it is frozen.
pub(crate) fn is_kept_by_freeze(workload: &Workload, grant: &Placement) -> bool {
    grant.is_granted() && grant.orders.frozen && !grant.revision.standby && workload.is_active()
}

/// A grant that is to be revoked although no hold waits for it, and when. That is a job's grant on
/// a lost node, one whose slot now belongs to a lost node, or an older grant. An older one overlaps
/// its successor only while it serves and the successor is not proven.
fn leaving<'a>(
    state: &State,
    workload: &Workload,
    instance: &'a Instance,
) -> Option<(&'a Placement, ClusterTime)> {
    let current = instance.current()?;
    if workload.spec().job.is_some() {
        let lost_at = state.members.get(current.node)?.lease?.expired_at?;
        return Some((current, lost_at + workload.spec().replace_after));
    }
    let lost_home = workload.own_node(current.slot).filter(|&it| !state.members.is_live(it));
    let is_astray = |it: &&Placement| {
        it.is_granted()
            && lost_home.is_some_and(|home| home != it.node)
            && is_due_for_replacement(state, it, workload)
    };
    if let Some(astray) = instance.placements.iter().find(is_astray) {
        return Some((astray, ClusterTime::ZERO));
    }
    let older =
        instance.placements.iter().filter(|one| one.is_granted() && one.epoch < current.epoch);
    let times = older.filter_map(|older| match is_serving(state, older) {
        true => Some((older, rollout::proven_at(state, workload, current)?)),
        false => Some((older, ClusterTime::ZERO)),
    });
    times.min_by_key(|&(_, time)| time)
}

fn step_towards_promotion(
    state: &State,
    workload: &Workload,
    instance: &Instance,
    hold: &Placement,
) -> Step {
    let key = hold.key();
    if let Some(objection) = hindrance(state, instance, hold) {
        let reason = format!("{} {objection}", state.members.name_of(hold.node));
        return Step::Propose(InstanceCommand::Abandon(key, reason));
    }
    if !matches!(hold.phase, Phase::Reserved { prepared: true, .. }) {
        return Step::Rest;
    }
    let mut blockers = instance.placements.iter().filter(|earlier| earlier.blocks(hold));
    if blockers.clone().any(|blocker| !blocker.is_granted()) {
        return Step::Rest;
    }
    if workload.is_held_back() {
        return Step::Rest;
    }
    if let Some(reason) = standby_veto(state, workload, hold) {
        return Step::Propose(InstanceCommand::Abandon(key, reason));
    }
    match errand::provisioning(state, workload, &hold.revision, hold.node) {
        Provisioning::Done => {}
        Provisioning::Next(_) => return Step::Propose(InstanceCommand::Provision(key)),
        Provisioning::Waiting => return Step::WaitFor(Waiting::Provisioning),
    }
    let holder = rival(state, hold);
    let own_writer = holder.as_ref().and_then(|&(_, epoch)| instance.placement(epoch));
    let own_writer = own_writer.filter(|writer| writer.is_granted());
    if let (Some((waiting, _)), None) = (holder, own_writer) {
        return Step::WaitFor(waiting);
    }
    let (command, waiting, in_turn) = match blockers.next().or(own_writer) {
        Some(blocker) => {
            let waiting = before_stop(state, workload, blocker, hold);
            (
                InstanceCommand::Revoke(key, blocker.epoch),
                waiting,
                rollout::needs_turn(state, workload, instance, blocker),
            )
        }
        None if routing::would_be_unwalled(state, hold) => {
            let node = state.members.name_of(hold.node);
            let reason = format!("{node} has no address left for a container");
            return Step::Propose(InstanceCommand::Abandon(key, reason));
        }
        None => {
            let rolls =
                |old: &Placement| is_serving(state, old) && is_outdated(state, old, workload);
            let waiting = before_start(state, workload, hold);
            (
                InstanceCommand::Promote(key, hold.epoch),
                waiting,
                instance.current().is_some_and(rolls),
            )
        }
    };
    match waiting {
        Some(waiting) => Step::WaitFor(waiting),
        None if in_turn => Step::ProposeInTurn(command),
        None => Step::Propose(command),
    }
}

/// What has come to keep the hold from one of its volumes. Of two that wait on separate nodes for one
/// mirror, the first to be looked at gives way.
pub(super) fn hindrance(state: &State, instance: &Instance, hold: &Placement) -> Option<Objection> {
    let (name, spec) = (&hold.revision.full_name(), &hold.revision.spec);
    // Another node may have taken over the copy that was here.
    let gone = state.volumes.mirrors_of(name, &spec.template).find(|it| !it.reaches(hold.node));
    gone.map(|it| Objection::VolumeElsewhere(it.name().name.clone()))
        .or_else(|| volume::hindrance(state, (name, spec), instance, hold.node))
}

/// A grant that still has a volume or an address that the hold needs alone.
pub(super) fn rival(state: &State, hold: &Placement) -> Option<(Waiting, Epoch)> {
    let writer =
        state.volumes.writer_in_the_way(hold).map(|(name, it)| (Waiting::Volume(name), it.epoch));
    let mirror =
        || volume::open_elsewhere(state, hold).map(|(name, it)| (Waiting::Volume(name), it));
    writer
        .or_else(mirror)
        .or_else(|| state.addresses.holder(hold).map(|(ip, epoch)| (Waiting::Address(ip), epoch)))
}

/// What a grant waits for before it makes way for the hold.
fn before_stop(
    state: &State,
    workload: &Workload,
    grant: &Placement,
    hold: &Placement,
) -> Option<Waiting> {
    let migration = orchestration::is_migrating(workload).then_some(Waiting::Migration);
    if !is_serving(state, grant) {
        return user_of(state, workload, grant).or(migration);
    }
    let stops_first = |child: &&Workload| {
        child.spec().topology == Topology::Failover
            && switching(state, child).any(|instance| {
                instance.hold().is_some_and(|hold| {
                    instance
                        .placements
                        .iter()
                        .any(|old| old.blocks(hold) && state.members.is_live(old.node))
                })
            })
    };
    let children = relatives_in_switch(state, workload, Kin::Child);
    let child = children
        .into_iter()
        .find(stops_first)
        .map(|child| Waiting::Child(child.spec().name.clone()));
    let standby = (hold.node != grant.node).then(|| awaited_standby(state, workload, hold));
    let standby = standby.flatten().or_else(|| standby_to_renew_before(state, workload, grant));
    user_of(state, workload, grant).or(child).or(standby).or(migration)
}

fn before_start(state: &State, workload: &Workload, hold: &Placement) -> Option<Waiting> {
    let starts_first = |parent: &&Workload| {
        switching(state, parent).any(|instance| {
            instance.hold().is_some()
                || !instance.current().is_some_and(|grant| is_serving(state, grant))
        })
    };
    let parent = relatives_in_switch(state, workload, Kin::Parent).into_iter().find(starts_first);
    let migration = orchestration::is_migrating(workload).then_some(Waiting::Migration);
    (parent.map(|parent| Waiting::Parent(parent.spec().name.clone())))
        .or_else(|| awaited_standby(state, workload, hold))
        .or(migration)
}

/// The relatives whose moves this workload's must be ordered with. There are none unless the
/// workload is itself being switched.
fn relatives_in_switch<'a>(state: &'a State, workload: &Workload, kin: Kin) -> Vec<&'a Workload> {
    match workload.goal() {
        Some(Goal::Placed { .. }) => state.workloads.relatives(workload, kin),
        _ => Vec::new(),
    }
}

fn switching<'a>(state: &'a State, workload: &'a Workload) -> impl Iterator<Item = &'a Instance> {
    let moves = match workload.goal() {
        Some(Goal::Placed { moves, .. }) => &moves[..],
        _ => &[],
    };
    moves.iter().filter_map(|one| state.instances.get(one.key))
}

pub(crate) fn is_serving(state: &State, placement: &Placement) -> bool {
    placement.is_up() && state.members.is_live(placement.node)
}
