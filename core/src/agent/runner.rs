//! One placement on its node: prepare it, start it, restart it, stop it, and say how it stands.

use std::time::Duration;

use crate::keeper::{Exit, Launch, Order};
use crate::lease::LeaseId;
use crate::monitor::{Condition, Phase, Placement, Progress};
use crate::name::NodeName;
use crate::node::{Effect, Event, Mark, Outbox};
use crate::reservation::DEFAULT_TTL;
use crate::state::Version;
use crate::time::{Instant, backoff, earliest};

const FIRST_RESTART: Duration = Duration::from_millis(500);
const LAST_RESTART: Duration = Duration::from_secs(30);
/// The back-off starts afresh for an instance that stayed up this long.
const STABLE_AFTER: Duration = Duration::from_secs(60);
const PREPARE_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// A hold whose preparation failed is given up only after this, so the planner does not spin.
const ABANDON_DELAY: Duration = Duration::from_secs(1);
const HOLD_RENEWAL: Duration = Duration::from_secs(DEFAULT_TTL.as_secs() / 4);
pub(super) const REPORT_INTERVAL: Duration = Duration::from_millis(400);
/// Reasons go into the log, so they are cut to this.
const MAX_REASON_CHARS: usize = 500;

#[derive(Default)]
pub(super) struct Runner {
    preparation: Preparation,
    tree: Option<Tree>,
    last_exit: Option<Exit>,
    /// `None` until it has been started once.
    restarts: Option<u32>,
    failures: u32,
    retry_at: Instant,
    /// The version of the hold, and when it was first seen.
    hold_seen: Option<(Version, Instant)>,
    reported: Option<(Progress, Instant)>,
}

#[derive(Default)]
enum Preparation {
    #[default]
    NotBegun,
    Since(Instant),
    Done,
    Failed(String),
}

struct Tree {
    fenced: bool,
    pid: Option<u32>,
    since: Instant,
    stopping: bool,
}

pub(super) struct Context<'a> {
    pub node: &'a NodeName,
    pub has_gpus: bool,
    /// Without it nothing starts, and nothing is reported.
    pub lease: Option<LeaseId>,
    pub now: Instant,
}

impl Runner {
    /// A tree that the keeper already has.
    pub fn adopt(&mut self, fenced: bool, pid: Option<u32>, now: Instant) {
        self.preparation = Preparation::Done;
        self.tree = Some(Tree { fenced, pid, since: now, stopping: false });
    }

    pub fn has_tree(&self) -> bool {
        self.tree.is_some()
    }

    pub fn has_fenced_tree(&self) -> bool {
        self.tree.as_ref().is_some_and(|tree| tree.fenced)
    }

    pub fn prepared(&mut self, result: Result<(), String>, now: Instant) {
        if let Preparation::Since(_) = self.preparation {
            self.preparation = result
                .map_or_else(|reason| Preparation::Failed(cut(&reason)), |()| Preparation::Done);
            if let Preparation::Failed(_) = self.preparation {
                self.retry_at = now + ABANDON_DELAY;
            }
        }
    }

    pub fn started(&mut self, pid: u32) {
        self.tree.iter_mut().for_each(|tree| tree.pid = Some(pid));
    }

    pub fn exited(&mut self, exit: Exit, now: Instant) {
        let Some(tree) = self.tree.take() else {
            return;
        };
        if now.since(tree.since) >= STABLE_AFTER {
            self.failures = 0;
        }
        self.fail(exit, now);
    }

    /// Brings the tree in line with the placement, and returns what to report now. Call it again
    /// at the time that it returns.
    pub fn reconcile(
        &mut self,
        placement: &Placement,
        context: &Context,
        out: &mut Outbox,
    ) -> (Option<Progress>, Option<Instant>) {
        let (progress, wake_at) = match &placement.phase {
            Phase::Reserved { lifetime, prepared } => {
                self.hold(placement, lifetime.version, *prepared, context, out)
            }
            Phase::Granted(recorded) => self.run(placement, recorded, context, out),
            Phase::Revoked => {
                self.stop(placement.epoch, placement.template().stop_timeout, out);
                (self.tree.is_none().then_some(Progress::Stopped), None)
            }
        };
        let Some(progress) = progress.filter(|_| context.lease.is_some()) else {
            self.reported = None;
            return (None, wake_at);
        };
        match &self.reported {
            Some((last, at)) if *last == progress && context.now < *at + REPORT_INTERVAL => {
                (None, earliest([wake_at, Some(*at + REPORT_INTERVAL)]))
            }
            _ => {
                self.reported = Some((progress.clone(), context.now));
                (Some(progress), earliest([wake_at, Some(context.now + REPORT_INTERVAL)]))
            }
        }
    }

    pub fn stop(&mut self, epoch: crate::monitor::Epoch, grace: Duration, out: &mut Outbox) {
        if let Some(tree) = self.tree.as_mut().filter(|tree| !tree.stopping) {
            tree.stopping = true;
            out.order(Order::Stop { epoch, grace });
        }
    }

