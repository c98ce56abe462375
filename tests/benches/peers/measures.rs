//! The measures that Berth shares with Nomad. Each starts clusters of its own.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use berth_tests::full_or_quick;
use futures_util::future::join_all;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::figure::Figure;
use crate::figure::Goal::{OneIn, Times};
use crate::http::Submitters;
use crate::machine::Machine;
use crate::orchestrator::{
    Cluster, EAGER_INTERVAL, Orchestrator, POLL_INTERVAL, Patience, SERVERS, Shape,
};
use crate::site::Site;
use crate::waiting::{PATIENCE, until};
use berth_tests::median;

const ROUNDS: u32 = 5;
const BURST: usize = 200;
pub const STAND_INS: usize = 1000;
/// Between writes that look for a new leader. One that hangs must not hide the recovery.
const WRITE_INTERVAL: Duration = Duration::from_millis(50);
const FOOTPRINT_INSTANCES: u32 = 20;

pub async fn latency<O: Orchestrator>(binary: &Path) -> Figure {
    let cluster = Cluster::<O>::ready(binary).await;
    cluster.run("warm", Shape::ONE_SMALL).await;
    let (api, mut times) = (cluster.leader_api().await, Vec::new());
    let rounds = full_or_quick(31, 11);
    for round in 0..rounds {
        let name = format!("timed-{round:02}");
        let (call, began) = (O::submit(&cluster.site, &name, Shape::ONE_SMALL), SystemTime::now());
        api.send(&call).await.unwrap();
        times.push(1000.0 * cluster.site.stamps(&name, 1).await[0].seconds_after(began));
        sleep(Duration::from_millis(300)).await;
        api.send(&O::delete(&name)).await.unwrap();
        // Each round meets the orchestrator's timers at another point.
        sleep(Duration::from_millis(500) + Duration::from_millis(500) * round / rounds).await;
    }
    let what = "Submit to process running, median";
    Figure { what, unit: "ms", goal: OneIn(10), value: median(times) }
}

pub async fn burst<O: Orchestrator>(binary: &Path) -> Figure {
    let cluster = Cluster::<O>::ready(binary).await;
    let submit = |number| O::submit(&cluster.site, &format!("burst-{number}"), Shape::ONE_SMALL);
    let (calls, began) = (Vec::from_iter((0..BURST).map(submit)), SystemTime::now());
    let sent = calls.iter().zip(cluster.apis.iter().cycle()).map(|(call, api)| api.send(call));
    join_all(sent).await.into_iter().for_each(|answer| drop(answer.unwrap()));
    let stamps = cluster.site.stamps("burst", BURST).await;
    assert_eq!(BTreeSet::from_iter(stamps.iter().map(|it| &it.workload)).len(), BURST);
    let value = stamps[BURST - 1].seconds_after(began);
    Figure { what: "200 one-process workloads, all running", unit: "s", goal: OneIn(20), value }
}

/// Nomad's stand-ins can only register and fall silent, so Berth's are measured both ways.
pub async fn placements<O: Orchestrator>(binary: &Path, silent: bool) -> Vec<Figure> {
    let mut figures = Vec::new();
    let [large, small] = match silent {
        true => [
            "Placements committed, 100 workloads of 100",
            "Placements committed, 1,000 workloads of 1",
        ],
        false => ["Live placements, 100 workloads of 100", "Live placements, 1,000 workloads of 1"],
    };
    for (what, workloads, instances, live_goal) in [(large, 100, 100, 40.0), (small, 1000, 1, 25.0)]
    {
        let patience = if silent { Patience::AnHour } else { Patience::Default };
        let cluster = O::start(Site::new(binary), 0, patience).await;
        let nodes = full_or_quick(STAND_INS, 400);
        let stand_ins = Some(O::add_stand_ins(&cluster, nodes).await).filter(|_| !silent);
        settle().await;
        let api = cluster.leader_api().await;
        let shape = Shape { instances, cpu_millis: 500, memory_mib: 256 };
        let calls =
            (0..workloads).map(|number| O::submit(&cluster.site, &format!("w{number}"), shape));
        let (calls, all) = (calls.collect(), u64::from(workloads * instances));
        let (mut submitters, began) = (Submitters::connect(api).await, Instant::now());
        submitters.send_all(calls).await;
        // The time that a server takes to count them is not that of placing them.
        let look = async || {
            let asked = began.elapsed();
            Ok((O::placed(api, shape).await? >= all).then_some(asked))
        };
        let took = until("placements", POLL_INTERVAL * 2, look).await;
        let value = all as f64 / took.as_secs_f64();
        figures.push(Figure {
            what,
            unit: "/s",
            goal: Times(if silent { 20.0 } else { live_goal }),
            value,
        });
        if stand_ins.is_some() {
            let last = format!("w{}", workloads - 1);
            let running = async || Ok(O::has_settled(api, &last).await?.then_some(()));
            until("settled workload", POLL_INTERVAL, running).await;
            println!("The last of {workloads} workloads runs after {:.1?}", began.elapsed());
        }
    }
    figures
}

