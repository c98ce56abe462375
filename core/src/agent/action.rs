//! What a node does about an instance that has failed: it rolls back a failed start, and for a
//! spent restart budget runs `pre_monitor_action`, then the monitor action, once.

use std::time::Duration;

use super::site::Site;
use crate::model::spec::MonitorAction;
use crate::model::{Exit, Instant, Mark, Part};
use crate::state::{Activity, FailedAt, Failure};

/// The limit for `pre_monitor_action`, and for a machine to go down once it has been told to.
const MAX_ACTION_TIME: Duration = Duration::from_secs(60);

pub(super) struct Escalation {
    pub failure: Failure,
    step: ActionStep,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ActionStep {
    BeforeAction {
        begun: bool,
    },
    /// The cluster is told first, so that it remembers the failure of a machine that goes down.
    Announcing,
    MachineGoingDown(Instant),
    Done,
}

impl Escalation {
    pub fn new(failure: Failure, monitored: bool) -> Self {
        let acts = monitored && failure.stage == FailedAt::Running;
        Self {
            failure,
            step: if acts { ActionStep::BeforeAction { begun: false } } else { ActionStep::Done },
        }
    }

    /// Takes up a failure that an earlier run of the agent reported. That run may have acted on it,
    /// so this one does not.
    pub fn adopt(failure: Failure, now: Instant) -> Self {
        let machine = failure.action.is_for_machine();
        Self {
            failure,
            step: if machine { ActionStep::MachineGoingDown(now) } else { ActionStep::Done },
        }
    }

    /// Goes as far as it can with the actions. Returns whether the failure may be reported yet.
    pub fn carry_out(&mut self, recorded: &Activity, site: &mut Site) -> bool {
        while let Some(next) = self.next_step(recorded, site) {
            self.step = next;
        }
        !matches!(self.step, ActionStep::BeforeAction { .. })
    }

    fn next_step(&mut self, recorded: &Activity, site: &mut Site) -> Option<ActionStep> {
        let (recovery, action) = (&site.subject.revision.spec.recovery, self.failure.action);
        let acting =
            if action.is_for_machine() { ActionStep::Announcing } else { ActionStep::Done };
        match (self.step, &recovery.pre_monitor_action) {
            (ActionStep::BeforeAction { begun: false }, None) => Some(acting),
            (ActionStep::BeforeAction { begun: false }, Some(command)) => {
                let part = Part::PreMonitorAction;
                (site.is_live(part) || site.run(part, None, command))
                    .then_some(ActionStep::BeforeAction { begun: true })
            }
            (ActionStep::BeforeAction { begun: true }, _) => {
                // A keeper that has died may not have run it.
                let again = ActionStep::BeforeAction { begun: false };
                let exit = site.result(Part::PreMonitorAction, MAX_ACTION_TIME)?;
                Some(if exit == Exit::Fenced { again } else { acting })
            }
            (ActionStep::Announcing, _) if !matches!(recorded, Activity::Failed(failure) if failure.action == action) => {
                None
            }
            (ActionStep::Announcing, _) => match site.host.profile.machine_actions.get(&action) {
                Some(command) => site
                    .run(Part::MachineAction, None, command)
                    .then_some(ActionStep::MachineGoingDown(site.host.now)),
                None => Some(self.fall_back(site)),
            },
            (ActionStep::MachineGoingDown(since), _) => {
                let id = site.id(Part::MachineAction);
                let refused = site.trees.take_exit(id).is_some_and(|exit| exit != Exit::SUCCESS);
                let over = refused || site.reached(since + MAX_ACTION_TIME);
                (over && site.stop(id, Duration::ZERO)).then(|| self.fall_back(site))
            }
            (ActionStep::Done, _) => None,
        }
    }

    fn fall_back(&mut self, site: &mut Site) -> ActionStep {
        site.out.mark(Mark::MonitorActionFellBack);
        let fallback = site.subject.revision.spec.recovery.fallback;
        let fallback = fallback.filter(|&fallback| fallback != self.failure.action);
        self.failure.action = fallback.unwrap_or(MonitorAction::None);
        if self.failure.action.is_for_machine() { ActionStep::Announcing } else { ActionStep::Done }
    }
}
