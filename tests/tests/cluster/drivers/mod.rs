//! The drivers of everything but a process.

mod addresses;
mod agents;
mod container_fencing;
mod containers;
mod engines;
mod images;
mod leash;
mod postgres;
mod sameness;
mod scripts;
mod volumes;
mod watchdog;

use std::fs;

use berth_tests::{Cluster, Docker, Network, wait_until};

use crate::{BERTH, quick};

/// Nodes that share one engine. The fields are dropped in this order.
struct Yard {
    cluster: Cluster,
    docker: Docker,
}

impl Yard {
    fn new(nodes: usize) -> Self {
        Self::with(nodes, &["--pool", "name=local,size=1GiB"])
    }

    fn with(nodes: usize, flags: &[&str]) -> Self {
        let cluster = Cluster::new(BERTH.sandbox());
        let docker = Docker::new(&cluster.sandbox);
        let mut yard = Self { cluster, docker };
        let flags = [&["--container-socket", &yard.docker.socket], flags].concat();
        (1..=nodes).for_each(|number| yard.cluster.add(&format!("n{number}"), &flags));
        yard.cluster.wait_until_healthy();
        yard
    }

    /// The keys of a container on the test's own network.
    fn keys(&self) -> String {
        format!("image = '{}'\nnetwork = '{}'", self.docker.image, self.docker.network)
    }

    /// A workload's table, with a shell script as its container's command and these further lines.
    fn container(&self, name: &str, script: &str, more: &str) -> String {
        quick(name, script, &format!("{}\n{more}", self.keys()))
    }

    #[track_caller]
    fn wait_until_nothing_is_left(&self) {
        wait_until("the containers to go", || self.docker.containers(), Vec::is_empty);
        self.cluster.names().iter().for_each(|node| wait_until_clean(&self.cluster, node));
    }
}

fn spare_address() -> String {
    format!("{}/{}", Network::SPARE.0, Network::SPARE.1)
}

/// The node has no record of a resource, and no directory of an instance.
#[track_caller]
fn wait_until_clean(cluster: &Cluster, node: &str) {
    let entries = |name| fs::read_dir(cluster.sandbox.path(node).join(name)).into_iter().flatten();
    let left = || Vec::from_iter(entries("held").chain(entries("instances")).flatten());
    wait_until("the node to clean up", left, Vec::is_empty);
}
