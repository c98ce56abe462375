//! A bounded search of every way to seat a small group, for when the greedy passes fail.

use std::sync::Arc;

use super::{Slot, Trial};
use crate::lease::Lease;
use crate::membership::{Member, NodeId};
use crate::monitor::Instance;
use crate::name::Name;
use crate::placement::Seat;
use crate::placement::rules::{Fit, Want};
use crate::state::{Changes, State};
use crate::workload::Group;

const MAX_SLOTS: usize = 32;
/// The search's budget, in checks of one slot against one node. It runs on the leader's thread.
const MAX_WORK: usize = 60_000;
/// What a reservation costs, in the same unit.
const RESERVE_WORK: usize = 30;

pub(super) enum Found {
    Seats(Vec<Seat>),
    /// There is no way.
    Nothing,
    GaveUp,
}

struct Search<'a> {
    slots: &'a [Slot],
    nodes: Vec<NodeId>,
    seats: Vec<Seat>,
    work: usize,
}

pub(super) fn is_small(slots: &[Slot]) -> bool {
    slots.len() <= MAX_SLOTS
}

pub(super) fn search(trial: &Trial, state: &State, slots: &[Slot]) -> Found {
    let only = &trial.only;
    if !is_small(slots) {
        return Found::GaveUp;
    }
    let nodes = state.members().filter(|member| member.takes_instances()).map(|member| member.id);
    let nodes = nodes.filter(|node| only.is_empty() || only.contains(node)).collect();
    let mut search = Search { slots, nodes, seats: Vec::new(), work: 0 };
    let found = search.extend(state);
    trial.add_work(search.work);
    match found {
        true => Found::Seats(search.seats),
        false if search.work > MAX_WORK => Found::GaveUp,
        false => Found::Nothing,
    }
}

impl Search<'_> {
    fn extend(&mut self, state: &State) -> bool {
        let Some(&Slot { key, spec }) = self.slots.get(self.seats.len()) else {
            return true;
        };
        let revision = &state.workload_by_id(key.workload).expect("it was declared").revision;
        let instance = state.instance(key).expect("it was declared");
        let want = Want { name: &revision.full_name(), spec: &revision.spec, instance };
        // Replicas that hold nothing yet can swap nodes, so only one of their orders is tried.
        let twin = self.seats.len().checked_sub(1).filter(|&previous| {
            let earlier = self.slots[previous];
            let held_nothing =
                state.instance(earlier.key).is_some_and(|earlier| earlier.placements.len() == 1);
            earlier.spec == spec && held_nothing && instance.placements.is_empty()
        });
        let first = twin.map_or(0, |previous| {
            self.nodes.partition_point(|&node| node < self.seats[previous].node)
        });
        for at in first..self.nodes.len() {
            self.work += 1;
            let node = self.nodes[at];
            for gpus in state.fit(node, want).filter(Fit::passes).iter().flat_map(Fit::gpu_choices)
            {
                self.work += RESERVE_WORK;
                let (seat, mut next) = (Seat { node, gpus }, state.clone());
                next.hold_seat(key, seat, &mut Changes::default()).expect("it passes the rules");
                self.seats.push(seat);
                if self.work <= MAX_WORK && self.extend(&next) {
                    return true;
                }
                self.seats.pop();
            }
            if self.work > MAX_WORK {
                break;
            }
        }
        false
    }
}

impl State {
    /// The same nodes, all ready and with nothing on them but these open slots. `None` if the slots
    /// follow instances that would then be missing.
    pub(super) fn emptied(&self, group: &Group, slots: &[Slot]) -> Option<State> {
        let placed =
            |name: &Name| slots.iter().any(|slot| group.specs[slot.spec as usize].name == *name);
        if !group.specs.iter().flat_map(|spec| &spec.template.affinity).all(placed) {
            return None;
        }
        let mut empty =
            State { instances: Default::default(), ledger: Default::default(), ..self.clone() };
        for member in self.remaining_members().filter(|member| !member.takes_instances()) {
            let lease = member.lease.or(self.members().find_map(|other| other.lease))?;
            let lease = Some(Lease { expired_at: None, ..lease });
            empty.members.insert(Arc::new(Member {
                lease,
                drained: false,
                maintenance: None,
                ..member.clone()
            }));
        }
        for slot in slots {
            empty.edit_instance(slot.key, &mut Changes::default(), |instance| {
                *instance = Instance::default()
            });
        }
        Some(empty)
    }
}
