//! A node's part in a backfill's census: it looks again and again, and reports what is news.

use std::sync::Arc;
use std::time::Duration;

use crate::model::{Instant, LeaseId, Signed, Version};
use crate::state::backfill::Census;
use crate::wire::{Effect, Outbox, Report, Summons};

/// The pause from the end of one look to the next.
const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct CensusTaker {
    looking: bool,
    /// The plan that the node last looked for, and when to look again.
    next: (Version, Instant),
}

impl CensusTaker {
    pub fn poll(&mut self, summons: &Summons, lease: LeaseId, now: Instant, out: &mut Outbox) {
        if self.next_deadline(summons).is_some_and(|at| at <= now) {
            self.looking = true;
            out.effect(Effect::Census(summons.inquiry(lease)));
        }
    }

    pub fn next_deadline(&self, summons: &Summons) -> Option<Instant> {
        let (plan, at) = self.next;
        (!self.looking).then_some(if plan == summons.plan { at } else { Instant::ZERO })
    }

    pub fn finished(
        &mut self,
        census: Arc<Signed<Census>>,
        summons: Option<&Summons>,
        now: Instant,
    ) -> Option<Report> {
        (self.looking, self.next) = (false, (census.body.plan, now + INTERVAL));
        summons?.is_news(&census.body).then_some(Report::Census(census))
    }
}
