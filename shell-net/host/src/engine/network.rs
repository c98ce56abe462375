//! The engine's network for the node's slice of the overlay.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::process::Command;

use anyhow::Context;
use berth_base::overlay::{INTERFACE, MTU};
use berth_core::format::digest;
use berth_core::model::slice_of;
use bollard::models::{Ipam, IpamConfig, NetworkCreateRequest};

use super::{ANSWER_TIMEOUT, Engine, NODE_LABEL, cause, has_status, within};

/// The minor API version of Docker 28, which is the first whose networks can let other machines
/// reach a container's own address.
const ROUTING_API: usize = 48;

/// Returns the node's own address, which is its containers' gateway and their name server.
pub(crate) fn gateway(ip: Ipv4Addr) -> Ipv4Addr {
    slice_of(ip).hosts().next().expect("a slice has hosts")
}

impl Engine {
    /// The interfaces through which the engine's containers reach this machine.
    pub async fn bridges(&self) -> anyhow::Result<Vec<String>> {
        let networks =
            within(ANSWER_TIMEOUT, self.api.list_networks(None)).await?.map_err(cause)?;
        let bridges = networks.into_iter().filter(|it| it.driver.as_deref() == Some("bridge"));
        let names = bridges.filter_map(|network| {
            let given = network.options?.remove("com.docker.network.bridge.name");
            given.or_else(|| Some(format!("br-{}", network.id?.get(..12)?)))
        });
        Ok(names.collect())
    }

    /// Makes the engine's network for the node's slice if need be, and returns its name.
    pub async fn overlay_network(&self, ip: Ipv4Addr) -> anyhow::Result<String> {
        let name = format!(
            "berth.overlay.{:08x}",
            digest(&(&self.owner, slice_of(ip).to_string())) as u32
        );
        let routes = self.api.client_version().minor_version >= ROUTING_API;
        if !routes {
            let_in(ip).context("cannot let the overlay through the engine's firewall")?;
        }
        if self.api.inspect_network(&name, None).await.is_ok() {
            return Ok(name);
        }

        let slice = IpamConfig {
            subnet: Some(slice_of(ip).to_string()),
            gateway: Some(gateway(ip).to_string()),
            ..Default::default()
        };
        let mtu = ("com.docker.network.driver.mtu", MTU.to_string());
        let mode = ("com.docker.network.bridge.gateway_mode_ipv4", "nat-unprotected".to_owned());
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
                Err(cause(error)).context("cannot make the overlay's network")
            }
            Ok(_) | Err(_) => Ok(name),
        }
    }
}

/// Lets the overlay's packets reach the node's slice, by a rule in the firewall chain that the
/// engine leaves to its users. An engine that filters nothing has no such chain.
fn let_in(ip: Ipv4Addr) -> anyhow::Result<()> {
    let slice = slice_of(ip).to_string();
    let rule = ["-i", INTERFACE, "-d", &slice, "-j", "ACCEPT"];
    let iptables = |action: &str, rule: &[&str]| {
        Command::new("iptables").args(["--wait", "2", action, "DOCKER-USER"]).args(rule).output()
    };
    let filters = iptables("-S", &[]).is_ok_and(|it| it.status.success());
    if filters && !iptables("-C", &rule)?.status.success() {
        let added = iptables("-I", &rule)?;
        anyhow::ensure!(
            added.status.success(),
            "{}",
            String::from_utf8_lossy(&added.stderr).trim()
        );
    }
    Ok(())
}
