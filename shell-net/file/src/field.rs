//! Reading a document one field at a time. Each field knows its path, so each error has a place.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use berth_core::model::Name;
use serde_json::{Map, Value};
use strum::VariantNames;

use crate::units::parse_duration;

/// How much of a key an error repeats.
const MAX_QUOTED_CHARS: usize = 64;

/// What is wrong with a document, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct InvalidDocument {
    pub(super) path: Vec<Step>,
    /// The fault is in the last key of the path, and not in its value.
    pub(super) in_key: bool,
    pub(super) cause: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Key(String),
    Index(usize),
}

#[derive(Clone)]
pub(super) struct Field<'a> {
    pub value: &'a Value,
    path: Vec<Step>,
}

pub(super) type Read<T> = Result<T, InvalidDocument>;

impl<'a> Field<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self { value, path: Vec::new() }
    }

    pub fn get(&self, key: &str) -> Option<Self> {
        Some(self.child(Step::Key(key.to_owned()), self.value.get(key)?))
    }

    pub fn at(&self, keys: &[&str]) -> Option<Self> {
        keys.iter().try_fold(self.clone(), |table, key| table.get(key))
    }

    pub fn require(&self, key: &str) -> Read<Self> {
        self.get(key).ok_or_else(|| self.refuse(format!("`{key}` is missing")))
    }

    /// Whichever of these keys the table has. Two are refused.
    pub fn one_of<'k>(&self, keys: &[&'k str]) -> Read<Option<(&'k str, Self)>> {
        let mut found = keys.iter().filter_map(|&key| Some((key, self.get(key)?)));
        match (found.next(), found.next()) {
            (Some((first, _)), Some((second, field))) => {
                Err(field.refuse_key(format!("give `{first}` or `{second}`, and not both")))
            }
            (only, _) => Ok(only),
        }
    }

    pub fn forbid(&self, keys: &[&str], cause: &str) -> Read<()> {
        keys.iter().find_map(|key| self.get(key)).map_or(Ok(()), |key| Err(key.refuse_key(cause)))
    }

    /// Overwrites `target` if the table has the key.
    pub fn set<T>(&self, key: &str, target: &mut T, read: impl Fn(&Self) -> Read<T>) -> Read<()> {
        if let Some(field) = self.get(key) {
            *target = read(&field)?;
        }
        Ok(())
    }

    pub fn check_keys(&self, known: &[&str]) -> Read<()> {
        match self.entries()?.find(|(key, _)| !known.contains(key)) {
            Some((key, field)) => Err(field.refuse_key(unknown_key(key, known))),
            None => Ok(()),
        }
    }

    pub fn entries(&self) -> Read<impl Iterator<Item = (&'a str, Self)>> {
        let table: &Map<_, _> = self.value.as_object().ok_or_else(|| self.expected("a table"))?;
        Ok(table
            .iter()
            .map(|(key, value)| (key.as_str(), self.child(Step::Key(key.clone()), value))))
    }

    /// `what` is one of them, and `header` is how one is written.
    pub fn named_tables(&self, what: &str, header: &str) -> Read<Vec<(Name, Self)>> {
        let named = |(name, table): (&str, Self)| {
            if !table.value.is_object() {
                return Err(table.refuse_key(format!("{what} is a table with a name: {header}")));
            }
            Ok((name.parse().map_err(|error| table.refuse_key(error))?, table))
        };
        self.entries()?.map(named).collect()
    }

    pub fn items(&self) -> Read<impl Iterator<Item = Self>> {
        let items = self.value.as_array().ok_or_else(|| self.expected("a list in brackets"))?;
        Ok(items.iter().enumerate().map(|(index, value)| self.child(Step::Index(index), value)))
    }

    pub fn list<T>(&self, read: impl Fn(&Self) -> Read<T>) -> Read<Vec<T>> {
        self.items()?.map(|item| read(&item)).collect()
    }

    pub fn command(&self) -> Read<Vec<String>> {
        if self.value.is_string() {
            return Err(self.refuse(
                "a command is a list of arguments and passes through no shell: write \
                 [\"program\", \"argument\"], or [\"sh\", \"-c\", \"...\"]",
            ));
        }
        self.list(Self::text)
    }

    /// A user's name or number.
    pub fn account(&self) -> Read<String> {
        self.value.as_u64().map_or_else(|| self.text(), |number| Ok(number.to_string()))
    }

    pub fn text(&self) -> Read<String> {
        self.value.as_str().map(str::to_owned).ok_or_else(|| self.expected("text in quotes"))
    }

    pub fn texts(&self) -> Read<BTreeMap<String, String>> {
        self.entries()?.map(|(key, value)| Ok((key.to_owned(), value.text()?))).collect()
    }

    pub fn choice<T: Copy>(&self, words: &[(&str, T)]) -> Read<T> {
        let (spellings, values): (Vec<_>, Vec<_>) = words.iter().copied().unzip();
        let found = spellings.iter().position(|&word| self.value.as_str() == Some(word));
        found.map(|index| values[index]).ok_or_else(|| self.expected_one_of(&spellings))
    }

    pub fn variant<T: FromStr + VariantNames>(&self) -> Read<T> {
        let known = self.value.as_str().and_then(|text| text.parse().ok());
        known.ok_or_else(|| self.expected_one_of(T::VARIANTS))
    }

    pub fn integer(&self) -> Read<i32> {
        let integer = self.unquoted().and_then(|integer| integer.as_i64()?.try_into().ok());
        let (least, most) = (i32::MIN, i32::MAX);
        integer
            .ok_or_else(|| self.refuse(format!("expected a whole number from {least} to {most}")))
    }

    pub fn flag(&self) -> Read<bool> {
        self.unquoted()
            .and_then(|flag| flag.as_bool())
            .ok_or_else(|| self.expected("true or false"))
    }

    pub fn count(&self, most: u32) -> Read<u32> {
        let wanted = format!("a whole number from 0 to {most}");
        let number =
            self.unquoted().filter(Value::is_number).ok_or_else(|| self.expected(&wanted))?;
        let count = number.as_u64().and_then(|count| u32::try_from(count).ok());
        count
            .filter(|&count| count <= most)
            .ok_or_else(|| self.refuse(format!("expected {wanted}, found {number}")))
    }

    pub fn port_number(&self) -> Read<u16> {
        Ok(self.count(u16::MAX.into())? as u16)
    }

    pub fn name<T: FromStr<Err: ToString>>(&self) -> Read<T> {
        self.text()?.parse().map_err(|error| self.refuse(error))
    }

    /// A number reaches `parse` as text, which decides whether it needs a unit.
    pub fn amount<T, E: ToString>(&self, parse: fn(&str) -> Result<T, E>) -> Read<T> {
        let text = self.value.as_number().map_or_else(|| self.text(), |n| Ok(n.to_string()))?;
        parse(&text).map_err(|error| self.refuse(error))
    }

    pub fn duration(&self) -> Read<Duration> {
        self.amount(parse_duration)
    }

    pub fn refuse(&self, cause: impl ToString) -> InvalidDocument {
        InvalidDocument { path: self.path.clone(), in_key: false, cause: cause.to_string() }
    }

    pub fn refuse_key(&self, cause: impl ToString) -> InvalidDocument {
        InvalidDocument { in_key: true, ..self.refuse(cause) }
    }

    fn expected_one_of(&self, words: &[&str]) -> InvalidDocument {
        let (last, others) = words.split_last().expect("there is a choice");
        self.refuse(format!("expected \"{}\" or \"{last}\"", others.join("\", \"")))
    }

    fn expected(&self, wanted: &str) -> InvalidDocument {
        let found = match self.value {
            Value::Null => "null",
            Value::Bool(_) => "a boolean",
            Value::Number(_) => "a number",
            Value::String(text) => &format!("{:?}", format!("{text:.MAX_QUOTED_CHARS$}")),
            Value::Array(_) => "a list",
            Value::Object(_) => "a table",
        };
        self.refuse(format!("expected {wanted}, found {found}"))
    }

    /// A number or a flag may be in quotes, as it is when it comes from a variable.
    fn unquoted(&self) -> Option<Value> {
        match self.value {
            Value::String(text) => {
                let number = text.parse::<i64>().map(Value::from).ok();
                number.or(text.parse::<bool>().map(Value::from).ok())
            }
            Value::Number(_) | Value::Bool(_) => Some(self.value.clone()),
            Value::Null | Value::Array(_) | Value::Object(_) => None,
        }
    }

    fn child(&self, step: Step, value: &'a Value) -> Self {
        Self { value, path: self.path.iter().cloned().chain([step]).collect() }
    }
}

impl fmt::Display for InvalidDocument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, step) in self.path.iter().enumerate() {
            match step {
                Step::Key(key) => {
                    let key: String = key.chars().take(MAX_QUOTED_CHARS).collect();
                    write!(f, "{}{}", if depth == 0 { "" } else { "." }, key.escape_debug())?;
                }
                Step::Index(index) => write!(f, "[{index}]")?,
            }
        }
        write!(f, "{}{}", if self.path.is_empty() { "" } else { ": " }, self.cause)
    }
}

fn unknown_key(key: &str, known: &[&str]) -> String {
    let key = key.chars().take(MAX_QUOTED_CHARS).collect::<String>().to_lowercase();
    let scored = known.iter().map(|known| (strsim::jaro_winkler(&key, known), known));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|(score, _)| *score > 0.75) {
        Some((_, nearest)) => format!("unknown key: did you mean `{nearest}`?"),
        None => format!("unknown key: the keys here are {}", known.join(", ")),
    }
}
