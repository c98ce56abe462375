//! A client of the public API. It finds a server that answers, and learns where the others are.

mod access;
mod backfill;
mod config;
mod exec;
mod failover;
mod inventory;
mod list;
mod logs;
mod membership;
mod monitor;
mod placement;
#[cfg(test)]
mod tests;
mod traffic;
mod transport;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use berth_core::name::FullName;
use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::json;

pub use config::{ClientConfig, dev_config_path, write_private};
pub use exec::{Exec, ExecInput, ExecOutput};
pub use failover::{NoAnswer, PATIENCE};
pub use logs::Logs;
use transport::{Answer, Call, Link};

use crate::api::cluster::{NewSettings, Servers, Settings};
use crate::api::logs::LogsQuery;
use crate::api::status::{Status, StatusQuery};
use crate::api::workloads::{Applied, ApplyQuery, Deleted};
use crate::api::{ApiError, Tagged};
use crate::units::format_duration;

/// Learning the servers' addresses is never worth holding a command up for longer.
const LEARN_TIMEOUT: Duration = Duration::from_secs(1);

/// A clone shares the connections.
#[derive(Clone)]
pub struct Client {
    config: ClientConfig,
    links: BTreeMap<SocketAddr, Link>,
    /// In the order in which to ask them.
    servers: Vec<SocketAddr>,
    /// The user named the one server to ask.
    pinned: bool,
    learned: bool,
    /// The file that keeps the servers' addresses between runs.
    memory: PathBuf,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ClientError {
    #[error(transparent)]
    Refused(#[from] ApiError),
    #[error(transparent)]
    NoAnswer(#[from] NoAnswer),
}

impl Client {
    /// With `only`, it asks no other server.
    pub fn new(config: ClientConfig, only: Option<SocketAddr>) -> anyhow::Result<Self> {
        Self::remembering_in(&config::state_directory(), config, only)
    }

    /// With the next answer it asks again where the servers are, as one that lives long must.
    pub fn learn_again(&mut self) {
        self.learned = false;
    }

    pub async fn status(&mut self, query: &StatusQuery) -> Result<Tagged<Status>, ClientError> {
        self.fetch(&Call::read("status", query)).await
    }

    /// The status once its tag is no longer `seen`, or as it is after `wait`.
    pub async fn next_status(
        &mut self,
        query: &StatusQuery,
        seen: &str,
        wait: Duration,
    ) -> Result<Tagged<Status>, ClientError> {
        let (seen, spelled) = (Some(seen.to_owned()), Some(format_duration(wait)));
        let mut call = Call::read("status", &StatusQuery { seen, wait: spelled, ..query.clone() });
        call.wait = wait;
        self.fetch(&call).await
    }

    pub async fn apply(
        &mut self,
        document: &serde_json::Value,
        query: ApplyQuery,
    ) -> Result<Applied, ClientError> {
        self.fetch(&Call::change(Method::POST, "apply").with_query(&query).with_body(document))
            .await
    }

    pub async fn delete(&mut self, workload: &FullName) -> Result<Deleted, ClientError> {
        self.fetch(&Call::change(Method::DELETE, workload_path(workload))).await
    }

    pub async fn logs(
        &mut self,
        workload: &FullName,
        query: LogsQuery,
    ) -> Result<Logs<'_>, ClientError> {
        Logs::open(self, format!("{}/logs", workload_path(workload)), query).await
    }

    pub async fn settings(&mut self, stale: bool) -> Result<Settings, ClientError> {
        self.fetch(&Call::read("settings", &json!({ "stale": stale }))).await
    }

    pub async fn configure(&mut self, settings: &NewSettings) -> Result<Settings, ClientError> {
        self.fetch(&Call::change(Method::PUT, "settings").with_body(settings)).await
    }

    fn remembering_in(
        directory: &Path,
        config: ClientConfig,
        only: Option<SocketAddr>,
    ) -> anyhow::Result<Self> {
        let memory = config.memory_in(directory);
        let (links, servers, pinned) = (BTreeMap::new(), Vec::new(), only.is_some());
        let mut client = Self { config, links, servers, pinned, learned: false, memory };
        let known = || [client.remembered(), client.config.servers.clone()].concat();
        for server in only.map_or_else(known, |server| vec![server]) {
            client.add_server(server)?;
        }
        anyhow::ensure!(!client.servers.is_empty(), "`servers` is empty");
        Ok(client)
    }

    async fn fetch<T: DeserializeOwned>(&mut self, call: &Call) -> Result<T, ClientError> {
        self.send(call, |link| async move { link.fetch(call).await }).await
    }

    async fn send<T, Attempt: Future<Output = Answer<T>>>(
        &mut self,
        call: &Call,
        attempt: impl Fn(Link) -> Attempt,
    ) -> Result<T, ClientError> {
        let attempt = |server| attempt(self.links[&server].clone());
        let answer = failover::first_answer(&self.servers, PATIENCE, call.wait, attempt).await;
        let (server, answer) = answer.map_err(|mut failure| {
            failure.maybe_applied.take_if(|_| call.idempotency_key.is_none());
            failure
        })?;
        self.servers.sort_by_key(|&other| other != server);
        if !std::mem::replace(&mut self.learned, true) {
            tokio::time::timeout(LEARN_TIMEOUT, self.learn(server)).await.ok();
        }
        Ok(answer?)
    }

    /// A client that cannot learn or remember still has its configuration, so failure is silent.
    async fn learn(&mut self, from: SocketAddr) -> Option<()> {
        let call = Call::read("servers", &json!({ "stale": true }));
        let Servers { mut servers } = self.links[&from].fetch(&call).await.ok()?.ok()?;
        if !self.pinned {
            servers.iter().try_for_each(|&server| self.add_server(server)).ok()?;
        }
        // The next run starts with the server that answered this one.
        servers.sort_by_key(|&server| server != from);
        if servers != self.remembered() {
            config::write_private(&self.memory, json!(servers).to_string().as_bytes()).ok()?;
        }
        Some(())
    }

    fn add_server(&mut self, server: SocketAddr) -> anyhow::Result<()> {
        if !self.servers.contains(&server) {
            self.links.insert(server, Link::new(&self.config, server)?);
            self.servers.push(server);
        }
        Ok(())
    }

    fn remembered(&self) -> Vec<SocketAddr> {
        let bytes = std::fs::read(&self.memory).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }
}

fn workload_path(workload: &FullName) -> String {
    format!("namespaces/{}/workloads/{}", workload.namespace, workload.name)
}
