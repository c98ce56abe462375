//! One run: form the cluster, take the steps, heal a majority, heal the rest, delete everything.
//! The cluster must converge in time after each of the last three.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use berth_core::model::{FullName, TokenHash};
use berth_core::rules::membership::NewJoinToken;
use berth_core::state::State;
use berth_core::wire::Change;
use madsim::runtime::Runtime;
use madsim::time::sleep;
use rand::Rng;
use rand::seq::SliceRandom;

use crate::check;
use crate::rule::{Judgement, Rule, Violation};
use crate::scenario::{Operation, PlanStep, Scenario, Step};
use crate::trace::{Phase, Trace};
use crate::world::{Machine, NodeSet, World, voters};

/// The time that the cluster has to converge. It allows for a slow preparation, `replace_after` and
/// the longest restart back-off, one after another, and a rollout.
const CONVERGENCE_LIMIT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A reservation with a longer TTL is cancelled. The others must expire by themselves.
const LONGEST_AWAITED_TTL: Duration = Duration::from_secs(30);
/// A reboot that has been ordered begins within this time.
const REBOOT_TIME: Duration = Duration::from_millis(1500);

#[derive(Clone, Debug)]
pub struct Run {
    pub scenario: Arc<Scenario>,
    pub trace: Trace,
    pub violation: Option<Violation>,
    /// How many partitions cut at least one link between members.
    pub partitions: u64,
    pub simulated: Duration,
    /// Every excuse that checkers have, and whether this run needed it.
    pub excuses: Vec<(&'static str, bool)>,
    /// What the run itself asked for after the scenario's steps, as further steps.
    pub afterthoughts: Vec<Step>,
}

struct Director(Arc<Mutex<World>>);

pub fn run(scenario: Scenario) -> Run {
    // Each run has a thread of its own, since madsim can seed a thread's hash maps only once.
    let thread = std::thread::spawn(move || {
        let runtime = Runtime::with_seed_and_config(scenario.seed, madsim::Config::default());
        runtime.block_on(async {
            let director = Director(World::new(Arc::new(scenario), check::checkers()));
            director.play().await;
            director.world().end();
            sleep(Duration::ZERO).await;
            let mut world = director.world();
            Run {
                scenario: world.scenario.clone(),
                trace: std::mem::take(&mut world.trace),
                violation: world.violation.take(),
                partitions: world.faults.partitions,
                simulated: world.now,
                excuses: world.excuses.all().collect(),
                afterthoughts: std::mem::take(&mut world.afterthoughts),
            }
        })
    });
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Director {
    /// Plays the whole run. Returns `None` after a violation.
    async fn play(&self) -> Option<()> {
        self.world().enter(Phase::Forming);
        self.world().found();
        self.reach(Rule::Liveness, check::formed).await?;

        self.world().enter(Phase::Steps);
        let length = self.world().schedule_steps();
        let end = self.world().now + length;
        while self.world().now < end + POLL_INTERVAL {
            self.pause().await?;
        }

        self.heal_a_majority();
        self.reach(Rule::Liveness, check::converged).await?;
        if self.world().scenario.seed.is_multiple_of(2) {
            self.abort_any_plan().await?;
        }
        self.free_some_room();
        self.reach(Rule::Liveness, check::converged).await?;

        self.world().enter(Phase::AllHealed);
        self.world().heal(NodeSet::ALL);
        self.world().read();
        self.reach(Rule::Liveness, check::converged).await?;

        self.abort_any_plan().await?;
        self.recover_mirrors();
        self.tend().await?;
        while self.make_room() {
            self.reach(Rule::Liveness, check::converged).await?;
        }

        self.delete_everything();
        self.reach(Rule::Leaks, check::nothing_leaked).await?;
        self.delete_volumes();
        self.reach(Rule::Leaks, check::no_storage_leaked).await?;
        self.world().read();
        self.reach(Rule::Liveness, check::converged).await?;
        self.world().finish();
        Some(())
    }

    async fn abort_any_plan(&self) -> Option<()> {
        let plan = self.world().committed.backfill().plan().cloned().filter(|plan| plan.is_open());
        if let Some(id) = plan.map(|plan| plan.id) {
            self.world().afterthought(Operation::Backfill(PlanStep::Abort(id)));
            self.reach(Rule::Backfill, check::no_plan_is_open).await?;
            self.reach(Rule::Liveness, check::converged).await?;
        }
        Some(())
    }

    /// Does what an operator must for all that is frozen, or has failed for good.
    async fn tend(&self) -> Option<()> {
        let mut tended = Vec::new();
        // A crash that is still to come, or a report that is late, may leave more to tend.
        for round in 0.. {
            let (now, last_crash) = {
                let world = self.world();
                (world.now, world.faults.last_crash)
            };
            if last_crash > now {
                sleep(last_crash - now + REBOOT_TIME).await;
            }
            self.reach(Rule::Liveness, check::converged).await?;
            let state = self.world().committed.clone();
            let needy =
                state.workloads.iter().filter(|one| check::needs_tending(&self.world(), one));
            let needy = needy.map(|workload| workload.revision.full_name());
            let needy: Vec<_> = needy.filter(|name| !tended.contains(name)).collect();
            if round > 0 && needy.is_empty() {
                break;
            }
            self.tend_once(&state, &needy).await?;
            tended.extend(needy);
        }
        self.reach(Rule::Liveness, check::tended).await
    }

    async fn tend_once(&self, state: &State, needy: &[FullName]) -> Option<()> {
        for node in state.members.iter().filter(|member| member.frozen) {
            self.world().afterthought(Operation::UnfreezeNode(node.name.clone()));
        }
        let remedies = [Operation::Unfreeze, Operation::Clear, Operation::Start];
        for remedy in remedies.into_iter().filter(|_| !needy.is_empty()) {
            sleep(REBOOT_TIME).await;
            self.reach(Rule::Liveness, check::converged).await?;
            for name in needy {
                self.world().afterthought(remedy(name.name.clone()));
            }
            self.reach(Rule::Liveness, check::converged).await?;
        }
        Some(())
    }

    /// Takes the old copy of each mirror whose current one is gone for good.
    fn recover_mirrors(&self) {
        let mut world = self.world();
        for (name, from) in check::stranded_mirrors(&world) {
            world.afterthought(Operation::RecoverVolume { name, from });
        }
    }

    fn heal_a_majority(&self) {
        let world = &mut *self.world();
        let voters = voters(&world.committed);
        let mut voters: Vec<_> = voters.into_iter().filter_map(|id| world.machine_of(id)).collect();
        voters.shuffle(&mut world.rng);
        let majority = &voters[..voters.len() / 2 + 1];
        let servers = world.scenario.cluster.servers;
        let needs_all = !is_enough(world, majority, voters.len());
        let healed = (0..world.machines.len()).filter(|machine| match voters.contains(machine) {
            _ if needs_all && *machine < servers => true,
            true => majority.contains(machine),
            // A learner may take the place of a voter that is dead.
            false => *machine < servers || world.rng.random(),
        });
        let healed = healed.collect();
        world.enter(Phase::MajorityHealed);
        world.heal(healed);
        world.change(
            "a write".to_owned(),
            Change::CreateJoinToken(NewJoinToken::new(TokenHash([0xff; 32]))),
        );
        world.read();
    }

    /// Frees some room. Whatever waits for it must get it, with no election or other change to wake
    /// the leader.
    fn free_some_room(&self) {
        let world = &mut *self.world();
        let state = world.committed.clone();
        let long: Vec<_> =
            state.reservations.iter().filter(|r| r.ttl > LONGEST_AWAITED_TTL).collect();
        for name in long.iter().map(|held| held.name.name.clone()) {
            world.afterthought(Operation::Cancel(name));
        }
        let first = state.workloads.iter().find(|workload| !workload.deleted);
        if let Some(workload) = first.filter(|_| long.is_empty() && !world.scenario.quiet) {
            world.afterthought(Operation::Delete(workload.spec().name.clone()));
        }
    }

    /// Makes one change that should wake what waits, and returns false if none is left. This is
    /// done with no faults, since an election would hide a missed wake-up.
    fn make_room(&self) -> bool {
        let mut world = self.world();
        let state = world.committed.clone();
        let blocker = state
            .workloads
            .iter()
            .find(|workload| !workload.deleted && state.queue.iter().next().is_some());
        let drained = state.members.remaining().find(|member| member.drained);
        let undrain = drained.map(|node| Operation::Undrain(node.name.clone()));
        let delete = blocker.map(|workload| Operation::Delete(workload.spec().name.clone()));
        undrain.or(delete).map(|change| world.afterthought(change)).is_some()
    }

    fn delete_everything(&self) {
        let mut world = self.world();
        world.enter(Phase::Deleting);
        let state = world.committed.clone();
        let workloads = state.workloads.iter().filter(|workload| !workload.deleted);
        let queued = state.queue.iter().flat_map(|queued| queued.group.names());
        for name in workloads.map(|workload| workload.revision.full_name()).chain(queued) {
            world.afterthought(Operation::Delete(name.name));
        }
    }

    fn delete_volumes(&self) {
        let mut world = self.world();
        for volume in world.committed.clone().volumes.iter() {
            world.afterthought(Operation::DeleteVolume(volume.name().name.clone()));
        }
    }

    async fn reach(&self, rule: Rule, goal: fn(&World) -> Judgement) -> Option<()> {
        let limit = self.world().now + CONVERGENCE_LIMIT;
        loop {
            self.pause().await?;
            let mut world = self.world();
            world.rejoin_the_stranded();
            let excuses = world.excuses.clone();
            match goal(&world) {
                Ok(()) => return Some(()),
                // An excuse counts only if the goal is reached with it.
                Err(_) if world.now < limit => world.excuses = excuses,
                Err(pending) => {
                    world.judge(rule, Err(format!("after {CONVERGENCE_LIMIT:?}, {pending}")));
                    return world.violation.is_none().then_some(());
                }
            }
        }
    }

    async fn pause(&self) -> Option<()> {
        sleep(POLL_INTERVAL).await;
        let mut world = self.world();
        world.look();
        world.violation.is_none().then_some(())
    }

    fn world(&self) -> MutexGuard<'_, World> {
        let mut world = self.0.lock().expect("panics are caught");
        world.read_time();
        world
    }
}

/// Whether a cluster with this many voters must go on when only `majority` of them are healed.
fn is_enough(world: &World, majority: &[usize], voters: usize) -> bool {
    let cluster = &world.scenario.cluster;
    // A server counts votes by the promotions that it knows to have committed. Until all know the
    // last, no smaller set is surely a majority.
    let is_behind = |machine: &Machine| machine.disk.commit_index() < world.last_promotion.0;
    let voters_change = (voters + 1) | 1 <= cluster.servers.min(cluster.max_voters.into())
        || world.machines[..cluster.servers].iter().any(is_behind)
        || world.departures > 0;
    // A server without a store is mended only once every other voter is in touch.
    let lacks_store = world.machines.iter().any(|machine| machine.disk.is_lost());
    // A witness passes nothing on, so a server that reaches only that has no way to a leader which
    // is not healed.
    let has_witness = majority.iter().any(|&it| world.is_witness(it));
    // A server that is behind can catch up only from a sound one. A disputed server passes nothing
    // on, and a voter that hears the leader asks it for nothing.
    let disks = || majority.iter().map(|&it| &world.machines[it].disk);
    let is_stranded = |behind| disks().any(|disk| disk.has_only_garbled_for(behind));
    let is_disputed = world.garbled && (world.faults.has_one_way_cut() || disks().any(is_stranded));
    !(voters_change || lacks_store || has_witness || is_disputed)
}
