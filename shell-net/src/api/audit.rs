//! The audit trail, a page at a time.

use axum::Json;
use berth_core::access::AuditRecord;
use berth_core::catalog::MAX_PAGE;
use berth_core::name::Name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::caller::Caller;
use super::extract::Params;
use super::list::{self, List, NamespaceQuery};
use super::{ApiError, format_time};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Deed {
    /// Of the change, and so the same at every server.
    pub version: u64,
    #[schemars(extend("format" = "date-time"))]
    pub at: String,
    /// An API token's name, or `join-token:ID`.
    pub actor: String,
    pub action: String,
    pub namespace: Option<Name>,
    pub object: String,
    /// `ok`, or a refusal's code.
    pub outcome: String,
}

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
    let mut records = state.audit().filter(wanted).map(Deed::new);
    let items: Vec<_> = records.by_ref().take(list::limit(limit)?).collect();
    let next = records.next().and(items.last()).map(|last| last.version);
    Ok(Json(List { items, next, version: state.version().0 }))
}

impl Deed {
    fn new(record: &AuditRecord) -> Self {
        let AuditRecord { version, at, actor, action, namespace, object, outcome } = record.clone();
        Self { version: version.0, at: format_time(at), actor, action, namespace, object, outcome }
    }
}
