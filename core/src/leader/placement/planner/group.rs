//! Placing a group whole. Each workload's own policy is tried first; a group that does not fit that
//! way is packed, and a small one is then searched, before it is refused.

use std::cmp::Reverse;

use super::Trial;
use super::search::{Searched, emptied, is_small, search};
use crate::model::refusal::PlacementRefusal;
use crate::model::spec::{Group, Spec};
use crate::model::{Amounts, Place, Policy, Seat, Shortage};
use crate::rules::placement;
use crate::rules::placement::{Fit, Want};
use crate::rules::workload::UnplacedSlot;
use crate::state::State;

impl Trial<'_> {
    /// Places every slot of a group that has been declared in the trial. The places come in an
    /// order in which they can be reserved.
    pub fn place_group(
        &mut self,
        group: &Group,
        mut slots: Vec<UnplacedSlot>,
    ) -> Result<Vec<Place>, PlacementRefusal> {
        let depths = group.affinity_depths();
        // A workload with an affinity goes after those that it follows. Otherwise the largest go
        // first, while there is most choice.
        slots.sort_by_cached_key(|slot| {
            let template = &group.specs[slot.spec as usize].template;
            let size = (template.gpu.as_ref().map(|gpu| gpu.thousandths), template.demand);
            (depths[slot.spec as usize], Reverse(size), slot.spec)
        });
        let start = self.state.clone();
        let stuck = match self.greedy(&slots, None) {
            Ok(seats) => return Ok(places(&slots, seats)),
            Err(stuck) => stuck,
        };
        let refusal = self.refusal(group, stuck);
        self.add_work(self.state.members.len());
        if slots.len() == 1 || !matches!(refusal, PlacementRefusal::Full { .. }) {
            return Err(refusal);
        }
        self.rewind(start.clone());
        if let Ok(seats) = self.greedy(&slots, Some(Policy::Pack)) {
            return Ok(places(&slots, seats));
        }
        match search(self, &start, &slots) {
            Searched::Seats(seats) => Ok(places(&slots, seats)),
            Searched::Nothing | Searched::GaveUp => {
                Err(self.never_fits(&start, group, &slots).unwrap_or(refusal))
            }
        }
    }

    fn greedy(
        &mut self,
        slots: &[UnplacedSlot],
        policy: Option<Policy>,
    ) -> Result<Vec<Seat>, UnplacedSlot> {
        let mut seats = Vec::with_capacity(slots.len());
        for run in slots.chunk_by(|a, b| a.spec == b.spec) {
            let numbers: Vec<_> = run.iter().map(|slot| slot.key.slot).collect();
            for (slot, (_, seat)) in
                run.iter().zip(self.place(run[0].key.workload, &numbers, policy, false))
            {
                seats.push(seat.ok_or(*slot)?);
            }
        }
        Ok(seats)
    }

    fn refusal(&self, group: &Group, stuck: UnplacedSlot) -> PlacementRefusal {
        let refusal = placement::why_not_among(&self.state, stuck.key, |node| {
            self.only.is_empty() || self.only.contains(&node)
        });
        let workload = || group.specs[stuck.spec as usize].full_name(&group.namespace);
        refusal.unwrap_or_else(|| PlacementRefusal::NoWorker { workload: workload() })
    }

    /// A proof that the slots would not fit even on empty nodes, if there is one.
    fn never_fits(
        &self,
        start: &State,
        group: &Group,
        slots: &[UnplacedSlot],
    ) -> Option<PlacementRefusal> {
        let workers = || {
            start
                .members
                .iter()
                .filter(|m| m.roles.worker && (self.only.is_empty() || self.only.contains(&m.id)))
        };
        let spec = |slot: &UnplacedSlot| -> &Spec { &group.specs[slot.spec as usize] };
        for run in slots.chunk_by(|a, b| a.spec == b.spec) {
            let (spec, replicas) = (spec(&run[0]), run.len() as u64);
            let (workload, instance) = (spec.full_name(&group.namespace), Default::default());
            let want = Want { name: &workload, spec, instance: &instance };
            let mut copies =
                workers().map(|member| Fit::new(start, member, want).copies_when_empty());
            if let Some(most) =
                copies.try_fold(0, |sum, more| Some(sum + more).filter(|&sum| sum < replicas))
            {
                return Some(PlacementRefusal::TooManyReplicas { workload, replicas, most });
            }
        }
        let demand = slots
            .iter()
            .map(|slot| spec(slot).template.demand)
            .fold(Amounts::default(), Amounts::plus);
        let capacity = workers()
            .map(|member| member.profile.allocatable())
            .fold(Amounts::default(), Amounts::plus);
        let shortage = Shortage { amounts: demand.beyond(capacity), ..Default::default() };
        if !shortage.is_none() {
            return Some(PlacementRefusal::GroupNeverFits { shortage: Some(shortage) });
        }
        let impossible = is_small(slots)
            && matches!(search(self, &emptied(start, group, slots)?, slots), Searched::Nothing);
        impossible.then_some(PlacementRefusal::GroupNeverFits { shortage: None })
    }
}

fn places(slots: &[UnplacedSlot], seats: Vec<Seat>) -> Vec<Place> {
    slots
        .iter()
        .zip(seats)
        .map(|(slot, seat)| Place { spec: slot.spec, slot: slot.key.slot, seat })
        .collect()
}
