//! The directory that nodes dial by, and its version.

use crate::model::{Directory, NodeId};
use crate::state::State;

pub fn directory(state: &State) -> Directory {
    Directory {
        version: state.head.directory_version,
        servers: state
            .members
            .servers()
            .map(|server| (server.id, server.profile.address))
            .collect(),
        last_node: state.head.directory_last_node,
        floor: state.head.floor,
        certificate_lifetime: state.settings().certificate_lifetime,
    }
}

pub(crate) fn revise_directory(state: &mut State) {
    state.head.directory_version = state.head.version;
    state.head.directory_last_node = NodeId(state.head.last_node);
}
