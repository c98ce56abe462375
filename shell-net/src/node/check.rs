//! What this machine lacks for a node with these options.

use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::path::Path;

use anyhow::{Context, ensure};
use berth_host::engine::DEFAULT_SOCKET;
use berth_host::machine::needs::{Need, survey};

use super::{Options, running_pid};

/// The feature of each need without which the node does not start.
pub const ITSELF: &str = "the node itself";

pub async fn check(options: &Options) -> Vec<Need> {
    let Options { listen, metrics, traffic, .. } = options;
    let is_server = options.roles.is_none_or(|roles| roles.server);
    let tcp = [listen.filter(|_| is_server), *metrics, traffic.http, traffic.https, traffic.dns];
    let tcp = tcp.into_iter().flatten().map(|at| (at, TcpListener::bind(at).map(drop)));
    let udp =
        [*listen, traffic.dns].into_iter().flatten().map(|at| (at, UdpSocket::bind(at).map(drop)));
    // A node that runs has its ports.
    let taken =
        tcp.chain(udp).find(|(_, bound)| bound.is_err() && running_pid(&options.dir).is_none());
    let port = taken.as_ref().map_or(0, |(at, _): &(SocketAddr, _)| at.port());
    let found =
        taken.map_or(Ok(()), |(at, bound)| bound.with_context(|| format!("cannot listen on {at}")));
    let remedy = format!(
        "ss -lntup 'sport = {port}' shows what has the port, and ip address the machine's IPs"
    );
    let mut needs = vec![
        Need::new("ports", ITSELF, found, &remedy),
        Need::new("paths", ITSELF, paths(options), "make it, or correct the option"),
    ];
    let engine = options.container_socket.as_deref().unwrap_or(DEFAULT_SOCKET.as_ref());
    needs.extend(survey(engine).await);
    needs
}

fn paths(options: &Options) -> anyhow::Result<()> {
    let nearest = options.dir.ancestors().find(|path| path.exists());
    ensure!(nearest.is_none_or(Path::is_dir), "{} cannot be a directory", options.dir.display());
    for (name, pool) in options.pools.iter().filter(|(_, pool)| !pool.path.is_empty()) {
        ensure!(Path::new(&pool.path).is_dir(), "the pool {name} has no directory {}", pool.path);
    }
    super::equipment(options).map(drop)
}
