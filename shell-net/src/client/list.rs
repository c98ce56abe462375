//! Reading lists to their end, and watching for changes.

use std::time::Duration;

use serde::de::DeserializeOwned;

use super::transport::Call;
use super::{Client, ClientError};
use crate::api::list::{List, ListQuery};
use crate::api::summaries::Summary;
use crate::api::watch::{Batch, WatchQuery};
use crate::units::format_duration;

impl Client {
    pub async fn workloads(&mut self, query: &ListQuery) -> Result<List<Summary>, ClientError> {
        self.list("workloads", query).await
    }

    /// The next changes, or none after `wait`.
    pub async fn watch(
        &mut self,
        query: &WatchQuery,
        wait: Duration,
    ) -> Result<Batch, ClientError> {
        let query = WatchQuery { wait: Some(format_duration(wait)), ..query.clone() };
        let mut call = Call::read("watch", &query);
        call.wait = wait;
        self.fetch(&call).await
    }

    /// Every page as one, with the version of the first.
    pub(super) async fn list<T: DeserializeOwned>(
        &mut self,
        path: &str,
        query: &ListQuery,
    ) -> Result<List<T>, ClientError> {
        let mut whole: List<T> = self.fetch(&Call::read(path, query)).await?;
        while let after @ Some(_) = whole.next {
            let call = Call::read(path, &ListQuery { after, ..query.clone() });
            let page: List<T> = self.fetch(&call).await?;
            whole.items.extend(page.items);
            whole.next = page.next;
        }
        Ok(whole)
    }
}
