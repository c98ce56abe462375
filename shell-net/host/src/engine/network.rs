//! The engine's networks: that of the node's slice, and those of a node that cannot serve names.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::{File, TryLockError};
use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use berth_base::iptables::{ENGINE_BRIDGES, Table};
use berth_base::overlay::{INTERFACE, MTU};
use berth_core::format::digest;
use berth_core::model::{Name, slice_of};
use bollard::models::{Ipam, IpamConfig, NetworkCreateRequest};

use super::{ANSWER_TIMEOUT, Engine, NODE_LABEL, cause, has_status, within};
use crate::record;

/// The minor API version of Docker 28, which is the first whose networks can let other machines
/// reach a container's own address.
const ROUTING_API: usize = 48;
const GATEWAY_MODE: &str = "com.docker.network.bridge.gateway_mode_ipv4";
/// The chains in which an engine would drop the overlay's packets.
const FILTERED: (Table, &str) = (Table { name: "filter", is_ipv6: false }, "DOCKER-USER");
const RAW: (Table, &str) = (Table { name: "raw", is_ipv6: false }, "PREROUTING");
const TURN_POLL: Duration = Duration::from_millis(20);

/// Returns the node's own address, which is its containers' gateway and their name server.
pub(crate) fn gateway(ip: Ipv4Addr) -> Ipv4Addr {
    slice_of(ip).hosts().next().expect("a slice has hosts")
}

impl Engine {
    /// The interfaces through which the engine's containers reach this machine.
    pub(crate) async fn bridges(&self) -> anyhow::Result<Vec<String>> {
        let networks =
            within(ANSWER_TIMEOUT, self.api.list_networks(None)).await?.map_err(cause)?;
        let bridges = networks.into_iter().filter(|it| it.driver.as_deref() == Some("bridge"));
        let named = bridges.filter_map(|it| it.options?.remove("com.docker.network.bridge.name"));
        Ok(named.chain([ENGINE_BRIDGES.to_owned()]).collect())
    }

    /// Makes the network on which the engine itself resolves a namespace's names if need be, and
    /// returns its name. Nodes whose directories lie side by side share it, as those of `berth dev` do.
    pub(crate) async fn namespace_network(&self, namespace: &Name) -> anyhow::Result<String> {
        let name = format!("berth.names.{namespace}.{:08x}", digest(&self.neighbourhood()) as u32);
        let _turn = take_turn(File::open(self.neighbourhood())?).await;
        if self.api.inspect_network(&name, None).await.is_err() {
            let labels = HashMap::from([(NODE_LABEL.to_owned(), self.neighbourhood())]);
            let request = NetworkCreateRequest {
                name: name.clone(),
                labels: Some(labels),
                ..Default::default()
            };
            self.api
                .create_network(request)
                .await
                .map_err(cause)
                .context("cannot make its namespace's network")?;
        }
        Ok(name)
    }

    /// Removes the networks that the node has made, and their rules. One that is still in use stays.
    pub async fn remove_networks(&self) -> anyhow::Result<()> {
        for network in within(ANSWER_TIMEOUT, self.api.list_networks(None)).await?.map_err(cause)? {
            let owner = network.labels.and_then(|mut labels| labels.remove(NODE_LABEL));
            if let Some(id) = network
                .id
                .filter(|_| owner.is_some_and(|it| it == self.owner || it == self.neighbourhood()))
                && self.api.remove_network(&id).await.is_ok()
            {
                let ranges = network.ipam.and_then(|it| it.config).into_iter().flatten();
                ranges.filter_map(|it| it.subnet).try_for_each(|slice| shut_out(&slice))?;
            }
        }
        Ok(())
    }

    fn neighbourhood(&self) -> String {
        format!("{}/", self.owner.rsplit_once('/').unwrap_or_default().0)
    }

    /// Makes the engine's network for the node's slice if need be, and returns its name.
    pub(crate) async fn overlay_network(&self, ip: Ipv4Addr) -> anyhow::Result<String> {
        let name = format!(
            "berth.overlay.{:08x}",
            digest(&(&self.owner, slice_of(ip).to_string())) as u32
        );
        let routes = self.api.client_version().minor_version >= ROUTING_API;
        if !routes {
            let_in(ip, FILTERED).context("cannot let the overlay through the engine's firewall")?;
        }
        // Each container has a driver of its own, and the engine refuses the second that makes this.
        let _turn = take_turn(File::open(record::directory(Path::new(&self.owner)))?).await;
        if let Ok(found) = self.api.inspect_network(&name, None).await {
            // What an earlier engine made drops traffic under this one. It cannot go while in use.
            let is_outdated =
                routes && found.options.is_none_or(|it| !it.contains_key(GATEWAY_MODE));
            if !is_outdated {
                return Ok(name);
            }
            if self.api.remove_network(&name).await.is_err() {
                let_in(ip, RAW)?;
                return let_in(ip, FILTERED).map(|()| name);
            }
        }

        let slice = IpamConfig {
            subnet: Some(slice_of(ip).to_string()),
            gateway: Some(gateway(ip).to_string()),
            ..Default::default()
        };
        let mtu = ("com.docker.network.driver.mtu", MTU.to_string());
        let mode = (GATEWAY_MODE, "nat-unprotected".to_owned());
        let options = [mtu].into_iter().chain(routes.then_some(mode));
        let request = NetworkCreateRequest {
            name: name.clone(),
            ipam: Some(Ipam { config: Some(vec![slice]), ..Default::default() }),
            options: Some(options.map(|(key, value)| (key.to_owned(), value)).collect()),
            labels: Some(HashMap::from([(NODE_LABEL.to_owned(), self.owner.clone())])),
            ..Default::default()
        };
        match self.api.create_network(request).await {
            Err(error) if !has_status(&error, &[409]) => {
                Err(cause(error)).context("cannot make the network of its node's slice")
            }
            Ok(_) | Err(_) => Ok(name),
        }
    }
}

async fn take_turn(lock: File) -> File {
    while let Err(TryLockError::WouldBlock) = lock.try_lock() {
        tokio::time::sleep(TURN_POLL).await;
    }
    lock
}

/// Lets the overlay's packets reach the node's slice, by a rule at the head of a chain of the
/// firewall. An engine that filters nothing has no chain for its users.
fn let_in(ip: Ipv4Addr, (table, chain): (Table, &str)) -> anyhow::Result<()> {
    let rule = way_in(slice_of(ip));
    if matches!(table.list(chain), Ok(Some(_))) && !table.has(chain, &rule)? {
        table.restore(&format!("-I {chain} {rule}\n"))?;
    }
    Ok(())
}

/// A machine without iptables has no such rule.
fn shut_out(slice: &str) -> anyhow::Result<()> {
    let rule = way_in(slice);
    let mut found = [FILTERED, RAW].into_iter().filter(|it| it.0.has(it.1, &rule).unwrap_or(false));
    found.try_for_each(|(table, chain)| table.restore(&format!("-D {chain} {rule}\n")))
}

fn way_in(slice: impl Display) -> String {
    format!("-i {INTERFACE} -d {slice} -j ACCEPT")
}
