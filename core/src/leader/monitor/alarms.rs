//! At most one time for each key, at which the leader is to look at it again.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::ClusterTime;

pub(super) struct Alarms<K> {
    in_order: BTreeSet<(ClusterTime, K)>,
    by_key: BTreeMap<K, ClusterTime>,
}

impl<K: Copy + Ord> Alarms<K> {
    /// Replaces the key's alarm, or with `None` takes it away.
    pub fn set(&mut self, key: K, at: Option<ClusterTime>) {
        if let Some(old) = self.by_key.remove(&key) {
            self.in_order.remove(&(old, key));
        }
        self.in_order.extend(at.map(|at| (at, key)));
        self.by_key.extend(at.map(|at| (key, at)));
    }

    /// The keys whose alarms ring at this time or before.
    pub fn due(&self, time: ClusterTime) -> impl Iterator<Item = K> {
        self.in_order.iter().take_while(move |&&(at, _)| at <= time).map(|&(_, key)| key)
    }

    /// Takes away an alarm that has rung.
    pub fn pop(&mut self, now: ClusterTime) -> Option<K> {
        let key = self.due(now).next()?;
        self.set(key, None);
        Some(key)
    }

    pub fn first(&self) -> Option<ClusterTime> {
        self.in_order.first().map(|&(at, _)| at)
    }
}

impl<K> Default for Alarms<K> {
    fn default() -> Self {
        Self { in_order: BTreeSet::new(), by_key: BTreeMap::new() }
    }
}
