//! What a container resource asks of its engine, and the directories that a resource mounts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::resource::{check_command, check_text};
use super::template::repeated;
use super::{CommandLine, InvalidResource, MAX_LIST_ITEMS};
use crate::model::{ByteCount, MAX_BYTES, Name};

/// Runtimes that are known to put a container in the PID namespace that they are given. A sandbox
/// or a virtual machine may not.
const GUARDED_RUNTIMES: [&str; 3] = ["runc", "crun", "nvidia"];
pub(super) const MAX_IMAGE_BYTES: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Container {
    pub image: String,
    /// An empty `entrypoint` or `command` leaves the image's own in force.
    pub entrypoint: CommandLine,
    pub command: CommandLine,
    /// `None` leaves the choice of network to the engine.
    pub network: Option<String>,
    pub runtime: Option<String>,
    /// False for an image that must be process 1, and so cannot share a guard's PID namespace.
    pub guard: bool,
    /// Those of the template's ports that lead into this container.
    pub ports: BTreeMap<Name, Published>,
    /// The size of its `/dev/shm`, or `None` for the engine's default.
    pub shm_size: Option<ByteCount>,
    /// What the image keeps at or below these paths may be lost.
    pub scratch: Vec<String>,
    /// The image's own health check is not used.
    pub unchecked: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Published {
    /// The port inside the container. `None` gives it the number that it has on the node.
    pub port: Option<u16>,
    pub udp: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub source: MountSource,
    /// Where the resource sees the directory.
    pub path: String,
    pub read_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MountSource {
    Volume { name: Name, subpath: Option<String> },
    Host(String),
}

impl Container {
    /// A container with every default.
    pub fn new(image: String) -> Self {
        let (entrypoint, command, network, runtime, ports, shm_size, scratch) = Default::default();
        let (guard, unchecked) = (true, false);
        Self {
            image,
            entrypoint,
            command,
            network,
            runtime,
            guard,
            ports,
            shm_size,
            scratch,
            unchecked,
        }
    }

    /// Whether the container runs in a guard's PID namespace, and so dies with its keeper.
    pub fn is_guarded(&self) -> bool {
        self.guard && self.runtime.as_deref().is_none_or(|name| GUARDED_RUNTIMES.contains(&name))
    }

    /// Whether the container's ports are the node's own, as a process's are.
    pub fn is_on_host_network(&self) -> bool {
        self.network.as_deref() == Some("host")
    }

    pub(super) fn check(&self) -> Result<(), InvalidResource> {
        let image = &self.image;
        let plain = image.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-:/@[]".contains(&b));
        let parts_named = image.split('/').all(|part| !part.is_empty() && !part.starts_with('.'));
        if !plain || !parts_named || image.len() > MAX_IMAGE_BYTES {
            return Err(InvalidResource::Image);
        }
        for (key, line) in [("entrypoint", &self.entrypoint), ("command", &self.command)] {
            if !line.is_empty() {
                check_command(key, line)?;
            }
        }
        // The engine would take zero for its default.
        if self.shm_size.is_some_and(|size| !(1..=MAX_BYTES.0).contains(&size.0)) {
            return Err(InvalidResource::ShmSize);
        }
        let absolute =
            |path: &String| path == "/" || path.strip_prefix('/').is_some_and(is_plain_path);
        if self.scratch.len() > MAX_LIST_ITEMS || !self.scratch.iter().all(absolute) {
            return Err(InvalidResource::Scratch);
        }
        self.network.iter().try_for_each(|network| check_text("network", network))?;
        self.runtime.iter().try_for_each(|runtime| check_text("runtime", runtime))
    }
}

pub(super) fn check_mounts(mounts: &[Mount]) -> Result<(), InvalidResource> {
    if mounts.len() > MAX_LIST_ITEMS {
        return Err(InvalidResource::TooManyMounts);
    }
    let twice = repeated(mounts.iter().map(|mount| &mount.path));
    for (index, Mount { source, path, .. }) in mounts.iter().enumerate() {
        let absolute = |path: &str| path.strip_prefix('/').is_some_and(is_plain_path);
        let refusal = match source {
            _ if !absolute(path) || twice == Some(path) => InvalidResource::MountPath,
            MountSource::Host(host) if !absolute(host) && host != "/" => InvalidResource::MountHost,
            MountSource::Volume { subpath: Some(below), .. } if !is_plain_path(below) => {
                InvalidResource::Subpath
            }
            MountSource::Host(_) | MountSource::Volume { .. } => continue,
        };
        return Err(refusal(index));
    }
    Ok(())
}

/// Whether the path is relative, and every part of it goes one level down.
pub(crate) fn is_plain_path(path: &str) -> bool {
    path.split('/').all(|part| !["", ".", ".."].contains(&part)) && !path.contains(char::is_control)
}
