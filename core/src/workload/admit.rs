//! Admitting a group: its specs are written and room is reserved for every instance that they call
//! for, or nothing happens at all.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Group, Life, Revision, Spec, Workload, WorkloadId, WorkloadRefusal};
use crate::monitor::{InstanceKey, Need};
use crate::name::Name;
use crate::namespace::Usage;
use crate::placement::{Place, PlacementRefusal, Planner, Policy, Slot, names_model};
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

/// A group whose specs have been written.
pub(crate) struct Declared {
    /// In the order of the specs.
    pub admitted: Vec<Admitted>,
    /// The slots that the change opens or outdates. One that was waiting already waits on.
    pub unplaced: Vec<Slot>,
}

impl State {
    /// Where the group's new instances would go, if it were the next entry.
    pub(crate) fn plan_group(
        &self,
        planner: &mut Planner,
        group: &Group,
    ) -> Result<Vec<Place>, Refusal> {
        let mut trial = planner.trial(self);
        let mut slots = trial.edit(|state, changes| state.declare(group, changes))?.unplaced;
        slots.retain(|slot| group.specs[slot.spec as usize].policy() != Policy::None);
        Ok(trial.place_group(group, slots)?)
    }

    pub(crate) fn admit(
        &mut self,
        group: &Group,
        places: &[Place],
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        self.admit_workloads(group, places, changes).map(Outcome::Admitted)
    }

    pub(crate) fn admit_workloads(
        &mut self,
        group: &Group,
        places: &[Place],
        changes: &mut Changes,
    ) -> Result<Vec<Admitted>, Refusal> {
        let Declared { admitted, unplaced } = self.declare(group, changes)?;
        for place in places {
            let workload = admitted.get(place.spec as usize).ok_or(Refusal::Overtaken)?.id;
            self.reserve_slot(InstanceKey { workload, slot: place.slot }, place.seat, changes)?;
        }
        let placed = |slot: &Slot| {
            self.need(slot.key) != Need::Now
                || group.specs[slot.spec as usize].policy() == Policy::None
        };
        Refusal::unless(unplaced.iter().all(placed))?;
        self.learn_shapes(group, places);
        Ok(admitted)
    }

    /// Writes the group's specs, and places nothing. On a refusal the state must be thrown away.
    pub(crate) fn declare(
        &mut self,
        group: &Group,
        changes: &mut Changes,
    ) -> Result<Declared, Refusal> {
        self.check_group(group)?;
        self.supersede_queued(group, changes)?;
        let before = self.usage(&group.namespace);
        let declared = self.write_specs(group, changes);
        let changed = group
            .specs
            .iter()
            .zip(&declared.admitted)
            .filter(|(_, one)| one.verdict != Verdict::Unchanged);
        self.check_counted(&group.namespace, changed.map(|(spec, _)| spec), &before)?;
        Ok(declared)
    }

    pub(crate) fn write_specs(&mut self, group: &Group, changes: &mut Changes) -> Declared {
        let mut declared = Declared { admitted: Vec::new(), unplaced: Vec::new() };
        for (index, spec) in (0..).zip(&group.specs) {
            let old = self.workload(&spec.full_name(&group.namespace)).filter(|old| !old.deleted);
            let kept = old.filter(|old| old.spec().places_like(spec)).map_or(0, Workload::target);
            let admitted = self.write_spec(&group.namespace, spec, changes);
            if admitted.verdict != Verdict::Unchanged {
                let keys = (kept..spec.topology.target())
                    .map(|slot| InstanceKey { workload: admitted.id, slot });
                declared.unplaced.extend(
                    keys.filter(|&key| self.need(key) == Need::Now)
                        .map(|key| Slot { spec: index, key }),
                );
            }
            declared.admitted.push(admitted);
        }
        declared
    }

    /// The checks that come before anything is written.
    pub(crate) fn check_group(&self, group: &Group) -> Result<(), Refusal> {
        group.check()?;
        for spec in &group.specs {
            let workload = spec.full_name(&group.namespace);
            self.check_name_not_reserved(&workload)?;
            if let Some(node) = spec.nodes.iter().find(|node| self.member_named(node).is_none()) {
                return Err(PlacementRefusal::UnknownNode { workload, node: node.clone() }.into());
            }
            let mut models = spec.template.gpu.iter().flat_map(|gpu| &gpu.models);
            if let Some(model) =
                models.find(|wanted| !self.gpu_models().any(|model| names_model(wanted, model)))
            {
                let known = self.gpu_models().take(16).cloned().collect();
                return Err(PlacementRefusal::UnknownGpuModel {
                    workload,
                    model: model.clone(),
                    known,
                }
                .into());
            }
        }
        Ok(self.check_affinity(group)?)
    }

    /// The checks of specs that have been counted, so that those of one group count against each
    /// other. `before` is the namespace's usage until then.
    pub(crate) fn check_counted<'a>(
        &self,
        namespace: &Name,
        specs: impl Iterator<Item = &'a Spec>,
        before: &Usage,
    ) -> Result<(), Refusal> {
        for spec in specs {
            self.check_capped(namespace, spec)?;
            self.check_volumes(namespace, spec)?;
        }
        Ok(self.check_quota(namespace, before)?)
    }

    /// For requests that may only create.
    pub(crate) fn check_names_free(&self, group: &Group) -> Result<(), WorkloadRefusal> {
        let taken = |name: &_| self.live_workload(name).is_ok() || self.queued(name).is_some();
        group.names().find(taken).map_or(Ok(()), |name| Err(WorkloadRefusal::WorkloadExists(name)))
    }

    pub(crate) fn learn_shapes(&mut self, group: &Group, places: &[Place]) {
        for run in places.chunk_by(|a, b| a.spec == b.spec) {
            self.mix.learn(&group.specs[run[0].spec as usize].template, run.len() as u32);
        }
    }

    fn write_spec(&mut self, namespace: &Name, spec: &Spec, changes: &mut Changes) -> Admitted {
        let newborn = Life::new(self.head.time);
        let (id, number, life, verdict) = match self.workload(&spec.full_name(namespace)) {
            Some(old) if old.deleted => (old.id, 1, newborn, Verdict::Created),
            Some(old) if old.spec() == spec => {
                (old.id, old.revision.number, old.life, Verdict::Unchanged)
            }
            Some(old) => (
                old.id,
                old.revision.number + 1,
                Life { active_at: self.head.time, ..old.life },
                Verdict::Updated,
            ),
            None => {
                self.head.last_workload += 1;
                (WorkloadId(self.head.last_workload), 1, newborn, Verdict::Created)
            }
        };
        if verdict != Verdict::Unchanged {
            let (version, namespace) = (self.head.version, namespace.clone());
            let revision =
                Arc::new(Revision { workload: id, version, number, namespace, spec: spec.clone() });
            self.put_workload(&Workload { id, revision, deleted: false, life }, changes);
        }
        Admitted { id, name: spec.name.clone(), revision: number, verdict }
    }
}
