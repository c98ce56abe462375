//! The planner against a search of every assignment, which shares none of its code.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use strum::IntoEnumIterator;

use super::{code, flex, in_zone, with_gpus};
use crate::model::spec::Spec;
use crate::model::{Amounts, ByteCount, GpuDemand, Policy, Profile};
use crate::testing::cluster::Cluster;

const CASES: u64 = 1500;

#[derive(Clone)]
struct Bin {
    cpu: u64,
    memory: u64,
    gpus: Vec<u16>,
    zone: Option<String>,
    workloads: Vec<usize>,
}

impl Bin {
    fn new(profile: &Profile) -> Self {
        let Amounts { cpu, memory, .. } = profile.capacity;
        let zone = profile.labels.get("zone").cloned();
        Self {
            cpu: cpu.0,
            memory: memory.0,
            gpus: vec![1000; profile.gpus.len()],
            zone,
            workloads: Vec::new(),
        }
    }

    /// The bin with one more instance of `specs[index]`, on these devices.
    fn take(&self, specs: &[Spec], index: usize, devices: &[usize]) -> Option<Self> {
        let (spec, mut bin) = (&specs[index], self.clone());
        let shuns = |a: &Spec, b: &Spec| a.template.anti_affinity.contains(&b.name);
        let mut others = self.workloads.iter().map(|&other| &specs[other]);
        let thousandths = spec.template.gpu.as_ref().map_or(0, |gpu| gpu.thousandths as u16);
        if others.any(|other| shuns(spec, other) || shuns(other, spec))
            || spec.node_labels.get("zone").is_some_and(|zone| self.zone.as_ref() != Some(zone))
            || !spec
                .template
                .affinity
                .iter()
                .all(|name| self.workloads.iter().any(|&other| specs[other].name == *name))
            || devices.len() != usize::from(thousandths.div_ceil(1000))
        {
            return None;
        }
        bin.cpu = bin.cpu.checked_sub(spec.template.demand.cpu.0)?;
        bin.memory = bin.memory.checked_sub(spec.template.demand.memory.0)?;
        for &device in devices {
            *bin.gpus.get_mut(device)? =
                self.gpus.get(device)?.checked_sub(thousandths.min(1000))?;
        }
        bin.workloads.push(index);
        Some(bin)
    }
}

fn can_fit(bins: &[Bin], specs: &[Spec], instances: &[usize]) -> bool {
    let Some((&index, rest)) = instances.split_first() else {
        return true;
    };
    (0..bins.len()).any(|at| {
        [&[][..], &[0], &[1], &[0, 1]]
            .into_iter()
            .filter_map(|devices| bins[at].take(specs, index, devices))
            .any(|bin| {
                let mut bins = bins.to_vec();
                bins[at] = bin;
                can_fit(&bins, specs, rest)
            })
    })
}

fn random_node(rng: &mut impl Rng) -> Profile {
    let mut node = with_gpus(rng.random_range(3..=10), &["T4", "T4"][..rng.random_range(0..=2)]);
    node.capacity.memory = ByteCount(rng.random_range(3..=10) << 30);
    node.labels = in_zone(["a", "b"].choose(rng).unwrap()).labels;
    node
}

/// A spec whose affinity is only for earlier workloads, so that instances can be tried in the order
/// of their specs.
fn random_spec(index: usize, rng: &mut impl Rng) -> Spec {
    let policies: Vec<_> = Policy::iter()
        .filter(|policy| ![Policy::None, Policy::NodesOrder].contains(policy))
        .collect();
    let mut spec = flex(&format!("w{index}"), rng.random_range(1..=3), rng.random_range(1..=4));
    spec.policy = policies.choose(rng).copied();
    spec.template.demand.memory = ByteCount(rng.random_range(1..=4) << 30);
    spec.template.gpu = rng
        .random_bool(0.3)
        .then(|| GpuDemand::new(*[300, 400, 600, 700, 1000, 2000].choose(rng).unwrap()));
    let mut other = |below| vec![format!("w{}", rng.random_range(0..below)).parse().unwrap()];
    let (earlier, any) = (other(index.max(1)), other(4));
    match rng.random_range(0..8) {
        0 => spec.template.anti_affinity = any,
        1 if index > 0 => spec.template.affinity = earlier,
        2 => spec.node_labels = in_zone("a").labels,
        _ => {}
    }
    spec
}

#[test]
#[expect(clippy::disallowed_macros, reason = "the test reports its rates")]
fn an_admitted_group_always_fits_and_under_one_percent_of_those_that_could_are_refused() {
    let (mut could_fit, mut missed) = (0, 0);
    for seed in 0..CASES {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let nodes: Vec<_> = (0..rng.random_range(2..=4)).map(|_| random_node(rng)).collect();
        let specs: Vec<_> =
            (0..rng.random_range(2..=4)).map(|index| random_spec(index, rng)).collect();
        let mut bins: Vec<_> = nodes.iter().map(Bin::new).collect();
        let instances = specs
            .iter()
            .enumerate()
            .flat_map(|(index, spec)| vec![index; spec.topology.target() as usize]);
        let fits = can_fit(&bins, &specs, &instances.collect::<Vec<_>>());
        could_fit += u32::from(fits);

        let mut cluster = Cluster::of(nodes);
        match code(&mut cluster, specs.clone()) {
            "done" => {}
            "full" => {
                missed += u32::from(fits);
                continue;
            }
            "never_fits" => {
                assert!(!fits, "seed {seed} can fit");
                continue;
            }
            other => panic!("seed {seed} was refused as {other}"),
        }
        for (index, spec) in specs.iter().enumerate() {
            let placements = cluster.placements(spec.name.as_str());
            assert_eq!(placements.len() as u32, spec.topology.target(), "seed {seed}");
            for placement in placements {
                let bin = &mut bins[placement.node.0 as usize - 1];
                let devices: Vec<_> = placement.gpus.iter().collect();
                *bin = bin
                    .take(&specs, index, &devices)
                    .unwrap_or_else(|| panic!("seed {seed} does not fit"));
            }
        }
    }
    println!("{could_fit} of {CASES} groups could fit, and {missed} of those were refused");
    assert!(
        (CASES / 5..CASES * 4 / 5).contains(&could_fit.into()),
        "the cases are too easy or too hard"
    );
    assert!(missed * 100 < could_fit);
}
