//! Replicated writes of 256 bytes to 1,000 keys, from clients that each wait for one answer before
//! they ask again. All go to the leader, and the servers' own count must bear them out.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use berth_tests::full_or_quick;
use bytes::Bytes;
use futures_util::future::join_all;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{self, SendRequest};
use hyper::{Method, Request};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Map, json};

use crate::berth::{Berth, metric};
use crate::figure::{Figure, Goal};
use crate::http::{Call, Server, dial};
use crate::orchestrator::{Orchestrator, POLL_INTERVAL, Patience, SERVERS};
use crate::site::Site;
use crate::waiting::until;
use berth_tests::median;

const CLIENTS: usize = 64;
const KEYS: usize = 1000;
const VALUE_BYTES: usize = 256;
const ROUNDS: usize = 3;
const MAX_RECORDING_COST: f64 = 0.05;
const ETCD_PORT: u16 = 2379;

pub async fn of_berth(binary: &Path) -> Figure {
    at(Site::new(binary)).await
}

/// Prints what `--record` on every server costs of the rate. False if that is too much.
pub async fn cost_of_recording(binary: &Path) -> bool {
    let mut ratios = Vec::new();
    for pair in 0..full_or_quick(9, 3) {
        let mut rates = [0.0; 2];
        // Each goes first in turn, in case the machine's speed drifts.
        for records in [pair % 2 == 0, pair % 2 == 1] {
            let mut site = Site::new(binary);
            site.records = records;
            rates[usize::from(records)] = at(site).await.value;
        }
        println!("{:.0} writes a second, and {:.0} while recording", rates[0], rates[1]);
        ratios.push(rates[1] / rates[0]);
    }
    let cost = 1.0 - median(ratios);
    println!(
        "Recording costs {:.1}% of the write rate, and may cost {}%",
        100.0 * cost,
        100.0 * MAX_RECORDING_COST
    );
    cost < MAX_RECORDING_COST
}

/// Berth has no bare keys, so it sets a namespace's quota, which is authorised and audited too.
async fn at(site: Site) -> Figure {
    let cluster = Berth::start(site, 0, Patience::Default).await;
    let api = cluster.leader_api().await;
    for pool in pools() {
        let call = Call::new(Method::PUT, format!("/v1/pools/{pool}"), &json!({ "size": "1TiB" }));
        api.send(&call).await.unwrap();
    }
    // Two values for each key, so that every write changes it.
    let calls = Vec::from_iter((0..2 * KEYS).map(|number| quota(number % KEYS, number)));
    let connect = async || api.connect().await.unwrap();
    let version = async || metric(api, "berth_state_version").await.unwrap() as usize;
    let write = async |connection: &mut crate::http::Connection, number: usize| {
        connection.send(&calls[number % calls.len()]).await.map(drop)
    };
    load(connect, write, version).await
}

pub async fn of_etcd(binary: &Path) -> Figure {
    let site = Site::new(binary);
    let address = |index: usize, port| {
        SocketAddr::from((Ipv4Addr::LOCALHOST, ETCD_PORT + 10 * index as u16 + port))
    };
    let all = Vec::from_iter((0..SERVERS).map(|it| format!("m{it}=http://{}", address(it, 1))));
    let member = |index| {
        let [clients, peers] = [0, 1].map(|port| format!("http://{}", address(index, port)));
        let words = format!(
            "--name m{index} --listen-client-urls {clients} --advertise-client-urls {clients} \
             --listen-peer-urls {peers} --initial-advertise-peer-urls {peers} --initial-cluster {}",
            all.join(",")
        );
        let mut machine = site.machine(&format!("m{index}"), &words);
        machine.start();
        machine
    };
    let _members = Vec::from_iter((0..SERVERS).map(member));
    let status = async |address| {
        let call = Call::new(Method::POST, "/v3/maintenance/status", &json!({}));
        Server { address, tls: None }.json(&call).await
    };
    let find_leader = async || {
        for address in (0..SERVERS).map(|index| address(index, 0)) {
            let status = status(address).await?;
            if status["leader"] == status["header"]["member_id"] {
                return Ok(Some(address));
            }
        }
        Ok(None)
    };
    let leader = until("etcd leader", POLL_INTERVAL, find_leader).await;
    let connect = async || {
        let socket = TokioIo::new(dial(leader).await.unwrap());
        let (sender, traffic) = http2::handshake(TokioExecutor::new(), socket).await.unwrap();
        tokio::spawn(traffic);
        sender
    };
    let revision = async || {
        status(leader).await.unwrap()["header"]["revision"].as_str().unwrap().parse().unwrap()
    };
    load(connect, put, revision).await
}

async fn load<Client>(
    connect: impl AsyncFn() -> Client,
    write: impl AsyncFn(&mut Client, usize) -> anyhow::Result<()>,
    committed: impl AsyncFn() -> usize,
) -> Figure {
    let (mut rates, sent) = (Vec::new(), std::cell::Cell::new(0));
    let round = Duration::from_secs(full_or_quick(5, 1));
    for _ in 0..ROUNDS {
        let clients = join_all((0..CLIENTS).map(|_| connect())).await;
        let (before, first, began) = (committed().await, sent.get(), Instant::now());
        let keep_writing = async |mut client| {
            while began.elapsed() < round {
                write(&mut client, sent.replace(sent.get() + 1)).await.unwrap();
            }
        };
        join_all(clients.into_iter().map(keep_writing)).await;
        let written = sent.get() - first;
        rates.push(written as f64 / began.elapsed().as_secs_f64());
        assert!(committed().await - before >= written, "some writes were not committed");
    }
    let what = "Replicated writes, 64 clients, against etcd";
    Figure { what, unit: "/s", goal: Goal::Times(2.5), value: median(rates) }
}

/// The limit on each has its name and eight bytes.
fn pools() -> [String; 4] {
    [0, 1, 2, 3].map(|pool| format!("p{pool:0width$}", width = VALUE_BYTES / 4 - 9))
}

fn quota(key: usize, value: usize) -> Call {
    let pools = Map::from_iter(pools().map(|pool| (pool, format!("{}GiB", value + 1).into())));
    Call::new(Method::PATCH, format!("/v1/namespaces/key-{key:04}"), &json!({ "pools": pools }))
}

/// gRPC's prefix, and a `PutRequest` with its fields `key` and `value`.
async fn put(sender: &mut SendRequest<Full<Bytes>>, number: usize) -> anyhow::Result<()> {
    let key = format!("key-{:04}", number % KEYS);
    let length = [VALUE_BYTES as u8 | 0x80, (VALUE_BYTES >> 7) as u8];
    let value = [number as u8; VALUE_BYTES];
    let message = [&[0x0a, key.len() as u8], key.as_bytes(), &[0x12], &length, &value].concat();
    let body = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    let request = Request::post("http://etcd/etcdserverpb.KV/Put");
    let request = request.header("content-type", "application/grpc").header("te", "trailers");
    let answer = sender.send_request(request.body(body.into())?).await?.collect().await?;
    let trailers = answer.trailers().context("the answer has no trailers")?;
    ensure!(trailers["grpc-status"] == "0", "{trailers:?}");
    Ok(())
}
