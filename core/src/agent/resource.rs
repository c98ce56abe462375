//! One resource of a grant: its start, its health, and its restarts within their budget.

use std::time::Duration;

use super::grip::Grip;
use super::health::Checker;
use super::role::{Partner, RoleRunner, is_fenced};
use super::site::Site;
use crate::model::spec::{Hook, Resource, STABLE_AFTER};
use crate::model::{Exit, Found, Instant, Mark, Part, TreeId, backoff};
use crate::state::{FailedAt, ResourceCondition, ResourceState};

const LAST_RESTART: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct ResourceRunner {
    pub stage: Stage,
    pub checker: Checker,
    role: RoleRunner,
    grip: Grip,
    has_been_up: bool,
    restarts: u32,
    spent: u32,
    pub last_exit: Option<Exit>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Stage {
    /// The resource starts as soon as those before it are up.
    #[default]
    Down,
    Starting(Instant),
    Up(Instant),
    /// What is left of the resource is being stopped, after it ended in this way.
    Ending(Exit),
    /// The resource restarts at this time.
    Resting(Instant),
    /// The resource went down with its machine or its keeper.
    Halted,
    Failed(FailedAt),
    Completed,
}

/// One resource, and what its instance allows it just now.
#[derive(Clone, Copy)]
pub(super) struct Duty<'a> {
    pub index: u8,
    pub resource: &'a Resource,
    /// Whether the node's standby runs the resource, and the instance only takes a role in it.
    pub is_role: bool,
    pub partner: Option<Partner>,
    pub found: Option<&'a Found>,
    pub frozen: bool,
    pub starts_at_boot: bool,
    pub is_job: bool,
}

impl Duty<'_> {
    fn part(&self) -> Part {
        Part::Resource(self.index)
    }
}

impl ResourceRunner {
    /// Picks up where an earlier run of the agent left off.
    pub fn adopt(recorded: &ResourceCondition, duty: Duty, site: &mut Site) -> Self {
        use ResourceState as Was;
        let (id, now) = (site.id(duty.part()), site.host.now);
        let was_up = matches!(recorded.state, Was::Up | Was::Unhealthy);
        let promoted = duty.resource.hook(Hook::Promote).is_none() || is_fenced(duty.partner, site);
        let is_demoting = site.is_live(Part::Hook(duty.index, Hook::Demote));
        let known = site.trees.get(id).is_some() || site.trees.has_exit(id);
        // A node that is cut off starts things again, and the cluster does not hear of it.
        let program = site.trees.get(duty.partner.map_or(id, |partner| partner.tree));
        let is_another = program.is_some_and(|tree| tree.pid != recorded.pid);
        let stage = match recorded.state {
            _ if site.trees.get(id).is_some_and(|tree| tree.stopping) => {
                Stage::Ending(Exit::Interrupted)
            }
            Was::Failed => Stage::Failed(FailedAt::Running),
            Was::Completed => Stage::Completed,
            // A role has no health of its own. It was being given up, and its tree stays fenced until
            // that is done, even if its promotion failed.
            _ if duty.is_role && (recorded.state == Was::Unhealthy || is_demoting) => {
                Stage::Ending(Exit::Interrupted)
            }
            Was::Up | Was::Unhealthy if is_another => Stage::Starting(now),
            Was::Up | Was::Unhealthy if promoted || !duty.is_role => Stage::Up(now),
            // The keeper still remembers the exit that halted the resource, which is no sign of a
            // new start.
            Was::Halted if site.trees.exit(id) == Some(&Exit::Fenced) => Stage::Halted,
            _ if known => Stage::Starting(now),
            Was::Halted => Stage::Halted,
            Was::Restarting => Stage::Resting(now),
            Was::Starting if !duty.is_role => Stage::Starting(now),
            Was::Down | Was::Starting | Was::Up | Was::Unhealthy => Stage::Down,
        };
        let mut checker = Checker::default();
        checker.passed = was_up && !is_another;
        Self {
            role: if matches!(stage, Stage::Up(_)) {
                RoleRunner::Promoted
            } else {
                RoleRunner::Waiting
            },
            stage,
            checker,
            grip: Grip::default(),
            has_been_up: was_up || recorded.restarts > 0,
            restarts: recorded.restarts,
            spent: recorded.spent,
            last_exit: recorded.last_exit.as_deref().cloned(),
        }
    }

    pub fn is_up(&self) -> bool {
        matches!(self.stage, Stage::Up(_))
    }

    /// Whether the resources after this one may start.
    pub fn lets_pass(&self, resource: &Resource) -> bool {
        match self.stage {
            Stage::Up(_) | Stage::Completed => true,
            Stage::Down | Stage::Starting(_) | Stage::Halted => {
                resource.optional && self.restarts > 0
            }
            Stage::Ending(_) | Stage::Resting(_) | Stage::Failed(_) => resource.optional,
        }
    }

