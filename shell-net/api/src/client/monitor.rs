//! The calls that begin and follow orchestrations, and that read events and histories.

use std::time::Duration;

use berth_core::model::FullName;
use berth_core::rules::orchestration::Intent;
use berth_file::units::format_size;
use serde_json::json;

use super::{Answer, Client, workload_path};
use crate::events::{Events, EventsQuery};
use crate::intents::Begun;
use crate::orchestrations::{Orchestrations, OrchestrationsQuery};
use crate::poll::Tagged;
use crate::revisions::{History, Rollback, Scale};
use crate::workloads::Applied;

impl Client {
    pub async fn orchestrate(&mut self, name: &FullName, intent: Intent) -> Answer<Begun> {
        let (verb, body) = match intent {
            Intent::Start { recursive } => ("start", json!({ "recursive": recursive })),
            Intent::Stop { recursive, interrupt } => {
                ("stop", json!({ "recursive": recursive, "interrupt": interrupt }))
            }
            Intent::Restart { force } => ("restart", json!({ "force": force })),
            Intent::Freeze { slot } => ("freeze", json!({ "slot": slot })),
            Intent::Unfreeze { slot } => ("unfreeze", json!({ "slot": slot })),
            Intent::ForceStart => ("start", json!({ "force": true })),
            Intent::Provision => ("provision", json!({})),
            Intent::Unprovision => ("unprovision", json!({})),
            Intent::Purge => ("purge", json!({})),
            Intent::Resize { size } => ("resize", json!({ "size": format_size(size) })),
            Intent::Abort => ("abort", json!({})),
            Intent::Clear => ("clear", json!({})),
        };
        self.post(format!("{}/{verb}", workload_path(name)), &body).await
    }

    pub async fn scale(&mut self, name: &FullName, replicas: u32) -> Answer<Applied> {
        self.post(format!("{}/scale", workload_path(name)), &Scale { replicas }).await
    }

    pub async fn rollback(&mut self, name: &FullName, to_revision: Option<u32>) -> Answer<Applied> {
        self.post(format!("{}/rollback", workload_path(name)), &Rollback { to_revision }).await
    }

    pub async fn history(&mut self, name: &FullName, stale: bool) -> Answer<History> {
        let path = format!("{}/history", workload_path(name));
        self.read(path, stale).await
    }

    /// Lists orchestrations. Given a tag that was seen, it waits until the answer differs or the
    /// time is up.
    pub async fn orchestrations(
        &mut self,
        query: OrchestrationsQuery,
        seen: Option<(&str, Duration)>,
    ) -> Answer<Tagged<Orchestrations>> {
        self.poll("orchestrations", &query, seen).await
    }

    /// Reads a page of events, waiting for at most `wait` while there is none.
    pub async fn events(&mut self, query: &EventsQuery, wait: Duration) -> Answer<Events> {
        self.wait("events", query, wait).await
    }
}
