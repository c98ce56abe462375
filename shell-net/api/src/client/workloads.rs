//! The calls that apply, read and delete workloads, and that watch for changes.

use std::time::Duration;

use berth_core::model::FullName;
use reqwest::Method;

use super::transport::Call;
use super::{Answer, Client, Logs, workload_path};
use crate::list::{List, ListQuery};
use crate::logs::LogsQuery;
use crate::poll::Tagged;
use crate::status::workload::Workload;
use crate::status::{Status, StatusQuery};
use crate::summaries::WorkloadSummary;
use crate::watch::{WatchBatch, WatchQuery};
use crate::workloads::{Applied, ApplyQuery, Deleted};

impl Client {
    pub async fn status(&mut self, query: &StatusQuery) -> Answer<Tagged<Status>> {
        self.fetch(&Call::read("status", query)).await
    }

    /// Returns the status once its tag is no longer `seen`, or as it is after `wait`.
    pub async fn next_status(
        &mut self,
        query: &StatusQuery,
        seen: &str,
        wait: Duration,
    ) -> Answer<Tagged<Status>> {
        self.poll("status", query, Some((seen, wait))).await
    }

    pub async fn workloads(&mut self, query: &ListQuery) -> Answer<List<WorkloadSummary>> {
        self.list("workloads", query).await
    }

    pub async fn workload(&mut self, name: &FullName, stale: bool) -> Answer<Workload> {
        self.read(workload_path(name), stale).await
    }

    /// Returns the next changes, or none after `wait`.
    pub async fn watch(&mut self, query: &WatchQuery, wait: Duration) -> Answer<WatchBatch> {
        self.wait("watch", query, wait).await
    }

    pub async fn apply(
        &mut self,
        document: &serde_json::Value,
        query: ApplyQuery,
    ) -> Answer<Applied> {
        self.fetch(&Call::change(Method::POST, "apply").with_query(&query).with_body(document))
            .await
    }

    pub async fn delete(&mut self, workload: &FullName) -> Answer<Deleted> {
        self.fetch(&Call::change(Method::DELETE, workload_path(workload))).await
    }

    pub async fn logs(&mut self, workload: &FullName, query: LogsQuery) -> Answer<Logs<'_>> {
        Logs::open(self, format!("{}/logs", workload_path(workload)), query).await
    }
}