    /// Forgets the resource's failures. If it is down it starts again, even if it is frozen.
    pub fn retry(&mut self) {
        self.spent = 0;
        if let Stage::Resting(_) | Stage::Halted | Stage::Failed(_) = self.stage {
            (self.stage, self.has_been_up) = (Stage::Down, false);
        }
    }

    /// Notes that the resource went down with its machine, which also refills its restart budget.
    pub fn halt(&mut self) {
        (self.stage, self.spent) = (Stage::Halted, 0);
    }

    /// Takes the resource as far as it can go now. `in_turn` says that all that comes before it is
    /// up.
    pub fn run(&mut self, duty: Duty, in_turn: bool, site: &mut Site) {
        while let Some(next) = self.next_stage(duty, in_turn, site) {
            self.stage = next;
        }
    }

    /// Whether what a census found of the resource may still be running.
    pub fn is_as_found(&self, duty: Duty) -> bool {
        !self.grip.is_over(duty)
    }

    /// Stops the resource for good. What a census found is stopped too, even if it was never taken
    /// over.
    pub fn end(&mut self, duty: Duty, site: &mut Site) -> bool {
        self.grip.secure(duty, site) && self.stop(duty, site) && self.grip.is_over(duty)
    }

    /// Stops the resource. Returns true once nothing of it is left.
    pub fn stop(&mut self, duty: Duty, site: &mut Site) -> bool {
        let checked = site.stop(site.id(Part::Check(duty.index)), Duration::ZERO);
        let stopped = match duty.is_role {
            true => self.role.give_up(duty.index, duty.resource, duty.partner, site),
            false => site.stop(site.id(duty.part()), duty.resource.stop_timeout),
        };
        checked && stopped
    }

    /// Stops the resource of an instance that stays placed, and may be told to try again.
    pub fn roll_back(&mut self, duty: Duty, site: &mut Site) -> bool {
        if !matches!(self.stage, Stage::Failed(_)) {
            self.stage = Stage::Ending(Exit::Interrupted);
        }
        let stopped = self.stop(duty, site);
        if stopped && !matches!(self.stage, Stage::Failed(_)) {
            self.stage = Stage::Down;
        }
        stopped
    }

    pub fn condition(&self, duty: Duty, site: &Site) -> ResourceCondition {
        let state = match self.stage {
            Stage::Down => ResourceState::Down,
            Stage::Starting(_) => ResourceState::Starting,
            Stage::Up(_) if self.checker.is_failing(duty.resource) => ResourceState::Unhealthy,
            Stage::Up(_) => ResourceState::Up,
            Stage::Ending(_) => ResourceState::Unhealthy,
            Stage::Resting(_) => ResourceState::Restarting,
            Stage::Halted => ResourceState::Halted,
            Stage::Failed(_) => ResourceState::Failed,
            Stage::Completed => ResourceState::Completed,
        };
        let tree = duty.partner.map_or(site.id(duty.part()), |partner| partner.tree);
        ResourceCondition {
            state,
            pid: site.trees.get(tree).and_then(|tree| tree.pid),
            adopted: site.trees.get(tree).is_some_and(|tree| tree.adopted),
            restarts: self.restarts,
            spent: self.spent,
            last_exit: self.last_exit.clone().map(Box::new),
        }
    }

    fn next_stage(&mut self, duty: Duty, in_turn: bool, site: &mut Site) -> Option<Stage> {
        // What a census found runs already, so it waits for no turn.
        let in_turn = self.grip.found(duty, site).is_some() || in_turn;
        match self.stage.clone() {
            Stage::Down if site.is_live(duty.part()) => Some(Stage::Ending(Exit::Interrupted)),
            Stage::Down => in_turn.then(|| self.start(duty, site))?,
            // An earlier resource has gone down while this one was being vetted.
            Stage::Starting(_) if duty.is_role && !in_turn && self.role.is_undecided() => {
                Some(Stage::Ending(Exit::Interrupted))
            }
            Stage::Starting(since) => self.follow_start(since, duty, site),
            Stage::Up(since) => self.watch(since, duty, site),
            Stage::Ending(exit) if self.stop(duty, site) => Some(self.after(exit, duty, site)),
            Stage::Ending(_) => self.stuck(duty, site),
            Stage::Resting(until) => {
                let due = site.reached(until) && in_turn && !duty.frozen;
                let starting = due.then(|| self.start(duty, site))??;
                site.out.mark(Mark::RestartedInPlace);
                (self.restarts, self.spent) = (self.restarts.saturating_add(1), self.spent + 1);
                Some(starting)
            }
            Stage::Halted => (duty.starts_at_boot && !duty.frozen).then_some(Stage::Down),
            Stage::Failed(_) | Stage::Completed => None,
        }
    }

