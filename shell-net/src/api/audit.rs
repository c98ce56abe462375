//! The audit trail, a page at a time.

use axum::Json;
use berth_api::audit::Deed;
use berth_api::error::ApiError;
use berth_api::list::{List, NamespaceQuery};
use berth_core::model::Name;
use berth_core::state::{AuditRecord, MAX_PAGE};
use schemars::JsonSchema;
use serde::Deserialize;

use super::caller::Caller;
use super::extract::Params;
use super::list;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AuditQuery {
    namespace: Option<Name>,
    /// The `next` of the page before.
    after: Option<u64>,
    #[schemars(range(min = 1, max = MAX_PAGE))]
    limit: Option<usize>,
    /// One server answers alone: it needs no quorum, and may be behind.
    stale: bool,
}

pub(super) async fn list(
    caller: Caller,
    Params(AuditQuery { namespace, after, limit, stale }): Params<AuditQuery>,
) -> Result<Json<List<Deed>>, ApiError> {
    let (query, state) = (NamespaceQuery { namespace, stale }, caller.read(stale).await?);
    let wanted =
        |it: &&AuditRecord| Some(it.version.0) > after && query.covers(it.namespace.as_ref());
    let mut records = state.audit.iter().filter(wanted).map(Deed::new);
    let items: Vec<_> = records.by_ref().take(list::limit(limit)?).collect();
    let next = records.next().and(items.last()).map(|last| last.version);
    Ok(Json(List { items, next, version: state.version().0 }))
}
