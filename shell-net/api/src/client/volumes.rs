//! Calls about volumes.

use std::path::Path;
use std::time::Duration;

use berth_core::model::FullName;
use bytes::Bytes;
use reqwest::{Method, Response};

use super::failover::Expected;
use super::transport::{self, Call};
use super::{Answer, Client, NoAnswer};
use crate::list::{List, ListQuery};
use crate::volumes::{
    Ensured, MoveRequest, NewSize, RecoverRequest, RestoreQuery, Volume, VolumeDeleted,
    VolumeRequest,
};

/// The server ends a backup or a restore that does not go on, so the client need not.
const PATIENCE: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const SILENCE: Duration = Duration::from_secs(120);

/// An archive on its way from a server.
pub struct Download {
    response: Response,
    server: std::net::SocketAddr,
}

impl Download {
    /// It ends with `None` only if the archive is whole.
    pub async fn next(&mut self) -> Answer<Option<Bytes>> {
        transport::chunk(&mut self.response, SILENCE).await.map_err(|miss| {
            let causes =
                [(self.server, format!("the archive was cut short: {}", miss.cause))].into();
            NoAnswer { causes, ..NoAnswer::default() }.into()
        })
    }
}

impl Client {
    pub async fn move_volume(&mut self, name: &FullName, request: &MoveRequest) -> Answer<Volume> {
        self.post(volume_path(name) + "/move", request).await
    }

    pub async fn cancel_transfer(&mut self, name: &FullName) -> Answer<crate::removed::Removed> {
        self.fetch(&Call::change(Method::DELETE, volume_path(name) + "/transfer")).await
    }

    pub async fn recover_volume(
        &mut self,
        name: &FullName,
        request: &RecoverRequest,
    ) -> Answer<Volume> {
        self.post(volume_path(name) + "/recover", request).await
    }

    /// Returns once the volume's instances have stopped.
    pub async fn back_up_volume(&mut self, name: &FullName) -> Answer<Download> {
        let mut call = Call::change(Method::POST, volume_path(name) + "/backup");
        call.wait = Expected::Work(PATIENCE);
        let call = &call;
        let response = self.send(call, |link| async move { link.open(call).await }).await?;
        Ok(Download { response, server: self.servers[0] })
    }

    pub async fn restore_volume(
        &mut self,
        name: &FullName,
        terms: &RestoreQuery,
        archive: &Path,
    ) -> Answer<Volume> {
        let mut call = Call::change(Method::POST, volume_path(name) + "/restore").with_query(terms);
        (call.upload, call.wait) = (Some(archive.to_owned()), Expected::Work(PATIENCE));
        self.fetch(&call).await
    }

    pub async fn volumes(&mut self, query: &ListQuery) -> Answer<List<Volume>> {
        self.list("volumes", query).await
    }

    pub async fn volume(&mut self, name: &FullName, stale: bool) -> Answer<Volume> {
        self.read(volume_path(name), stale).await
    }

    pub async fn ensure_volume(
        &mut self,
        name: &FullName,
        request: &VolumeRequest,
    ) -> Answer<Ensured> {
        self.fetch(&Call::change(Method::PUT, volume_path(name)).with_body(request)).await
    }

    pub async fn resize_volume(&mut self, name: &FullName, size: &NewSize) -> Answer<Volume> {
        self.post(volume_path(name) + "/resize", size).await
    }

    pub async fn delete_volume(&mut self, name: &FullName) -> Answer<VolumeDeleted> {
        self.fetch(&Call::change(Method::DELETE, volume_path(name))).await
    }
}

fn volume_path(volume: &FullName) -> String {
    format!("namespaces/{}/volumes/{}", volume.namespace, volume.name)
}
