//! Leases: a node may run fenced instances only until its lease's deadline, and the leader hands
//! them to another node only after it.
//!
//! The worker ([`holder`]) counts from the moment that it sent a renewal, and the leader ([`table`])
//! from the later moment that it received one, plus margins. A [`relay`] carries renewals between
//! them. This file is the replicated part.

pub(crate) mod holder;
pub(crate) mod relay;
pub(crate) mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::consensus::MAX_ELECTION;
use crate::event::{Object, Reason};
use crate::membership::{Load, NodeId};
use crate::monitor::{Activity, Hint, Phase, Placement};
use crate::routing::HeldAddress;
use crate::state::{Changes, Refusal, State, Version};
use crate::time::{ClusterTime, Instant};
use crate::workload::Resource;

pub const DEFAULT_LEASE: Duration = Duration::from_secs(4);
pub const RENEW_INTERVAL: Duration = Duration::from_millis(500);
/// The time allowed for a worker to find and reach another server.
const REDIAL: Duration = Duration::from_millis(900);
pub const MIN_LEASE: Duration =
    RENEW_INTERVAL.saturating_add(MAX_ELECTION.saturating_mul(2)).saturating_add(REDIAL);
pub const MAX_LEASE: Duration = Duration::from_secs(60 * 60);
/// How much faster one machine's monotonic clock may run than another's.
pub const MAX_DRIFT_PERCENT: u32 = 5;

