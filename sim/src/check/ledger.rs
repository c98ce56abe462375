//! Capacity, counted again from placements, reservations and running trees.

use std::collections::BTreeMap;
use std::fmt;

use berth_core::membership::NodeId;
use berth_core::monitor::{Instance, Phase};
use berth_core::placement::Amounts;
use berth_core::state::State;

use super::{Checker, Verdict, require};
use crate::trace::{Happening, Record};
use crate::world::World;

pub(super) struct Ledger;

pub(super) struct Capacity;

/// Millicores and bytes of memory.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Size([u64; 2]);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Count {
    pub total: Size,
    active: Size,
    instances: u32,
}

impl Size {
    pub fn of(amounts: &Amounts) -> Self {
        Self([amounts.cpu.0, amounts.memory.0])
    }

    pub fn plus(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }

    pub fn less(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }

    pub fn fits_in(self, room: Self) -> bool {
        self.less(room) == Self::default()
    }

    fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self(std::array::from_fn(|index| combine(self.0[index], other.0[index])))
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}m and {} MiB", self.0[0], self.0[1] >> 20)
    }
}

impl Count {
    /// The placements of one slot on one node never run together, so they share their room.
    pub fn of_slot(instance: &Instance, node: NodeId) -> Self {
        let mut count = Self::default();
        for placement in instance.placements.iter().filter(|placement| placement.node == node) {
            let size = Size::of(&placement.revision.spec.template.demand);
            count.instances = 1;
            count.total = count.total.zip(size, u64::max);
            if !matches!(placement.phase, Phase::Reserved { .. }) {
                count.active = count.active.zip(size, u64::max);
            }
        }
        count
    }

    pub fn in_ledger(state: &State, node: NodeId) -> Self {
        let account = state.account(node);
        let active = Size::of(&account.active);
        Self {
            total: active.plus(Size::of(&account.pending)),
            active,
            instances: account.instances,
        }
    }

    fn add(&mut self, other: Self) {
        self.total = self.total.plus(other.total);
        self.active = self.active.plus(other.active);
        self.instances += other.instances;
    }
}

pub(super) fn recount(state: &State) -> BTreeMap<NodeId, Count> {
    let mut counts: BTreeMap<_, _> = state.members().map(|m| (m.id, Count::default())).collect();
    for (_, instance) in state.instances() {
        for (&node, count) in &mut counts {
            count.add(Count::of_slot(instance, node));
        }
    }
    for reservation in state.reservations() {
        for place in &reservation.places {
            let total = Size::of(&reservation.group.specs[place.spec as usize].template.demand);
            let count = Count { total, active: Size::default(), instances: 1 };
            counts.entry(place.seat.node).or_default().add(count);
        }
    }
    counts
}

impl Checker for Ledger {
    /// On every server, since each rebuilds its own from a snapshot.
    fn applied(&mut self, world: &World, server: usize, state: &State) -> Verdict {
        for (node, counted) in recount(state) {
            let booked = Count::in_ledger(state, node);
            require!(
                booked == counted,
                "at index {}, {} books {booked:?} for node {node}, and a recount gives {counted:?}",
                state.version(),
                world.machines[server].name
            );
        }
        Ok(())
    }
}

impl Checker for Capacity {
    fn happened(&mut self, world: &World, record: &Record) -> Verdict {
        let (Happening::TreeStarted(_), Some(machine)) = (&record.what, record.node) else {
            return Ok(());
        };
        let machine = &world.machines[machine];
        let sizes = machine.trees.iter().map(|tree| Size::of(&tree.revision.spec.template.demand));
        let running = sizes.fold(Size::default(), Size::plus);
        let declared = Size::of(&machine.profile.capacity).0;
        let room = Size(declared.map(|amount| amount >> u8::from(machine.health.capacity_halved)));
        require!(running.fits_in(room), "{} runs {running:?} and has {room:?}", machine.name);
        Ok(())
    }

    fn committed(&mut self, world: &World, _: &State) -> Verdict {
        for (node, Count { total, .. }) in recount(&world.committed) {
            if let Some(machine) = world.machine_of(node).map(|index| &world.machines[index]) {
                let room = Size::of(&machine.profile.capacity);
                require!(total.fits_in(room), "{} has {room:?} and owes {total:?}", machine.name);
            }
        }
        Ok(())
    }
}
