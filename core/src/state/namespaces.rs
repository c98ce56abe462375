//! Each namespace's quota, and what its specs and volumes use of it.

use std::sync::Arc;

use imbl::OrdMap;

use super::recount;
use crate::model::refusal::NamespaceRefusal;
use crate::model::{Name, Quota, QuotaKind, Usage};

#[derive(Clone, Debug, Default)]
pub struct Namespaces {
    quotas: OrdMap<Name, Arc<Quota>>,
    usage: OrdMap<Name, Usage>,
}

impl Namespaces {
    /// The namespaces that have a quota or use anything, in the order of their names.
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        let names = self.quotas.keys().chain(self.usage.keys());
        names.collect::<std::collections::BTreeSet<_>>().into_iter()
    }

    /// The namespace's quota, or `None` if it has never been given one.
    pub fn quota(&self, namespace: &Name) -> Option<&Quota> {
        self.quotas.get(namespace).map(Arc::as_ref)
    }

    pub fn usage(&self, namespace: &Name) -> Usage {
        self.usage.get(namespace).cloned().unwrap_or_default()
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

    /// Refuses any kind of usage that has grown since `before` and is now past the quota.
    pub(crate) fn check_quota(
        &self,
        namespace: &Name,
        before: &Usage,
    ) -> Result<(), NamespaceRefusal> {
        let (Some(quota), Some(usage)) = (self.quota(namespace), self.usage.get(namespace)) else {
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

    fn edit_usage(
        &mut self,
        namespace: &Name,
        amounts: impl Iterator<Item = (QuotaKind, u128)>,
        edit: impl Fn(&mut u128, u128),
    ) {
        recount(&mut self.usage, namespace.clone(), |usage| {
            amounts.for_each(|(kind, amount)| edit(usage.entry(kind).or_default(), amount));
            usage.retain(|_, used| *used > 0);
        });
    }

    pub(crate) fn quotas(&self) -> impl Iterator<Item = (&Name, &Arc<Quota>)> {
        self.quotas.iter()
    }

    pub(crate) fn is_used(&self, namespace: &Name) -> bool {
        self.usage.contains_key(namespace)
    }

    pub(crate) fn set_quota(&mut self, namespace: Name, quota: Arc<Quota>) {
        self.quotas.insert(namespace, quota);
    }

    pub(crate) fn remove_quota(&mut self, namespace: &Name) -> Option<Arc<Quota>> {
        self.quotas.remove(namespace)
    }
}
