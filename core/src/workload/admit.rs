//! Admitting a group: its specs are written and room is reserved for every instance that they call
//! for, or nothing happens at all.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Group, Revision, Workload, WorkloadId};
use crate::monitor::{InstanceKey, Need};
use crate::name::Name;
use crate::placement::{Place, PlacementRefusal, Planner};
use crate::state::{Changes, Outcome, Refusal, State};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Admitted {
    pub id: WorkloadId,
    pub name: Name,
    pub revision: u32,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Created,
    Updated,
    Unchanged,
}

impl State {
    /// Where the group's new instances would go, if it were the next entry.
    pub(crate) fn plan_group(&self, group: &Group) -> Result<Vec<Place>, Refusal> {
        let mut trial = self.clone();
        trial.skip(trial.head.term);
        let admitted = trial.declare(group, &mut Changes::default())?;
        let mut slots = trial.unplaced(&admitted);
        // The largest first, while there is most choice.
        slots.sort_by_key(|&(spec, _)| {
            let demand = group.specs[spec as usize].template.demand;
            std::cmp::Reverse((demand.cpu, demand.memory))
        });
        let mut planner = Planner::new(&trial);
        let place = |(spec, key): (u32, InstanceKey)| {
            let instance = trial.instance(key).expect("declared above");
            let node =
                planner.place(&group.namespace, &group.specs[spec as usize], key.slot, instance)?;
            Ok(Place { spec, slot: key.slot, node })
        };
        slots.into_iter().map(place).collect()
    }

    pub(super) fn admit(
        &mut self,
        group: &Group,
        places: &[Place],
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        let admitted = self.declare(group, changes)?;
        for place in places {
            let workload = admitted.get(place.spec as usize).ok_or(Refusal::Overtaken)?.id;
            self.reserve_slot(InstanceKey { workload, slot: place.slot }, place.node, changes)?;
        }
        Refusal::unless(self.unplaced(&admitted).is_empty())?;
        Ok(Outcome::Admitted(admitted))
    }

    /// Writes the group's specs, and places nothing. It checks everything before it writes.
    pub(crate) fn declare(
        &mut self,
        group: &Group,
        changes: &mut Changes,
    ) -> Result<Vec<Admitted>, Refusal> {
        self.check_group(group)?;
        let declare = |spec: &super::Spec| {
            let existing = self.workload(&spec.full_name(&group.namespace));
            let (id, number, verdict) = match existing {
                Some(old) if old.deleted => (old.id, 1, Verdict::Created),
                Some(old) if old.spec() == spec => {
                    (old.id, old.revision.number, Verdict::Unchanged)
                }
                Some(old) => (old.id, old.revision.number + 1, Verdict::Updated),
                None => {
                    self.head.last_workload += 1;
                    (WorkloadId(self.head.last_workload), 1, Verdict::Created)
                }
            };
            if verdict != Verdict::Unchanged {
                let revision = Arc::new(Revision {
                    workload: id,
                    version: self.head.version,
                    number,
                    namespace: group.namespace.clone(),
                    spec: spec.clone(),
                });
                self.put_workload(&Workload { id, revision, deleted: false }, changes);
            }
            Admitted { id, name: spec.name.clone(), revision: number, verdict }
        };
        Ok(group.specs.iter().map(declare).collect())
    }

    pub(crate) fn check_group(&self, group: &Group) -> Result<(), Refusal> {
        group.check()?;
        for spec in &group.specs {
            let workload = spec.full_name(&group.namespace);
            self.check_name_not_reserved(&workload)?;
            if let Some(node) = spec.nodes.iter().find(|node| self.member_named(node).is_none()) {
                return Err(PlacementRefusal::UnknownNode { workload, node: node.clone() }.into());
            }
        }
        Ok(())
    }

    /// The slots of changed workloads that need a place, each with the index of its spec.
    fn unplaced(&self, admitted: &[Admitted]) -> Vec<(u32, InstanceKey)> {
        let changed = (0..).zip(admitted).filter(|(_, one)| one.verdict != Verdict::Unchanged);
        let slots = changed
            .flat_map(|(spec, one)| self.instances_of(one.id).map(move |(key, _)| (spec, key)));
        slots.filter(|&(_, key)| self.need(key) == Need::Now).collect()
    }
}
