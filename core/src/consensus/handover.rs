//! A leader whose disk has stopped hands over. It applies only what its own disk has, so it could
//! answer no client and no renewal, while its heartbeats kept every other server from standing.

use std::time::Duration;

use super::Consensus;
use crate::node::{Mark, Outbox};
use crate::time::Instant;

/// How long a leader's disk may stand still while another voter's is ahead of it.
const MAX_DISK_LAG: Duration = Duration::from_millis(400);

#[derive(Clone, Copy)]
pub(super) struct DiskLag {
    persisted: u64,
    since: Instant,
}

impl DiskLag {
    pub fn deadline(self) -> Instant {
        self.since + MAX_DISK_LAG
    }
}

impl Consensus {
    pub(super) fn hand_over_if_disk_lags(&mut self, now: Instant, out: &mut Outbox) {
        let Some(successor) = self.voter_ahead() else {
            self.disk_lag = None;
            return;
        };
        let persisted = self.raw.raft.raft_log.persisted;
        let lag = self.disk_lag.filter(|lag| lag.persisted == persisted);
        self.disk_lag = lag.or(Some(DiskLag { persisted, since: now }));
        if self.disk_lag.take_if(|lag| lag.deadline() <= now).is_some() {
            out.mark(Mark::HandedOverForSlowDisk);
            self.raw.transfer_leader(successor);
        }
    }

    /// Of the voters whose disks have more than this leader's, the best to follow it.
    fn voter_ahead(&self) -> Option<u64> {
        let raft = &self.raw.raft;
        if !self.is_leader() || self.disk.is_idle() {
            return None;
        }
        let voters = raft.prs().conf().voters();
        let ahead = raft.prs().iter().filter(|(id, progress)| {
            voters.contains(**id) && progress.matched > raft.raft_log.persisted
        });
        let rank =
            |(&id, progress): (_, &raft::Progress)| (progress.recent_active, progress.matched, id);
        ahead.map(rank).max().map(|(_, _, id)| id)
    }
}
