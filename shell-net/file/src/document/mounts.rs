//! What a resource mounts.

use berth_core::model::Name;
use berth_core::model::spec::{Mount, MountSource};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::describe::{self, needs_one_of};
use super::keys::filled;
use crate::place::{Place, Read};
use crate::value::Flag;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = describe::table, extend("anyOf" = needs_one_of(&["volume", "host"])))]
pub struct MountTable {
    /// One of the workload's `volumes`.
    pub volume: Option<Name>,
    /// A directory within the `volume`.
    pub subpath: Option<String>,
    /// A path on the node.
    pub host: Option<String>,
    /// Where the resource sees it.
    pub path: String,
    /// The resource cannot write to it.
    pub read_only: Option<Flag>,
}

impl MountTable {
    pub(super) fn of(Mount { source, path, read_only }: &Mount) -> Self {
        let table = Self { path: path.clone(), read_only: filled(read_only), ..Self::default() };
        match source.clone() {
            MountSource::Volume { name, subpath } => Self { volume: Some(name), subpath, ..table },
            MountSource::Host(host) => Self { host: Some(host), ..table },
        }
    }

    pub(super) fn into_mount(self, at: &Place) -> Read<Mount> {
        let Self { volume, subpath, host, path, read_only } = self;
        at.one_of(&[("volume", volume.is_some()), ("host", host.is_some())])?;
        let source = match (volume, host) {
            (Some(name), _) => MountSource::Volume { name, subpath },
            (None, Some(host)) => {
                at.forbid("subpath", &subpath, "only a `volume` has a subpath: add it to `host`")?;
                MountSource::Host(host)
            }
            (None, None) => {
                return Err(at.refuse("give `volume` or `host`, which says what is mounted"));
            }
        };
        Ok(Mount { source, path, read_only: read_only == Some(Flag(true)) })
    }
}
