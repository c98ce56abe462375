//! One copy of a mirrored volume on its node. The agent looks at it, and takes one step at a time, each
//! on a sight that is newer than the last step and than what the cluster has last said.

use std::time::Duration;

use super::work::REPORT_INTERVAL;
use crate::model::{Instant, Mark, Version, backoff, cut};
use crate::rules::volume::{MirrorNews, VolumeNews};
use crate::state::{Remark, Standing};
use crate::wire::{
    MirrorDisk as Disk, MirrorDuty, MirrorLink as Link, MirrorSetup, MirrorSight,
    MirrorStep as Step, Outbox,
};

const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// A link that the other side has refused, or a device that could not grow, is tried again after this.
const CHORE_INTERVAL: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// After so many failures in a row, nothing waits for the step any longer.
const PATIENCE: u32 = 3;

/// What the rest of the node asks of the copy.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Demand {
    /// Something has it open, or waits for that.
    pub open: bool,
    /// The node's lease has lapsed, so all that had it open has been killed.
    pub has_lapsed: bool,
    /// The duty is as new as the cluster's last word. Otherwise only held writes are seen to.
    pub is_fresh: bool,
    /// The cluster knows that this copy has been made.
    pub is_made: bool,
}

#[derive(Default)]
pub(super) struct MirrorRunner {
    /// The last sight, with the generation and the setup under which it was asked for.
    sight: Option<(MirrorSight, (Version, MirrorSetup))>,
    running: Option<(Step, (Version, MirrorSetup))>,
    /// The generation in which the leader found that it must go on alone. The cluster gives
    /// leave with a later generation, in which no earlier report that the copies were in step counts.
    asked: Option<Version>,
    /// The step that has failed, how often in a row, and why.
    failed: Option<(Step, u32, String)>,
    retry_at: Instant,
    chore_at: Instant,
    look_at: Instant,
    said: Option<(VolumeNews, Instant)>,
    remark_at: Instant,
}

impl MirrorRunner {
    pub fn is_open(&self) -> bool {
        let is_ending = matches!(self.running, Some((Step::Close | Step::Drop, _)));
        !is_ending
            && self
                .sight
                .is_some_and(|(it, _)| it.is_writable && it.is_mounted && it.disk != Disk::Failed)
    }

    /// Whether it may still have writes that the other copy lacks, and will soon have none.
    pub fn is_to_close(&self) -> bool {
        let may_be_open = self.sight.is_none_or(|(it, _)| it.is_writable)
            || matches!(self.running, Some((Step::Open { .. }, _)));
        may_be_open && self.failures() < PATIENCE
    }

    pub fn is_seen(&self) -> bool {
        self.sight.is_some()
    }

    pub fn is_busy(&self) -> bool {
        self.running.is_some()
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.running.is_none().then_some(self.look_at)
    }

    pub fn finished(&mut self, result: Result<(), String>, sight: MirrorSight, now: Instant) {
        let Some((step, terms)) = self.running.take() else { return };
        (self.sight, self.look_at) = (Some((sight, terms)), now + LOOK_INTERVAL);
        match result {
            Err(cause) => {
                let earlier = self.failed.take().filter(|it| it.0 == step).map_or(0, |it| it.1);
                self.retry_at = now + backoff(LOOK_INTERVAL / 2, LONGEST_RETRY, earlier);
                self.failed = Some((step, earlier + 1, cut(&cause)));
            }
            Ok(()) => _ = self.failed.take_if(|it| step != Step::Look || it.0 == step),
        }
    }

    /// Returns the step to take now, and what to tell the cluster.
    pub fn poll(
        &mut self,
        duty: &MirrorDuty,
        demand: Demand,
        now: Instant,
        out: &mut Outbox,
    ) -> (Option<Step>, Vec<VolumeNews>) {
        if self.running.is_some() {
            return (None, Vec::new());
        }
        let terms = (duty.generation, duty.setup);
        let Some((sight, _)) = self.sight.filter(|it| it.1 == terms) else {
            self.running = Some((Step::Look, terms));
            return (Some(Step::Look), Vec::new());
        };
        let mut next =
            next_step(duty, demand, sight).filter(|&it| demand.is_fresh || it == Step::Drop);
        let needs_leave = matches!(next, Some(Step::Resume | Step::Open { alone: true, .. }));
        self.asked = needs_leave.then(|| self.asked.unwrap_or(duty.generation));
        let is_asking = self
            .asked
            .is_some_and(|asked| asked == duty.generation || duty.standing != Standing::Alone);
        let is_chore = matches!(next, Some(Step::Connect { .. } | Step::Grow { .. }));
        self.failed.take_if(|it| Some(it.0) != next && it.0 != Step::Look);
        if is_asking
            || (is_chore && now < self.chore_at)
            || (self.failed.is_some() && now < self.retry_at)
        {
            next = None;
        }
        match next {
            Some(Step::Connect { .. } | Step::Grow { .. }) => self.chore_at = now + CHORE_INTERVAL,
            Some(Step::Resume) => out.mark(Mark::HeldWritesResumed),
            Some(Step::Drop) if sight.is_held => out.mark(Mark::HeldWritesFailed),
            Some(Step::Open { alone: true, .. }) => self.chore_at = now,
            _ => {}
        }
        self.asked.take_if(|_| next.is_some());
        self.running =
            next.or((self.look_at <= now).then_some(Step::Look)).map(|step| (step, terms));
        let news = if is_asking { Some(MirrorNews::Alone) } else { self.news(duty, demand, sight) };
        // To report that the copies are in step would cancel the leave to go on alone.
        let news = news.filter(|it| !(needs_leave && *it == MirrorNews::InStep));
        let news = news.map(|it| VolumeNews::Mirror(duty.generation, it));
        let news = news.filter(|_| demand.is_fresh).and_then(|it| self.unless_just_said(it, now));
        let remark = self.remark(duty, sight, now).filter(|_| demand.is_fresh);
        (self.running.map(|it| it.0), news.into_iter().chain(remark).collect())
    }

