//! Places in a document, and the errors that have one. A place is the same in every syntax.

use std::fmt;

use serde::Serialize;

/// How much of a key or a value an error repeats.
pub(crate) const MAX_QUOTED_CHARS: usize = 64;

/// What is wrong with a document, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct InvalidDocument {
    pub(crate) place: Place,
    /// The fault is in the last key of the place, and not in its value.
    pub(crate) in_key: bool,
    pub(crate) cause: String,
}

/// The way from the top of a document to one of its values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Place(pub Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Key(String),
    Index(usize),
}

pub(crate) type Read<T> = Result<T, InvalidDocument>;

impl Place {
    pub const ROOT: Self = Self(Vec::new());

    pub fn key(&self, key: &str) -> Self {
        self.then(Step::Key(key.to_owned()))
    }

    pub fn index(&self, index: usize) -> Self {
        self.then(Step::Index(index))
    }

    pub fn refuse(&self, cause: impl ToString) -> InvalidDocument {
        InvalidDocument { place: self.clone(), in_key: false, cause: cause.to_string() }
    }

    pub fn refuse_key(&self, cause: impl ToString) -> InvalidDocument {
        InvalidDocument { in_key: true, ..self.refuse(cause) }
    }

    pub fn require<T>(&self, key: &str, value: Option<T>) -> Read<T> {
        value.ok_or_else(|| self.refuse(missing(key)))
    }

    pub fn forbid<T>(&self, key: &str, value: &Option<T>, cause: &str) -> Read<()> {
        value.as_ref().map_or(Ok(()), |_| Err(self.key(key).refuse_key(cause)))
    }

    /// Refuses whichever field of the struct `keys` is given.
    pub fn forbid_all(&self, keys: &impl Serialize, cause: &str) -> Read<()> {
        let keys = serde_json::to_value(keys).expect("every key of a document is text");
        let given = keys.as_object().into_iter().flatten().find(|(_, value)| !value.is_null());
        given.map_or(Ok(()), |(key, _)| Err(self.key(key).refuse_key(cause)))
    }

    /// The place of the key that is marked as given, if one is. Two are refused.
    pub fn one_of(&self, keys: &[(&str, bool)]) -> Read<Option<Self>> {
        let mut given = keys.iter().filter(|(_, given)| *given).map(|(key, _)| key);
        match (given.next(), given.next()) {
            (Some(first), Some(second)) => {
                let cause = format!("give `{first}` or `{second}`, and not both");
                Err(self.key(second).refuse_key(cause))
            }
            (only, _) => Ok(only.map(|key| self.key(key))),
        }
    }

    /// Converts each item of the list that is here.
    pub fn each<T, U>(
        &self,
        items: Option<Vec<T>>,
        convert: impl Fn(T, &Self) -> Read<U>,
    ) -> Read<Vec<U>> {
        let items = items.into_iter().flatten().enumerate();
        items.map(|(index, item)| convert(item, &self.index(index))).collect()
    }

    fn then(&self, step: Step) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }
}

pub(crate) fn missing(key: &str) -> String {
    format!("`{key}` is missing")
}

impl fmt::Display for InvalidDocument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, step) in self.place.0.iter().enumerate() {
            match step {
                Step::Key(key) => {
                    let key: String = key.chars().take(MAX_QUOTED_CHARS).collect();
                    write!(f, "{}{}", if depth == 0 { "" } else { "." }, key.escape_debug())?;
                }
                Step::Index(index) => write!(f, "[{index}]")?,
            }
        }
        write!(f, "{}{}", if self.place.0.is_empty() { "" } else { ": " }, self.cause)
    }
}
