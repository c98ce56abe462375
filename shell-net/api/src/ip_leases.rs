//! IP pools and their leases.

use std::net::{IpAddr, SocketAddr};

use berth_core::model::Name;
use berth_core::state::{State, routing};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::words::word;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct IpLease {
    pub id: u64,
    pub namespace: String,
    pub workload: String,
    pub port: String,
    pub pool: String,
    pub address: SocketAddr,
    /// The protocol is `tcp` or `udp`.
    pub protocol: String,
    pub sharing_key: Option<String>,
    /// The node that has the address, or is to have it.
    pub node: Option<String>,
    pub up: bool,
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewIpPool {
    #[schemars(schema_with = "ip_address")]
    pub first: IpAddr,
    #[schemars(schema_with = "ip_address")]
    pub last: IpAddr,
    pub prefix: u8,
    pub interface: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct IpPool {
    pub name: String,
    pub first: IpAddr,
    pub last: IpAddr,
    pub prefix: u8,
    pub interface: String,
    pub used: usize,
}

impl IpLease {
    pub fn new(state: &State, lease: &routing::IpLease) -> Self {
        let address = state.routing.leased_address(lease.ip).expect("it outlives its leases");
        let holder = address.holder.as_ref();
        Self {
            id: lease.id,
            namespace: lease.workload.namespace.to_string(),
            workload: lease.workload.name.to_string(),
            port: lease.port.to_string(),
            pool: address.pool.to_string(),
            address: (lease.ip, lease.external_port).into(),
            protocol: word(if lease.udp { "udp" } else { "tcp" }),
            sharing_key: lease.sharing_key.as_ref().map(Name::to_string),
            node: holder.map(|it| state.members.name_of(it.node)),
            up: holder.is_some_and(|it| it.up && !it.revoked),
            failure: holder.map_or_else(
                || Some("no ready ingress node can add an address, which needs root".to_owned()),
                |it| it.failure.clone(),
            ),
        }
    }
}

impl IpPool {
    pub fn new(state: &State, (name, pool): (&Name, &routing::IpPool)) -> Self {
        let routing::IpPool { first, last, prefix, interface } = pool.clone();
        let used = state.routing.leased_addresses().filter(|(_, it)| it.pool == *name).count();
        Self { name: name.to_string(), first, last, prefix, interface, used }
    }
}

/// Describes an IP address, for `#[schemars(schema_with)]`. schemars would give it a format that
/// JSON Schema lacks.
pub(crate) fn ip_address(_: &mut SchemaGenerator) -> Schema {
    let [v4, v6] = ["ipv4", "ipv6"].map(|format| json!({ "type": "string", "format": format }));
    json_schema!({ "anyOf": [v4, v6] })
}
