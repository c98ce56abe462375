//! What supervisors, load balancers and Prometheus ask of a node.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{self, FromRef};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use berth_api::error::ApiError;
use berth_api::inventory::Amounts;
use berth_api::nodes::Node;
use berth_api::summaries::WorkloadSummary;
use berth_core::state::State;
use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use schemars::JsonSchema;
use serde::Serialize;

use super::caller::Caller;
use super::extract::{Nothing, Params};
use crate::handle::Handle;
use crate::metrics::{self, Metrics};

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Verdict")]
pub(crate) struct ProbeAnswer {
    /// The node is `healthy` or `ready`.
    status: &'static str,
}

/// Metrics in Prometheus's text format.
pub(crate) struct Exposition(String);

type MetricLabels = Vec<(&'static str, String)>;

pub(crate) async fn health(
    extract::State(metrics): extract::State<Arc<Metrics>>,
) -> Result<Json<ProbeAnswer>, ApiError> {
    let verdict = metrics.is_healthy().then_some(Json(ProbeAnswer { status: "healthy" }));
    verdict.ok_or_else(|| refusal("unhealthy", "the node's core has stalled"))
}

pub(crate) async fn ready(
    extract::State(metrics): extract::State<Arc<Metrics>>,
) -> Result<Json<ProbeAnswer>, ApiError> {
    let verdict = metrics.is_ready().then_some(Json(ProbeAnswer { status: "ready" }));
    verdict.ok_or_else(|| refusal("not_ready", "the node has no lease, or knows no leader"))
}

/// Answers with this node's metrics and the cluster's. The cluster's come from this server's own
/// state, so that they can be had without a quorum.
pub(super) async fn metrics(caller: Caller, _: Params<Nothing>) -> Result<Exposition, ApiError> {
    let state = caller.read(true).await?;
    caller
        .share
        .off_thread(move || {
            let mut registry = caller.handle.metrics.registry();
            describe_nodes(&state, &mut registry);
            describe_workloads(&state, &mut registry);
            Ok(Exposition::of(&registry))
        })
        .await
}

fn refusal(code: &str, message: &str) -> ApiError {
    ApiError::new(StatusCode::SERVICE_UNAVAILABLE, code, message)
}

fn describe_nodes(state: &State, registry: &mut Registry) {
    let nodes = Vec::from_iter(state.members.remaining().map(|member| Node::new(state, member)));
    let name = |node: &Node| ("node", node.name.clone());
    let statuses = nodes.iter().map(|it| (vec![name(it), ("status", it.status.clone())], 1.0));
    gauge(registry, "node_status", "1 for the status that a node has", statuses);
    let in_units = |amounts: Amounts| {
        let Amounts { cpu_millis, memory_bytes, disk_bytes, gpu_thousandths } = amounts;
        let [cores, gpus] = [cpu_millis, gpu_thousandths].map(|parts| parts as f64 / 1000.0);
        [cores, memory_bytes as f64, disk_bytes as f64, gpus]
    };
    for (at, unit) in ["cpu_cores", "memory_bytes", "disk_bytes", "gpus"].into_iter().enumerate() {
        let all = nodes.iter().map(|it| (vec![name(it)], in_units(it.allocatable)[at]));
        gauge(registry, &format!("node_allocatable_{unit}"), "What a node may promise", all);
        let used = nodes.iter().map(|it| (vec![name(it)], in_units(it.used)[at]));
        gauge(registry, &format!("node_promised_{unit}"), "What a node has promised", used);
    }
}

fn describe_workloads(state: &State, registry: &mut Registry) {
    let all = Vec::from_iter(
        state.workloads.iter().map(|workload| WorkloadSummary::new(state, workload)),
    );
    let name = |it: &WorkloadSummary| {
        vec![("namespace", it.namespace.clone()), ("workload", it.name.clone())]
    };
    let mut statuses = BTreeMap::<_, f64>::new();
    all.iter()
        .for_each(|it| *statuses.entry(vec![("status", it.status.clone())]).or_default() += 1.0);
    gauge(registry, "workloads", "Workloads that have a status", statuses);
    let running = all.iter().map(|it| (name(it), it.running.into()));
    gauge(registry, "workload_running_instances", "A workload's instances that run", running);
    let target = all.iter().map(|it| (name(it), it.target.into()));
    gauge(registry, "workload_target_instances", "The instances that a workload asks for", target);
    for (name, help, count) in [
        ("queued_groups", "Groups that wait for room", state.queue.iter().count()),
        ("reservations", "Reservations that users hold", state.reservations.iter().count()),
    ] {
        let total: Gauge = Gauge::default();
        total.set(count as i64);
        registry.register(name, help, total);
    }
}

fn gauge(
    registry: &mut Registry,
    name: &str,
    help: &str,
    values: impl IntoIterator<Item = (MetricLabels, f64)>,
) {
    let family = Family::<MetricLabels, Gauge<f64, std::sync::atomic::AtomicU64>>::default();
    values.into_iter().for_each(|(labels, value)| _ = family.get_or_create(&labels).set(value));
    registry.register(name, help, family);
}

impl Exposition {
    pub fn of(registry: &Registry) -> Self {
        Self(metrics::text(registry))
    }
}

impl IntoResponse for Exposition {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, CONTENT_TYPE)], self.0).into_response()
    }
}

impl FromRef<Handle> for Arc<Metrics> {
    fn from_ref(handle: &Handle) -> Self {
        handle.metrics.clone()
    }
}
