//! The wait, before an instance may be stopped, until every ingress node has ceased to route to it.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::model::refusal::Refusal;
use crate::model::{Epoch, FullName, NodeId};
use crate::rules::monitor;
use crate::state::routing::{
    MAX_FAILURES, Receipt, Versions, WITHDRAWAL_TIME, Withdrawal, route_shard,
};
use crate::state::{Changes, Member, State};

/// The ready ingress nodes that do not yet route as the workload's service says, each with the
/// cause if it has tried and failed.
pub fn not_installed_on<'a>(
    state: &'a State,
    workload: &FullName,
) -> Vec<(NodeId, Option<&'a str>)> {
    let shard = route_shard(workload);
    let Some(versions) = state.routing.service_versions(workload) else { return Vec::new() };
    let lagging = ready_ingress(state).filter_map(|member| {
        let failures = state.routing.installed(member.id).map(|it| &it.failures);
        let many = failures
            .filter(|all| all.len() >= MAX_FAILURES)
            .map(|_| "many of its routes have failed");
        let failure = failures.and_then(|all| all.get(workload)).map(String::as_str).or(many);
        (failure.is_some() || !state.routing.has_installed(member, shard, versions))
            .then_some((member.id, failure))
    });
    lagging.collect()
}

pub(crate) fn take_receipt(
    state: &mut State,
    node: NodeId,
    new: &Arc<Receipt>,
    changes: &mut Changes,
) -> Result<(), Refusal> {
    let old = state.routing.receipt(node).cloned().unwrap_or_default();
    Refusal::unless(state.members.get(node).is_some_and(|member| !member.removed))?;
    Refusal::unless(old.serial.checked_add(1) == Some(new.serial))?;
    Refusal::unless((old.installed.version..=state.head.version).contains(&new.installed.version))?;
    Refusal::unless(new.installed == new.installed.clone().bounded())?;
    state.routing_mut().put_receipt(node, new.clone());
    changes.told.push(node);
    Ok(())
}

pub(super) fn withdraw(
    state: &mut State,
    mut grants: BTreeSet<(NodeId, Epoch)>,
    shard: u8,
    versions: Versions,
    changes: &mut Changes,
) {
    grants.retain(|&grant| set_withdrawing(state, grant, true, changes));
    if !grants.is_empty() {
        let deadline = state.head.time + WITHDRAWAL_TIME;
        state.routing_mut().add_withdrawal(Withdrawal { grants, shard, versions, deadline });
    }
}

pub(super) fn end_withdrawals(state: &mut State, changes: &mut Changes) {
    let is_over = |it: &Withdrawal| {
        it.deadline <= state.head.time
            || ready_ingress(state)
                .all(|node| state.routing.has_installed(node, it.shard, it.versions))
    };
    if state.routing.withdrawals().any(is_over) {
        let (over, rest): (Vec<_>, Vec<_>) =
            state.routing.withdrawals().cloned().partition(is_over);
        state.routing_mut().keep_withdrawals(rest);
        over.iter()
            .flat_map(|it| &it.grants)
            .for_each(|&grant| _ = set_withdrawing(state, grant, false, changes));
    }
}

fn ready_ingress(state: &State) -> impl Iterator<Item = &Member> {
    state.members.remaining().filter(|it| it.roles.ingress && it.live_lease().is_some())
}

/// Sets whether the grant's stop must wait for the proxies. Returns false if the grant has ended.
fn set_withdrawing(
    state: &mut State,
    (node, epoch): (NodeId, Epoch),
    withdrawing: bool,
    changes: &mut Changes,
) -> bool {
    let Some((key, _)) = state.instances.placement(node, epoch) else { return false };
    monitor::edit_instance(state, key, changes, |instance| {
        instance.edit(epoch).orders.withdrawing = withdrawing
    });
    true
}
