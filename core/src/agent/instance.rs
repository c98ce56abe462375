//! One placement on its node: start its resources in order, keep them up, stop them in reverse, and
//! say how it stands.

use std::time::Duration;

use super::action::Escalation;
use super::drain::Drain;
use super::hold::HoldRunner;
use super::preparation::Preparation;
use super::resource::{Duty, ResourceRunner, Stage};
use super::site::Site;
use super::trees::Trees;
use super::view::{Company, View};
use crate::keeper::{Anchoring, Order};
use crate::model::spec::{MonitorAction, Resource};
use crate::model::{Exit, Instant, LogEvent, Mark, Part};
use crate::state::{Activity, Condition, FailedAt, Failure, Orders, Phase, Placement, Progress};
use crate::wire::ProbeId;

/// A start that is over within this time is reported only as its result.
const QUIET_START: Duration = Duration::from_millis(250);
const CLOSING_POLL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct InstanceRunner {
    /// A runner for each resource, in the order of the template. This is empty until the placement
    /// is granted.
    resources: Vec<ResourceRunner>,
    granted_at: Instant,
    has_been_up: bool,
    obeyed: u32,
    /// The serial of the last orders to anchor the grant, or not, that the keeper has carried out.
    pub anchored_by: u32,
    /// The serial of the last orders whose limits were set after the grant was revoked.
    limited_by: u32,
    escalation: Option<Escalation>,
    hold: HoldRunner,
    pub drain: Drain,
}

impl InstanceRunner {
    pub fn resource_is_up(&self, index: usize) -> bool {
        self.resources.get(index).is_some_and(ResourceRunner::is_up)
    }

    /// Whether the next pass takes over trees that an earlier run of the agent has started.
    pub fn is_to_adopt(&self, placement: &Placement, trees: &Trees) -> bool {
        self.resources.is_empty()
            && placement.found.is_none()
            && trees.of(placement.epoch).next().is_some()
    }

    pub fn probed(&mut self, id: ProbeId, result: Result<(), String>) {
        if let Some(runner) = self.resources.get_mut(usize::from(id.resource)) {
            runner.checker.probed(id, result);
        }
    }

    /// Whether a resource of an adopted placement is Berth's own to start.
    pub fn has_lost_what_was_found(&self, placement: &Placement) -> bool {
        let view = View { placement, company: &Company::default() };
        let mut duties = self.resources.iter().enumerate().map(|(at, it)| (it, view.duty(at)));
        duties.any(|(runner, duty)| duty.resource.is_started() && !runner.is_as_found(duty))
    }

    /// Brings the keeper's trees in line with the placement, and returns what is news. Unless
    /// `may_start`, only what a census found is taken over.
    pub fn reconcile(
        &mut self,
        view: View,
        preparation: &mut Preparation,
        may_start: bool,
        site: &mut Site,
    ) -> Option<Progress> {
        let placement = view.placement;
        // The cluster has counted on new limits since it ordered them, even if it never heard back.
        if placement.is_revoked()
            && placement.orders.serial
                > std::mem::replace(&mut self.limited_by, placement.orders.serial).max(self.obeyed)
            && site.trees.of(placement.epoch).next().is_some()
        {
            site.out.order(Order::Limit { epoch: placement.epoch, limits: site.limits() });
        }
        match &placement.phase {
            // A standby is stopped once it is no longer promoted, and a parent once its children
            // have. To the cluster, the instance goes down with its machine.
            Phase::Reserved { .. } | Phase::Granted(_) if site.host.is_closing => {
                let is_promoted = site.trees.of(placement.epoch).any(|(_, tree)| tree.fenced);
                if (placement.revision.standby && is_promoted) || view.company.awaits_child {
                    site.reached(site.host.now + CLOSING_POLL);
                } else if placement.is_granted() {
                    self.stop(view, true, site);
                }
                None
            }
            Phase::Reserved { lifetime, prepared } => {
                let news =
                    if *prepared { None } else { self.hold.prepare(view, preparation, site) };
                news.or_else(|| self.hold.renew(lifetime.version, site))
            }
            Phase::Granted(recorded) => {
                self.run(view, recorded, preparation, may_start, site).map(Progress::Condition)
            }
            Phase::Revoked { .. } if placement.orders.withdrawing && !site.host.is_closing => {
                site.out.mark(Mark::StopAwaitedWithdrawal);
                None
            }
            Phase::Revoked { .. }
                if placement.orders.draining && !site.host.is_closing && !self.drain.poll(site) =>
            {
                None
            }
            Phase::Revoked { failure } => self.stop(view, failure.is_some(), site),
        }
    }

