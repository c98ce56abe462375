//! What each node has installed of its routes, and the grants that wait for that before they stop.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Routing, Versions};
use crate::model::{ClusterTime, Epoch, FullName, NodeId, Version, cut};
use crate::state::Member;

/// How long a proxy waits for the requests that a withdrawn instance is still answering.
pub const DRAIN_TIME: Duration = Duration::from_secs(10);
/// How long a stop waits for an ingress node that has its lease and says nothing.
pub const WITHDRAWAL_TIME: Duration = Duration::from_secs(15);
/// The most failures that one receipt lists. If it has this many, any route may have failed.
pub(crate) const MAX_FAILURES: usize = 256;

/// A node's word that it routes by this version of its table, or a later one, and has let the requests
/// of earlier ones finish.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Installed {
    pub version: Version,
    /// The workloads of which some route does not work on the node, each with the cause.
    pub failures: BTreeMap<FullName, String>,
    /// Whether the node could join the overlay, or `None` while that is off.
    pub overlay: Option<Result<(), String>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Receipt {
    /// Each receipt must follow the one that is recorded, so that a late one changes nothing.
    pub serial: u64,
    pub installed: Installed,
}

/// Grants that have left one service, and that may not stop until every ingress node knows or the
/// deadline has passed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Withdrawal {
    pub(crate) grants: BTreeSet<(NodeId, Epoch)>,
    pub(crate) shard: u8,
    pub(crate) versions: Versions,
    pub(crate) deadline: ClusterTime,
    /// The readers of a zone that must know too, each with the version that it must have.
    pub(crate) readers: Vec<(NodeId, Version)>,
}

impl Installed {
    pub(crate) fn bounded(mut self) -> Self {
        self.failures = self
            .failures
            .into_iter()
            .take(MAX_FAILURES)
            .map(|(name, cause)| (name, cut(&cause)))
            .collect();
        self.overlay = self.overlay.map(|result| result.map_err(|cause| cut(&cause)));
        self
    }

    pub(crate) fn has_failed(&self) -> bool {
        !self.failures.is_empty() || matches!(self.overlay, Some(Err(_)))
    }
}

impl Routing {
    pub fn installed(&self, node: NodeId) -> Option<&Installed> {
        Some(&self.receipt(node)?.installed)
    }

    pub(crate) fn receipt(&self, node: NodeId) -> Option<&Arc<Receipt>> {
        self.receipts.get(&node)
    }

    pub(crate) fn next_withdrawal_end(&self) -> Option<ClusterTime> {
        self.withdrawals.front().map(|oldest| oldest.deadline)
    }

    pub(crate) fn has_installed(&self, member: &Member, shard: u8, versions: Versions) -> bool {
        self.installed(member.id).map_or(Version(0), |it| it.version)
            >= self.version_for(member, shard, versions)
    }

    pub(crate) fn put_receipt(&mut self, node: NodeId, receipt: Arc<Receipt>) {
        self.receipts.insert(node, receipt);
    }

    pub(crate) fn remove_receipt(&mut self, node: NodeId) {
        self.receipts.remove(&node);
    }

    /// The withdrawals that are under way, oldest first.
    pub(crate) fn withdrawals(&self) -> impl Iterator<Item = &Withdrawal> {
        self.withdrawals.iter()
    }

    /// Adds a withdrawal. A grant that is also in an earlier one of the same shard now waits for
    /// the new one alone. The two may concern different nodes, if one is of names and the other of
    /// routes, so the new one then takes on all that the earlier one waited for.
    pub(crate) fn add_withdrawal(&mut self, mut new: Withdrawal) {
        for earlier in self.withdrawals.iter_mut().filter(|earlier| earlier.shard == new.shard) {
            let has_names = !(earlier.readers.is_empty() && new.readers.is_empty());
            if has_names && !earlier.grants.is_disjoint(&new.grants) {
                new.versions = std::array::from_fn(|at| new.versions[at].max(earlier.versions[at]));
                let readers = earlier.readers.iter().chain(&new.readers).copied();
                new.readers = Vec::from_iter(BTreeMap::from_iter(readers));
            }
            earlier.grants.retain(|grant| !new.grants.contains(grant));
        }
        self.withdrawals.push_back(new);
    }

    pub(crate) fn keep_withdrawals(&mut self, kept: Vec<Withdrawal>) {
        self.withdrawals = kept.into();
    }
}
