//! Calls about the cluster's members, its settings and its snapshot.

use std::time::Duration;

use berth_core::model::{Name, NodeName};
use berth_file::units::format_duration;
use bytes::Bytes;
use reqwest::Method;

use super::failover::Expected;
use super::transport::Call;
use super::{Answer, Client};
use crate::cluster::{NewSettings, Settings};
use crate::join_tokens::{JoinTerms, NewJoinToken, OpenJoinToken};
use crate::list::List;
use crate::membership::{Departed, NewMaintenance, RemovalQuery, VersionFloor};
use crate::nodes::NodeDetail;
use crate::removed::Removed;

/// A server has this long to encode and seal the largest state.
const SNAPSHOT_WAIT: Duration = Duration::from_secs(20);

impl Client {
    pub async fn settings(&mut self, stale: bool) -> Answer<Settings> {
        self.read("settings", stale).await
    }

    pub async fn configure(&mut self, settings: &NewSettings) -> Answer<Settings> {
        self.fetch(&Call::change(Method::PUT, "settings").with_body(settings)).await
    }

    pub async fn create_join_token(&mut self, terms: &JoinTerms) -> Answer<NewJoinToken> {
        self.post("join-tokens", terms).await
    }

    pub async fn join_tokens(&mut self, stale: bool) -> Answer<List<OpenJoinToken>> {
        self.read("join-tokens", stale).await
    }

    pub async fn revoke_join_token(&mut self, id: &Name) -> Answer<Removed> {
        self.fetch(&Call::change(Method::DELETE, format!("join-tokens/{id}"))).await
    }

    pub async fn remove_node(&mut self, node: &NodeName, query: RemovalQuery) -> Answer<Departed> {
        // The server that this client knows may be the one to go, so it first learns of the others.
        self.settings(true).await?;
        self.fetch(&Call::change(Method::DELETE, format!("nodes/{node}")).with_query(&query)).await
    }

    pub async fn confirm_off(&mut self, node: &NodeName) -> Answer<Departed> {
        self.fetch(&Call::change(Method::POST, format!("nodes/{node}/confirm-off"))).await
    }

    /// Puts a node in maintenance for this long, or with `None` ends its maintenance.
    pub async fn maintain(
        &mut self,
        node: &NodeName,
        length: Option<Duration>,
    ) -> Answer<NodeDetail> {
        let path = format!("nodes/{node}/maintenance");
        let call = match length.map(format_duration) {
            Some(length) => Call::change(Method::PUT, path).with_body(&NewMaintenance { length }),
            None => Call::change(Method::DELETE, path),
        };
        self.fetch(&call).await
    }

    pub async fn floor(&mut self) -> Answer<VersionFloor> {
        self.read("floor", false).await
    }

    pub async fn raise_floor(&mut self) -> Answer<VersionFloor> {
        self.fetch(&Call::change(Method::POST, "floor/raise")).await
    }

    pub async fn snapshot(&mut self) -> Answer<Bytes> {
        let mut call = Call::change(Method::POST, "snapshot");
        call.wait = Expected::Work(SNAPSHOT_WAIT);
        let call = &call;
        self.send(call, |link| async move { link.fetch_bytes(call).await }).await
    }
}
