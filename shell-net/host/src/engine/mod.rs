//! The container engine, by the Docker Engine API. Several nodes may share
//! one engine, so every container has a label with its node's directory, and no other is touched.

mod archive;
mod contents;
mod credentials;
mod image;
mod network;
pub mod sweep;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use berth_core::format::digest;
use berth_core::model::{FullName, TreeId};
use bollard::Docker;
use bollard::errors::Error;
use bollard::models::ContainerCreateBody;
use bollard::query_parameters::{
    CreateContainerOptions, ListContainersOptions, RemoveContainerOptions,
};

pub use archive::{Archive, PeerImages};
pub(crate) use contents::{ImageFacts, ImageUsers};
pub(crate) use image::{GUARD_IMAGE, Wanted};
pub(crate) use network::gateway;

use crate::record;

pub const DEFAULT_SOCKET: &str = "/var/run/docker.sock";
const NODE_LABEL: &str = "berth.node";
const TREE_LABEL: &str = "berth.tree";
/// The engine has this long to answer a call that does no work.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// The engine has this long to begin its answer to any other call, whose caller has a time-out of
/// its own.
const WORK_TIMEOUT: Duration = Duration::from_secs(600);
const REMOVAL_POLL: Duration = Duration::from_millis(50);

/// The engine's socket, and the directory of the node whose containers are meant.
#[derive(Clone, Debug)]
pub struct EngineSite {
    pub socket: PathBuf,
    pub node_dir: PathBuf,
}

#[derive(Clone)]
pub struct Engine {
    pub(crate) api: Docker,
    owner: String,
}

/// Whether the engine answered with one of these HTTP statuses.
pub(crate) fn has_status(error: &Error, statuses: &[u16]) -> bool {
    matches!(error, Error::DockerResponseServerError { status_code, .. } if statuses.contains(status_code))
}

/// Describes an error in the engine's own words, if it gave any.
pub(crate) fn cause(error: Error) -> anyhow::Error {
    match error {
        Error::DockerResponseServerError { message, .. } => anyhow!(message),
        Error::DockerStreamError { error } => anyhow!(error),
        other => {
            anyhow!("cannot reach the container engine: {}", anyhow::Error::new(other).root_cause())
        }
    }
}

pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> anyhow::Result<T> {
    let late = |_| anyhow!("the container engine did not answer in {limit:?}");
    tokio::time::timeout(limit, work).await.map_err(late)
}

fn name(owner: &str, FullName { namespace, name }: &FullName, tree: TreeId) -> String {
    format!("berth.{namespace}.{name}.{}.{:08x}", record::name(tree), digest(&owner) as u32)
}

impl EngineSite {
    pub async fn connect(&self) -> anyhow::Result<Engine> {
        let (socket, version) = (self.socket.to_string_lossy(), bollard::API_DEFAULT_VERSION);
        let api = Docker::connect_with_unix(&socket, WORK_TIMEOUT.as_secs(), version)
            .map_err(|_| anyhow!("there is no container engine at {socket}"))?;
        let api = within(ANSWER_TIMEOUT, api.negotiate_version()).await?.map_err(cause)?;
        Ok(Engine { api, owner: self.owner()? })
    }

    /// The same as [`Engine::name`], when the engine may be out of reach.
    pub(crate) fn name(&self, workload: &FullName, tree: TreeId) -> anyhow::Result<String> {
        Ok(name(&self.owner()?, workload, tree))
    }

    fn owner(&self) -> anyhow::Result<String> {
        let owner = self.node_dir.canonicalize().context("cannot find the node's directory")?;
        Ok(owner.to_string_lossy().into_owned())
    }
}

impl Engine {
    /// Returns the name of a tree's container. It is the same at each start, so that a command can
    /// find the container of its instance.
    pub fn name(&self, workload: &FullName, tree: TreeId) -> String {
        name(&self.owner, workload, tree)
    }

    pub fn labels(&self, workload: &FullName, tree: TreeId) -> HashMap<String, String> {
        let labels = [
            (NODE_LABEL, self.owner.clone()),
            (TREE_LABEL, record::name(tree)),
            ("berth.workload", workload.to_string()),
        ];
        labels.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    }

    /// Creates a container, and returns its id.
    pub(crate) async fn create(
        &self,
        name: &str,
        body: ContainerCreateBody,
    ) -> anyhow::Result<String> {
        let options = CreateContainerOptions { name: Some(name.to_owned()), ..Default::default() };
        Ok(self.api.create_container(Some(options), body).await.map_err(cause)?.id)
    }

    /// Kills a container if it runs, and returns once it and its anonymous volumes are gone.
    pub(crate) async fn remove(&self, container: &str) -> anyhow::Result<()> {
        let options = RemoveContainerOptions { v: true, force: true, link: false };
        loop {
            match self.api.remove_container(container, Some(options.clone())).await {
                Err(error) if has_status(&error, &[409]) => tokio::time::sleep(REMOVAL_POLL).await,
                Err(error) if !has_status(&error, &[404]) => return Err(cause(error)),
                Ok(()) | Err(_) => return Ok(()),
            }
        }
    }

    /// Returns the ids of this node's containers that have no record in `records`. A record is
    /// written before its container is created, so the records are read only after the containers
    /// are listed.
    pub async fn leftovers(&self, records: &Path) -> anyhow::Result<Vec<String>> {
        let filters = [("label".to_owned(), vec![format!("{NODE_LABEL}={}", self.owner)])];
        let options = ListContainersOptions {
            all: true,
            filters: Some(filters.into()),
            ..Default::default()
        };
        let all = within(ANSWER_TIMEOUT, self.api.list_containers(Some(options))).await?;
        let leftovers = all.map_err(cause)?.into_iter().filter_map(|container| {
            let labels = container.labels?;
            let recorded = records.join(labels.get(TREE_LABEL)?).try_exists().unwrap_or(true);
            container.id.filter(|_| !recorded && labels.get(NODE_LABEL) == Some(&self.owner))
        });
        Ok(leftovers.collect())
    }
}
