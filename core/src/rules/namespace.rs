//! Namespaces and their quotas. A namespace needs no creating: it exists while it has a quota or
//! anything in it. A quota is weighed when a spec is written, and refuses only growth.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::volume;
use crate::model::refusal::{NamespaceRefusal, Refusal, VolumeRefusal};
use crate::model::spec::Spec;
use crate::model::{MAX_QUOTA_ENTRIES, Name, Quota, QuotaKind};
use crate::state::{Changes, Outcome, State, Subject};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum NamespaceCommand {
    /// Sets these limits, removes those that are `None`, and keeps the rest.
    Put(Name, BTreeMap<QuotaKind, Option<u64>>),
    Delete(Name),
}

/// Under a quota on CPU or memory, a spec must give that amount. A default amount is no limit, so
/// the instance could use more, past the quota.
pub(super) fn check_capped(
    state: &State,
    namespace: &Name,
    spec: &Spec,
) -> Result<(), NamespaceRefusal> {
    let standbys = spec.template.standby_resources().filter_map(|resource| resource.standby);
    let capped = standbys.fold(spec.template.capped, |all, one| all.both(one.capped));
    let limited = |kind: &QuotaKind| {
        state.namespaces.quota(namespace).is_some_and(|quota| quota.contains_key(kind))
    };
    match [(QuotaKind::Cpu, capped.cpu), (QuotaKind::Memory, capped.memory)]
        .into_iter()
        .find(|(kind, capped)| !capped && limited(kind))
    {
        Some((kind, _)) => {
            Err(NamespaceRefusal::UncappedUnderQuota { workload: spec.full_name(namespace), kind })
        }
        None => Ok(()),
    }
}

pub(super) fn execute(
    state: &mut State,
    command: &NamespaceCommand,
    changes: &mut Changes,
) -> Result<Outcome, Refusal> {
    let name = match command {
        NamespaceCommand::Put(name, limits) => {
            let quota = revised_quota(state, name, limits)?;
            state.namespaces.set_quota(name.clone(), quota.into());
            name
        }
        NamespaceCommand::Delete(name) => {
            if state.namespaces.is_used(name)
                || state.queue.iter().any(|queued| queued.group.namespace == *name)
            {
                return Err(NamespaceRefusal::NamespaceNotEmpty(name.clone()).into());
            }
            state
                .namespaces
                .remove_quota(name)
                .ok_or_else(|| NamespaceRefusal::NamespaceNotFound(name.clone()))?;
            name
        }
    };
    changes.touch(Subject::Namespace(name.clone()));
    changes.room_freed = true;
    Ok(Outcome::Done)
}

fn revised_quota(
    state: &State,
    name: &Name,
    limits: &BTreeMap<QuotaKind, Option<u64>>,
) -> Result<Quota, Refusal> {
    let mut quota = state.namespaces.quota(name).cloned().unwrap_or_default();
    if limits.len() > MAX_QUOTA_ENTRIES {
        return Err(NamespaceRefusal::QuotaTooLarge.into());
    }
    for (kind, limit) in limits {
        match (kind, limit) {
            (QuotaKind::Pool(pool), Some(_))
                if !volume::pools(state).any(|(key, _)| key.name == *pool) =>
            {
                return Err(VolumeRefusal::UnknownPool(pool.clone()).into());
            }
            (_, Some(limit)) => quota.insert(kind.clone(), *limit),
            (_, None) => quota.remove(kind),
        };
    }
    (quota.len() <= MAX_QUOTA_ENTRIES)
        .then_some(quota)
        .ok_or(NamespaceRefusal::QuotaTooLarge.into())
}
