//! What every list shares: its query and its envelope. Pages go by id, so nothing that stays is
//! skipped or repeated, whatever comes and goes between two of them.

use std::ops::RangeInclusive;

use berth_core::catalog::{DEFAULT_PAGE, Filter, MAX_LABELS, MAX_PAGE, Page, Paged, SHARDS};
use berth_core::name::Name;
use berth_core::state::State;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ApiError;
use super::answer::Encoded;
use super::caller::{Caller, off_thread};

pub(super) const SHARD_PATTERN: &str = r"^\s*\+?[0-9]+\s*(-\s*\+?[0-9]+\s*)?$";

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListQuery {
    pub namespace: Option<Name>,
    /// Tests that must all hold, such as `zone=a,tier!=db,gpu,!spare`.
    pub label: Option<String>,
    /// `N` or `A-B`.
    #[schemars(pattern(SHARD_PATTERN))]
    pub shard: Option<String>,
    /// Only for volumes.
    #[schemars(skip)]
    pub source: Option<String>,
    /// The `next` of the page before.
    pub after: Option<u64>,
    #[schemars(range(min = 1, max = MAX_PAGE))]
    pub limit: Option<usize>,
    /// One server answers alone: it needs no quorum, and may be behind.
    pub stale: bool,
}

/// For a list that has no pages.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NamespaceQuery {
    pub namespace: Option<Name>,
    /// One server answers alone: it needs no quorum, and may be behind.
    pub stale: bool,
}

impl NamespaceQuery {
    pub(super) fn covers(&self, namespace: Option<&Name>) -> bool {
        self.namespace.is_none() || self.namespace.as_ref() == namespace
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}List")]
pub struct List<T> {
    pub items: Vec<T>,
    /// `None` on the last page.
    pub next: Option<u64>,
    /// A watch from the first page's version misses nothing.
    pub version: u64,
}

impl<T> List<T> {
    /// For a list that has no pages.
    pub(super) fn whole(state: &State, items: Vec<T>) -> Self {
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

/// Answers with one page: `find` is such as [`State::list_nodes`], and `describe` makes an item.
pub(super) async fn answer<Record: 'static, T: Serialize + 'static>(
    caller: &Caller,
    query: &ListQuery,
    find: impl for<'a> FnOnce(&'a State, &Filter, Page) -> Paged<'a, Record> + Send + 'static,
    describe: impl Fn(&State, &Record) -> T + Send + 'static,
) -> Result<Encoded<List<T>>, ApiError> {
    if query.source.is_some() {
        return Err(ApiError::invalid_query("only volumes have a `source`"));
    }
    let limit = limit(query.limit)?;
    let filter = filter(&query.namespace, &query.label, &query.shard)?;
    let (page, state) = (Page { after: query.after, limit }, caller.read(query.stale).await?);
    off_thread(move || {
        let Paged { items, next } = find(&state, &filter, page);
        let items = items.into_iter().map(|record| describe(&state, record)).collect();
        Ok(Encoded::new(List { items, next, version: state.version().0 }))
    })
    .await
}

pub(super) fn limit(given: Option<usize>) -> Result<usize, ApiError> {
    let limit = Some(given.unwrap_or(DEFAULT_PAGE)).filter(|limit| (1..=MAX_PAGE).contains(limit));
    limit.ok_or_else(|| {
        ApiError::invalid_query(format!("`limit` is from 1 to {MAX_PAGE}: ask again for more"))
    })
}

pub(super) fn filter(
    namespace: &Option<Name>,
    label: &Option<String>,
    shard: &Option<String>,
) -> Result<Filter, ApiError> {
    let tests = label.iter().filter(|text| !text.is_empty()).flat_map(|text| text.split(','));
    if tests.clone().count() > MAX_LABELS {
        return Err(ApiError::invalid_query(format!(
            "`label` may have {MAX_LABELS} tests at most"
        )));
    }
    let labels = tests.map(|test| test.trim().parse()).collect::<Result<_, _>>();
    Ok(Filter {
        namespace: namespace.clone(),
        labels: labels.map_err(|error| ApiError::invalid_query(format!("in `label`, {error}")))?,
        shards: shard.as_deref().map(parse_shards).transpose().map_err(ApiError::invalid_query)?,
    })
}
