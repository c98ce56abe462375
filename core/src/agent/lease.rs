//! The worker's side of leases: taking one, renewing it, and passing each deadline to the keeper. A
//! lapse is final. After one, the agent asks for a new lease and never uses the old again.

use std::time::Duration;

use rand::RngCore;

use crate::keeper::{KeptLease, Order};
use crate::model::{
    Acquire, Epoch, Instant, Lease, LeaseId, Load, LogEvent, Mark, Renewal, Renewed, Version,
};
use crate::wire::Outbox;

/// Renewals stop when the keeper leaves an order unanswered for this long, so that a node that can
/// start nothing does not look ready.
const KEEPER_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) enum Tenure {
    /// No keeper is attached, so there can be no lease.
    Detached,
    Seeking {
        nonce: u64,
    },
    Keeping(OwnLease),
    /// The keeper has been told to let this lease go, and has yet to answer.
    Yielding(LeaseId),
}

pub(crate) struct OwnLease {
    lease: LeaseId,
    /// Answers to renewals from before this moment were meant for an earlier agent.
    since: Instant,
    /// The terms that the keeper has acknowledged, once it has any.
    acknowledged: Option<Version>,
    unanswered_since: Option<Instant>,
}

impl Tenure {
    pub fn attach(
        kept: Option<KeptLease>,
        now: Instant,
        rng: &mut impl RngCore,
        out: &mut Outbox,
    ) -> Self {
        let Some(kept) = kept else {
            return Self::seek(rng);
        };
        out.mark(Mark::LeaseResumed);
        Self::keep(kept.id, Some(kept.terms), now)
    }

    /// The lease under which the keeper will start instances.
    pub fn confirmed(&self) -> Option<LeaseId> {
        match self {
            Self::Keeping(own) => own.acknowledged.map(|_| own.lease),
            _ => None,
        }
    }

    pub fn renewal(&self, load: Option<Load>, now: Instant) -> Option<Renewal> {
        let Self::Keeping(own) = self else {
            return None;
        };
        let patient = own.unanswered_since.is_none_or(|since| now < since + KEEPER_PATIENCE);
        patient.then(|| Renewal {
            lease: own.lease,
            sent: now,
            terms: own.acknowledged.unwrap_or_default(),
            load,
        })
    }

    /// The request for a lease to follow `latest`, if one is needed.
    pub fn acquire(
        &self,
        latest: Option<Lease>,
        keeper_age: Duration,
        lingering: Vec<Epoch>,
    ) -> Option<Acquire> {
        let after = latest.map(|lease| lease.id);
        match *self {
            Self::Seeking { nonce } => Some(Acquire { after, nonce, keeper_age, lingering }),
            _ => None,
        }
    }

    /// Follows the node's latest lease in its assignments. Returns true if that is a lease that
    /// this agent has just won.
    pub fn observe(
        &mut self,
        latest: Lease,
        now: Instant,
        rng: &mut impl RngCore,
        out: &mut Outbox,
    ) -> bool {
        let live = latest.expired_at.is_none();
        match *self {
            Self::Seeking { nonce } if nonce == latest.nonce && live => {
                out.event(LogEvent::LeaseAcquired(latest.id));
                *self = Self::keep(latest.id, None, now);
                return true;
            }
            Self::Seeking { nonce } if nonce == latest.nonce => *self = Self::seek(rng),
            Self::Keeping(OwnLease { lease, .. })
                if latest.id > lease || (latest.id == lease && !live) =>
            {
                out.order(Order::Lapse(lease));
                *self = Self::Yielding(lease);
            }
            _ => {}
        }
        false
    }

    /// Passes the leader's answer on to the keeper. Returns false if the answer is too late, or is
    /// not for this agent's lease.
    pub fn renewed(&mut self, renewed: Renewed, now: Instant, out: &mut Outbox) -> bool {
        let Self::Keeping(own) = self else {
            return false;
        };
        let deadline = renewed.length.after(renewed.sent);
        let ours = renewed.lease == own.lease && (own.since..=now).contains(&renewed.sent);
        if !ours || deadline.is_some_and(|deadline| deadline <= now) {
            return false;
        }
        out.order(Order::Keep(KeptLease { id: renewed.lease, terms: renewed.terms, deadline }));
        own.unanswered_since.get_or_insert(now);
        true
    }

    /// Notes the lease that the keeper says it has. Returns true if the keeper has just exchanged
    /// its terms for others.
    pub fn keeper_has(&mut self, kept: KeptLease) -> bool {
        match self {
            Self::Keeping(own) if own.lease == kept.id => {
                own.unanswered_since = None;
                own.acknowledged.replace(kept.terms).is_some_and(|terms| terms != kept.terms)
            }
            _ => false,
        }
    }

    /// Returns the lease that this agent has lost by it, if any.
    pub fn keeper_lapsed(&mut self, lapsed: LeaseId, rng: &mut impl RngCore) -> Option<LeaseId> {
        if let Self::Keeping(OwnLease { lease, .. }) | Self::Yielding(lease) = *self
            && lease <= lapsed
        {
            *self = Self::seek(rng);
            return Some(lease);
        }
        None
    }

    fn seek(rng: &mut impl RngCore) -> Self {
        Self::Seeking { nonce: rng.next_u64() }
    }

    fn keep(lease: LeaseId, acknowledged: Option<Version>, since: Instant) -> Self {
        Self::Keeping(OwnLease { lease, since, acknowledged, unanswered_since: None })
    }
}
