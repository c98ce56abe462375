//! Calls about hostnames, IP leases and the overlay.

use std::time::Duration;

use berth_core::name::{FullName, Name};
use berth_core::routing;
use reqwest::Method;
use serde_json::json;

use super::inventory::{Answer, read};
use super::transport::Call;
use super::{Client, workload_path};
use crate::api::Tagged;
use crate::api::hostnames::{BlocklistEdit, Check, Checked, DnsTargets, Hostname, Transfer};
use crate::api::ip_leases::{IpLease, IpPool, NewIpPool};
use crate::api::list::{List, ListQuery};
use crate::api::overlay::{Overlay, Switch};
use crate::api::pools::Removed;
use crate::api::status::Workload;
use crate::units::format_duration;

impl Client {
    pub async fn hostnames(&mut self, query: &ListQuery) -> Answer<List<Hostname>> {
        self.list("hostnames", query).await
    }

    pub async fn check_hostnames(
        &mut self,
        namespace: &Name,
        check: &Check,
    ) -> Answer<List<Checked>> {
        let mut call = Call::read(format!("namespaces/{namespace}/check-hostnames"), &json!({}))
            .with_body(check);
        call.method = Method::POST;
        self.fetch(&call).await
    }

    pub async fn transfer(&mut self, to: &FullName, transfer: &Transfer) -> Answer<Workload> {
        self.fetch(&Call::change(Method::POST, workload_path(to) + "/transfer").with_body(transfer))
            .await
    }

    pub async fn release_hostname(
        &mut self,
        namespace: &Name,
        hostname: &routing::Hostname,
    ) -> Answer<Removed> {
        self.fetch(&Call::change(
            Method::DELETE,
            format!("namespaces/{namespace}/hostnames/{hostname}"),
        ))
        .await
    }

    pub async fn blocklist(&mut self, stale: bool) -> Answer<List<String>> {
        self.fetch(&read("blocklist", stale)).await
    }

    pub async fn edit_blocklist(&mut self, edit: &BlocklistEdit) -> Answer<List<String>> {
        self.fetch(&Call::change(Method::PATCH, "blocklist").with_body(edit)).await
    }

    pub async fn dns_targets(&mut self, stale: bool) -> Answer<DnsTargets> {
        self.fetch(&read("dns-targets", stale)).await
    }

    pub async fn ip_leases(&mut self, query: &ListQuery) -> Answer<List<IpLease>> {
        self.list("ip-leases", query).await
    }

    pub async fn release_ip_lease(&mut self, workload: &FullName, port: &Name) -> Answer<Removed> {
        self.fetch(&Call::change(
            Method::DELETE,
            format!("{}/ip-leases/{port}", workload_path(workload)),
        ))
        .await
    }

    pub async fn ip_pools(&mut self, stale: bool) -> Answer<List<IpPool>> {
        self.fetch(&read("ip-pools", stale)).await
    }

    pub async fn set_ip_pool(&mut self, name: &Name, pool: &NewIpPool) -> Answer<IpPool> {
        self.fetch(&Call::change(Method::PUT, format!("ip-pools/{name}")).with_body(pool)).await
    }

    pub async fn delete_ip_pool(&mut self, name: &Name) -> Answer<Removed> {
        self.fetch(&Call::change(Method::DELETE, format!("ip-pools/{name}"))).await
    }

    /// With a tag that was seen: once it differs, or as it is after the wait.
    pub async fn overlay(&mut self, seen: Option<(&str, Duration)>) -> Answer<Tagged<Overlay>> {
        let (seen, wait) = seen.unzip();
        let mut call =
            Call::read("overlay", &json!({ "seen": seen, "wait": wait.map(format_duration) }));
        call.wait = wait.unwrap_or_default();
        self.fetch(&call).await
    }

    pub async fn set_overlay(&mut self, on: bool) -> Answer<Overlay> {
        self.fetch(&Call::change(Method::PUT, "overlay").with_body(&Switch { on })).await
    }
}
