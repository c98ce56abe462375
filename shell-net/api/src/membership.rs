//! A node's removal and maintenance, and the version floor.

use berth_core::state::State;
use berth_file::value::DurationText;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RemovalQuery {
    /// Remove the node even though it is live.
    pub force: bool,
    /// The operator attests that nothing runs on the node.
    pub off: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Departed {
    pub id: u64,
    /// The instances that are not yet known to have ended.
    pub instances_left: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMaintenance {
    #[serde(rename = "for")]
    #[schemars(with = "DurationText")]
    pub length: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Floor")]
pub struct VersionFloor {
    pub floor: u32,
    /// The nodes that are past the floor. The others are in `at_floor`.
    pub upgraded: Vec<String>,
    pub at_floor: Vec<String>,
}

impl VersionFloor {
    pub fn new(state: &State) -> Self {
        let names = |upgraded: bool| {
            let members = state
                .members
                .remaining()
                .filter(|it| (it.profile.release.level > state.floor()) == upgraded);
            members.map(|member| member.name.to_string()).collect()
        };
        Self { floor: state.floor(), upgraded: names(true), at_floor: names(false) }
    }
}
