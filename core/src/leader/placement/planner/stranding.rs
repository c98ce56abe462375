//! How much idle GPU a node's state would strand, given what instances are typical.
//!
//! It is the sum of three measures, equally weighted: idle GPU that one more typical instance could
//! not use (the measure of "Beware of Fragmentation", USENIX ATC 2023); idle GPU left after packing
//! the node with copies of one typical shape; and idle GPU that the CPU and memory left could not
//! feed at the typical ratio.

use crate::model::{Amounts, Gpu};
use crate::state::DemandShape;

/// A node as packing sees it. Nodes in the same state score alike.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NodeState {
    pub free: Amounts,
    /// The devices that have something free, sorted.
    pub devices: Vec<Device>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Device {
    /// The device's place in the list of kinds of GPU.
    pub kind: usize,
    pub free: u16,
}

/// A shape, with its GPU demand resolved against the kinds of GPU.
pub(super) struct Ask {
    pub amounts: Amounts,
    pub devices: usize,
    pub share: u16,
    pub accepts: Vec<bool>,
}

#[derive(Default)]
pub(super) struct Stranding {
    typical: Vec<(Ask, u64)>,
    /// This field and the next three are sums over the typical shapes, each weighted by how common
    /// it is.
    weight: u64,
    cpu: u128,
    memory: u128,
    gpu: u128,
}

impl NodeState {
    pub fn idle(&self) -> u64 {
        self.devices.iter().map(|device| u64::from(device.free)).sum()
    }

    /// The states that the node could be left in by taking `ask`.
    pub fn after(&self, ask: &Ask) -> Vec<NodeState> {
        if !ask.amounts.fits_in(self.free) {
            return Vec::new();
        }
        let usable = (0..self.devices.len())
            .filter(|&at| ask.accepts[self.devices[at].kind] && self.devices[at].free >= ask.share);
        let mut usable: Vec<_> = usable.collect();
        let choices: Vec<&[usize]> = match ask.devices {
            0 => vec![&[]],
            1 => {
                usable.dedup_by_key(|at| self.devices[*at]);
                usable.chunks(1).collect()
            }
            several => usable.windows(several).take(1).collect(),
        };
        let take = |taken: &[usize]| {
            let mut devices = self.devices.clone();
            taken.iter().for_each(|&at| devices[at].free -= ask.share);
            NodeState { free: self.free.beyond(ask.amounts), devices }
        };
        choices.into_iter().map(take).collect()
    }
}

impl Ask {
    pub fn new(shape: &DemandShape, kinds: &[Gpu]) -> Self {
        let gpu = shape.gpu.as_ref();
        Self {
            amounts: shape.amounts,
            devices: gpu.map_or(0, |gpu| gpu.devices()),
            share: gpu.map_or(0, |gpu| gpu.share()),
            accepts: kinds.iter().map(|kind| gpu.is_some_and(|gpu| gpu.accepts(kind))).collect(),
        }
    }

    fn thousandths(&self) -> u64 {
        self.devices as u64 * u64::from(self.share)
    }
}

impl Stranding {
    pub fn new(typical: &[(DemandShape, u64)], kinds: &[Gpu]) -> Self {
        let typical: Vec<_> =
            typical.iter().map(|(shape, weight)| (Ask::new(shape, kinds), *weight)).collect();
        let sum = |of: fn(&Ask) -> u64| {
            typical.iter().map(|(ask, weight)| u128::from(of(ask)) * u128::from(*weight)).sum()
        };
        Self {
            weight: typical.iter().map(|(_, weight)| weight).sum(),
            cpu: sum(|ask| ask.amounts.cpu.0),
            memory: sum(|ask| ask.amounts.memory.0),
            gpu: sum(Ask::thousandths),
            typical,
        }
    }

    pub fn of(&self, node: &NodeState) -> i64 {
        let idle = node.idle();
        if idle == 0 || self.typical.is_empty() {
            return 0;
        }
        let by_shape = self.typical.iter().map(|(ask, weight)| weight * unusable(node, idle, ask));
        let fed = |free: u64, typical: u128| u128::from(free) * self.gpu / typical;
        let fed = fed(node.free.cpu.0, self.cpu).min(fed(node.free.memory.0, self.memory));
        let starved = u128::from(idle).saturating_sub(fed) as u64;
        (by_shape.sum::<u64>() + self.weight * starved) as i64
    }
}

/// The first two of the three measures, for one shape.
fn unusable(node: &NodeState, idle: u64, ask: &Ask) -> u64 {
    if !ask.amounts.fits_in(node.free) {
        return 2 * idle;
    }
    let (mut shares, mut usable) = (0, 0);
    for device in
        node.devices.iter().filter(|device| device.free >= ask.share && ask.accepts[device.kind])
    {
        shares += usize::from(device.free / ask.share);
        usable += u64::from(device.free);
    }
    match (shares / ask.devices) as u64 {
        0 => 2 * idle,
        copies => {
            (idle - usable)
                + (idle - copies.min(ask.amounts.copies_in(node.free)) * ask.thousandths())
        }
    }
}
