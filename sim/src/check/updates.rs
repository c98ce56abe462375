//! A rollout keeps to its `update`: it goes past its canaries and succeeds only once new instances
//! have really been ready for long enough, and it is rolled back unasked only if that is allowed.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::model::{Epoch, OrchestrationId};
use berth_core::state::{
    Cause, Goal, Instance, Orchestration, Placement, State, Verdict, Workload,
};
use berth_core::wire::Change;

use super::availability::is_sound;
use super::{has_lasted, is_proof_cut_short, require, stays_ready};
use crate::rule::Judgement;
use crate::world::{Checker, World, new_endings};

/// The grants with the new spec that each rollout has had.
#[derive(Default)]
pub(super) struct Updates(BTreeMap<OrchestrationId, BTreeSet<Epoch>>);

impl Checker for Updates {
    fn committed(&mut self, world: &World, before: &State) -> Judgement {
        for workload in world.committed.workloads.iter() {
            goes_back_only_if_allowed(world, before, workload)?;
            let earlier = before.workloads.get(workload.id).map(|it| &it.monitor.orchestration);
            if let Some(rollout) = &workload.monitor.orchestration
                && rollout.goal == Goal::RolledOut
                && earlier.and_then(Option::as_ref).is_some_and(|it| it.id == rollout.id)
            {
                self.waits_for_canaries(world, before, workload, rollout)?;
            }
        }
        for ending in new_endings(before, &world.committed) {
            if let Some(workload) = before.workloads.orchestrated_by(ending.orchestration.id)
                && ending.verdict == Verdict::Succeeded
                && matches!(ending.orchestration.goal, Goal::RolledOut | Goal::Restarted { .. })
            {
                has_stayed_healthy(world, before, workload, &ending.orchestration)?;
            }
        }
        Ok(())
    }
}

impl Updates {
    fn waits_for_canaries(
        &mut self,
        world: &World,
        before: &State,
        workload: &Workload,
        rollout: &Orchestration,
    ) -> Judgement {
        let update = world.written(workload.spec()).spec.update;
        if update.canaries == 0 {
            return Ok(());
        }
        let is_new = |one: &Placement| *one.template() == workload.spec().template;
        let (seen, mut canaries, mut replaced) = (self.0.entry(rollout.id).or_default(), 0, None);
        for (old, new) in slots(world, before, workload) {
            let both = || old.placements.iter().chain(&new.placements);
            seen.extend(
                both().filter(|one| !one.is_reserved() && is_new(one)).map(|one| one.epoch),
            );
            let Some((was, is)) = old.current().map(|was| (was, new.current())) else { continue };
            if !both().all(|one| stays_ready(world, before, one.node)) {
                continue;
            }
            let stays = is.is_some_and(|is| is.epoch == was.epoch);
            canaries += u32::from(stays && was.epoch > rollout.after);
            if !stays && !is_new(was) && was.is_up() && is_sound(world, was) {
                replaced = Some(was.slot);
            }
        }
        let Some(slot) = replaced.filter(|_| canaries >= update.canaries) else { return Ok(()) };
        let is_proven = |&&epoch: &&Epoch| {
            epoch <= rollout.after || has_lasted(world, epoch, update.canary_for)
        };
        require!(
            seen.iter().filter(is_proven).count() >= update.canaries as usize,
            "{}[{slot}] is replaced before its canaries have been ready for {:?}",
            workload.spec().name,
            update.canary_for
        );
        Ok(())
    }
}

/// Each of the workload's slots, before and after the entry.
fn slots<'a>(
    world: &'a World,
    before: &'a State,
    workload: &'a Workload,
) -> impl Iterator<Item = (&'a Instance, &'a Instance)> {
    let wanted = before.instances.of(workload.id).filter(|(key, _)| key.slot < workload.target());
    wanted.filter_map(|(key, old)| Some((old, world.committed.instances.get(key)?)))
}

fn has_stayed_healthy(
    world: &World,
    before: &State,
    workload: &Workload,
    done: &Orchestration,
) -> Judgement {
    let span = world.written(workload.spec()).spec.update.healthy_after;
    let grants = slots(world, before, workload).filter_map(|(old, _)| old.current());
    for grant in grants.filter(|one| one.epoch > done.after && stays_ready(world, before, one.node))
    {
        require!(
            has_lasted(world, grant.epoch, span)
                || (done.goal != Goal::RolledOut && is_proof_cut_short(world)),
            "{} is {}, and epoch {} has not been ready for {span:?}",
            workload.spec().name,
            done.goal.name(),
            grant.epoch
        );
    }
    Ok(())
}

fn goes_back_only_if_allowed(world: &World, before: &State, workload: &Workload) -> Judgement {
    let pairs = workload.revisions().zip(workload.revisions().skip(1));
    for (old, new) in pairs.filter(|(_, new)| new.version > before.version()) {
        let name = new.full_name();
        let mut open = world.clients.iter().filter(|client| client.answer.is_none());
        require!(
            !matches!(new.cause, Cause::RolledBack(_))
                || world.written(&old.spec).table.auto_rollback != Some(false)
                || open
                    .any(|it| matches!(it.change(), Some(Change::Rollback(of, _)) if *of == name)),
            "revision {} of {name} is rolled back unasked, and has `auto_rollback = false`",
            old.number
        );
    }
    Ok(())
}
