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
    step: Step,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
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
        Self { failure, step: if acts { Step::BeforeAction { begun: false } } else { Step::Done } }
    }

    /// Takes up a failure that an earlier run of the agent reported. That run may have acted on it,
    /// so this one does not.
    pub fn adopt(failure: Failure, now: Instant) -> Self {
        let machine = failure.action.is_for_machine();
        Self { failure, step: if machine { Step::MachineGoingDown(now) } else { Step::Done } }
    }

    /// Goes as far as it can with the actions. Returns whether the failure may be reported yet.
    pub fn carry_out(&mut self, recorded: &Activity, site: &mut Site) -> bool {
        while let Some(next) = self.next_step(recorded, site) {
            self.step = next;
        }
        !matches!(self.step, Step::BeforeAction { .. })
    }

    fn next_step(&mut self, recorded: &Activity, site: &mut Site) -> Option<Step> {
        let (recovery, action) = (&site.subject.revision.spec.recovery, self.failure.action);
        let acting = if action.is_for_machine() { Step::Announcing } else { Step::Done };
        match (self.step, &recovery.pre_monitor_action) {
            (Step::BeforeAction { begun: false }, None) => Some(acting),
            (Step::BeforeAction { begun: false }, Some(command)) => {
                let part = Part::PreMonitorAction;
                (site.is_live(part) || site.run(part, None, command))
                    .then_some(Step::BeforeAction { begun: true })
            }
            (Step::BeforeAction { begun: true }, _) => {
                site.result(Part::PreMonitorAction, MAX_ACTION_TIME).map(|_| acting)
            }
            (Step::Announcing, _) if !matches!(recorded, Activity::Failed(failure) if failure.action == action) => {
                None
            }
            (Step::Announcing, _) => match site.host.profile.machine_actions.get(&action) {
                Some(command) => site
                    .run(Part::MachineAction, None, command)
                    .then_some(Step::MachineGoingDown(site.host.now)),
                None => Some(self.fall_back(site)),
            },
            (Step::MachineGoingDown(since), _) => {
                let id = site.id(Part::MachineAction);
                let refused = site.trees.take_exit(id).is_some_and(|exit| exit != Exit::SUCCESS);
                let over = refused || site.reached(since + MAX_ACTION_TIME);
                (over && site.stop(id, Duration::ZERO)).then(|| self.fall_back(site))
            }
            (Step::Done, _) => None,
        }
    }

    fn fall_back(&mut self, site: &mut Site) -> Step {
        site.out.mark(Mark::MonitorActionFellBack);
        let fallback = site.subject.revision.spec.recovery.fallback;
        let fallback = fallback.filter(|&fallback| fallback != self.failure.action);
        self.failure.action = fallback.unwrap_or(MonitorAction::None);
        if self.failure.action.is_for_machine() { Step::Announcing } else { Step::Done }
    }
}
