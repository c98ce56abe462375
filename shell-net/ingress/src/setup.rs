//! What the node gives its ingress. The ingress reaches the node by nothing else.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use berth_core::Input;
use berth_core::model::{FullName, SecretKey};
use ipnet::IpNet;
use tokio::sync::mpsc;

/// What an operator asks of a node's traffic.
#[derive(Clone, Debug, Default)]
pub struct TrafficOptions {
    pub http: Option<SocketAddr>,
    pub https: Option<SocketAddr>,
    /// The proxies in front of this one, whose forwarding headers are believed.
    pub trusted: Vec<IpNet>,
    pub dns: Option<SocketAddr>,
}

/// A call into the node. It runs on the threads that serve traffic, so it must not block.
pub type Callback<T> = Arc<dyn Fn(T) + Send + Sync>;

pub struct Setup {
    pub options: TrafficOptions,
    /// Exposed ports are served on this address.
    pub ip: IpAddr,
    pub sealing: SecretKey,
    pub wireguard: SecretKey,
    /// This takes the answer to each table, and the news of which workloads are in use.
    pub inputs: mpsc::Sender<Input>,
    /// This asks the core for a name's endpoints. The request may be dropped.
    pub look_up: Callback<FullName>,
    /// This is given the status of each HTTP response of the proxy.
    pub count_answer: Callback<u16>,
}
