//! Workload files. TOML becomes the JSON document that the API takes, and the server checks that
//! document with the same [`to_group`], so the two cannot disagree.

mod backfill;
mod conduct;
mod container;
mod culprit;
mod diff;
mod field;
mod files;
mod group;
mod health;
mod ocf;
mod placement;
mod port;
mod resource;
mod route;
pub(crate) mod schema;
mod spell;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use berth_core::name::Name;
use berth_core::workload::Group;
use serde_json::{Number, Value};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub use diff::{KeyChange, diff};
pub use field::InvalidDocument;
use field::Step;
pub use group::{to_group, to_spec};
pub use schema::schema;
pub use spell::spell;
use variables::{BadReference, Substitution};
pub use variables::{Variables, is_variable_name};

pub const MAX_FILE_BYTES: usize = 1024 * 1024;
/// Tables and lists within one another.
pub const MAX_NESTING: usize = 16;

/// A file that has passed every check that needs no cluster.
#[derive(Clone, Debug)]
pub struct WorkloadFile {
    pub document: Value,
    pub group: Group,
    /// The workload that comes first in the text. The group has them in the order of their names.
    pub first: Name,
    pub used_variables: BTreeSet<String>,
}

/// What a file is read with.
#[derive(Clone, Copy, Debug)]
pub struct Surroundings<'a> {
    /// A file that names no namespace gets this one, and one that names another is refused.
    pub namespace: Option<&'a Name>,
    /// Without that, a file that names no namespace gets this one.
    pub home: Option<&'a Name>,
    pub variables: &'a Variables,
    /// Where a relative `source` starts.
    pub directory: &'a Path,
}

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot read it: {0}")]
    Unreadable(#[from] io::Error),
    #[error("it is larger than {MAX_FILE_BYTES} bytes: split it")]
    TooLarge,
    #[error(transparent)]
    Invalid(#[from] InvalidFile),
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct InvalidFile {
    pub message: String,
    /// The file's text, in which `span` counts bytes.
    pub text: String,
    pub span: Range<usize>,
}

/// An error that has yet to be given its text.
type Fault = (Range<usize>, String);

pub fn default_namespace() -> Name {
    "default".parse().expect("it is a valid name")
}

impl WorkloadFile {
    pub fn read(source: impl Read, surroundings: Surroundings) -> Result<Self, FileError> {
        let mut bytes = Vec::new();
        if source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_FILE_BYTES {
            return Err(FileError::TooLarge);
        }
        let text = str::from_utf8(&bytes).map_err(|error| {
            let text = String::from_utf8_lossy(&bytes[..error.valid_up_to()]).into_owned();
            let message = "this is not UTF-8 text: save the file as UTF-8".to_owned();
            InvalidFile { message, span: text.len()..text.len(), text }
        })?;
        // A carriage return would otherwise reach a script written as a multi-line string.
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        Self::parse(&text, surroundings)
            .map_err(|(span, message)| InvalidFile { message, text, span }.into())
    }

    fn parse(text: &str, surroundings: Surroundings) -> Result<Self, Fault> {
        let Surroundings { namespace, home, variables, directory } = surroundings;
        let tree = DeTable::parse(text).map_err(|error| syntax_fault(text, &error))?;
        let tree = Spanned::new(0..0, DeValue::Table(tree.into_inner()));
        let mut substitution = Substitution::new(variables);
        let mut fill = |value: &str, span| {
            substitution.apply(value).map_err(|bad| reference_fault(text, span, bad))
        };
        let mut document = to_json(&tree, "", 0, &mut fill)?;
        if let Some(namespace) = namespace.or(home).filter(|_| document.get("namespace").is_none())
        {
            document["namespace"] = namespace.as_str().into();
        }
        let group = files::attach(&mut document, directory)
            .and_then(|()| to_group(&document))
            .map_err(|error| (locate(&tree, &error.path, error.in_key), error.to_string()))?;
        if let Some(asked) = namespace.filter(|&asked| *asked != group.namespace) {
            let span = locate(&tree, &[Step::Key("namespace".to_owned())], false);
            return Err((
                span,
                format!("the file's namespace is not {asked}, which was asked for"),
            ));
        }
        let start = |name: &&Name| {
            let path = ["workload", name.as_str()].map(|key| Step::Key(key.to_owned()));
            locate(&tree, &path, true).start
        };
        let first = group.specs.iter().map(|spec| &spec.name).min_by_key(start);
        let first = first.expect("an empty group is refused").clone();
        Ok(Self { first, document, group, used_variables: substitution.used })
    }
}

impl InvalidFile {
    /// Both count from 1, and the column counts characters.
    pub fn line_and_column(&self) -> (usize, usize) {
        let before = &self.text[..self.text.floor_char_boundary(self.span.start)];
        let column = before.chars().rev().take_while(|&c| c != '\n').count();
        (before.matches('\n').count() + 1, column + 1)
    }
}

/// `key` is the nearest key above the value, for errors. `fill` puts the variables in a text.
fn to_json(
    value: &Spanned<DeValue>,
    key: &str,
    depth: usize,
    fill: &mut impl FnMut(&str, Range<usize>) -> Result<String, Fault>,
) -> Result<Value, Fault> {
    let refuse = |cause: &str| (value.span(), format!("{key:.64}: {cause}"));
    if depth > MAX_NESTING {
        return Err((value.span(), too_deep()));
    }
    match value.get_ref() {
        DeValue::String(text) => fill(text, value.span()).map(Value::String),
        DeValue::Boolean(flag) => Ok((*flag).into()),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .map(Value::from)
            .map_err(|_| refuse("this number is too large")),
        DeValue::Float(number) => (number.as_str().parse().ok().and_then(Number::from_f64))
            .map(Value::Number)
            .ok_or_else(|| refuse("expected a finite number")),
        DeValue::Datetime(_) => Err(refuse("no key takes a date or a time: put it in quotes")),
        DeValue::Array(items) => {
            items.iter().map(|item| to_json(item, key, depth + 1, fill)).collect()
        }
        DeValue::Table(table) => table
            .iter()
            .map(|(key, item)| {
                Ok((key.get_ref().as_ref(), to_json(item, key.get_ref(), depth + 1, fill)?))
            })
            .collect(),
    }
}

/// At the reference itself, unless TOML's escapes hide it within its text.
fn reference_fault(text: &str, value: Range<usize>, bad: BadReference) -> Fault {
    let written = text[value.clone()].match_indices(&bad.reference);
    let start = written.map(|(at, _)| value.start + at).find(|&at| !text[..at].ends_with('$'));
    (start.map_or(value, |start| start..start + bad.reference.len()), bad.cause)
}

fn syntax_fault(text: &str, error: &toml::de::Error) -> Fault {
    let span = error.span().unwrap_or_default();
    // These come with text pasted from a web page, and look right.
    let marked = text.get(span.start..text.ceil_char_boundary(span.end + 1)).unwrap_or_default();
    let value = value_at(text, span.start);
    let message = if error.message().contains("recurs") {
        too_deep()
    } else if marked.contains('\u{a0}') || value.starts_with('\u{a0}') {
        "there is a no-break space here: type a plain one".to_owned()
    } else if marked.contains(['“', '”', '‘', '’']) {
        "there is a curly quote here: type a straight one".to_owned()
    } else if value.starts_with(variables::OPENING) {
        "a variable goes in quotes, even for a number: \"${var.NAME}\"".to_owned()
    } else {
        error.message().to_owned()
    };
    (span, message)
}

/// The text from the start of the value in which the parser stopped.
fn value_at(text: &str, stop: usize) -> &str {
    let before = &text[..text.floor_char_boundary(stop)];
    let start = before.rfind(['=', '[', ',', '\n']).map_or(0, |at| at + 1);
    text[start..].trim_start_matches([' ', '\t'])
}

fn too_deep() -> String {
    format!("tables and lists are nested more than {MAX_NESTING} deep")
}

fn locate(tree: &Spanned<DeValue>, path: &[Step], in_key: bool) -> Range<usize> {
    let (mut key_span, mut value) = (tree.span(), tree);
    for step in path {
        let next = match (step, value.get_ref()) {
            (Step::Key(key), DeValue::Table(table)) => {
                table.get_key_value(key.as_str()).map(|(key, item)| (key.span(), item))
            }
            (Step::Index(index), DeValue::Array(items)) => {
                items.get(*index).map(|item| (item.span(), item))
            }
            _ => None,
        };
        let Some(next) = next else { break };
        (key_span, value) = next;
    }
    if in_key { key_span } else { value.span() }
}
