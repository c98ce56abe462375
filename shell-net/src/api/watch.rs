//! Watches: a long poll for what has changed since a version. A watcher that lists, and then
//! applies each batch in turn, holds exactly what passes its filter.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use berth_api::error::ApiError;
use berth_api::hostnames::Hostname;
use berth_api::inventory::ReservedRoom;
use berth_api::ip_leases::IpLease;
use berth_api::namespaces::Namespace;
use berth_api::nodes::Node;
use berth_api::summaries::WorkloadSummary;
use berth_api::volumes::Volume;
use berth_api::watch::{Changed, KINDS, WatchBatch, WatchKind, WatchQuery};
use berth_api::words::word;
use berth_core::model::{Name, Version};
use berth_core::state::{Filter, State, Subject};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::caller::Caller;
use super::extract::Params;
use super::list;
use super::poll::{REBUILD_INTERVAL, deadline};

struct Watcher {
    filter: Filter,
    /// The kinds to watch. If it is empty, every kind is.
    kinds: Vec<WatchKind>,
    limit: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum WatchEvent {
    Put,
    Unmatched,
    Deleted,
}

pub(super) async fn next(
    caller: Caller,
    Params(query): Params<WatchQuery>,
) -> Result<Json<WatchBatch>, ApiError> {
    let (watcher, deadline) = (Arc::new(Watcher::new(&query)?), deadline(query.wait.as_deref())?);
    // This read is not stale, so no list or batch from any server can be ahead of it.
    let mut state = caller.read(false).await?;
    let (now, mut known) = (state.version(), None);
    let mut after = query.version.map_or(now, Version);
    if after > now {
        let message = format!("this cluster is at version {now}, and has never been at {after}");
        return Err(ApiError::invalid("version_unknown", message));
    }
    loop {
        let (watcher, current) = (watcher.clone(), state.clone());
        let before: Option<Arc<State>> = known.take();
        let batch = caller
            .share
            .off_thread(move || watcher.batch(&current, after, before.as_deref()))
            .await?;
        if !batch.changes.is_empty() || Instant::now() >= deadline {
            return Ok(Json(batch));
        }
        after = state.version();
        sleep(REBUILD_INTERVAL).await;
        let next = caller.watch(after, deadline.saturating_duration_since(Instant::now())).await?;
        known = Some(std::mem::replace(&mut state, next));
    }
}

impl Watcher {
    fn new(query: &WatchQuery) -> Result<Self, ApiError> {
        let kinds = query.kind.iter().flat_map(|kinds| kinds.split(','));
        let kinds = kinds.map(|kind| kind.trim().parse()).collect::<Result<_, _>>();
        let unknown = |_| {
            let message = format!("`kind` takes any of {}", KINDS.join(", "));
            ApiError::invalid_query(message)
        };
        Ok(Self {
            filter: list::filter(&query.namespace, &query.label, &query.shard)?,
            kinds: kinds.map_err(unknown)?,
            limit: list::limit(query.limit)?,
        })
    }

    /// Collects the changes since `after`. `known` is the state at that version; without it, the
    /// watcher may have any object that has changed.
    fn batch(
        &self,
        state: &State,
        after: Version,
        known: Option<&State>,
    ) -> Result<WatchBatch, ApiError> {
        let gone = |gone| ApiError::new(StatusCode::GONE, "version_gone", gone);
        let mut changes: Vec<Changed> = Vec::new();
        for (version, subject) in state.changed_since(after).map_err(gone)? {
            // A watch resumes from a whole version, so one is never split.
            let full = changes.last().filter(|_| changes.len() >= self.limit);
            if let Some(last) = full.map(|last| last.version).filter(|&last| last < version.0) {
                return Ok(WatchBatch { changes, version: last });
            }
            let (kind, id, namespace, name) = identify(subject);
            if !self.covers(kind, id, namespace) {
                continue;
            }
            let event = self.event(state, subject);
            // An object that came and went unseen is still news to a watcher with no label filter.
            let filtered = !self.filter.labels.is_empty();
            let unseen =
                filtered && known.is_some_and(|old| self.event(old, subject) != WatchEvent::Put);
            if event == WatchEvent::Put || !unseen {
                changes.push(Changed {
                    version: version.0,
                    event: word(event),
                    kind: word(kind),
                    id,
                    namespace: namespace.map(Name::to_string),
                    name: name.map(Name::to_string).or_else(|| other_name(state, subject)),
                    object: (event == WatchEvent::Put).then(|| object(state, subject)).flatten(),
                });
            }
        }
        Ok(WatchBatch { changes, version: state.version().0 })
    }