    fn failures(&self) -> u32 {
        self.failed.as_ref().map_or(0, |it| it.1)
    }

    fn news(&self, duty: &MirrorDuty, demand: Demand, sight: MirrorSight) -> Option<MirrorNews> {
        let will_not_attach = sight.disk == Disk::Down && self.failures() >= PATIENCE;
        let is_unfit = will_not_attach || !matches!(sight.disk, Disk::Good | Disk::Down);
        // A copy that lags must be known as old before a resync can make it worse.
        let lags = match sight.link {
            Link::Off | Link::Astray | Link::Syncing => true,
            Link::Seeking => sight.is_writable && !sight.is_held,
            Link::InStep => false,
        };
        match (duty.standing, duty.leads && sight.disk == Disk::Good) {
            (Standing::InStep, _) if is_unfit => Some(MirrorNews::Unfit),
            (Standing::InStep, true) => (lags && !demand.has_lapsed).then_some(MirrorNews::Alone),
            (_, true) if !demand.is_made => Some(MirrorNews::Made),
            (_, true) => (sight.link == Link::InStep).then_some(MirrorNews::InStep),
            (_, false) => None,
        }
    }

    fn unless_just_said(&mut self, news: VolumeNews, now: Instant) -> Option<VolumeNews> {
        let is_repeat =
            self.said.as_ref().is_some_and(|(last, again)| *last == news && now < *again);
        (!is_repeat).then(|| self.said.insert((news, now + REPORT_INTERVAL)).0.clone())
    }

    fn remark(
        &mut self,
        duty: &MirrorDuty,
        sight: MirrorSight,
        now: Instant,
    ) -> Option<VolumeNews> {
        let failure = self.failed.as_ref().filter(|it| it.1 >= PATIENCE).map(|it| it.2.as_str());
        let fault = match sight.disk {
            Disk::Missing if duty.leads => Some("its files are missing"),
            Disk::Failed => Some("its disk has failed"),
            Disk::Partial if may_be_newest(duty) && sight.link == Link::Off => {
                Some("DRBD has found it inconsistent")
            }
            Disk::Outdated if duty.leads && !duty.is_forced => Some("DRBD has found it outdated"),
            _ => None,
        };
        let remark = Remark {
            left: (duty.leads && sight.link == Link::Syncing).then_some(sight.left),
            is_partial: matches!(sight.disk, Disk::Partial | Disk::Missing)
                || (sight.disk == Disk::Down && duty.remark.is_partial),
            trouble: failure.or(fault).map(str::to_owned),
            room: if sight.has_room { duty.setup.size } else { duty.remark.room },
        };
        (remark != duty.remark && self.remark_at <= now).then(|| {
            self.remark_at = now + CHORE_INTERVAL;
            VolumeNews::Remark(remark)
        })
    }
}

/// After a restore, either copy may have gone on alone since the backup.
fn may_be_newest(duty: &MirrorDuty) -> bool {
    duty.leads || duty.standing == Standing::Doubted
}

fn next_step(duty: &MirrorDuty, demand: Demand, sight: MirrorSight) -> Option<Step> {
    let forced = duty.is_forced && sight.disk == Disk::Outdated;
    let may_write =
        duty.leads && duty.standing != Standing::Doubted && (sight.disk == Disk::Good || forced);
    let is_alone = duty.standing == Standing::Alone;
    Some(match (sight.disk, sight.link) {
        _ if sight.is_held && may_write && !demand.has_lapsed => Step::Resume,
        _ if sight.is_held => (demand.is_fresh || demand.has_lapsed).then_some(Step::Drop)?,
        _ if sight.is_writable && !demand.open => Step::Close,
        // The other copy must have the lead before this one is tried again.
        (Disk::Failed, _) => (duty.standing != Standing::InStep
            && (duty.leads || !(sight.is_mounted && sight.link == Link::Syncing)))
            .then_some(Step::Drop)?,
        (Disk::Missing, _) => (is_alone && !(duty.leads && demand.is_made))
            .then_some(Step::Make { is_first: duty.leads })?,
        (Disk::Down, _) => Step::Attach,
        // An outdated copy fills no other until it has been opened once.
        _ if (demand.open || forced)
            && demand.is_made
            && may_write
            && !sight.is_mounted
            && !demand.has_lapsed =>
        {
            let is_linked =
                matches!(sight.link, Link::InStep | Link::Syncing) && !sight.other_is_writable;
            Step::Open { alone: !sight.is_writable && (forced || !is_linked), forced }
        }
        (_, Link::Astray) => Step::Disconnect,

        (_, Link::Off) if duty.setup.other.is_some() => {
            let awaits_leave = duty.leads && duty.standing == Standing::InStep;
            // DRBD would mend a copy whose disk has failed from the other, however old that is.
            let is_spoilt = may_be_newest(duty) && sight.disk == Disk::Partial;
            (!awaits_leave && !is_spoilt)
                .then_some(Step::Connect { discards: !duty.leads && is_alone })?
        }
        _ if !sight.has_room => Step::Grow { leads: false },
        // DRBD grows only a writable device, and would hang if the link broke just then, so it is asked once.
        (_, link) => (sight.is_writable
            && may_write
            && !sight.is_grown
            && link == Link::InStep
            && duty.other_has_room)
            .then_some(Step::Grow { leads: true })?,
    })
}
