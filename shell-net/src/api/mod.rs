//! The HTTPS API. Each subject is a module with its handlers and its JSON types, which are apart
//! from the stored records so that each can evolve. Words such as a status are strings, so that an
//! older client can show a newer one.

pub mod api_tokens;
pub mod audit;
pub mod backfill;
pub mod cluster;
pub mod events;
pub mod exec;
pub mod explain;
pub mod hostnames;
pub mod intents;
pub mod inventory;
pub mod ip_leases;
pub mod join_tokens;
pub mod life;
pub mod list;
pub mod logs;
pub mod membership;
pub mod namespaces;
pub mod nodes;
pub mod orchestrations;
pub mod overlay;
pub mod plan;
pub mod pools;
pub mod queue;
pub mod reservations;
pub mod revisions;
pub mod route_status;
pub mod sandboxes;
pub mod secrets;
pub mod status;
pub mod summaries;
pub mod volumes;
pub mod watch;
pub mod workloads;

mod answer;
mod caller;
mod error;
mod extract;
mod instance_status;
mod openapi;
mod poll;
pub(crate) mod probes;
mod routes;
mod run_status;
#[cfg(test)]
mod tests;
mod workload_status;

use axum::Router;
use axum::http::{Method, StatusCode};
use axum::routing::post;
use berth_core::time::WallTime;

use caller::MAX_KEY_BYTES;
pub(crate) use caller::{IDEMPOTENCY_KEY, bearer_token};
pub use error::{ApiError, ErrorBody, Problem};
pub use poll::Tagged;

use crate::handle::Handle;
use crate::join;

pub fn router(handle: Handle) -> Router {
    let joining = Router::new().route(join::PATH, post(join::admit));
    let routes = routes::all().into_iter();
    routes
        .fold(joining, |router, route| router.route(&route.path, route.handler))
        .fallback(async || {
            ApiError::new(StatusCode::NOT_FOUND, "unknown_route", "this server has no such route")
        })
        .method_not_allowed_fallback(async |method: Method| {
            let message = format!("this route does not take {method}");
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message)
        })
        .with_state(handle)
}

/// As RFC 3339, in UTC.
pub fn format_time(time: WallTime) -> String {
    format!("{:.3}", jiff::Timestamp::from_millisecond(time.0).unwrap_or_default())
}
