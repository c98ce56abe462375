//! Berth, with every setting at its default, driven through its API.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Context;
use berth_api::client::ClientConfig;
use berth_net::node::StandIn;
use futures_util::{StreamExt, stream};
use hyper::Method;
use serde_json::json;
use tokio::runtime::Runtime;

use crate::http::{Call, Server, trusting};
use crate::machine::Machine;
use crate::orchestrator::{
    Cluster, EAGER_INTERVAL, Orchestrator, POLL_INTERVAL, Patience, SERVERS, Shape,
};
use crate::site::Site;
use crate::waiting::until;

const FIRST_PORT: u16 = 7400;
const JOINS_AT_ONCE: usize = 2;

pub struct Berth;

/// They have threads of their own, as they would have machines.
pub struct StandIns {
    pub all: Vec<StandIn>,
    runtime: Option<Runtime>,
}

impl Orchestrator for Berth {
    type StandIns = StandIns;
    const HAS_LIVE_STAND_INS: bool = true;

    async fn start(site: Site, workers: usize, patience: Patience) -> Cluster<Self> {
        let flags = match patience {
            Patience::Default => "--role server --init",
            Patience::AnHour => "--role server --init --lease 1h",
        };
        let mut servers = vec![node(&site, "s0", 0, flags)];
        let admin = servers[0].dir.join("admin.toml");
        let load = async || ClientConfig::load(&admin).map(Some);
        let config = until("admin.toml", EAGER_INTERVAL, load).await;
        let tls = (trusting(&config.ca), format!("Bearer {}", config.token).parse().unwrap());
        let api = |index| Server { address: address(index), tls: Some(tls.clone()) };
        let apis: Vec<_> = (0..SERVERS).map(api).collect();
        let join = async |name: String, index, flags| {
            let ask = async || token_in(&apis[0].send(&new_token()).await?).map(Some);
            let token = until("join token", EAGER_INTERVAL, ask).await;
            node(&site, &name, index, &format!("{flags} --join {token}"))
        };
        for index in 1..SERVERS {
            servers.push(join(format!("s{index}"), index, "--role server").await);
        }
        let mut machines = Vec::new();
        for index in 0..workers {
            machines
                .push(join(format!("w{index}"), SERVERS + index, "--role worker --cpu 4").await);
        }
        until("three voters", EAGER_INTERVAL, async || Self::leader_if_whole(&apis[0], 0).await)
            .await;
        Cluster { servers, apis, workers: machines, site, orchestrator: Default::default() }
    }

    async fn add_stand_ins(cluster: &Cluster<Self>, count: usize) -> StandIns {
        let runtime = Runtime::new().unwrap();
        let mut connection = cluster.apis[0].connect().await.unwrap();
        let mut tokens = Vec::new();
        for _ in 0..count {
            tokens.push(token_in(&connection.send(&new_token()).await.unwrap()).unwrap());
        }
        let join = |(number, token): (usize, String)| {
            let (name, ip) = (format!("stand-in-{number}"), Ipv4Addr::LOCALHOST.into());
            runtime.spawn(async move { StandIn::join(&name, ip, &token).await })
        };
        let joined = stream::iter(tokens).enumerate().map(join).buffered(JOINS_AT_ONCE);
        let all = joined.map(|joined| joined.unwrap().unwrap()).collect().await;
        let stand_ins = StandIns { all, runtime: Some(runtime) };
        stand_ins.wait_until_ready().await;
        stand_ins
    }

    async fn leader_if_whole(api: &Server, workers: usize) -> anyhow::Result<Option<usize>> {
        let status = api.get("/v1/status?name=none").await?;
        let nodes = status["nodes"].as_array().context("it has no nodes")?;
        let ready = nodes.iter().filter(|node| node["status"] == "ready");
        let voters = ready.clone().filter(|node| node["raft_role"] == "voter").count();
        let leader = (0..SERVERS).find(|index| status["leader"] == format!("s{index}"));
        Ok(leader.filter(|_| voters == SERVERS && ready.count() >= SERVERS + workers))
    }

    async fn has_settled(api: &Server, workload: &str) -> anyhow::Result<bool> {
        Ok(api.get(&path_of(workload)).await?["settled"] == true)
    }

    async fn placed(api: &Server, shape: Shape) -> anyhow::Result<u64> {
        let total = &api.get("/v1/inventory").await?["total"];
        let cpu = |part: &str| total[part]["cpu_millis"].as_u64().context("it has no total");
        Ok((cpu("pending")? + cpu("active")?) / u64::from(shape.cpu_millis))
    }

    /// Every instance is fenced, which is the costlier kind.
    fn submit(site: &Site, workload: &str, shape: Shape) -> Call {
        let [flag, script] = site.shell_arguments(workload, "$BERTH_NODE");
        let mut table = json!({
            "command": ["/bin/sh", flag, script],
            "cpu": format!("{}m", shape.cpu_millis),
            "memory": format!("{}MiB", shape.memory_mib),
            "on_disconnect": "stop",
        });
        if shape.instances != 1 {
            table["replicas"] = shape.instances.into();
        }
        Call::new(Method::POST, "/v1/apply", &json!({ "workload": { workload: table } }))
    }

    fn delete(workload: &str) -> Call {
        Call::bare(Method::DELETE, path_of(workload))
    }
}

impl StandIns {
    pub async fn wait_until_ready(&self) {
        let look = async || Ok(self.all.iter().all(StandIn::is_ready).then_some(()));
        until("ready stand-ins", POLL_INTERVAL, look).await;
    }
}

impl Drop for StandIns {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// One of a server's own metrics that has no labels.
pub async fn metric(api: &Server, name: &str) -> anyhow::Result<f64> {
    let text = api.send(&Call::bare(Method::GET, "/v1/metrics")).await?;
    let mut lines = str::from_utf8(&text)?.lines();
    let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    Ok(value.with_context(|| format!("there is no {name}"))?.parse()?)
}

fn path_of(workload: &str) -> String {
    format!("/v1/namespaces/default/workloads/{workload}")
}

fn address(index: usize) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, FIRST_PORT + index as u16).into()
}

/// The machine's own container engine is none of its business.
fn node(site: &Site, name: &str, index: usize, flags: &str) -> Machine {
    let listen = address(index);
    let words = format!("node run --dir . --name {name} --listen {listen} --container-socket none");
    let record = if site.records { "--record recording" } else { "" };
    let mut machine = site.machine(name, &format!("{words} {flags} {record}"));
    machine.start();
    machine
}

fn new_token() -> Call {
    Call::bare(Method::POST, "/v1/join-tokens")
}

fn token_in(answer: &[u8]) -> anyhow::Result<String> {
    let answer: serde_json::Value = serde_json::from_slice(answer)?;
    Ok(answer["token"].as_str().context("it has no token")?.to_owned())
}