    fn run(
        &mut self,
        view: View,
        recorded: &Condition,
        preparation: &mut Preparation,
        may_start: bool,
        site: &mut Site,
    ) -> Option<Condition> {
        if self.resources.is_empty() {
            self.adopt(view, recorded, preparation, site);
        }
        self.obey(view.placement, preparation, site);
        let prepared = preparation.poll(site).map(|result| result.map(drop).map_err(str::to_owned));
        // A failed preparation is no reason to stop what runs without it.
        let as_found =
            (0..).zip(&self.resources).any(|(index, it)| it.is_as_found(view.duty(index)));
        if let (Some(Err(reason)), None, false) = (&prepared, &self.escalation, as_found) {
            let failure =
                Failure { stage: FailedAt::Starting, ..Failure::preparing(reason.clone()) };
            self.escalation = Some(Escalation::new(failure, false));
        }
        if !self.is_rolling_back() {
            self.start_in_order(
                view,
                may_start && prepared == Some(Ok(())) && site.has_names(),
                site,
            );
            self.judge(view, site);
        }
        let rolled_back = !self.is_rolling_back()
            || self.in_reverse(view, site, ResourceRunner::roll_back)
            || stop_failure(view, site).is_some();
        let escalation = self.escalation.as_mut().filter(|_| rolled_back);
        let failed =
            escalation.is_some_and(|escalation| escalation.carry_out(&recorded.activity, site));

        let conditions = self.resources.iter().enumerate();
        let actual = Condition {
            sequence: recorded.sequence,
            obeyed: self.obeyed,
            resources: conditions
                .map(|(index, runner)| runner.condition(view.duty(index), site))
                .collect(),
            activity: self.activity(view, failed),
        };
        let quiet = actual.activity == Activity::Starting
            && recorded.sequence == 0
            && !site.reached(self.granted_at + QUIET_START);
        (actual != *recorded && !quiet)
            .then(|| Condition { sequence: recorded.sequence + 1, ..actual })
    }

    fn adopt(
        &mut self,
        view: View,
        recorded: &Condition,
        preparation: &mut Preparation,
        site: &mut Site,
    ) {
        let (placement, now) = (view.placement, site.host.now);
        if self.is_to_adopt(placement, site.trees) {
            *preparation = Preparation::Done(placement.ports.to_vec());
        }
        let known = site.trees.knows(placement.epoch);
        let adopt = |index| {
            let condition = recorded.resources.get(index).cloned().unwrap_or_default();
            ResourceRunner::adopt(&condition, view.duty(index), site)
        };
        self.resources = (0..placement.template().resources.len()).map(adopt).collect();
        (self.granted_at, self.obeyed) = (now, recorded.obeyed);
        self.has_been_up = recorded.activity != Activity::Starting;
        match &recorded.activity {
            // The machine has gone down as it was told to, and is back.
            Activity::Failed(failure) if failure.action.is_for_machine() && !known => {
                self.resources.iter_mut().for_each(ResourceRunner::halt);
            }
            Activity::Failed(failure) => {
                self.escalation = Some(Escalation::adopt(Failure::clone(failure), now))
            }
            _ => {}
        }
        if recorded.sequence == 0 && !known && placement.found.is_none() {
            let workload = placement.revision.full_name();
            site.out.event(LogEvent::Starting {
                workload,
                slot: placement.slot,
                epoch: placement.epoch,
            });
        }
    }

    fn obey(&mut self, placement: &Placement, preparation: &mut Preparation, site: &mut Site) {
        let orders = placement.orders;
        // The cluster counts on the lease again as soon as these orders are obeyed, so the keeper
        // must have them first. With no lease it would kill the instance.
        if placement.anchored && orders.serial > self.obeyed.max(self.anchored_by) {
            let Orders { anchored, serial, .. } = orders;
            if anchored || site.host.lease.is_some() {
                site.out.mark(if anchored { Mark::AnchorConfirmed } else { Mark::AnchorLifted });
                site.out.order(Order::Anchor(Anchoring {
                    epoch: placement.epoch,
                    anchored,
                    serial,
                }));
            }
            return;
        }
        if orders.retry > self.obeyed {
            self.escalation = None;
            self.resources.iter_mut().for_each(ResourceRunner::retry);
            site.trees.forget_failed_stops(placement.epoch);
            if let Preparation::Failed(_) = preparation {
                *preparation = Preparation::NotBegun;
            }
        }
        if orders.serial > self.obeyed {
            site.out.order(Order::Limit { epoch: placement.epoch, limits: site.limits() });
            self.obeyed = orders.serial;
        }
    }

    fn is_rolling_back(&self) -> bool {
        self.escalation
            .as_ref()
            .is_some_and(|escalation| escalation.failure.stage == FailedAt::Starting)
    }

    fn start_in_order(&mut self, view: View, prepared: bool, site: &mut Site) {
        let mut in_turn = prepared;
        for batch in view.batches() {
            batch
                .iter()
                .for_each(|&index| self.resources[index].run(view.duty(index), in_turn, site));
            in_turn &= batch
                .iter()
                .all(|&index| self.resources[index].lets_pass(view.duty(index).resource));
        }
    }

