//! A bounded search of every way to seat a small group, for when the greedy passes fail.

use std::sync::Arc;

use super::Trial;
use crate::model::spec::Group;
use crate::model::{Lease, Name, NodeId, Profile, Seat};
use crate::rules::placement::{Fit, Want};
use crate::rules::workload::UnplacedSlot;
use crate::rules::{monitor, placement};
use crate::state::{Changes, Instance, Member, State};

const MAX_SLOTS: usize = 32;
/// The search's budget, in checks of one slot against one node. It runs on the leader's thread.
const MAX_WORK: usize = 60_000;
/// What making one hold costs, in the same unit.
const RESERVE_WORK: usize = 30;

pub(super) enum Searched {
    Seats(Vec<Seat>),
    /// The search was complete, and there is no way to seat the group.
    Nothing,
    GaveUp,
}

struct SeatSearch<'a> {
    slots: &'a [UnplacedSlot],
    nodes: Vec<NodeId>,
    seats: Vec<Seat>,
    work: usize,
}

impl SeatSearch<'_> {
    fn extend(&mut self, state: &State) -> bool {
        let Some(&UnplacedSlot { key, spec }) = self.slots.get(self.seats.len()) else {
            return true;
        };
        let revision = &state.workloads.get(key.workload).expect("it was declared").revision;
        let instance = state.instances.get(key).expect("it was declared");
        let want = Want { name: &revision.full_name(), spec: &revision.spec, instance };
        // Replicas that have no placement yet can swap nodes, so only one of their orders is tried.
        let twin = self.seats.len().checked_sub(1).filter(|&previous| {
            let earlier = self.slots[previous];
            let held_nothing = state
                .instances
                .get(earlier.key)
                .is_some_and(|earlier| earlier.placements.len() == 1);
            earlier.spec == spec && held_nothing && instance.placements.is_empty()
        });
        let first = twin.map_or(0, |previous| {
            self.nodes.partition_point(|&node| node < self.seats[previous].node)
        });
        for at in first..self.nodes.len() {
            self.work += 1;
            let node = self.nodes[at];
            for gpus in placement::fit(state, node, want)
                .filter(Fit::passes)
                .iter()
                .flat_map(Fit::gpu_choices)
            {
                self.work += RESERVE_WORK;
                let (seat, mut next) = (Seat { node, gpus }, state.clone());
                monitor::hold_seat(&mut next, key, seat, &mut Changes::default())
                    .expect("it passes the rules");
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

/// The state with the same nodes, all ready and with nothing on them, and these slots open. `None`
/// if the slots have an affinity for instances that would then be missing.
pub(super) fn emptied(state: &State, group: &Group, slots: &[UnplacedSlot]) -> Option<State> {
    let placed =
        |name: &Name| slots.iter().any(|slot| group.specs[slot.spec as usize].name == *name);
    if !group.specs.iter().flat_map(|spec| &spec.template.affinity).all(placed) {
        return None;
    }
    let mut empty =
        State { instances: Default::default(), ledger: Default::default(), ..state.clone() };
    for member in state.members.remaining().filter(|it| it.frozen || !it.takes_instances()) {
        let lease = member.lease.or(state.members.iter().find_map(|other| other.lease))?;
        let lease = Some(Lease { expired_at: None, ..lease });
        // A node tells of its abilities only once it runs.
        let mut profile = Profile { shutting_down: false, ..member.profile.clone() };
        profile.abilities().into_iter().for_each(|has| *has |= member.is_starting());
        empty.members.insert(Arc::new(Member {
            lease,
            drained: false,
            frozen: false,
            profile,
            maintenance: None,
            ..member.clone()
        }));
    }
    for slot in slots {
        monitor::edit_instance(&mut empty, slot.key, &mut Changes::default(), |instance| {
            *instance = Instance::default()
        });
    }
    Some(empty)
}

pub(super) fn is_small(slots: &[UnplacedSlot]) -> bool {
    slots.len() <= MAX_SLOTS
}

pub(super) fn search(trial: &Trial, state: &State, slots: &[UnplacedSlot]) -> Searched {
    let only = &trial.only;
    if !is_small(slots) {
        return Searched::GaveUp;
    }
    let nodes =
        state.members.iter().filter(|member| member.takes_instances()).map(|member| member.id);
    let nodes = nodes.filter(|node| only.is_empty() || only.contains(node)).collect();
    let mut search = SeatSearch { slots, nodes, seats: Vec::new(), work: 0 };
    let found = search.extend(state);
    trial.add_work(search.work);
    match found {
        true => Searched::Seats(search.seats),
        false if search.work > MAX_WORK => Searched::GaveUp,
        false => Searched::Nothing,
    }
}
