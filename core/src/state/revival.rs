//! A new incarnation of a cluster: from a saved snapshot, or from the one server that has survived.
//!
//! The old cluster may have gone on past what is known of it. So versions, epochs and node ids leap to
//! numbers taken from the wall clock, which no earlier incarnation can have reached, and no grant is
//! ended on a lease alone.

use std::time::Duration;

use super::{Changes, State, Version};
use crate::access::TokenHash;
use crate::consensus::{StoreError, Stored, Write};
use crate::keys::{Cipher, Done, Holder, KeyJob, Locked};
use crate::lease::{Lease, LeaseId, Length, with_drift};
use crate::membership::{MembershipRefusal, Mode, Newcomer, NodeId, RaftRole};
use crate::time::WallTime;

/// The start of 2026. Counted from it in microseconds, versions stay exact in JSON for centuries.
const ORIGIN: WallTime = WallTime(1_767_225_600_000);
/// The least leap, should the clock be wrong.
const LEAST_LEAP: u64 = 1_000_000_000;
const LEAST_LEAP_OF_NODES: u64 = 1000;
/// For what the old cluster started after the snapshot, whose kill margin is not known.
const KILL_MARGIN: Duration = Duration::from_secs(2);

/// The state of the new incarnation, whose only server is `server`.
pub struct Revival {
    pub state: State,
    pub server: NodeId,
}

#[derive(Debug, thiserror::Error)]
pub enum RevivalError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Membership(#[from] MembershipRefusal),
    #[error(transparent)]
    Locked(#[from] Locked),
    #[error("this server's store does not have it as a member: recover from another server")]
    NotAMember,
}

impl Revival {
    /// Onto a new server. `snapshot` is from [`State::encode`].
    pub fn restore(
        snapshot: &[u8],
        server: &Newcomer,
        admin_token: TokenHash,
        now: WallTime,
    ) -> Result<Self, RevivalError> {
        let mut state = State::decode(snapshot).map_err(StoreError::from)?;
        server.check_founder()?;
        state.check_release(&server.profile.release)?;
        state.reincarnate(None, admin_token, now);
        if state.member_named(&server.name).is_some() {
            return Err(MembershipRefusal::NodeNameTaken(server.name.clone()).into());
        }
        let id = state.add_member(server, RaftRole::Voter)?;
        state.relist(&server.name, &mut Changes::default());
        Ok(Self::of(state, id))
    }

    /// It takes the whole log, since what the server does not know to have committed may have.
    pub fn recover(
        stored: &Stored,
        server: NodeId,
        admin_token: TokenHash,
        now: WallTime,
    ) -> Result<Self, RevivalError> {
        let mut state = stored.replay()?;
        state.servers().find(|member| member.id == server).ok_or(RevivalError::NotAMember)?;
        state.head.term = state.head.term.max(stored.hard_state.term);
        state.reincarnate(Some(server), admin_token, now);
        state.edit_member(server, &mut Changes::default(), |member| {
            (member.raft_role, member.mode) = (Some(RaftRole::Voter), Mode::Full)
        });
        Ok(Self::of(state, server))
    }

    /// Rotates the cluster key, which the old servers had, and gives the server's first write.
    pub fn finish(&mut self, cipher: &mut impl Cipher, holder: Holder) -> Result<Write, Locked> {
        if let Done::Rotated(keyring) = KeyJob::rotation(&self.state).run(cipher, holder).0? {
            self.state.install_keyring(&keyring).expect("it was made for this state");
        }
        Ok(Write::starting_from(&self.state))
    }

    fn of(mut state: State, server: NodeId) -> Self {
        state.assignment_versions = state.members().map(|it| (it.id, state.head.version)).collect();
        Self { state, server }
    }
}

impl State {
    /// The first version of this incarnation, and 0 for a cluster that was never revived.
    pub fn incarnation(&self) -> Version {
        self.head.incarnation
    }

    fn reincarnate(&mut self, survivor: Option<NodeId>, admin_token: TokenHash, now: WallTime) {
        let millis = now.0.saturating_sub(ORIGIN.0).max(0) as u64;
        let head = &mut self.head;
        let first = (millis * 1000).max(head.version.0.max(head.last_epoch) + LEAST_LEAP);
        (head.version, head.incarnation, head.last_epoch) = (Version(first), Version(first), first);
        head.last_node = (millis / 1000).max(head.last_node + LEAST_LEAP_OF_NODES);
        (head.term, head.wall, head.journal_floor) = (head.term + 1, now, head.version);
        self.revise_directory();
        // A token may have been used since, and an erasure done and its directory taken again.
        (self.join_tokens, self.journal, self.volumes.erasures) = Default::default();
        self.add_admin_token(admin_token, &format!("admin-{first}"));

        let bounded = self.members().filter_map(|member| match member.live_lease()?.longest {
            Length::Bounded(longest) => Some(longest),
            Length::Unbounded => None,
        });
        let longest = bounded.fold(self.settings().lease, Duration::max);
        self.head.no_lease_before = self.head.time + with_drift(longest + KILL_MARGIN);

        let changes = &mut Changes::default();
        // What a census had found nowhere may have been started since.
        for record in self.unclaimed() {
            let id = self.workload(&record.name).expect("it was just listed").id;
            self.edit_monitor(id, changes, |it| {
                it.unclaimed.iter_mut().for_each(|it| it.absent = false)
            });
        }
        let members = self.members().map(|it| (it.id, it.lease, it.roles.server));
        for (node, lease, is_server) in members.collect::<Vec<_>>() {
            // Its keeper may hold a later lease than the one that is known.
            let (id, expired_at) = (LeaseId(first), Some(self.head.time));
            let lease = lease.map(|lease| Lease { id, expired_at, ..lease });
            self.edit_member(node, changes, |it| (it.lease, it.maintenance) = (lease, None));
            self.end_errands_on(node, changes);
            self.edit_placements_on(node, changes, |instance, placement| {
                if placement.is_reserved() {
                    instance.end(placement.epoch);
                } else if placement.is_fenced() {
                    instance.revoke(placement.epoch);
                }
            });
            if is_server && Some(node) != survivor {
                self.remove_member(node, changes);
            }
        }
        self.follow_routing(0, changes);
    }
}
