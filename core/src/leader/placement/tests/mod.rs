//! Tests of the planner, and the helpers that they share.

mod brute_force;
mod moves;
mod policies;
mod queue;
mod rules;

use crate::model::spec::{Spec, Topology};
use crate::model::{ByteCount, Gpu, GpuDemand, Profile};
use crate::testing::cluster::{Cluster, group, profile, spec};
use crate::wire::Change;

fn with(mut spec: Spec, edit: impl FnOnce(&mut Spec)) -> Spec {
    edit(&mut spec);
    spec
}

fn one(name: &str, cores: u64) -> Spec {
    spec(name, Topology::Failover, cores)
}

fn flex(name: &str, replicas: u32, cores: u64) -> Spec {
    spec(name, Topology::replicas(replicas), cores)
}

fn names<T: std::str::FromStr<Err: std::fmt::Debug>>(names: &[&str]) -> Vec<T> {
    names.iter().map(|name| name.parse().unwrap()).collect()
}

fn in_zone(zone: &str) -> Profile {
    Profile { labels: [("zone".to_owned(), zone.to_owned())].into(), ..profile(8) }
}

fn with_gpus(cores: u64, models: &[&str]) -> Profile {
    let gpu = |model: &&str| Gpu {
        vendor: "nvidia".to_owned(),
        model: model.to_string(),
        memory: ByteCount(16 << 30),
    };
    Profile { gpus: models.iter().map(gpu).collect(), ..profile(cores) }
}

fn gpu_job(name: &str, thousandths: u32) -> Spec {
    with(one(name, 1), |spec| spec.template.gpu = Some(GpuDemand::new(thousandths)))
}

fn nodes_of(cluster: &Cluster, workload: &str) -> Vec<u64> {
    cluster.placements(workload).iter().map(|placement| placement.node.0).collect()
}

fn code(cluster: &mut Cluster, specs: impl IntoIterator<Item = Spec>) -> &'static str {
    cluster.code(Change::Apply(group(specs)))
}