    fn hold(
        &mut self,
        hold: &Placement,
        version: Version,
        known_prepared: bool,
        context: &Context,
        out: &mut Outbox,
    ) -> (Option<Progress>, Option<Instant>) {
        let now = context.now;
        let time_out = self.prepare(hold, now, out);
        let seen = self.hold_seen.filter(|&(seen, _)| seen == version).unwrap_or((version, now));
        let renew_at = self.hold_seen.insert(seen).1 + HOLD_RENEWAL;
        match &self.preparation {
            Preparation::Failed(_) if now < self.retry_at => (None, Some(self.retry_at)),
            Preparation::Failed(reason) => {
                out.mark(Mark::HoldAbandoned);
                (Some(Progress::Abandoned(reason.clone())), None)
            }
            Preparation::Done if !known_prepared => (Some(Progress::Prepared), None),
            _ if renew_at <= now => {
                out.mark(Mark::HoldRenewedByWorker);
                (Some(Progress::StillHolding(version)), time_out)
            }
            _ => (None, earliest([Some(renew_at), time_out])),
        }
    }

    fn run(
        &mut self,
        grant: &Placement,
        recorded: &Condition,
        context: &Context,
        out: &mut Outbox,
    ) -> (Option<Progress>, Option<Instant>) {
        let now = context.now;
        if *recorded != Condition::Starting || self.tree.is_some() {
            self.restarts = self.restarts.max(Some(recorded.restarts()));
        }
        let mut wake_at = None;
        if self.tree.is_none() && self.retry_at <= now {
            wake_at = self.prepare(grant, now, out);
        }
        match (&self.preparation, context.lease) {
            (Preparation::Failed(reason), _) => {
                self.fail(Exit::NotStarted(reason.clone()), now);
                self.preparation = Preparation::NotBegun;
            }
            (Preparation::Done, Some(lease)) if self.tree.is_none() && self.retry_at <= now => {
                self.start(grant, lease, context, out);
            }
            _ => {}
        }

        let restarts = self.restarts.unwrap_or(0);
        let actual = match (&self.tree, &self.last_exit) {
            (Some(Tree { pid: Some(pid), .. }), _) => {
                Some(Condition::Running { pid: *pid, restarts })
            }
            (None, Some(exit)) => Some(Condition::Exited { exit: exit.clone(), restarts }),
            (Some(_), _) | (None, None) => None,
        };
        let retry_at = (self.tree.is_none() && now < self.retry_at).then_some(self.retry_at);
        (
            actual.filter(|actual| actual != recorded).map(Progress::Condition),
            earliest([wake_at, retry_at]),
        )
    }

    /// Returns when the preparation would time out.
    fn prepare(
        &mut self,
        placement: &Placement,
        now: Instant,
        out: &mut Outbox,
    ) -> Option<Instant> {
        if let Preparation::NotBegun = self.preparation {
            self.preparation = Preparation::Since(now);
            out.effect(Effect::Prepare {
                epoch: placement.epoch,
                revision: placement.revision.clone(),
            });
        }
        let Preparation::Since(since) = self.preparation else {
            return None;
        };
        if now < since + PREPARE_TIMEOUT {
            return Some(since + PREPARE_TIMEOUT);
        }
        self.preparation =
            Preparation::Failed(format!("it was not ready after {PREPARE_TIMEOUT:?}"));
        None
    }

    fn start(&mut self, grant: &Placement, lease: LeaseId, context: &Context, out: &mut Outbox) {
        if self.restarts.is_some() {
            out.mark(Mark::RestartedInPlace);
        }
        self.restarts = Some(self.restarts.map_or(0, |restarts| restarts.saturating_add(1)));
        self.adopt(grant.is_fenced(), None, context.now);
        let workload = grant.revision.full_name();
        let mut env = grant.template().env.clone();
        let own = [
            ("BERTH_NODE", context.node.to_string()),
            ("BERTH_NAMESPACE", workload.namespace.to_string()),
            ("BERTH_WORKLOAD", workload.name.to_string()),
            ("BERTH_SLOT", grant.slot.to_string()),
            ("BERTH_EPOCH", grant.epoch.to_string()),
        ];
        env.extend(own.map(|(name, value)| (name.to_owned(), value)));
        if context.has_gpus {
            // Set for those with no GPU too, which would otherwise see every device.
            let devices =
                grant.gpus.iter().map(|device| device.to_string()).collect::<Vec<_>>().join(",");
            let share = grant.template().gpu.as_ref().map_or(0, |gpu| gpu.share());
            let gpus = [
                ("BERTH_GPUS", devices.clone()),
                ("BERTH_GPU_THOUSANDTHS", share.to_string()),
                ("CUDA_VISIBLE_DEVICES", devices),
                ("CUDA_DEVICE_ORDER", "PCI_BUS_ID".to_owned()),
            ];
            env.extend(gpus.map(|(name, value)| (name.to_owned(), value)));
        }
        out.event(Event::Starting {
            workload: workload.clone(),
            slot: grant.slot,
            epoch: grant.epoch,
        });
        let command = grant.template().command.clone();
        let launch = Launch {
            epoch: grant.epoch,
            workload,
            slot: grant.slot,
            fenced: grant.is_fenced(),
            command,
            env,
        };
        out.order(Order::Start { lease, launch });
    }

    fn fail(&mut self, exit: Exit, now: Instant) {
        self.retry_at = now + backoff(FIRST_RESTART, LAST_RESTART, self.failures);
        self.failures = self.failures.saturating_add(1);
        self.last_exit = Some(match exit {
            Exit::NotStarted(reason) => Exit::NotStarted(cut(&reason)),
            other => other,
        });
    }
}

fn cut(reason: &str) -> String {
    reason.chars().take(MAX_REASON_CHARS).collect()
}