    /// Stops the resources in the reverse of their order. Returns true once every one is done.
    fn in_reverse(
        &mut self,
        view: View,
        site: &mut Site,
        stop: fn(&mut ResourceRunner, Duty, &mut Site) -> bool,
    ) -> bool {
        view.batches().into_iter().rev().all(|batch| {
            let done = batch
                .into_iter()
                .map(|index| stop(&mut self.resources[index], view.duty(index), site));
            done.fold(true, |all, done| all & done)
        })
    }

    /// Decides whether the instance has failed. The first failure of a required resource decides,
    /// but that of a monitored resource replaces that of one that is not monitored.
    fn judge(&mut self, view: View, site: &mut Site) {
        let spec = &view.placement.revision.spec;
        for (index, runner) in self.resources.iter().enumerate() {
            let Duty { resource, frozen, is_job, .. } = view.duty(index);
            let (&Stage::Failed(stage), true) = (&runner.stage, resource.is_required()) else {
                continue;
            };
            let action = match stage {
                FailedAt::Running if frozen && !is_job => continue,
                FailedAt::Running if resource.monitored => spec.monitor_action(),
                FailedAt::Running => MonitorAction::None,
                FailedAt::Preparing | FailedAt::Starting => MonitorAction::Switch,
            };
            let unmonitored = |escalation: &Escalation| {
                let failed =
                    escalation.failure.resource.as_ref().and_then(|id| spec.template.resource(id));
                failed.is_some_and(|failed| !failed.monitored)
            };
            if self
                .escalation
                .as_ref()
                .is_none_or(|escalation| unmonitored(escalation) && resource.monitored)
            {
                let exit = runner.last_exit.clone().unwrap_or(Exit::Interrupted);
                let failure = Failure { resource: Some(resource.id.clone()), exit, stage, action };
                site.out.mark(if stage == FailedAt::Running {
                    Mark::RestartBudgetSpent
                } else {
                    Mark::StartRolledBack
                });
                self.escalation = Some(Escalation::new(failure, resource.monitored));
            }
        }
    }

    fn activity(&mut self, view: View, failed: bool) -> Activity {
        let template = view.placement.template();
        let each = || {
            template
                .resources
                .iter()
                .zip(&self.resources)
                .filter(|(resource, _)| resource.is_required())
        };
        let serves = |(resource, runner): (&Resource, &ResourceRunner)| {
            runner.stage == Stage::Completed
                || (runner.is_up() && !runner.checker.is_failing(resource))
        };
        // An optional resource too holds up those after it, until it is told to start.
        let halts = |(resource, runner): (&Resource, &ResourceRunner)| {
            runner.stage == Stage::Halted && !runner.lets_pass(resource)
        };
        let mut ending = each().filter(|(resource, _)| resource.runs_to_completion());
        let completed = view.placement.revision.spec.job.is_some()
            && ending.all(|(_, runner)| runner.stage == Stage::Completed);
        let activity = match self.escalation.as_ref().filter(|_| failed) {
            Some(escalation) => Activity::Failed(Box::new(escalation.failure.clone())),
            None if completed => Activity::Completed,
            None if self.escalation.is_none() && each().all(serves) => Activity::Up,
            None if template.resources.iter().zip(&self.resources).any(halts) => Activity::Halted,
            None if self.has_been_up || each().any(|(_, runner)| runner.last_exit.is_some()) => {
                Activity::Degraded
            }
            None => Activity::Starting,
        };
        self.has_been_up |= activity == Activity::Up;
        activity
    }

    fn stop(&mut self, view: View, known_to_fail: bool, site: &mut Site) -> Option<Progress> {
        let placement = view.placement;
        self.resources.resize_with(placement.template().resources.len(), ResourceRunner::default);
        if placement.orders.retry > std::mem::replace(&mut self.obeyed, placement.orders.serial) {
            site.trees.forget_failed_stops(placement.epoch);
        }
        let actions = [Part::PreMonitorAction, Part::MachineAction].map(|part| site.id(part));
        let quiet = actions.map(|action| site.stop(action, Duration::ZERO)) == [true; 2];
        if !view.company.errand_running && self.in_reverse(view, site, ResourceRunner::end) && quiet
        {
            return Some(Progress::Stopped);
        }
        let reason = stop_failure(view, site).filter(|_| !known_to_fail)?;
        Some(Progress::StopFailed { obeyed: self.obeyed, reason })
    }
}

fn stop_failure(view: View, site: &Site) -> Option<String> {
    (0..view.placement.template().resources.len()).find_map(|index| {
        let duty = view.duty(index);
        let id = duty.partner.map_or(site.id(Part::Resource(duty.index)), |partner| partner.tree);
        let tree = site.trees.get(id).filter(|tree| !duty.is_role || tree.fenced)?;
        Some(format!(
            "its resource {} did not stop: {}",
            duty.resource.id,
            tree.stop_failure.as_ref()?
        ))
    })
}
