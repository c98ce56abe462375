//! What keeps namespaces apart: whether they are, and the workloads that are open to others.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Routing;
use crate::model::spec::{Guest, Resource, Spec};
use crate::model::{FullName, NodeId, Version};

/// Where an instance can be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Spot {
    Container(Ipv4Addr),
    Port(NodeId, u16),
}

/// What of a workload is reached from outside its namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Opening {
    pub guests: Vec<Guest>,
    /// This is empty if there are no guests.
    pub spots: BTreeSet<Spot>,
    /// Its exposed ports whose numbers could be taken for picked ones.
    pub public_ports: BTreeSet<u16>,
}

impl Routing {
    pub fn is_isolated(&self) -> bool {
        self.isolated
    }

    /// Whether the workload takes a token with the host right. A container on the engine's own bridge is
    /// outside the walls.
    pub(crate) fn needs_host(&self, spec: &Spec) -> bool {
        let mut containers = spec.template.resources.iter().filter_map(Resource::container);
        spec.runs_on_host()
            || (self.isolated && containers.any(|it| it.network.as_deref() == Some("bridge")))
    }

    pub(crate) fn openings(&self) -> impl Iterator<Item = &Opening> {
        self.openings.values().map(Arc::as_ref)
    }

    pub(crate) fn opening(&self, workload: &FullName) -> Option<&Opening> {
        self.openings.get(workload).map(Arc::as_ref)
    }

    /// There are no openings afterwards.
    pub(crate) fn set_isolated(&mut self, on: bool, entry: Version) {
        (self.isolated, self.openings) = (on, Default::default());
        self.tell_all_readers(entry);
    }

    pub(crate) fn set_opening(
        &mut self,
        workload: &FullName,
        new: Option<Opening>,
        entry: Version,
    ) {
        self.openings = self.openings.alter(|_| new.map(Arc::new), workload.clone());
        self.tell_all_readers(entry);
    }
}
