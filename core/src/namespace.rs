//! Namespaces and their quotas. A namespace needs no creating: it exists while it has a quota or
//! anything in it. A quota is weighed when a spec is written, and refuses only growth.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use crate::catalog::Subject;
use crate::name::{FullName, Name};
use crate::placement::{ByteCount, MilliCpu, thousandths};
use crate::state::{Changes, Outcome, Refusal, RefusalKind, State, recount};
use crate::workload::Spec;

/// Entries in one namespace's quota.
const MAX_QUOTA_ENTRIES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum QuotaKind {
    /// In thousandths of a core.
    Cpu,
    Memory,
    /// In thousandths of a device.
    Gpus,
    Workloads,
    Volumes,
    /// Bytes of the pools of this name.
    Pool(Name),
    Addresses,
}

/// A kind that is missing has no limit.
pub type Quota = BTreeMap<QuotaKind, u64>;
/// What the specs of workloads and reservations call for, running or not, and what volumes take.
pub type Usage = BTreeMap<QuotaKind, u128>;

#[derive(
    Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum NamespaceRefusal {
    #[error("there is no namespace {0}: `berth namespace list` lists them")]
    NamespaceNotFound(Name),
    #[error("the namespace {0} still has workloads, reservations or volumes: delete them first")]
    NamespaceNotEmpty(Name),
    #[error(
        "this would take the namespace {namespace} to {} of {kind}, past its quota of {}: ask for \
         less, or raise the quota", kind.amount(*wanted), kind.amount((*limit).into())
    )]
    QuotaExceeded { namespace: Name, kind: QuotaKind, limit: u64, wanted: u128 },
    #[error("{workload} must set `{kind}`, because its namespace has a quota on that")]
    UncappedUnderQuota { workload: FullName, kind: QuotaKind },
    #[error("a quota may have {MAX_QUOTA_ENTRIES} entries")]
    QuotaTooLarge,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum NamespaceCommand {
    /// Sets these limits, removes those that are `None`, and keeps the rest.
    Put(Name, BTreeMap<QuotaKind, Option<u64>>),
    Delete(Name),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Namespaces {
    pub quotas: OrdMap<Name, Arc<Quota>>,
    usage: OrdMap<Name, Usage>,
}

impl QuotaKind {
    /// An amount of this kind, for people.
    pub fn amount(&self, amount: u128) -> String {
        let clamped = u64::try_from(amount).unwrap_or(u64::MAX);
        match self {
            Self::Cpu => MilliCpu(clamped).to_string(),
            Self::Memory | Self::Pool(_) => ByteCount(clamped).to_string(),
            Self::Gpus => thousandths(amount),
            Self::Workloads | Self::Volumes | Self::Addresses => amount.to_string(),
        }
    }
}

impl fmt::Display for QuotaKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Memory => f.write_str("memory"),
            Self::Gpus => f.write_str("gpus"),
            Self::Workloads => f.write_str("workloads"),
            Self::Volumes => f.write_str("volumes"),
            Self::Addresses => f.write_str("addresses"),
            Self::Pool(name) => write!(f, "pool {name}"),
        }
    }
}

impl NamespaceRefusal {
    pub(crate) fn kind(&self) -> RefusalKind {
        match self {
            Self::NamespaceNotFound(_) => RefusalKind::NotFound,
            Self::NamespaceNotEmpty(_)
            | Self::QuotaExceeded { .. }
            | Self::UncappedUnderQuota { .. } => RefusalKind::Conflict,
            Self::QuotaTooLarge => RefusalKind::Invalid,
        }
    }
}

impl Spec {
    pub(crate) fn usage(&self) -> impl Iterator<Item = (QuotaKind, u128)> + use<> {
        let (template, replicas) = (&self.template, u128::from(self.topology.target()));
        let each = [
            (QuotaKind::Cpu, template.demand.cpu.0),
            (QuotaKind::Memory, template.demand.memory.0),
            (QuotaKind::Gpus, template.gpu.as_ref().map_or(0, |gpu| gpu.thousandths.into())),
        ];
        let (standby, nodes) =
            (template.standby_demand(), (self.nodes.len() + self.drp_nodes.len()) as u128);
        let all = each.into_iter().zip([standby.cpu.0, standby.memory.0, 0]).map(
            move |((kind, amount), standby)| {
                (kind, u128::from(amount) * replicas + u128::from(standby) * nodes)
            },
        );
        let leases = self.routes.values().filter(|route| route.ip.is_some()).count();
        all.chain([
            (QuotaKind::Workloads, 1),
            (QuotaKind::Addresses, (template.addresses().count() + leases) as u128),
        ])
    }
}

impl State {
    /// In the order of their names.
    pub fn namespaces(&self) -> impl Iterator<Item = &Name> {
        let names = self.namespaces.quotas.keys().chain(self.namespaces.usage.keys());
        names.collect::<std::collections::BTreeSet<_>>().into_iter()
    }

