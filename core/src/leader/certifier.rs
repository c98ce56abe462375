//! The leader's duty to certificates: it begins the attempts that are due, and has its shell take
//! their steps one at a time. A step is taken only on what has committed, so a leader that has been
//! deposed places no order.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::{Instant, Mark, Now, Site, Version, backoff, earliest};
use crate::rules::certificate::{
    self, Answer, AuthorityJob, AuthorityResult, CertificateCommand, JobId, Setback,
};
use crate::rules::routing;
use crate::state::routing::WITHDRAWAL_TIME;
use crate::state::{Changes, State};
use crate::wire::{Effect, Outbox};

const MAX_ATTEMPTS: usize = 32;
const MAX_JOBS: usize = 4;
/// The hostnames are gone through this often at most, and at least that often, since the wall clock
/// may step.
const LEAST_REVIEW: Duration = Duration::from_millis(100);
const LONGEST_REVIEW: Duration = Duration::from_secs(10);
const FIRST_LOOK: Duration = Duration::from_millis(250);
const LAST_LOOK: Duration = Duration::from_secs(30);
/// An order that has had no end in this many looks, about an hour's, is given up.
const MAX_LOOKS: u32 = 128;

#[derive(Default)]
pub(super) struct Certifier {
    /// The attempts under way, by hostname. That with none is at the account.
    attempts: BTreeMap<Option<Site>, Attempt>,
    polled: Instant,
    reviewed: Instant,
    next_review: Option<Instant>,
}

struct Attempt {
    id: Version,
    /// Its next step waits for this entry to commit.
    awaits: Version,
    /// Until then, it also waits for every proxy to have its challenge.
    patience: Option<Instant>,
    /// When the job that is under way was sent.
    sent: Option<Instant>,
    due: Instant,
    /// How many looks have had an answer, and how many have failed. Each kind backs off by itself,
    /// so an order goes on briskly once the authority is back.
    looks: [u32; 2],
    has_asked: bool,
}

impl Certifier {
    pub fn new(now: Instant) -> Self {
        Self { next_review: Some(now), ..Self::default() }
    }

    pub fn notice(&mut self, changes: &Changes) {
        if changes.routes {
            self.next_review = earliest([self.next_review, Some(self.reviewed + LEAST_REVIEW)]);
        }
    }

    /// The next command to propose. Call it until there is none.
    pub fn next(
        &mut self,
        future: &State,
        now: Now,
        out: &mut Outbox,
    ) -> Option<CertificateCommand> {
        let all = &future.certificates;
        self.next_review.take_if(|_| !all.is_used());
        self.next_review.filter(|&at| at <= now.monotonic)?;
        let is_wanted = |hostname: &Site| {
            certificate::is_asked_for(future, hostname)
                && certificate::hindrance(future, hostname).is_none()
        };
        self.attempts.retain(|of, attempt| {
            all.effort(of.as_ref()).is_some_and(|it| it.attempt == Some(attempt.id))
                && (attempt.sent.is_some() || of.as_ref().is_none_or(is_wanted))
        });
        if let Some((spent, _)) =
            all.iter().find(|(it, _)| certificate::is_spent(future, it, now.wall))
        {
            return Some(CertificateCommand::Forget(spent.clone()));
        }
        let (mut wait, next) = (LONGEST_REVIEW, Version(future.version().0 + 1));
        // A local authority is made at once, so that clients can be set to trust it.
        let lacks_authority =
            all.issuer.is_local() && all.account.is_none() && !self.attempts.contains_key(&None);
        if lacks_authority && all.registration.paused_until(now.wall).is_none() {
            self.attempts.insert(None, Attempt::new(next, next, now.monotonic));
            return Some(CertificateCommand::Begin(None));
        }
        for hostname in future.routing.hostnames().map(|it| it.hostname.root()).filter(is_wanted) {
            let record = all.get(&hostname);
            let ordered = record.filter(|it| it.order.is_some()).and_then(|it| it.effort.attempt);
            let due = certificate::next_attempt(future, &hostname, now.wall);
            let of = all.account.is_some().then_some(hostname);
            if self.attempts.contains_key(&of) || self.attempts.len() >= MAX_ATTEMPTS {
                continue;
            }
            if let Some(id) = ordered {
                out.mark(Mark::OrderTakenOver);
                self.attempts.insert(of, Attempt::new(id, future.version(), now.monotonic));
            } else if due <= now.wall {
                self.attempts.insert(of.clone(), Attempt::new(next, next, now.monotonic));
                return Some(CertificateCommand::Begin(of));
            } else {
                wait = wait.min(Duration::from_millis(due.0.abs_diff(now.wall.0)));
            }
        }
        (self.reviewed, self.next_review) = (now.monotonic, Some(now.monotonic + wait));
        None
    }

