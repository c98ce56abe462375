//! Pages and filters, which every list shares. Pages go by id, so nothing that stays is skipped or
//! repeated, whatever comes and goes between two of them.

use berth_api::error::ApiError;
use berth_api::list::{List, ListQuery, parse_shards};
use berth_core::model::{MAX_LABELS, Name};
use berth_core::state::{DEFAULT_PAGE, Filter, MAX_PAGE, Page, Paged, State};
use serde::Serialize;

use super::answer::Encoded;
use super::caller::Caller;

/// Answers with one page. `find` lists the records of one table, such as the members, and
/// `describe` makes an item of each.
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
    caller
        .share
        .off_thread(move || {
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
