//! Counts that are derived from records. A count of zero is never kept, so that a snapshot rebuilds
//! the same map.

use imbl::OrdMap;

/// Edits a count, and removes it if it becomes zero.
pub(crate) fn recount<K: Ord + Clone, V: Clone + Default + PartialEq>(
    counts: &mut OrdMap<K, V>,
    key: K,
    edit: impl FnOnce(&mut V),
) {
    let mut count = counts.get(&key).cloned().unwrap_or_default();
    edit(&mut count);
    match count == V::default() {
        true => counts.remove(&key),
        false => counts.insert(key, count),
    };
}
