//! What a shell tells a node as it starts.

use serde::{Deserialize, Serialize};

use crate::consensus::{Stored, Tuning};
use crate::model::{Directory, NodeId, NodeName, Profile, Validity};

#[derive(Serialize, Deserialize)]
pub struct Config {
    pub id: NodeId,
    pub name: NodeName,
    /// Its release gives the node's level. A node reads and writes nothing of a later one.
    pub profile: Profile,
    /// The directory from the node's join, or from the last `Effect::Directory`.
    pub directory: Directory,
    pub certificate: Validity,
    /// What a server's store has. This is `None` for any other node.
    pub stored: Option<Stored>,
    pub tuning: Tuning,
    /// The seed must differ at every start: it is how a node tells answers to itself from answers
    /// to its earlier runs.
    pub seed: u64,
}