pub async fn worker_killed<O: Orchestrator>(binary: &Path) -> Figure {
    let (mut cluster, mut times) = (Cluster::<O>::ready(binary).await, Vec::new());
    for round in 0..full_or_quick(ROUNDS, 1) {
        let name = format!("moved-{round}");
        cluster.run(&name, Shape::ONE_SMALL).await;
        // Steps through both Nomad's 10 s between heartbeats and Berth's 500 ms.
        sleep(Duration::from_millis(2100) * round).await;
        let node = cluster.site.stamps(&name, 1).await.remove(0).node;
        let victim = cluster.workers.iter_mut().find(|worker| worker.name == node).unwrap();
        let killed = SystemTime::now();
        victim.kill();
        times.push(cluster.site.stamps(&name, 2).await[1].seconds_after(killed));
        cluster.apis[0].send(&O::delete(&name)).await.unwrap();
        victim.start();
        cluster.leader().await;
    }
    let what = "Worker killed, to replacement running, median";
    Figure { what, unit: "s", goal: OneIn(3), value: median(times) }
}

pub async fn leader_killed<O: Orchestrator>(binary: &Path) -> Figure {
    let (mut cluster, mut times) = (Cluster::<O>::ready(binary).await, Vec::new());
    let nothing = Shape { instances: 0, ..Shape::ONE_SMALL };
    for round in 0..full_or_quick(2 * ROUNDS - 1, 3) {
        cluster.leader().await;
        sleep(Duration::from_secs(full_or_quick(3, 1))).await;
        let (leader, mut writes) = (cluster.leader().await, JoinSet::new());
        let others = (0..SERVERS).filter(|&server| server != leader);
        let killed = Instant::now();
        cluster.servers[leader].kill();
        for (number, api) in others.cycle().map(|it| cluster.apis[it].clone()).enumerate() {
            assert!(killed.elapsed() < PATIENCE, "no write succeeded");
            let call = O::submit(&cluster.site, &format!("write-{round}-{number}"), nothing);
            writes.spawn(async move { api.send(&call).await.is_ok() });
            if timeout(WRITE_INTERVAL, first_success(&mut writes)).await.is_ok() {
                break;
            }
        }
        times.push(killed.elapsed().as_secs_f64());
        cluster.servers[leader].start();
        let look = async || O::leader_if_whole(&cluster.apis[leader], cluster.workers.len()).await;
        until("return of the old leader", POLL_INTERVAL, look).await;
    }
    let what = "Leader killed, to first write, median";
    Figure { what, unit: "s", goal: OneIn(4), value: median(times) }
}

pub async fn cold_start<O: Orchestrator>(binary: &Path) -> Figure {
    let mut times = Vec::new();
    for _ in 0..full_or_quick(ROUNDS, 3) {
        let (site, began) = (Site::new(binary), SystemTime::now());
        let cluster = O::start(site, 3, Patience::Default).await;
        let call = O::submit(&cluster.site, "first", Shape::ONE_SMALL);
        let send = async || cluster.apis[0].send(&call).await.map(Some);
        until("accepted workload", EAGER_INTERVAL, send).await;
        times.push(cluster.site.stamps("first", 1).await[0].seconds_after(began));
    }
    let what = "Cold start to first process, median";
    Figure { what, unit: "s", goal: OneIn(2), value: median(times) }
}

pub async fn footprint<O: Orchestrator>(binary: &Path) -> Vec<Figure> {
    let cluster = Cluster::<O>::ready(binary).await;
    let memory = |machines: &[Machine]| machines.iter().map(Machine::anonymous_mib).sum::<f64>();
    settle().await;
    let leader = &cluster.servers[cluster.leader().await];
    let (before, idle) = (leader.cpu_time(), Duration::from_secs(full_or_quick(30, 8)));
    sleep(idle).await;
    let cpu = 100.0 * (leader.cpu_time() - before).div_duration_f64(idle);
    let (server, empty) = (memory(&cluster.servers) / SERVERS as f64, memory(&cluster.workers));
    cluster.run("many", Shape { instances: FOOTPRINT_INSTANCES, ..Shape::ONE_SMALL }).await;
    settle().await;
    let instance = (memory(&cluster.workers) - empty) / f64::from(FOOTPRINT_INSTANCES);
    let figure = |what, unit, goal, value| Figure { what, unit, goal: OneIn(goal), value };
    vec![
        figure("Anonymous memory per running instance", "MiB", 50, instance),
        figure("Anonymous memory of an idle server", "MiB", 2, server),
        figure("CPU of an idle leader", "%", 2, cpu),
    ]
}

async fn settle() {
    sleep(Duration::from_secs(full_or_quick(10, 2))).await;
}

async fn first_success(writes: &mut JoinSet<bool>) {
    while let Some(succeeded) = writes.join_next().await {
        if succeeded.unwrap() {
            return;
        }
    }
    std::future::pending().await
}
