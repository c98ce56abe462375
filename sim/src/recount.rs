//! What `pack` and `scale` have placed, counted again from the placements. It calls none of the
//! core's logic, and takes each node's size from the benchmark's own list.

use berth_core::model::{NodeName, Profile, WHOLE_GPU};
use berth_core::state::{Placement, State};

use crate::rule::Judgement;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Recount {
    pub placed: u64,
    pub running: u64,
    pub gpu_thousandths: u64,
}

/// The error names the first node that is overfull, or has an instance that it may not.
pub fn recount(state: &State, nodes: &[(NodeName, Profile)]) -> Result<Recount, String> {
    let mut total = Recount::default();
    for (name, profile) in nodes {
        let member = state.members.named(name).ok_or_else(|| format!("{name} is not a member"))?;
        let placements: Vec<_> =
            state.instances.placements_on(member.id).map(|(_, placement)| placement).collect();
        let blame = |wrong| format!("{name} {wrong}");
        amounts_fit(profile, &placements)
            .and(rules_are_kept(profile, &placements))
            .map_err(blame)?;
        total.gpu_thousandths += gpu_thousandths(profile, &placements).map_err(blame)?;
        total.placed += placements.len() as u64;
        total.running += placements.iter().filter(|placement| placement.is_up()).count() as u64;
    }
    Ok(total)
}

fn amounts_fit(profile: &Profile, placements: &[&Placement]) -> Judgement {
    let demands = || placements.iter().map(|placement| placement.template().demand);
    let cpu: u64 = demands().map(|demand| demand.cpu.0).sum();
    let memory: u64 = demands().map(|demand| demand.memory.0).sum();
    let sums = [
        (cpu, profile.capacity.cpu.0, "thousandths of a core"),
        (memory, profile.capacity.memory.0, "bytes of memory"),
    ];
    match sums.into_iter().find(|(used, capacity, _)| used > capacity) {
        Some((used, capacity, unit)) => Err(format!("holds {used} {unit}, and has {capacity}")),
        None => Ok(()),
    }
}

fn rules_are_kept(profile: &Profile, placements: &[&Placement]) -> Judgement {
    for placement in placements {
        let spec = &placement.revision.spec;
        if spec.node_labels.iter().any(|(key, value)| profile.labels.get(key) != Some(value)) {
            return Err(format!("lacks a label that {} asks for", spec.name));
        }
        let others = || placements.iter().filter(|other| other.epoch != placement.epoch);
        let mut shunned = spec.template.anti_affinity.iter();
        if let Some(other) = shunned.find(|&name| others().any(|o| o.revision.spec.name == *name)) {
            return Err(format!("holds {} beside {other}, which it shuns", spec.name));
        }
    }
    Ok(())
}

fn gpu_thousandths(profile: &Profile, placements: &[&Placement]) -> Result<u64, String> {
    let (whole, mut used) = (u32::from(WHOLE_GPU), vec![0; profile.gpus.len()]);
    for placement in placements {
        let (name, demand) = (&placement.revision.spec.name, placement.template().gpu.as_ref());
        let (asked, models) = demand.map_or((0, &[][..]), |gpu| (gpu.thousandths, &gpu.models));
        if placement.gpus.len() as u32 != asked.div_ceil(whole) {
            return Err(format!("gives {name} {} GPUs for {asked}/1000", placement.gpus.len()));
        }
        for device in placement.gpus.iter() {
            let gpu = profile.gpus.get(device).ok_or_else(|| format!("has no GPU {device}"))?;
            if !models.is_empty() && !models.contains(&gpu.model) {
                return Err(format!("gives {name} a GPU of the model {:?}", gpu.model));
            }
            used[device] += asked.min(whole);
        }
    }
    match used.iter().position(|&share| share > whole) {
        Some(device) => Err(format!("has given out {}/1000 of GPU {device}", used[device])),
        None => Ok(used.into_iter().map(u64::from).sum()),
    }
}
