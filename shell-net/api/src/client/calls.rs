//! The shapes of call that the routes share.

use std::time::Duration;

use berth_file::units::format_duration;
use reqwest::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::failover::Expected;
use super::transport::Call;
use super::{Answer, Client};
use crate::list::{List, ListQuery};
use crate::poll::Tagged;

impl Client {
    pub(super) async fn read<T: DeserializeOwned>(
        &mut self,
        path: impl Into<String>,
        stale: bool,
    ) -> Answer<T> {
        self.fetch(&Call::read(path, &json!({ "stale": stale }))).await
    }

    /// Makes a read that needs a body.
    pub(super) async fn ask<T: DeserializeOwned>(
        &mut self,
        path: impl Into<String>,
        body: &impl Serialize,
    ) -> Answer<T> {
        let mut call = Call::read(path, &json!({})).with_body(body);
        call.method = Method::POST;
        self.fetch(&call).await
    }

    /// Makes a read that the server may delay for up to `wait`, while it has nothing to tell.
    pub(super) async fn wait<T: DeserializeOwned>(
        &mut self,
        path: impl Into<String>,
        query: &impl Serialize,
        wait: Duration,
    ) -> Answer<T> {
        let mut query = json!(query);
        query["wait"] = format_duration(wait).into();
        let mut call = Call::read(path, &query);
        call.wait = Expected::Poll(wait);
        self.fetch(&call).await
    }

    /// Makes a long poll. Given a tag that was seen, it waits until the answer differs or the time
    /// is up.
    pub(super) async fn poll<T: DeserializeOwned>(
        &mut self,
        path: impl Into<String>,
        query: &impl Serialize,
        seen: Option<(&str, Duration)>,
    ) -> Answer<Tagged<T>> {
        let Some((tag, wait)) = seen else { return self.fetch(&Call::read(path, query)).await };
        let mut query = json!(query);
        query["seen"] = tag.into();
        self.wait(path, &query, wait).await
    }

    /// Reads every page, and returns them as one list with the version of the first.
    pub(super) async fn list<T: DeserializeOwned>(
        &mut self,
        path: &str,
        query: &ListQuery,
    ) -> Answer<List<T>> {
        let mut whole: List<T> = self.fetch(&Call::read(path, query)).await?;
        while let after @ Some(_) = whole.next {
            let call = Call::read(path, &ListQuery { after, ..query.clone() });
            let page: List<T> = self.fetch(&call).await?;
            whole.items.extend(page.items);
            whole.next = page.next;
        }
        Ok(whole)
    }

    pub(super) async fn post<T: DeserializeOwned>(
        &mut self,
        path: impl Into<String>,
        body: &impl Serialize,
    ) -> Answer<T> {
        self.fetch(&Call::change(Method::POST, path).with_body(body)).await
    }
}