    /// Sends the jobs that are due.
    pub fn poll(&mut self, applied: &State, now: Instant, out: &mut Outbox) {
        self.polled = now;
        let mut jobs = self.attempts.values().filter(|it| it.sent.is_some()).count();
        for (of, attempt) in &mut self.attempts {
            if jobs == MAX_JOBS
                || attempt.sent.is_some()
                || now < attempt.due
                || applied.version() < attempt.awaits
            {
                continue;
            }
            if of.as_ref().is_some_and(|hostname| !is_challenge_served(applied, hostname))
                && now < *attempt.patience.get_or_insert(now + WITHDRAWAL_TIME)
            {
                continue;
            }
            let is_current = applied
                .certificates
                .effort(of.as_ref())
                .is_some_and(|it| it.attempt == Some(attempt.id));
            let id = JobId { of: of.clone(), attempt: attempt.id, sent: now };
            if let Some(job) =
                AuthorityJob::new(applied, id, attempt.has_asked).filter(|_| is_current)
            {
                (attempt.sent, jobs) = (Some(now), jobs + 1);
                out.effect(Effect::Authority(Box::new(job)));
            }
        }
    }

    /// Returns what to propose of a job's result.
    pub fn answered(
        &mut self,
        AuthorityResult { id, mut answer }: AuthorityResult,
        now: Instant,
    ) -> Option<CertificateCommand> {
        let is_open =
            matches!(answer, Answer::Pending | Answer::Asked | Answer::Failed(Setback::Passing, _));
        let attempt = self.attempts.get_mut(&id.of);
        if let Some(attempt) = attempt.filter(|it| (it.id, it.sent) == (id.attempt, Some(id.sent)))
        {
            // If the answer is refused, as in a rotation of the cluster key, the step is taken again.
            let looks = &mut attempt.looks[usize::from(matches!(answer, Answer::Failed(..)))];
            (attempt.sent, attempt.due) = (None, now + backoff(FIRST_LOOK, LAST_LOOK, *looks));
            *looks += 1;
            attempt.has_asked |= matches!(answer, Answer::Asked);
            if is_open && attempt.looks.iter().sum::<u32>() > MAX_LOOKS {
                answer = Answer::Failed(
                    Setback::Refused,
                    "the authority left the order open".to_owned(),
                );
            }
        }
        (!matches!(answer, Answer::Pending | Answer::Asked))
            .then_some(CertificateCommand::Answered(id.of, id.attempt, answer))
    }

    /// An answer has become the entry of this version. `has_advanced` says that it was no failure.
    pub fn recorded(&mut self, of: &Option<Site>, version: Version, has_advanced: bool) {
        if let Some(attempt) = self.attempts.get_mut(of) {
            attempt.awaits = version;
            if has_advanced {
                (attempt.due, attempt.looks) = (Instant::ZERO, [0; 2]);
            }
        }
    }

    /// What waits for a commit or a receipt needs no timer, since a leader's heartbeats bring it
    /// here often enough.
    pub fn next_deadline(&self) -> Option<Instant> {
        let steps = self.attempts.values().filter(|it| it.sent.is_none() && it.due > self.polled);
        earliest(steps.map(|it| Some(it.due)).chain([self.next_review]))
    }
}

impl Attempt {
    fn new(id: Version, awaits: Version, now: Instant) -> Self {
        Self { id, awaits, patience: None, sent: None, due: now, looks: [0; 2], has_asked: false }
    }
}

/// Whether any proxy that the authority may ask has the challenge of the hostname's order.
fn is_challenge_served(state: &State, hostname: &Site) -> bool {
    let order = state.certificates.get(hostname).and_then(|it| it.order.as_ref());
    order.is_none_or(|it| it.challenge.is_none())
        || state.routing.paths_of(hostname).all(|claim| {
            state.routing.service(&claim.owner).is_none()
                || routing::is_installed(state, &claim.owner)
        })
}