    /// `None` unless the namespace has been declared.
    pub fn quota(&self, namespace: &Name) -> Option<&Quota> {
        self.namespaces.quotas.get(namespace).map(Arc::as_ref)
    }

    pub fn usage(&self, namespace: &Name) -> Usage {
        self.namespaces.usage.get(namespace).cloned().unwrap_or_default()
    }

    pub(crate) fn add_usage(
        &mut self,
        namespace: &Name,
        amounts: impl Iterator<Item = (QuotaKind, u128)>,
    ) {
        self.edit_usage(namespace, amounts, |used, amount| *used += amount);
    }

    pub(crate) fn remove_usage(
        &mut self,
        namespace: &Name,
        amounts: impl Iterator<Item = (QuotaKind, u128)>,
    ) {
        self.edit_usage(namespace, amounts, |used, amount| *used -= amount);
    }

    /// Checks the usage now against the quota, where it has grown since `before`.
    pub(crate) fn check_quota(
        &self,
        namespace: &Name,
        before: &Usage,
    ) -> Result<(), NamespaceRefusal> {
        let (Some(quota), Some(usage)) =
            (self.quota(namespace), self.namespaces.usage.get(namespace))
        else {
            return Ok(());
        };
        for (kind, &wanted) in
            usage.iter().filter(|&(kind, wanted)| Some(wanted) > before.get(kind))
        {
            if let Some(&limit) = quota.get(kind).filter(|&&limit| wanted > limit.into()) {
                return Err(NamespaceRefusal::QuotaExceeded {
                    namespace: namespace.clone(),
                    kind: kind.clone(),
                    limit,
                    wanted,
                });
            }
        }
        Ok(())
    }

    /// A default amount is only reserved: the instance could take any more, past the quota.
    pub(crate) fn check_capped(
        &self,
        namespace: &Name,
        spec: &Spec,
    ) -> Result<(), NamespaceRefusal> {
        let standbys = spec.template.standby_resources().filter_map(|resource| resource.standby);
        let capped = standbys.fold(spec.template.capped, |all, one| all.both(one.capped));
        let limited =
            |kind: &QuotaKind| self.quota(namespace).is_some_and(|quota| quota.contains_key(kind));
        match [(QuotaKind::Cpu, capped.cpu), (QuotaKind::Memory, capped.memory)]
            .into_iter()
            .find(|(kind, capped)| !capped && limited(kind))
        {
            Some((kind, _)) => Err(NamespaceRefusal::UncappedUnderQuota {
                workload: spec.full_name(namespace),
                kind,
            }),
            None => Ok(()),
        }
    }

    pub(crate) fn execute_namespace(
        &mut self,
        command: &NamespaceCommand,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        let name = match command {
            NamespaceCommand::Put(name, limits) => {
                let quota = self.revised_quota(name, limits)?;
                self.namespaces.quotas.insert(name.clone(), quota.into());
                name
            }
            NamespaceCommand::Delete(name) => {
                if self.namespaces.usage.contains_key(name)
                    || self.queue().any(|queued| queued.group.namespace == *name)
                {
                    return Err(NamespaceRefusal::NamespaceNotEmpty(name.clone()).into());
                }
                self.namespaces
                    .quotas
                    .remove(name)
                    .ok_or_else(|| NamespaceRefusal::NamespaceNotFound(name.clone()))?;
                name
            }
        };
        changes.touch(Subject::Namespace(name.clone()));
        changes.room_freed = true;
        Ok(Outcome::Done)
    }

    fn revised_quota(
        &self,
        name: &Name,
        limits: &BTreeMap<QuotaKind, Option<u64>>,
    ) -> Result<Quota, Refusal> {
        let mut quota = self.quota(name).cloned().unwrap_or_default();
        if limits.len() > MAX_QUOTA_ENTRIES {
            return Err(NamespaceRefusal::QuotaTooLarge.into());
        }
        for (kind, limit) in limits {
            match (kind, limit) {
                (QuotaKind::Pool(pool), Some(_))
                    if !self.pools().any(|(key, _)| key.name == *pool) =>
                {
                    return Err(crate::volume::VolumeRefusal::UnknownPool(pool.clone()).into());
                }
                (_, Some(limit)) => quota.insert(kind.clone(), *limit),
                (_, None) => quota.remove(kind),
            };
        }
        (quota.len() <= MAX_QUOTA_ENTRIES)
            .then_some(quota)
            .ok_or(NamespaceRefusal::QuotaTooLarge.into())
    }

    fn edit_usage(
        &mut self,
        namespace: &Name,
        amounts: impl Iterator<Item = (QuotaKind, u128)>,
        edit: impl Fn(&mut u128, u128),
    ) {
        recount(&mut self.namespaces.usage, namespace.clone(), |usage| {
            amounts.for_each(|(kind, amount)| edit(usage.entry(kind).or_default(), amount));
            usage.retain(|_, used| *used > 0);
        });
    }
}
