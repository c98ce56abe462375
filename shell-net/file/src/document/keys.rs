//! Between a key, which may be left out, and a spec's field, which has a default.

use serde::Serialize;
use serde_json::Value;

/// Overwrites `field` if the key is given.
pub(super) fn set<T>(field: &mut T, key: Option<impl Into<T>>) {
    if let Some(value) = key {
        *field = value.into();
    }
}

/// The key for a field, left out where the field is at its default.
pub(super) fn unless<T: Clone + PartialEq, K: From<T>>(field: &T, default: &T) -> Option<K> {
    (field != default).then(|| field.clone().into())
}

/// The key for a field, left out where the field is empty, zero or false.
pub(super) fn filled<T: Clone + Default + PartialEq, K: From<T>>(field: &T) -> Option<K> {
    unless(field, &T::default())
}

/// The key for a list, left out where the list is empty.
pub(super) fn listed<K>(items: impl Iterator<Item = K>) -> Option<Vec<K>> {
    Some(Vec::from_iter(items)).filter(|items| !items.is_empty())
}

/// Without the keys that are left out.
pub(crate) fn to_json(table: &impl Serialize) -> Value {
    let mut json = serde_json::to_value(table).expect("every key of a document is text");
    drop_nulls(&mut json);
    json
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(table) => {
            table.retain(|_, value| !value.is_null());
            table.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
