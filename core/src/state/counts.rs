//! Counts that are derived from records. None is zero, so a snapshot rebuilds the same map.

use imbl::OrdMap;

/// Edits a count, and keeps none that is zero.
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
