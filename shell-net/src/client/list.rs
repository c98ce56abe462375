//! Reading lists to their end.

use serde::de::DeserializeOwned;

use super::transport::Call;
use super::{Client, ClientError};
use crate::api::list::{List, ListQuery};
use crate::api::summaries::Summary;

impl Client {
    pub async fn workloads(&mut self, query: &ListQuery) -> Result<List<Summary>, ClientError> {
        self.list("workloads", query).await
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
