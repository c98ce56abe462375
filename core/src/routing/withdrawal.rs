//! What each node has installed, and the wait for that before an instance may be stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::route_shard;
use super::shards::Versions;
use crate::agent::cut;
use crate::membership::{Member, NodeId};
use crate::monitor::Epoch;
use crate::name::FullName;
use crate::state::{Changes, Refusal, State, Version};
use crate::time::ClusterTime;

/// How long a proxy waits for the requests that a withdrawn instance is still answering.
pub const DRAIN_TIME: Duration = Duration::from_secs(10);
/// How long a stop waits for an ingress node that has its lease and says nothing.
pub const WITHDRAWAL_TIME: Duration = Duration::from_secs(15);
/// In one report. With this many, any route may have failed.
const MAX_FAILURES: usize = 256;

/// A node's word that it routes by this version of its table, or a later one, and has let the requests
/// of earlier ones finish.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Installed {
    pub version: Version,
    /// The workloads of which some route does not work here.
    pub failures: BTreeMap<FullName, String>,
    /// `None` while the overlay is off.
    pub overlay: Option<Result<(), String>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Receipt {
    /// Each must follow the one that is recorded, so a late one changes nothing.
    pub serial: u64,
    pub installed: Installed,
}

/// Grants that have left one service.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Withdrawal {
    grants: BTreeSet<(NodeId, Epoch)>,
    shard: u8,
    versions: Versions,
    deadline: ClusterTime,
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

impl State {
    pub fn installed(&self, node: NodeId) -> Option<&Installed> {
        Some(&self.receipt(node)?.installed)
    }

    /// The ready ingress nodes that do not yet route as the workload's service says, each with why, if
    /// it has tried.
    pub fn not_installed_on(&self, workload: &FullName) -> Vec<(NodeId, Option<&str>)> {
        let shard = route_shard(workload);
        let service = self.routing.shards.get(&shard).and_then(|it| it.services.get(workload));
        let Some(&(versions, _)) = service else { return Vec::new() };
        let lagging = self.ready_ingress().filter_map(|member| {
            let failures = self.installed(member.id).map(|it| &it.failures);
            let many = failures
                .filter(|all| all.len() >= MAX_FAILURES)
                .map(|_| "many of its routes have failed");
            let failure = failures.and_then(|all| all.get(workload)).map(String::as_str).or(many);
            (failure.is_some() || !self.has_installed(member, shard, versions))
                .then_some((member.id, failure))
        });
        lagging.collect()
    }

    pub(crate) fn receipt(&self, node: NodeId) -> Option<&Arc<Receipt>> {
        self.routing.receipts.get(&node)
    }

    pub(crate) fn next_withdrawal_end(&self) -> Option<ClusterTime> {
        self.routing.withdrawals.front().map(|oldest| oldest.deadline)
    }

    pub(crate) fn take_receipt(
        &mut self,
        node: NodeId,
        new: &Arc<Receipt>,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        let old = self.receipt(node).cloned().unwrap_or_default();
        Refusal::unless(self.member(node).is_some_and(|member| !member.removed))?;
        Refusal::unless(old.serial.checked_add(1) == Some(new.serial))?;
        Refusal::unless(
            (old.installed.version..=self.head.version).contains(&new.installed.version),
        )?;
        Refusal::unless(new.installed == new.installed.clone().bounded())?;
        self.routing_mut().receipts.insert(node, new.clone());
        changes.told.push(node);
        Ok(())
    }

    pub(super) fn withdraw(
        &mut self,
        mut grants: BTreeSet<(NodeId, Epoch)>,
        shard: u8,
        versions: Versions,
        changes: &mut Changes,
    ) {
        grants.retain(|&grant| self.set_withdrawing(grant, true, changes));
        if !grants.is_empty() {
            let deadline = self.head.time + WITHDRAWAL_TIME;
            let all = &mut self.routing_mut().withdrawals;
            for earlier in all.iter_mut().filter(|earlier| earlier.shard == shard) {
                earlier.grants.retain(|grant| !grants.contains(grant));
            }
            all.push_back(Withdrawal { grants, shard, versions, deadline });
        }
    }

    pub(super) fn end_withdrawals(&mut self, changes: &mut Changes) {
        let is_over = |it: &Withdrawal| {
            it.deadline <= self.head.time
                || self.ready_ingress().all(|node| self.has_installed(node, it.shard, it.versions))
        };
        if self.routing.withdrawals.iter().any(is_over) {
            let (over, rest): (Vec<_>, Vec<_>) =
                self.routing.withdrawals.iter().cloned().partition(is_over);
            self.routing_mut().withdrawals = rest.into();
            over.iter()
                .flat_map(|it| &it.grants)
                .for_each(|&grant| _ = self.set_withdrawing(grant, false, changes));
        }
    }

    fn ready_ingress(&self) -> impl Iterator<Item = &Member> {
        self.remaining_members().filter(|it| it.roles.ingress && it.live_lease().is_some())
    }

    fn has_installed(&self, member: &Member, shard: u8, versions: Versions) -> bool {
        self.installed(member.id).map_or(Version(0), |it| it.version)
            >= self.version_for(member, shard, versions)
    }

    /// False if the grant has ended.
    fn set_withdrawing(
        &mut self,
        (node, epoch): (NodeId, Epoch),
        withdrawing: bool,
        changes: &mut Changes,
    ) -> bool {
        let Some((key, _)) = self.placement(node, epoch) else { return false };
        self.edit_instance(key, changes, |instance| {
            instance.edit(epoch).orders.withdrawing = withdrawing
        });
        true
    }
}