    fn covers(&self, kind: WatchKind, id: Option<u64>, namespace: Option<&Name>) -> bool {
        let Filter { labels, shards, .. } = &self.filter;
        (self.kinds.is_empty() || self.kinds.contains(&kind))
            && (id.is_some() || (labels.is_empty() && shards.is_none()))
            && self.filter.covers(id.unwrap_or_default(), namespace)
    }

    fn event(&self, state: &State, subject: &Subject) -> WatchEvent {
        let filter = &self.filter;
        let passes = match subject {
            Subject::Workload(id, _) => state.workloads.get(*id).map(|it| filter.passes(it)),
            Subject::Node(id) => {
                state.members.get(*id).filter(|it| !it.removed).map(|it| filter.passes(it))
            }
            Subject::Volume(id, _) => state.volumes.get(*id).map(|it| filter.passes(it)),
            Subject::Reservation(id, _) => state.reservations.get(*id).map(|it| filter.passes(it)),
            Subject::Queued(id, _) => {
                state.queue.iter().find(|queued| queued.id == *id).map(|queued| {
                    let mut specs = queued.group.specs.iter();
                    specs.any(|spec| filter.labels.iter().all(|test| test.passes(&spec.labels)))
                })
            }
            Subject::Hostname(id, ..) => {
                state.routing.hostname_by_id(*id).map(|it| filter.passes(it))
            }
            Subject::IpLease(id, _) => state.routing.ip_lease(*id).map(|it| filter.passes(it)),
            Subject::Namespace(name) => Namespace::find(state, name).map(|_| true),
        };
        passes.map_or(WatchEvent::Deleted, |passes| {
            if passes { WatchEvent::Put } else { WatchEvent::Unmatched }
        })
    }
}

/// Returns a subject's kind, id, namespace and name.
fn identify(subject: &Subject) -> (WatchKind, Option<u64>, Option<&Name>, Option<&Name>) {
    let (kind, id, name) = match subject {
        Subject::Workload(id, name) => (WatchKind::Workload, id.0, name),
        Subject::Volume(id, name) => (WatchKind::Volume, id.0, name),
        Subject::Reservation(id, name) => (WatchKind::Reservation, id.0, name),
        Subject::IpLease(id, workload) => (WatchKind::IpLease, *id, workload),
        Subject::Hostname(id, namespace, _) => {
            return (WatchKind::Hostname, Some(*id), Some(namespace), None);
        }
        Subject::Node(id) => return (WatchKind::Node, Some(id.0), None, None),
        Subject::Queued(id, namespace) => {
            return (WatchKind::Queued, Some(id.0), Some(namespace), None);
        }
        Subject::Namespace(name) => return (WatchKind::Namespace, None, Some(name), None),
    };
    (kind, Some(id), Some(&name.namespace), Some(&name.name))
}

/// Returns the name of a subject whose name is not a [`Name`]: a node or a hostname.
fn other_name(state: &State, subject: &Subject) -> Option<String> {
    match subject {
        Subject::Node(id) => berth_api::words::node_name(state, *id),
        Subject::Hostname(.., hostname) => Some(hostname.to_string()),
        _ => None,
    }
}

fn object(state: &State, subject: &Subject) -> Option<Value> {
    Some(match subject {
        Subject::Workload(id, _) => json!(WorkloadSummary::new(state, state.workloads.get(*id)?)),
        Subject::Node(id) => json!(Node::new(state, state.members.get(*id)?)),
        Subject::Volume(id, _) => json!(Volume::new(state, state.volumes.get(*id)?)),
        Subject::Reservation(id, _) => {
            json!(ReservedRoom::new(state, state.reservations.get(*id)?))
        }
        Subject::Queued(id, _) => {
            let specs = &state.queue.iter().find(|queued| queued.id == *id)?.group.specs;
            json!({ "workloads": specs.iter().map(|spec| &spec.name).collect::<Vec<_>>() })
        }
        Subject::Hostname(id, ..) => json!(Hostname::from(state.routing.hostname_by_id(*id)?)),
        Subject::IpLease(id, _) => json!(IpLease::new(state, state.routing.ip_lease(*id)?)),
        Subject::Namespace(name) => json!(Namespace::find(state, name)?),
    })
}
