//! The keys that only a container has.

use berth_core::model::spec::Container;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::keys::{filled, set, unless};
use crate::value::{Command, Flag, SizeText};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ContainerKeys {
    /// A container's image. It is pulled if the engine lacks it.
    pub image: Option<String>,
    /// In place of the image's ENTRYPOINT.
    pub entrypoint: Option<Command>,
    /// One of the container engine's networks, "host" or "none".
    pub network: Option<String>,
    /// The container's runtime, such as "nvidia".
    pub runtime: Option<String>,
    /// False for an image that must be process 1. Default: true.
    pub guard: Option<Flag>,
    /// The size of the container's /dev/shm. Default: the engine's, which is usually "64MiB".
    pub shm_size: Option<SizeText>,
}

impl ContainerKeys {
    /// Without its `command` and its ports, which are keys of other kinds too.
    pub(super) fn of(container: &Container) -> Self {
        let Container {
            image,
            entrypoint,
            command: _,
            network,
            runtime,
            guard,
            ports: _,
            shm_size,
        } = container;
        Self {
            image: Some(image.clone()),
            entrypoint: filled(entrypoint),
            network: network.clone(),
            runtime: runtime.clone(),
            guard: unless(guard, &true),
            shm_size: shm_size.map(SizeText),
        }
    }

    /// Takes out every key, if there is an image.
    pub(super) fn take(&mut self) -> Option<Container> {
        let mut container = Container::new(self.image.take()?);
        let Self { image: _, entrypoint, network, runtime, guard, shm_size } = std::mem::take(self);
        set(&mut container.entrypoint, entrypoint);
        set(&mut container.guard, guard);
        Some(Container { network, runtime, shm_size: shm_size.map(Into::into), ..container })
    }
}
