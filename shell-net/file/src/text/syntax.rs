//! From TOML's tree to JSON, and from a fault back to its place in the text.

use std::ops::Range;

use serde_json::{Number, Value};
use toml::Spanned;
use toml::de::DeValue;

use super::variables::{self, BadReference};
use crate::place::{Place, Step};

/// Tables and lists within one another.
pub(crate) const MAX_NESTING: usize = 16;

/// An error that has yet to be given its text.
pub(super) type Fault = (Range<usize>, String);

/// `key` is the nearest key above the value, for errors. `fill` puts the variables in a text.
pub(super) fn to_json(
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
pub(super) fn reference_fault(text: &str, value: Range<usize>, bad: BadReference) -> Fault {
    let written = text[value.clone()].match_indices(&bad.reference);
    let start = written.map(|(at, _)| value.start + at).find(|&at| !text[..at].ends_with('$'));
    (start.map_or(value, |start| start..start + bad.reference.len()), bad.cause)
}

pub(super) fn syntax_fault(text: &str, error: &toml::de::Error) -> Fault {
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

pub(super) fn locate(tree: &Spanned<DeValue>, place: &Place, in_key: bool) -> Range<usize> {
    let (mut key_span, mut value) = (tree.span(), tree);
    for step in &place.0 {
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

/// The text from the start of the value in which the parser stopped.
fn value_at(text: &str, stop: usize) -> &str {
    let before = &text[..text.floor_char_boundary(stop)];
    let start = before.rfind(['=', '[', ',', '\n']).map_or(0, |at| at + 1);
    text[start..].trim_start_matches([' ', '\t'])
}

fn too_deep() -> String {
    format!("tables and lists are nested more than {MAX_NESTING} deep")
}
