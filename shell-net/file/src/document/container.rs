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
    /// False leaves the container to the engine alone, so that it is weakly fenced. Default: true.
    pub guard: Option<Flag>,
    /// The size of the container's /dev/shm. Default: the engine's, which is usually "64MiB".
    pub shm_size: Option<SizeText>,
    /// Paths of the image's VOLUME whose data may be lost, so that the instance may move.
    pub scratch: Option<Vec<String>>,
    /// False to ignore the image's HEALTHCHECK. Default: true.
    pub image_health: Option<Flag>,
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
            scratch,
            unchecked,
        } = container;
        Self {
            image: Some(image.clone()),
            entrypoint: filled(entrypoint),
            network: network.clone(),
            runtime: runtime.clone(),
            guard: unless(guard, &true),
            shm_size: shm_size.map(SizeText),
            scratch: filled(scratch),
            image_health: unless(&!unchecked, &true),
        }
    }

    /// Takes out every key, if there is an image.
    pub(super) fn take(&mut self) -> Option<Container> {
        let mut container = Container::new(self.image.take()?);
        let Self { image: _, entrypoint, network, runtime, guard, shm_size, scratch, image_health } =
            std::mem::take(self);
        set(&mut container.entrypoint, entrypoint);
        set(&mut container.guard, guard);
        set(&mut container.scratch, scratch);
        container.unchecked = image_health.is_some_and(|used| !bool::from(used));
        Some(Container { network, runtime, shm_size: shm_size.map(Into::into), ..container })
    }
}
