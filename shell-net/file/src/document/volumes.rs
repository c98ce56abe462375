//! The volumes that a file declares.

use berth_core::model::Name;
use berth_core::model::spec::DeclaredVolume;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::describe;
use crate::value::{Flag, SizeText};

/// A volume that is made if it is missing. It is never shrunk or deleted by its file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = describe::table)]
pub struct DeclaredVolumeTable {
    /// The room that it takes of its pool. Default: none is counted.
    pub size: Option<SizeText>,
    /// Default: "local".
    pub pool: Option<Name>,
    /// Two nodes keep the same data, so that its workloads fail over with no write lost. It needs a `size`.
    pub mirror: Option<Flag>,
}

impl DeclaredVolumeTable {
    pub(super) fn to_volume(&self, name: &Name) -> DeclaredVolume {
        let Self { size, pool, mirror } = self.clone();
        DeclaredVolume {
            name: name.clone(),
            size: size.map(Into::into),
            pool,
            mirror: mirror == Some(Flag(true)),
        }
    }
}
