//! A seeded cluster, and workloads that leave room on it: at most 70% of its CPU and memory and
//! half of its GPU are asked for.

use std::net::SocketAddr;

use berth_core::model::spec::{Spec, Topology};
use berth_core::model::{
    Amounts, ByteCount, Gpu, GpuDemand, MilliCpu, NodeName, Policy, Profile, WHOLE_GPU,
};
use rand::Rng;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use crate::scenario::node_name;

const ZONES: usize = 5;
const CORES: [u64; 6] = [16, 32, 32, 64, 64, 128];
const GPU_NODE_CORES: u64 = 96;
const GPU_MODELS: [&str; 2] = ["A100", "H100"];
const MEMORY_PER_CORE: u64 = 4 << 30;

/// An instance asks for this many units of CPU. A unit is 100m, or less on a crowded cluster.
const UNITS: [u64; 7] = [1, 1, 2, 2, 3, 5, 10];
const MAX_MEAN_UNITS: u64 = 4;
const MAX_UNIT_MILLIS: u64 = 100;
const FULLEST_PERCENT: u64 = 70;
/// `Spread` is the default, and so the commonest.
const POLICY_PERCENTS: [(Policy, u32); 7] = [
    (Policy::Spread, 55),
    (Policy::Pack, 20),
    (Policy::Load, 10),
    (Policy::Hash, 5),
    (Policy::LastStart, 5),
    (Policy::Shift, 3),
    (Policy::NodesOrder, 2),
];
const LISTED_NODES: usize = 8;

/// Yields workloads with `instances` instances between them.
pub(super) struct Workloads<'a> {
    rng: ChaCha8Rng,
    nodes: &'a [(NodeName, Profile)],
    made: u64,
    instances: u64,
    instances_left: u64,
    unit_millis: u64,
    /// The units of CPU that are left to give out, beyond one for each instance.
    spare_units: u64,
    spare_gpu_thousandths: u64,
}

/// Draws the nodes. One in ten has eight GPUs, and one in three the label `disk = "ssd"`.
pub(super) fn nodes(count: usize, rng: &mut ChaCha8Rng) -> Vec<(NodeName, Profile)> {
    let node = |index: usize| {
        let has_gpus = index % 10 == 9;
        let cores = if has_gpus { GPU_NODE_CORES } else { pick(&CORES, rng) };
        let (cpu, memory) = (MilliCpu(cores * 1000), ByteCount(cores * MEMORY_PER_CORE));
        let address = SocketAddr::from(([192, 0, 2, 1], 7400));
        let mut profile = Profile::new(address, Amounts { cpu, memory, disk: ByteCount(0) });
        let disk = if index.is_multiple_of(3) { "ssd" } else { "hdd" };
        profile.labels.insert("disk".to_owned(), disk.to_owned());
        profile.labels.insert("zone".to_owned(), format!("zone-{}", rng.random_range(0..ZONES)));
        if has_gpus {
            let model = GPU_MODELS[index / 10 % GPU_MODELS.len()].to_owned();
            let gpu = Gpu { vendor: "nvidia".to_owned(), model, memory: ByteCount(80 << 30) };
            profile.gpus = vec![gpu; 8];
        }
        (node_name(index), profile)
    };
    (0..count).map(node).collect()
}

impl<'a> Workloads<'a> {
    pub fn new(nodes: &'a [(NodeName, Profile)], instances: u64, rng: ChaCha8Rng) -> Self {
        let cpu: u64 = nodes.iter().map(|(_, profile)| profile.capacity.cpu.0).sum();
        let gpus: u64 = nodes.iter().map(|(_, profile)| profile.gpus.len() as u64).sum();
        let unit_millis = cpu * FULLEST_PERCENT / 100 / (instances * MAX_MEAN_UNITS);
        Self {
            rng,
            nodes,
            made: 0,
            instances,
            instances_left: instances,
            unit_millis: unit_millis.clamp(1, MAX_UNIT_MILLIS),
            spare_units: instances * (MAX_MEAN_UNITS - 1),
            spare_gpu_thousandths: gpus * u64::from(WHOLE_GPU) / 2,
        }
    }

