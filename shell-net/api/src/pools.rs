//! Pools of storage, both shared ones and each node's own.

use berth_core::model;
use berth_core::model::{Name, PoolKey};
use berth_core::rules::volume;
use berth_core::state::State;
use berth_file::value::SizeText;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::words::node_name;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pool {
    pub name: String,
    pub class: String,
    /// The node that has the pool. `None` for a shared pool.
    pub node: Option<String>,
    pub path: String,
    pub size_bytes: u64,
    pub used_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SharedPool {
    #[schemars(with = "SizeText")]
    pub size: String,
    /// The pool's class. The default is the class that it has, or else its name.
    pub class: Option<Name>,
    /// Where every node has the pool mounted. The default is the path that it has, or else
    /// `/mnt/NAME`.
    pub path: Option<String>,
}

impl Pool {
    /// Returns every pool, sorted by name and then by node.
    pub fn all(state: &State) -> Vec<Self> {
        let mut all: Vec<_> =
            volume::pools(state).map(|(key, pool)| Self::new(state, &key, pool)).collect();
        all.sort_by(|a, b| (&a.name, &a.node).cmp(&(&b.name, &b.node)));
        all
    }

    pub fn new(state: &State, key: &PoolKey, pool: &model::Pool) -> Self {
        Self {
            name: key.name.to_string(),
            class: pool.class.to_string(),
            node: key.node.and_then(|node| node_name(state, node)),
            path: pool.path.clone(),
            size_bytes: pool.size.0,
            used_bytes: state.volumes.pool_used(key).0,
        }
    }
}
