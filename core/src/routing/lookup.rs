//! What DNS says of a workload. A node asks for each name when it needs it, so the cost does not grow
//! with the cluster.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::monitor::{Epoch, Placement};
use crate::name::{FullName, Name};
use crate::state::{State, Version};
use crate::workload::Published;

/// In one answer.
const MAX_ENDPOINTS: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Endpoints {
    /// Of the state that they are from. Two servers may answer.
    pub version: Version,
    /// `None` if there is no such workload.
    pub healthy: Option<Vec<Endpoint>>,
}

/// One address of an instance, and its ports there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub epoch: Epoch,
    pub ip: IpAddr,
    pub ports: Vec<(Name, u16)>,
}

impl State {
    pub fn endpoints(&self, name: &FullName) -> Endpoints {
        let workload = self.live_workload(name).ok();
        let healthy = workload.map(|it| {
            self.healthy(it).filter_map(|grant| self.endpoint(grant)).take(MAX_ENDPOINTS).collect()
        });
        Endpoints { version: self.version(), healthy }
    }

    /// That of its container on the overlay, if one has all its ports; or else its node's.
    fn endpoint(&self, grant: &Placement) -> Option<Endpoint> {
        let (member, template) = (self.member(grant.node)?, grant.template());
        let meshed = self.overlay_on(member.id) == Some(&Ok(()));
        let inside = |port| template.container_of_port(port);
        let has_all = |index: u8| {
            let id = &template.resources[usize::from(index)].id;
            template
                .ports
                .keys()
                .all(|port| inside(port).is_some_and(|(container, _)| container.id == *id))
        };
        let own =
            grant.overlay.iter().find(|&&(index, _)| meshed && has_all(index)).map(|&(_, ip)| ip);
        let ports =
            template.ports.keys().zip(&grant.ports).map(|(port, &outside)| match inside(port) {
                Some((_, Published { port: Some(inside), .. })) if own.is_some() => {
                    (port.clone(), inside)
                }
                _ => (port.clone(), outside),
            });
        let on_overlay = own.or(meshed.then(|| self.overlay_address(member).addr()));
        Some(Endpoint {
            epoch: grant.epoch,
            ip: on_overlay.map_or(member.profile.data_ip, IpAddr::V4),
            ports: ports.collect(),
        })
    }
}
