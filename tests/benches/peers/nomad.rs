//! Nomad, with its default timings, no TLS and the `raw_exec` driver. Its probes of clouds, Consul
//! and Vault and its update check are off.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Context;
use futures_util::{StreamExt, stream};
use hyper::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::http::{Call, Server, dial};
use crate::machine::Machine;
use crate::orchestrator::{
    Cluster, EAGER_INTERVAL, Orchestrator, POLL_INTERVAL, Patience, SERVERS, Shape,
};
use crate::site::Site;
use crate::waiting::until;

/// The first of an agent's ports is for HTTP.
const FIRST_PORT: u16 = 4600;
const RPC: u16 = 1;
const GOSSIP: u16 = 2;
/// The first byte of a connection that carries plain calls.
const PLAIN_RPC: u8 = 1;
const REGISTRATIONS_AT_ONCE: usize = 32;

pub struct Nomad;

impl Orchestrator for Nomad {
    type StandIns = ();
    const HAS_LIVE_STAND_INS: bool = false;

    async fn start(site: Site, workers: usize, patience: Patience) -> Cluster<Self> {
        match patience {
            Patience::Default => start(site, workers, "").await,
            Patience::AnHour => start(site, workers, "heartbeat_grace = \"1h\"").await,
        }
    }

    async fn add_stand_ins(cluster: &Cluster<Self>, count: usize) {
        let leader = address(cluster.leader().await, RPC);
        let register = async |number| register(leader, number).await.unwrap();
        stream::iter(0..count).for_each_concurrent(REGISTRATIONS_AT_ONCE, register).await;
        let look = async || Self::leader_if_whole(&cluster.apis[0], count).await;
        until("ready stand-ins", POLL_INTERVAL, look).await;
    }

    async fn leader_if_whole(api: &Server, workers: usize) -> anyhow::Result<Option<usize>> {
        let health = api.get("/v1/operator/autopilot/health").await?;
        let servers = items(&health["Servers"])?;
        let voters = servers.iter().filter(|it| it["Voter"] == true && it["Healthy"] == true);
        let leader = servers.iter().find(|it| it["Leader"] == true).context("it has no leader")?;
        let leader = (0..SERVERS).find(|&it| leader["Address"] == address(it, RPC).to_string());
        let nodes = api.get("/v1/nodes").await?;
        let ready = items(&nodes)?.iter().filter(|node| node["Status"] == "ready").count();
        Ok(leader.filter(|_| voters.count() == SERVERS && ready >= workers))
    }

    async fn has_settled(api: &Server, workload: &str) -> anyhow::Result<bool> {
        Ok(api.get(&format!("/v1/job/{workload}/deployment")).await?["Status"] == "successful")
    }

    /// Listing the jobs would slow the scheduler, so that waits until it has nothing left.
    async fn placed(api: &Server, _: Shape) -> anyhow::Result<u64> {
        if !items(&api.get("/v1/evaluations?status=pending&per_page=1").await?)?.is_empty() {
            return Ok(0);
        }
        let starting = |job: &Value| job["JobSummary"]["Summary"]["main"]["Starting"].as_u64();
        Ok(items(&api.get("/v1/jobs").await?)?.iter().filter_map(starting).sum())
    }

    fn submit(site: &Site, workload: &str, shape: Shape) -> Call {
        let arguments = site.shell_arguments(workload, "${node.unique.name}");
        let task = json!({
            "Name": "main",
            "Driver": "raw_exec",
            "Config": { "command": "/bin/sh", "args": arguments },
            "Resources": { "CPU": shape.cpu_millis, "MemoryMB": shape.memory_mib },
        });
        let group = json!({ "Name": "main", "Count": shape.instances, "Tasks": [task] });
        let job = json!({ "ID": workload, "Type": "service", "TaskGroups": [group] });
        Call::new(Method::POST, "/v1/jobs", &json!({ "Job": job }))
    }

    fn delete(workload: &str) -> Call {
        Call::bare(Method::DELETE, format!("/v1/job/{workload}?purge=true"))
    }
}

