//! The commands that run nodes and look after the cluster itself.

pub(super) mod dev;
pub(super) mod membership;
pub(super) mod node_run;
pub(super) mod nodes;
pub(super) mod settings;
pub(super) mod snapshot;
