//! The calls that push images to the nodes.

use std::path::Path;
use std::time::Duration;

use reqwest::Method;

use super::failover::Expected;
use super::transport::Call;
use super::{Answer, Client};
use crate::images::{Image, ImageName, LoadedImage, PushedImage};
use crate::list::List;
use crate::removed::Removed;

/// How long an image may take to reach a node.
const PATIENCE: Duration = Duration::from_secs(60 * 60);

impl Client {
    pub async fn images(&mut self, stale: bool) -> Answer<List<Image>> {
        self.read("images", stale).await
    }

    /// `archive` is a file that `docker save` has written.
    pub async fn load_image(&mut self, archive: &Path) -> Answer<LoadedImage> {
        let mut call = Call::change(Method::POST, "images/archive");
        (call.upload, call.wait) = (Some(archive.to_owned()), Expected::Work(PATIENCE));
        self.fetch(&call).await
    }

    pub async fn push_image(&mut self, image: &Image) -> Answer<PushedImage> {
        let mut call = Call::change(Method::PUT, "images").with_body(image);
        call.wait = Expected::Work(PATIENCE);
        self.fetch(&call).await
    }

    pub async fn delete_image(&mut self, name: String) -> Answer<Removed> {
        self.fetch(&Call::change(Method::DELETE, "images").with_query(&ImageName { name })).await
    }
}