    fn topology(&mut self) -> Topology {
        let replicas = match self.rng.random_range(0..100) {
            0..60 => return Topology::Failover,
            60..90 => self.rng.random_range(2..=10),
            90..99 => self.rng.random_range(11..=100),
            _ => self.rng.random_range(101..=1000),
        };
        Topology::replicas(self.instances_left.min(replicas) as u32)
    }

    fn policy(&mut self) -> Policy {
        let mut draw = self.rng.random_range(0..100);
        for (policy, percent) in POLICY_PERCENTS {
            if draw < percent {
                return policy;
            }
            draw -= percent;
        }
        unreachable!("the percentages make 100")
    }

    fn demand(&mut self, replicas: u64) -> Amounts {
        let units = pick(&UNITS, &mut self.rng).min(1 + self.spare_units / replicas);
        self.spare_units -= (units - 1) * replicas;
        let cpu = units * self.unit_millis;
        let memory = cpu * MEMORY_PER_CORE / 1000 * self.rng.random_range(1..=4) / 4;
        Amounts { cpu: MilliCpu(cpu), memory: ByteCount(memory), disk: ByteCount(0) }
    }

    /// Gives some workloads one rule each, but only where the nodes that the rule leaves them
    /// cannot be full.
    fn constrain(&mut self, spec: &mut Spec, replicas: u64) {
        let nodes = self.nodes.len() as u64;
        match self.rng.random_range(0..100) {
            0..10 if replicas <= nodes => {
                spec.node_labels.insert("disk".to_owned(), "ssd".to_owned());
            }
            10..20 if (2..=nodes / 4).contains(&replicas) => {
                spec.template.anti_affinity.push(spec.name.clone());
            }
            20..24 if replicas <= 10 => spec.template.gpu = self.gpu(replicas),
            _ => {}
        }
    }

    fn gpu(&mut self, replicas: u64) -> Option<GpuDemand> {
        let mut gpu = GpuDemand::new(pick(&[100, 250, 500, 1000, 2000], &mut self.rng));
        if self.nodes.len() >= 100 && self.rng.random_ratio(1, 4) {
            gpu.models.push(pick(&GPU_MODELS, &mut self.rng).to_owned());
        }
        let asked = u64::from(gpu.thousandths) * replicas;
        self.spare_gpu_thousandths = self.spare_gpu_thousandths.checked_sub(asked)?;
        Some(gpu)
    }
}

impl Iterator for Workloads<'_> {
    type Item = Spec;

    fn next(&mut self) -> Option<Spec> {
        if self.instances_left == 0 {
            return None;
        }
        self.made += 1;
        let name = format!("workload-{}", self.made).parse().expect("it is a name");
        let mut spec = Spec::new(name, self.topology(), vec!["serve".to_owned()]);
        let replicas = u64::from(spec.topology.target());
        spec.template.demand = self.demand(replicas);
        // A few named nodes are sure of room only for a small workload that comes early.
        let may_list = replicas <= 10 && self.instances_left > self.instances / 2;
        spec.policy =
            Some(self.policy()).filter(|&policy| policy != Policy::NodesOrder || may_list);
        if spec.policy == Some(Policy::NodesOrder) {
            let first = self.rng.random_range(0..self.nodes.len());
            let listed = self.nodes[first..].iter().chain(&self.nodes[..first]).take(LISTED_NODES);
            spec.nodes = listed.map(|(name, _)| name.clone()).collect();
        } else {
            self.constrain(&mut spec, replicas);
        }
        self.instances_left -= replicas;
        Some(spec)
    }
}

fn pick<T: Copy>(choices: &[T], rng: &mut ChaCha8Rng) -> T {
    *choices.choose(rng).expect("there are choices")
}
