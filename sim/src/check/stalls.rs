//! Stalls that an election or a deadline would end, and so hide from every other checker.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_core::format::digest;
use berth_core::leader;
use berth_core::model::OrchestrationId;
use berth_core::rules::orchestration::Awaited;
use berth_core::rules::status::Waiting;
use berth_core::rules::{orchestration, status};
use berth_core::state::{Placement, ResourceState, State, Workload};

use super::expectation::reasons;
use super::holds::RECOVERY;
use super::require;
use crate::rule::Judgement;
use crate::world::{Checker, World};

const INTERVAL: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(3);
/// A standstill is longer than a stop and a proof of health take.
const STANDSTILL: Duration = Duration::from_secs(14);

/// A leader misses no wake-up: it leaves nothing undone that a new leader would do at once.
#[derive(Default)]
pub(super) struct Stalls {
    /// The true time at which cluster time last moved.
    stamped: Duration,
    next_look: Duration,
    /// What is left undone, and since when.
    overdue: Option<(String, Duration)>,
}

impl Checker for Stalls {
    fn committed(&mut self, world: &World, before: &State) -> Judgement {
        if world.committed.time() > before.time() {
            self.stamped = world.now;
        }
        Ok(())
    }

    fn looked(&mut self, world: &World) -> Judgement {
        let settled = world.faults.calm_since.map(|since| since + RECOVERY);
        let Some(settled) = settled.filter(|&settled| settled <= world.now) else {
            self.overdue = None;
            return Ok(());
        };
        if world.now < self.next_look {
            return Ok(());
        }
        self.next_look = world.now + INTERVAL;
        let time = world.committed.time() + (world.now - self.stamped.max(settled));
        let step = leader::overdue_step(&world.committed, time);
        let earlier = self.overdue.take().filter(|(earlier, _)| Some(earlier) == step.as_ref());
        self.overdue = earlier.or(step.map(|step| (step, world.now)));
        if let Some((step, since)) = &self.overdue {
            require!(world.now < *since + PATIENCE, "the leader does not propose {step}");
        }
        Ok(())
    }
}

/// With nothing wrong in the world, an orchestration moves on unless it has something to wait for.
/// This needs a checker of its own because the deadline would end a deadlock too, and a rollback
/// would hide it.
#[derive(Default)]
pub(super) struct Standstills {
    /// A digest of how each orchestration's placements stand, and since when they have.
    seen: BTreeMap<OrchestrationId, (u64, Duration)>,
}

impl Checker for Standstills {
    fn committed(&mut self, world: &World, _: &State) -> Judgement {
        let (state, earlier) = (&world.committed, std::mem::take(&mut self.seen));
        for workload in state.workloads.iter() {
            let Some(running) = &workload.monitor.orchestration else { continue };
            let placements = state.instances.of(workload.id).flat_map(|(_, slot)| &slot.placements);
            let steps: Vec<_> =
                placements.map(|one| (one.epoch, one.condition(), one.is_revoked())).collect();
            let looks = digest(&steps);
            let same = earlier.get(&running.id).filter(|&&(before, _)| before == looks);
            self.seen.insert(running.id, same.copied().unwrap_or((looks, world.now)));
        }
        Ok(())
    }

    fn looked(&mut self, world: &World) -> Judgement {
        let (state, Some(well)) = (&world.committed, world.faults.well_since) else {
            return Ok(());
        };
        let idle = self.seen.iter().filter_map(|(&id, &(_, since))| {
            let workload = state.workloads.orchestrated_by(id)?;
            let placements = state.instances.of(workload.id).flat_map(|(_, slot)| &slot.placements);
            let deaf =
                placements.filter(|one| world.written(&one.revision.spec).table.ignores_sigterm);
            // An instance's resources are stopped one after another, and its node reports only the
            // last.
            let stops = deaf.map(|one| one.template().resources.len() as u32).max().unwrap_or(1);
            (since.max(well) + STANDSTILL * stops < world.now).then_some(workload)
        });
        for workload in idle {
            let name = &workload.spec().name;
            require!(has_cause(state, workload), "{name} stands still: {:?}", reasons(state, name));
        }
        Ok(())
    }
}

/// Whether the workload waits for something that only time, another workload or an operator can
/// give.
fn has_cause(state: &State, workload: &Workload) -> bool {
    use Waiting::{Address, BackOff, Frozen, Operator, Room, Start, Volume};
    let timed = orchestration::advancement(state, workload).is_some_and(|is| {
        matches!(
            is.awaited,
            Awaited::Parent(_) | Awaited::Child(_) | Awaited::Canaries | Awaited::Health
        )
    });
    let rows = status::of_workload(state, workload).instances;
    // An instance that has been restarted takes longer to prove itself.
    let proves = rows.iter().all(|row| row.waiting != Some(Waiting::Instance));
    timed
        || rows.iter().any(|row| {
            let mut resources = row
                .placement
                .and_then(Placement::condition)
                .into_iter()
                .flat_map(|is| &is.resources);
            matches!(
                row.waiting,
                Some(Room(_) | BackOff(_) | Volume(_) | Address(_) | Operator | Frozen | Start)
            ) || resources.any(|one| proves && one.spent > 0 && one.state == ResourceState::Up)
        })
}
