//! The HTTPS API. Each subject is a module with its handlers and its JSON types, which are apart
//! from the stored records so that each can evolve. Words such as a status are strings, so that an
//! older client can show a newer one.

pub mod cluster;
pub mod events;
pub mod exec;
pub mod explain;
pub mod intents;
pub mod inventory;
pub mod life;
pub mod list;
pub mod logs;
pub mod namespaces;
pub mod nodes;
pub mod orchestrations;
pub mod plan;
pub mod pools;
pub mod queue;
pub mod reservations;
pub mod revisions;
pub mod sandboxes;
pub mod status;
pub mod summaries;
pub mod volumes;
pub mod watch;
pub mod workloads;

mod caller;
mod error;
mod extract;
mod instance_status;
mod run_status;
#[cfg(test)]
mod tests;
mod workload_status;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{Method, StatusCode};
use axum::routing::{get, post, put};
use berth_core::time::WallTime;

pub use caller::{IDEMPOTENCY_KEY, MAX_KEY_BYTES, Tagged};
pub use error::{ApiError, ErrorBody, Problem};
pub use extract::MAX_BODY_BYTES;

use crate::handle::Handle;

pub fn router(handle: Handle) -> Router {
    const WORKLOAD: &str = "/v1/namespaces/{namespace}/workloads/{name}";
    Router::new()
        .route("/v1/status", get(status::show))
        .route("/v1/apply", post(workloads::apply))
        .route("/v1/plan", post(plan::show))
        .route("/v1/explain", post(explain::file))
        .route(&format!("{WORKLOAD}/explain"), get(explain::workload))
        .route("/v1/namespaces/{namespace}/sandboxes", post(sandboxes::create))
        .merge(life::routes(WORKLOAD))
        .merge(intents::routes(WORKLOAD))
        .merge(revisions::routes(WORKLOAD))
        .route("/v1/orchestrations", get(orchestrations::list))
        .route("/v1/orchestrations/{id}", get(orchestrations::show))
        .route("/v1/events", get(events::list))
        .merge(reservations::routes())
        .route(WORKLOAD, get(workloads::show).delete(workloads::delete))
        .route(&format!("{WORKLOAD}/logs"), get(logs::stream))
        .route(&format!("{WORKLOAD}/exec"), get(exec::open))
        .route("/v1/workloads", get(summaries::list))
        .route("/v1/watch", get(watch::next))
        .merge(inventory_routes())
        .route("/v1/join-tokens", post(cluster::create_join_token))
        .route("/v1/servers", get(cluster::servers))
        .route("/v1/settings", get(cluster::settings).put(cluster::configure))
        .fallback(async || {
            ApiError::new(StatusCode::NOT_FOUND, "unknown_route", "this server has no such route")
        })
        .method_not_allowed_fallback(async |method: Method| {
            let message = format!("this route does not take {method}");
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message)
        })
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(handle)
}

/// As RFC 3339, in UTC.
pub fn format_time(time: WallTime) -> String {
    format!("{:.3}", jiff::Timestamp::from_millisecond(time.0).unwrap_or_default())
}

fn inventory_routes() -> Router<Handle> {
    let namespace = get(namespaces::show).patch(namespaces::set).delete(namespaces::delete);
    let volume = get(volumes::show).put(volumes::ensure).delete(volumes::delete);
    Router::new()
        .route("/v1/nodes", get(nodes::list))
        .route("/v1/nodes/{node}", get(nodes::show))
        .route("/v1/nodes/{node}/drain", post(nodes::drain))
        .route("/v1/nodes/{node}/undrain", post(nodes::undrain))
        .route("/v1/nodes/{node}/freeze", post(nodes::freeze))
        .route("/v1/nodes/{node}/unfreeze", post(nodes::unfreeze))
        .route(
            "/v1/nodes/{node}/fence-agent",
            put(nodes::set_fence_agent).delete(nodes::remove_fence_agent),
        )
        .route("/v1/inventory", get(inventory::show))
        .route("/v1/namespaces", get(namespaces::list))
        .route("/v1/namespaces/{namespace}", namespace)
        .route("/v1/pools", get(pools::list))
        .route("/v1/pools/{pool}", put(pools::put).delete(pools::delete))
        .route("/v1/volumes", get(volumes::list))
        .route("/v1/namespaces/{namespace}/volumes/{name}", volume)
        .route("/v1/namespaces/{namespace}/volumes/{name}/resize", post(volumes::resize))
}
