//! What a shell tells a node as it starts.

use crate::consensus::{Stored, Tuning};
use crate::model::{Directory, NodeId, NodeName, Profile, Validity};

pub struct Config {
    pub id: NodeId,
    pub name: NodeName,
    pub profile: Profile,
    /// From the join, or the last `Effect::Directory`.
    pub directory: Directory,
    pub certificate: Validity,
    /// `Some` for a server, and only for one.
    pub stored: Option<Stored>,
    pub tuning: Tuning,
    /// It must differ at every start: it is how a node tells answers to itself from answers to its
    /// earlier runs.
    pub seed: u64,
}