    fn start(&mut self, duty: Duty, site: &mut Site) -> Option<Stage> {
        // A promotion that is still under way must not find a new tree, which is not fenced.
        let promoting = |(id, _): (TreeId, _)| matches!(id.part, Part::Hook(_, Hook::Promote));
        if site.subject.revision.standby && site.trees.all().any(promoting) {
            site.reached(site.host.now + duty.resource.restart_delay);
            return None;
        }
        let started = match (duty.is_role, self.grip.found(duty, site)) {
            (true, _) => site.host.lease.is_some(),
            (_, Some(found)) => site.take_over(duty, found),
            (_, None) => site.start(duty.part(), Some(duty.resource), duty.resource.driver.clone()),
        };
        self.checker = Checker::default();
        started.then_some(Stage::Starting(site.host.now))
    }

    /// Whether the resource is running yet, or how it ended. This also checks the health of one
    /// that runs.
    fn presence(&mut self, duty: Duty, site: &mut Site) -> Result<bool, Exit> {
        if duty.is_role {
            self.checker.passed = true;
            return self.role.take(duty.index, duty.resource, duty.partner, site);
        }
        let id = site.id(duty.part());
        let Some(tree) = site.trees.get(id) else {
            return Err(site.trees.take_exit(id).unwrap_or(Exit::Fenced));
        };
        if tree.stop_failure.is_some() {
            return Err(Exit::Interrupted);
        }
        let present = tree.pid.is_some() && !tree.stopping;
        if present {
            self.checker.poll(duty.index, duty.resource, site);
        }
        Ok(present)
    }

    fn follow_start(&mut self, since: Instant, duty: Duty, site: &mut Site) -> Option<Stage> {
        let limit = duty.resource.start_timeout;
        match self.presence(duty, site) {
            Err(exit) => Some(Stage::Ending(exit)),
            Ok(true) if self.checker.passed => {
                self.has_been_up = true;
                Some(Stage::Up(site.host.now))
            }
            Ok(_) if !site.reached(since + limit) => None,
            Ok(_) => Some(Stage::Ending(match &self.checker.cause {
                Some(cause) => Exit::Unhealthy(format!("{cause}, {limit:?} after its start")),
                None => Exit::NotStarted(format!("it was not up after {limit:?}")),
            })),
        }
    }

    fn watch(&mut self, since: Instant, duty: Duty, site: &mut Site) -> Option<Stage> {
        if let Err(exit) = self.presence(duty, site) {
            return Some(Stage::Ending(exit));
        }
        if self.spent > 0 && site.reached(since + STABLE_AFTER) {
            site.out.mark(Mark::RestartBudgetRefilled);
            self.spent = 0;
        }
        // An unhealthy resource is not stopped unless it can be started again.
        let may_restart = !duty.frozen && site.may_start();
        let cause = self.checker.cause.clone().filter(|_| self.checker.is_failing(duty.resource));
        cause.filter(|_| may_restart).map(|cause| Stage::Ending(Exit::Unhealthy(cause)))
    }

    /// What cannot be stopped cannot be restarted, so it has failed whatever its budget.
    fn stuck(&mut self, duty: Duty, site: &Site) -> Option<Stage> {
        let cause = site.trees.get(site.id(duty.part()))?.stop_failure.clone()?;
        let (exit, at) = match self.has_been_up {
            true => (Exit::Vanished(cause), FailedAt::Running),
            false => (Exit::NotStarted(cause), FailedAt::Starting),
        };
        self.last_exit = Some(exit);
        Some(Stage::Failed(at))
    }

    fn after(&mut self, exit: Exit, duty: Duty, site: &Site) -> Stage {
        let resource = duty.resource;
        let is_run = duty.is_job && resource.runs_to_completion();
        let has_worked = self.has_been_up || resource.health.is_none();
        let own_exit = site.trees.exit(site.id(duty.part()));
        // The end of a role may stop the standby's resource, which then starts again.
        let has_role = duty.is_role || site.subject.revision.standby;
        let next = match &exit {
            Exit::Code(0) if is_run || (resource.may_finish && has_worked) => Stage::Completed,
            Exit::Absent => return Stage::Down,
            Exit::Fenced if duty.is_job => Stage::Failed(FailedAt::Running),
            // The run was being stopped, but may have done all its work first, so it is not
            // restarted.
            _ if is_run && matches!(own_exit, Some(Exit::Code(0) | Exit::Fenced)) => {
                Stage::Failed(FailedAt::Running)
            }
            Exit::Fenced if self.has_been_up => Stage::Halted,
            // An earlier agent may have found it ending, and a freeze holds off that restart too.
            Exit::Interrupted if duty.frozen && self.has_been_up && !has_role => {
                Stage::Resting(site.host.now)
            }
            Exit::Fenced | Exit::Interrupted => Stage::Down,
            Exit::NotStarted(_) | Exit::Unhealthy(_) if !self.has_been_up => {
                Stage::Failed(FailedAt::Starting)
            }
            _ if self.spent >= resource.restarts => Stage::Failed(FailedAt::Running),
            _ => {
                let most = LAST_RESTART.max(resource.restart_delay);
                Stage::Resting(site.host.now + backoff(resource.restart_delay, most, self.spent))
            }
        };
        self.last_exit = Some(exit);
        next
    }
}