crate::number! {
    /// The index of the entry that granted a lease.
    LeaseId(u64)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Length {
    Bounded(Duration),
    /// In a cluster of one node, nobody could take over.
    Unbounded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub id: LeaseId,
    /// Chosen by the agent that asked, which is how it knows the lease for its own.
    pub(crate) nonce: u64,
    /// What a renewal grants.
    pub length: Length,
    /// The version at which `length` was set.
    pub(crate) terms: Version,
    /// What the keeper may still hold from earlier terms. The leader waits this long.
    pub longest: Length,
    /// A maintenance has set the terms, and the keeper has yet to acknowledge them.
    pub(crate) awaits_keeper: bool,
    pub expired_at: Option<ClusterTime>,
}

/// A node's request for a new lease. It promises that nothing fenced runs under `after` or any
/// earlier lease, and that nothing ever will, except what is `lingering`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Acquire {
    pub after: Option<LeaseId>,
    pub nonce: u64,
    /// The age of the keeper. What an earlier keeper ran has been dying for at least this long.
    pub keeper_age: Duration,
    /// The epochs of fenced resources whose stop has failed. Their workloads' grants stay.
    pub lingering: Vec<crate::monitor::Epoch>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Renewal {
    pub lease: LeaseId,
    /// By the worker's clock.
    pub sent: Instant,
    /// The newest terms that its keeper has acknowledged.
    pub terms: Version,
    pub load: Option<Load>,
}

/// The leader's yes to a renewal. It never says no: the assignments show a lease that has ended.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Renewed {
    pub lease: LeaseId,
    pub sent: Instant,
    pub length: Length,
    pub terms: Version,
    /// The version of the node's assignments when the leader answered.
    pub assignments: Version,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum LeaseCommand {
    Acquire(NodeId, Acquire),
    /// The keeper has acknowledged `terms`, and so holds nothing longer.
    Lower {
        node: NodeId,
        lease: LeaseId,
        terms: Version,
    },
    /// The leader of `term` heard nothing for `silence`.
    Expire {
        node: NodeId,
        lease: LeaseId,
        term: u64,
        silence: Duration,
    },
}

impl Lease {
    /// Whether the keeper's acknowledgement of its terms is worth an entry.
    pub(crate) fn is_unsettled(self) -> bool {
        self.longest > self.length || self.awaits_keeper
    }
}

impl Length {
    /// When a lease that counts from `start` ends.
    pub(crate) fn after(self, start: Instant) -> Option<Instant> {
        match self {
            Self::Bounded(length) => Some(start + length),
            Self::Unbounded => None,
        }
    }
}

/// A span on another machine's clock is over once this much has passed on ours.
pub(crate) fn with_drift(span: Duration) -> Duration {
    span + span * MAX_DRIFT_PERCENT / 100
}

impl State {
    /// How long a node must be silent before its fenced instances are surely dead.
    pub(crate) fn fatal_silence(&self, node: NodeId) -> Option<Duration> {
        match self.member(node)?.live_lease()?.longest {
            Length::Bounded(longest) => Some(with_drift(longest + self.kill_margin(node))),
            Length::Unbounded => None,
        }
    }

    /// Long enough for a node that has just booted to take a new lease.
    pub(crate) fn time_to_return(&self, node: NodeId) -> Duration {
        with_drift(self.settings().lease + self.kill_margin(node))
    }

    pub(crate) fn execute_lease(
        &mut self,
        command: &LeaseCommand,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        match *command {
            LeaseCommand::Acquire(node, ref acquire) => self.acquire_lease(node, acquire, changes),
            LeaseCommand::Lower { node, lease, terms } => {
                let lease = self.lease_named(node, lease)?;
                Refusal::unless(lease.terms == terms && lease.is_unsettled())?;
                let settled = Lease { longest: lease.length, awaits_keeper: false, ..lease };
                self.set_lease(node, settled, changes);
                Ok(())
            }
            LeaseCommand::Expire { node, lease, term, silence } => {
                let lease = self.lease_named(node, lease)?;
                Refusal::unless(term == self.head.term)?;
                Refusal::unless(self.fatal_silence(node).is_some_and(|fatal| silence >= fatal))?;
                self.expire_lease(node, lease, changes);
                Ok(())
            }
        }
    }

    /// Brings every live lease to the length that the cluster now calls for.
    pub(crate) fn revise_lease_lengths(&mut self, changes: &mut Changes) {
        let leases = self.remaining_members().filter_map(|it| Some((it.id, it.live_lease()?)));
        let outdated = leases.filter(|&(node, lease)| lease.length != self.lease_length(node));
        for (node, lease) in outdated.collect::<Vec<_>>() {
            let (length, terms) = (self.lease_length(node), self.head.version);
            let (longest, awaits_keeper) =
                (lease.longest.max(length), self.maintenance_lease(node).is_some());
            self.set_lease(node, Lease { length, terms, longest, awaits_keeper, ..lease }, changes);
        }
    }

    fn lease_length(&self, node: NodeId) -> Length {
        match self.members.remaining() {
            1 => Length::Unbounded,
            _ => Length::Bounded(
                self.settings().lease.max(self.maintenance_lease(node).unwrap_or_default()),
            ),
        }
    }

    fn kill_margin(&self, node: NodeId) -> Duration {
        crate::monitor::kill_margin(
            self.placements_on(node).map(|(_, placement)| placement),
            self.errands_on(node),
        )
        .max(
            self.addresses_on(node)
                .first_key_value()
                .map_or(Duration::ZERO, |_| HeldAddress::KILL_MARGIN),
        )
    }

    /// Whether it is fenced, and could outlive its keeper all the same.
    pub(crate) fn is_weakly_fenced(&self, placement: &Placement) -> bool {
        let weak = self.member(placement.node).is_some_and(|member| member.profile.weakly_fenced);
        placement.is_fenced()
            && (weak
                || placement.found.is_some()
                || placement.template().resources.iter().any(Resource::can_outlive_keeper))
    }

    fn lease_named(&self, node: NodeId, id: LeaseId) -> Result<Lease, Refusal> {
        let lease = self.member(node).and_then(|member| member.live_lease());
        lease.filter(|lease| lease.id == id).ok_or(Refusal::Overtaken)
    }

    fn set_lease(&mut self, node: NodeId, lease: Lease, changes: &mut Changes) {
        self.edit_member(node, changes, |member| member.lease = Some(lease));
    }

    fn acquire_lease(
        &mut self,
        node: NodeId,
        acquire: &Acquire,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        let member = self.member(node).ok_or(Refusal::Overtaken)?;
        Refusal::unless(member.lease.map(|lease| lease.id) == acquire.after)?;
        Refusal::unless(acquire.keeper_age >= with_drift(self.kill_margin(node)))?;

        Refusal::unless(!member.removed && self.head.no_lease_before <= self.head.time)?;
        let (length, terms) = (self.lease_length(node), self.head.version);
        let lease = Lease {
            id: LeaseId(terms.0),
            nonce: acquire.nonce,
            length,
            terms,
            longest: length,
            awaits_keeper: false,
            expired_at: None,
        };
        self.edit_member(node, changes, |member| {
            (member.lease, member.fence_failure) = (Some(lease), None)
        });
        self.tell(
            Object::Node(node),
            Some(node),
            Reason::NodeReady,
            format!("it has taken lease {}", lease.id),
        );
        self.end_errands_on(node, changes);
        changes.room_freed = true;
        let lingering = acquire.lingering.iter().filter_map(|&epoch| self.placement(node, epoch));
        let lingering: BTreeSet<_> = lingering.map(|(key, _)| key.workload).collect();
        self.edit_placements_on(node, changes, |instance, placement| {
            if placement.is_fenced() && !placement.is_reserved() {
                // What was found may run with no keeper having it in hand.
                match lingering.contains(&placement.revision.workload) || placement.found.is_some()
                {
                    true => instance.revoke(placement.epoch),
                    false => instance.end(placement.epoch),
                }
                instance.hint = Some(Hint::Return(node));
            } else if placement.revision.spec.job.is_some()
                && placement.condition().is_some_and(|is| is.activity == Activity::Starting)
            {
                // It may have run before its machine went down, with no time to say so.
                instance.revoke(placement.epoch);
            }
        });
        Ok(())
    }

    pub(crate) fn expire_lease(&mut self, node: NodeId, lease: Lease, changes: &mut Changes) {
        let expired_at = Some(self.head.time);
        self.set_lease(node, Lease { expired_at, ..lease }, changes);
        self.tell(
            Object::Node(node),
            None,
            Reason::NodeLost,
            format!("lease {} has expired", lease.id),
        );
        self.end_errands_on(node, changes);
        let doubtful = |one: &Placement| {
            one.needs_power_fence()
                || (self.is_weakly_fenced(one)
                    && (!one.template().trust_lease || one.found.is_some()))
        };
        let doubted: Vec<_> = self
            .placements_on(node)
            .filter(|(_, one)| doubtful(one))
            .map(|(_, one)| one.epoch)
            .collect();
        self.edit_placements_on(node, changes, |instance, placement| match placement.phase {
            Phase::Reserved { .. } => instance.end(placement.epoch),
            _ if !placement.is_fenced() => {}
            _ if doubted.contains(&placement.epoch) => instance.revoke(placement.epoch),
            _ => instance.end(placement.epoch),
        });
    }
}
