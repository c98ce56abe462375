//! What the status says of the traffic to a workload.

use std::collections::BTreeMap;

use berth_core::model::spec::{Protocol, Route};
use berth_core::rules::routing;
use berth_core::state::routing::route_shard;
use berth_core::state::{State, Workload};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::words::word;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Routing {
    pub ports: Vec<RoutedPort>,
    pub shard: u8,
    /// The ingress nodes that have the backends of the workload's hostnames.
    pub owners: Vec<String>,
    /// Whether the routes are installed on every ready ingress node.
    pub installed: bool,
    /// The nodes on which the routes are not installed, each with the reason if it has tried.
    pub pending: BTreeMap<String, Option<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RoutedPort {
    pub name: String,
    pub protocol: String,
    pub hostnames: Vec<String>,
    /// The hostnames that the port asks for in vain, each with the workload that has it.
    pub withheld: BTreeMap<String, String>,
    pub host_port: Option<u16>,
    /// The address of the port's IP lease.
    pub address: Option<std::net::SocketAddr>,
    pub backends: usize,
    /// A URL for each of the port's hostnames, if it speaks HTTP.
    pub urls: Vec<String>,
}

impl Routing {
    pub(super) fn of(state: &State, workload: &Workload) -> Option<Self> {
        let name = workload.revision.full_name();
        let claims = state.routing.claims(&name).filter(|_| !workload.deleted)?;
        let ports = workload.spec().routes.iter().map(|(port, route)| {
            let held =
                route.hostnames.iter().filter_map(|hostname| state.routing.hostname(hostname));
            let (own, withheld): (Vec<_>, Vec<_>) = held.partition(|it| it.owner == name);
            let served = state
                .routing
                .service(&name)
                .and_then(|it| it.routes.iter().find(|it| it.port == *port));
            let origin = origin(state, route);
            let url = |(scheme, port): &(_, _), host| format!("{scheme}://{host}{port}/");
            RoutedPort {
                urls: own
                    .iter()
                    .filter_map(|it| Some(url(origin.as_ref()?, &it.hostname)))
                    .collect(),
                name: port.to_string(),
                protocol: word(route.protocol),
                hostnames: own.iter().map(|it| it.hostname.to_string()).collect(),
                withheld: withheld
                    .iter()
                    .map(|it| (it.hostname.to_string(), it.owner.name.to_string()))
                    .collect(),
                host_port: claims.host_ports.get(port).copied(),
                address: claims
                    .leases
                    .get(port)
                    .and_then(|&id| state.routing.ip_lease(id))
                    .map(|it| (it.ip, it.external_port).into()),
                backends: served.map_or(0, |it| it.backends.len()),
            }
        });
        let pending = routing::not_installed_on(state, &name).into_iter();
        let pending = BTreeMap::from_iter(
            pending.map(|(node, why)| (state.members.name_of(node), why.map(str::to_owned))),
        );
        let shard = route_shard(&name);
        let owners = state
            .routing
            .shard_owners(shard)
            .into_iter()
            .map(|node| state.members.name_of(node))
            .collect();
        Some(Self { ports: ports.collect(), shard, owners, installed: pending.is_empty(), pending })
    }
}

/// Returns the scheme of a route's URLs, and what follows their host.
fn origin(state: &State, route: &Route) -> Option<(&'static str, String)> {
    let [http, https] = routing::ingress_ports(state);
    let (scheme, port, usual) = match https.filter(|_| route.certificate.is_some()) {
        Some(port) => ("https", port, 443),
        None => ("http", http?, 80),
    };
    let port = if port == usual { String::new() } else { format!(":{port}") };
    (route.protocol == Protocol::Http).then_some((scheme, port))
}
