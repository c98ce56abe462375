//! A walk through a document as JSON, on which each value knows its place.

use serde_json::Value;

use crate::place::Place;

#[derive(Clone)]
pub(crate) struct Field<'a> {
    pub value: &'a Value,
    pub place: Place,
}

impl<'a> Field<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self { value, place: Place::ROOT }
    }

    pub fn get(&self, key: &str) -> Option<Self> {
        Some(Self { value: self.value.get(key)?, place: self.place.key(key) })
    }

    pub fn at(&self, keys: &[&str]) -> Option<Self> {
        keys.iter().try_fold(self.clone(), |table, key| table.get(key))
    }

    /// What is not a table has none.
    pub fn entries(&self) -> impl Iterator<Item = (&'a str, Self)> {
        let entries = self.value.as_object().into_iter().flatten();
        entries.map(|(key, value)| (key.as_str(), Self { value, place: self.place.key(key) }))
    }

    /// What is not a list has none.
    pub fn items(&self) -> impl Iterator<Item = Self> {
        let items = self.value.as_array().into_iter().flatten().enumerate();
        items.map(|(index, value)| Self { value, place: self.place.index(index) })
    }
}
