//! The query and the envelope that every list shares.

use std::ops::RangeInclusive;

use berth_core::model::Name;
use berth_core::state::{MAX_PAGE, SHARDS, State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) const SHARD_PATTERN: &str = r"^\s*\+?[0-9]+\s*(-\s*\+?[0-9]+\s*)?$";

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListQuery {
    pub namespace: Option<Name>,
    /// Tests that must all hold, such as `zone=a,tier!=db,gpu,!spare`.
    pub label: Option<String>,
    /// The shards to list, as `N` or `A-B`.
    #[schemars(pattern(SHARD_PATTERN))]
    pub shard: Option<String>,
    /// Only the list of volumes takes a source.
    #[schemars(skip)]
    pub source: Option<String>,
    /// The `next` of the page before.
    pub after: Option<u64>,
    #[schemars(range(min = 1, max = MAX_PAGE))]
    pub limit: Option<usize>,
    /// One server answers alone: it needs no quorum, and may be behind.
    pub stale: bool,
}

/// The query of a list that has no pages.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NamespaceQuery {
    pub namespace: Option<Name>,
    /// One server answers alone: it needs no quorum, and may be behind.
    pub stale: bool,
}

impl NamespaceQuery {
    pub fn covers(&self, namespace: Option<&Name>) -> bool {
        self.namespace.is_none() || self.namespace.as_ref() == namespace
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}List")]
pub struct List<T> {
    pub items: Vec<T>,
    /// The `after` of the next page. `None` on the last page.
    pub next: Option<u64>,
    /// The version that was listed. A watch from the first page's version misses nothing.
    pub version: u64,
}

impl<T> List<T> {
    /// Makes a list that has no pages.
    pub fn whole(state: &State, items: Vec<T>) -> Self {
        Self { items, next: None, version: state.version().0 }
    }
}

/// Reads `N` or `A-B`.
pub fn parse_shards(text: &str) -> Result<RangeInclusive<u16>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let number = |text: &str| text.trim().parse().ok().filter(|&shard: &u16| shard < SHARDS);
    let range = number(first).zip(number(last)).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or_else(|| {
        format!("`shard` is a number from 0 to {}, or a rising range such as 0-8191", SHARDS - 1)
    })
}