/// A client that comes before the servers can sign its identity backs off for 15 s or more.
async fn start(site: Site, workers: usize, server_keys: &str) -> Cluster<Nomad> {
    let all = |port| json!(Vec::from_iter((0..SERVERS).map(|index| address(index, port))));
    let server = format!(
        "server {{\n enabled = true\n bootstrap_expect = {SERVERS}\n {server_keys}\n \
         server_join {{ retry_join = {} }}\n}}",
        all(GOSSIP)
    );
    let client = format!(
        r#"client {{
             enabled = true
             servers = {}
             network_interface = "lo"
             cpu_total_compute = 4000
             options {{
               "driver.allowlist" = "raw_exec"
               "fingerprint.denylist" = "consul,env_aws,env_azure,env_digitalocean,env_gce,vault"
             }}
           }}
           plugin "raw_exec" {{ config {{ enabled = true }} }}"#,
        all(RPC)
    );
    let servers = (0..SERVERS).map(|index| agent(&site, &format!("s{index}"), index, &server));
    let servers = servers.collect();
    let apis = Vec::from_iter((0..SERVERS).map(|it| Server { address: address(it, 0), tls: None }));
    let has_key =
        async || Ok(items(&apis[0].get("/v1/operator/keyring/keys").await?)?.first().map(drop));
    until("keyring", EAGER_INTERVAL, has_key).await;
    tokio::time::sleep(POLL_INTERVAL).await;
    let workers = (0..workers).map(|it| agent(&site, &format!("w{it}"), SERVERS + it, &client));
    let workers = workers.collect();
    Cluster { servers, apis, workers, site, orchestrator: Default::default() }
}

fn agent(site: &Site, name: &str, index: usize, role: &str) -> Machine {
    let mut machine = site.machine(name, "agent -config agent.hcl");
    let [http, rpc, gossip] = [0, RPC, GOSSIP].map(|port| address(index, port));
    let config = format!(
        r#"name = "{name}"
           data_dir = {:?}
           bind_addr = "{}"
           disable_update_check = true
           ports {{ http = {}, rpc = {}, serf = {} }}
           advertise {{ http = "{http}", rpc = "{rpc}", serf = "{gossip}" }}
           consul {{ auto_advertise = false, client_auto_join = false, server_auto_join = false }}
           {role}"#,
        machine.dir.join("data"),
        http.ip(),
        http.port(),
        rpc.port(),
        gossip.port(),
    );
    fs::write(machine.dir.join("agent.hcl"), config).unwrap();
    machine.start();
    machine
}

/// As a client would: a header and the arguments, both in MessagePack.
async fn register(server: SocketAddr, number: usize) -> anyhow::Result<()> {
    let id = |kind: u8| format!("{number:08x}-0000-4000-8000-{kind:012x}");
    let network =
        json!({ "Mode": "host", "Device": "lo", "IP": "127.0.0.1", "CIDR": "127.0.0.1/32" });
    let node = json!({
        "ID": id(0),
        "SecretID": id(1),
        "Name": format!("stand-in-{number}"),
        "Datacenter": "dc1",
        "NodePool": "default",
        "Status": "ready",
        "Attributes": { "driver.raw_exec": "1", "kernel.name": "linux", "nomad.version": "1.11.3" },
        "Drivers": { "raw_exec": { "Detected": true, "Healthy": true } },
        "NodeResources": {
            "Cpu": { "CpuShares": 16_000, "TotalCpuCores": 4, "ReservableCpuCores": [0, 1, 2, 3] },
            "Memory": { "MemoryMB": 32 << 10 },
            "Disk": { "DiskMB": 500 << 10 },
            "Networks": [network],
        },
    });
    let mut bytes = vec![PLAIN_RPC];
    rmp_serde::encode::write(&mut bytes, &json!({ "ServiceMethod": "Node.Register", "Seq": 1 }))?;
    rmp_serde::encode::write(&mut bytes, &json!({ "Region": "global", "Node": node }))?;
    let mut socket = dial(server).await?;
    socket.write_all(&bytes).await?;
    Ok(socket.read_u8().await.map(drop)?)
}

fn address(index: usize, port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, FIRST_PORT + 10 * index as u16 + port).into()
}

fn items(list: &Value) -> anyhow::Result<&Vec<Value>> {
    list.as_array().context("it is not a list")
}
