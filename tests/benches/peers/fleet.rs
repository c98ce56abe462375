//! 1,000 stand-in workers must keep every lease while 100,000 fenced instances start, while each
//! server takes a snapshot, while the leader is killed, and while that comes back.

use std::path::Path;
use std::time::{Duration, Instant};

use berth_net::node::StandIn;
use berth_tests::record_figure;
use hyper::Method;
use serde_json::json;
use tokio::time::sleep;

use crate::berth::{Berth, metric};
use crate::http::{Call, Server, Submitters};
use crate::machine::Machine;
use crate::measures::STAND_INS;
use crate::orchestrator::{Orchestrator, POLL_INTERVAL, Patience, SERVERS, Shape};
use crate::site::Site;
use crate::waiting::until;

const WORKLOADS: u32 = 1000;
/// With `in_waves`, so many workloads start together, and settle before the next.
const WAVE: u32 = 10;
const SHAPE: Shape = Shape { instances: 100, cpu_millis: 100, memory_mib: 128 };
const PADDING_BYTES: usize = 32 << 10;
/// Several leases long.
const WATCH: Duration = Duration::from_secs(15);
const SLOW_INTERVAL: Duration = Duration::from_secs(1);

pub async fn run(binary: &Path, in_waves: bool) -> bool {
    let mut cluster = Berth::start(Site::new(binary), 0, Patience::Default).await;
    let stand_ins = Berth::add_stand_ins(&cluster, STAND_INS).await;
    let sum = |count: fn(&StandIn) -> u64| stand_ins.all.iter().map(count).sum::<u64>();
    let report = |stage: &str, began: Instant, servers: &[Machine]| {
        let memory = servers.iter().map(Machine::anonymous_mib).fold(0.0, f64::max);
        let (lost, started) = (sum(StandIn::leases_lost), sum(StandIn::instances_started));
        let took = began.elapsed().as_secs_f64();
        println!(
            "{stage:<32} {took:>5.1} s {started:>7} starts {lost:>5} leases lost {memory:>5.0} MiB"
        );
        record_figure(&format!("Fleet: {stage}"), "s", took);
        record_figure(&format!("Fleet: {stage}, memory"), "MiB", memory);
    };
    let (api, all) = (cluster.leader_api().await, u64::from(WORKLOADS * SHAPE.instances));

    let began = Instant::now();
    let submit = |number| Berth::submit(&cluster.site, &format!("w{number}"), SHAPE);
    let wave = if in_waves { WAVE } else { WORKLOADS };
    let mut submitters = Submitters::connect(api).await;
    for first in (0..WORKLOADS).step_by(wave as usize) {
        submitters.send_all((first..first + wave).map(submit).collect()).await;
        let wanted = u64::from((first + wave) * SHAPE.instances);
        let started = async || Ok((sum(StandIn::instances_started) >= wanted).then_some(()));
        until("running instances", POLL_INTERVAL, started).await;
        let last = format!("w{}", first + wave - 1);
        let settled = async || Ok(Berth::has_settled(api, &last).await?.then_some(()));
        until("settled wave", SLOW_INTERVAL, settled).await;
    }
    wait_until_settled(api).await;
    report("All are running", began, &cluster.servers);

    let began = Instant::now();
    write_until_snapshots(api, &cluster.apis).await;
    report("Each server has taken a snapshot", began, &cluster.servers);

    let (leader, began) = (cluster.leader().await, Instant::now());
    cluster.servers[leader].kill();
    let mut others = cluster.apis.clone();
    others.remove(leader);
    sleep(WATCH).await;
    write_until_snapshots(&others[0], &others).await;
    cluster.servers[leader].start();
    wait_until_settled(&cluster.apis[leader]).await;
    sleep(WATCH).await;
    stand_ins.wait_until_ready().await;
    report("The killed leader is back", began, &cluster.servers);

    let whole = Berth::leader_if_whole(&cluster.apis[leader], STAND_INS).await.unwrap().is_some();
    whole && sum(StandIn::leases_lost) == 0 && sum(StandIn::instances_started) == all
}

async fn wait_until_settled(api: &Server) {
    let look = async || {
        let list = api.get("/v1/workloads?limit=5000").await?;
        let items = list["items"].as_array().into_iter().flatten();
        let settled = items.filter(|it| it["settled"] == true && it["running"] == SHAPE.instances);
        Ok((settled.count() == WORKLOADS as usize).then_some(()))
    };
    until("settled workloads", SLOW_INTERVAL, look).await;
}

/// Large writes, since a server takes a snapshot only once its log has outgrown the last.
async fn write_until_snapshots(api: &Server, servers: &[Server]) {
    let mut before = Vec::with_capacity(SERVERS);
    for server in servers {
        before.push(snapshots(server).await);
    }
    let padding = json!({ "command": ["true"], "replicas": 0, "env": { "PADDING": "x".repeat(PADDING_BYTES) } });
    let call =
        |_| Call::new(Method::POST, "/v1/apply", &json!({ "workload": { "padding": padding } }));
    for (server, before) in servers.iter().zip(before) {
        let write = async || {
            Submitters::connect(api).await.send_all((0..100).map(call).collect()).await;
            Ok((snapshots(server).await > before).then_some(()))
        };
        until("snapshot", Duration::ZERO, write).await;
    }
}

async fn snapshots(server: &Server) -> f64 {
    metric(server, "berth_store_snapshots_total").await.unwrap()
}
