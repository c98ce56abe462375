//! Labels, by which users select workloads, nodes and volumes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub const MAX_LABELS: usize = 64;
const MAX_LABEL_BYTES: usize = 253;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum InvalidLabel {
    #[error(
        "{0:?} cannot be a label's key: use 1 to {MAX_LABEL_BYTES} letters, digits and any of - _ . /"
    )]
    Key(String),
    #[error(
        "the label {0} needs a value of at most {MAX_LABEL_BYTES} bytes, with no comma or control character"
    )]
    Value(String),
    #[error("there may be {MAX_LABELS} labels at most")]
    TooMany,
}

/// The characters are limited so that every valid label can be written in a filter such as
/// `zone=a,tier!=db`.
pub(crate) fn check_labels(labels: &Labels) -> Result<(), InvalidLabel> {
    if labels.len() > MAX_LABELS {
        return Err(InvalidLabel::TooMany);
    }
    for (key, value) in labels {
        check_label_key(key)?;
        if value.len() > MAX_LABEL_BYTES || value.contains(|c: char| c == ',' || c.is_control()) {
            return Err(InvalidLabel::Value(key.clone()));
        }
    }
    Ok(())
}

pub(crate) fn check_label_key(key: &str) -> Result<(), InvalidLabel> {
    let valid = (1..=MAX_LABEL_BYTES).contains(&key.len())
        && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    valid
        .then_some(())
        .ok_or_else(|| InvalidLabel::Key(key.chars().take(MAX_LABEL_BYTES).collect()))
}
