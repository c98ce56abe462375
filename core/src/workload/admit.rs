//! Admitting a group: its specs are written and room is reserved for every instance that they call
//! for, or nothing happens at all.

use serde::{Deserialize, Serialize};

use super::{Cause, Group, Spec, Terms, Workload, WorkloadId, WorkloadRefusal};
use crate::monitor::{InstanceKey, Need, OrchestrationId};
use crate::name::{FullName, Name};
use crate::namespace::Usage;
use crate::placement::{Place, PlacementRefusal, Planner, Policy, Slot, names_model};
use crate::state::{Changes, Outcome, Refusal, State};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Admitted {
    pub id: WorkloadId,
    pub name: Name,
    pub revision: u32,
    pub verdict: Verdict,
    /// What it set going, or found under way. `None` if there is nothing to wait for.
    pub orchestration: Option<OrchestrationId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Created,
    Updated,
    Unchanged,
    /// It was pruned.
    Deleted,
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
        self.plan_revision(planner, group, Default::default())
    }

    pub(crate) fn plan_revision(
        &self,
        planner: &mut Planner,
        group: &Group,
        how: (Cause, Terms),
    ) -> Result<Vec<Place>, Refusal> {
        let mut trial = planner.trial(self);
        let mut slots =
            trial.edit(|state, changes| state.declare_on(group, how, changes))?.unplaced;
        slots.retain(|slot| group.specs[slot.spec as usize].policy() != Policy::None);
        Ok(trial.place_group(group, slots)?)
    }

    pub(crate) fn admit(
        &mut self,
        group: &Group,
        places: &[Place],
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        self.admit_workloads(group, places, Default::default(), changes).map(Outcome::Admitted)
    }

    pub(crate) fn admit_workloads(
        &mut self,
        group: &Group,
        places: &[Place],
        how: (Cause, Terms),
        changes: &mut Changes,
    ) -> Result<Vec<Admitted>, Refusal> {
        let Declared { admitted, unplaced } = self.declare_on(group, how, changes)?;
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

    /// As `declare`, with the terms met first and room held for standbys. What was pruned comes last.
    fn declare_on(
        &mut self,
        group: &Group,
        (cause, terms): (Cause, Terms),
        changes: &mut Changes,
    ) -> Result<Declared, Refusal> {
        let pruned = self.meet_terms(group, terms, changes)?;
        for name in group.names().filter(|_| cause == Cause::Scaled) {
            let workload = self.live_workload(&name)?;
            if !matches!(workload.goal(), Some(crate::monitor::Goal::Scaled { .. })) {
                self.make_way(workload.id, changes)?;
            }
        }
        let mut declared = self.declare(group, cause, changes)?;
        for changed in declared.admitted.iter().filter(|one| one.verdict != Verdict::Unchanged) {
            self.hold_standbys(changed.id, changes)?;
        }
        declared.admitted.extend(pruned);
        Ok(declared)
    }

    /// Writes the group's specs, and places nothing. On a refusal the state must be thrown away.
    pub(crate) fn declare(
        &mut self,
        group: &Group,
        cause: Cause,
        changes: &mut Changes,
    ) -> Result<Declared, Refusal> {
        self.check_group(group)?;
        self.supersede_queued(group, changes)?;
        let before = self.usage(&group.namespace);
        let declared = self.write_specs(group, cause, changes);
        self.check_family(group)?;
        let changed = group
            .specs
            .iter()
            .zip(&declared.admitted)
            .filter(|(_, one)| one.verdict != Verdict::Unchanged);
        self.check_counted(&group.namespace, changed.map(|(spec, _)| spec), &before)?;
        self.claim_routes(group, changes)?;
        Ok(declared)
    }

    pub(crate) fn write_specs(
        &mut self,
        group: &Group,
        cause: Cause,
        changes: &mut Changes,
    ) -> Declared {
        // All are written before any is followed up, since one may be another's parent.
        let written: Vec<_> = group
            .specs
            .iter()
            .map(|spec| self.write_spec(&group.namespace, spec, cause, changes))
            .collect();
        let mut declared = Declared { admitted: Vec::new(), unplaced: Vec::new() };
        for ((index, spec), (id, verdict, old)) in (0..).zip(&group.specs).zip(written) {
            let monitor = &self.known(id).monitor;
            let orchestration = match (verdict, &monitor.orchestration) {
                (Verdict::Unchanged, Some(running)) => {
                    Some(running.id).filter(|_| running.goal.is_for_revision())
                }
                (Verdict::Unchanged, None) => (monitor.halted && cause != Cause::Scaled)
                    .then(|| self.resume_rollout(id, changes)),
                _ => self.follow_revision(id, old.as_ref(), changes),
            };
            if verdict != Verdict::Unchanged {
                let kept = old
                    .filter(|old| old.spec().places_like(spec))
                    .as_ref()
                    .map_or(0, Workload::target);
                let keys =
                    (kept..spec.topology.target()).map(|slot| InstanceKey { workload: id, slot });
                declared.unplaced.extend(
                    keys.filter(|&key| self.need(key) == Need::Now)
                        .map(|key| Slot { spec: index, key }),
                );
            }
            let (name, revision) = (spec.name.clone(), self.known(id).revision.number);
            declared.admitted.push(Admitted { id, name, revision, verdict, orchestration });
        }
        declared
    }

    /// The checks that come before anything is written.
    pub(crate) fn check_group(&self, group: &Group) -> Result<(), Refusal> {
        group.names().try_for_each(|name| self.check_claimed(&name))?;
        self.check_specs(group)
    }

    pub(crate) fn check_specs(&self, group: &Group) -> Result<(), Refusal> {
        group.check()?;
        for spec in &group.specs {
            let workload = spec.full_name(&group.namespace);
            self.check_name_not_reserved(&workload)?;
            self.check_secrets(&workload, spec)?;
            // A new revision would give up the hold to which a resource is migrating.
            let migrating = self
                .workload(&workload)
                .filter(|old| old.migrated_slot().is_some() && old.spec() != spec);
            migrating.and_then(Workload::busy).map_or(Ok(()), Err)?;
            self.check_nodes(&workload, spec)?;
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

    /// A list of nodes is checked when it is first given. One of them may be removed later, which
    /// must not keep the workload from being scaled, rolled back or taken from the queue.
    fn check_nodes(&self, workload: &FullName, spec: &Spec) -> Result<(), PlacementRefusal> {
        let mut nodes = spec.nodes.iter().chain(&spec.drp_nodes);
        let Some(node) = nodes.find(|node| self.member_named(node).is_none()) else {
            return Ok(());
        };
        let revisions = self.live_workload(workload).into_iter().flat_map(Workload::revisions);
        let queued = self.queued(workload).into_iter().flat_map(|queued| &queued.group.specs);
        let known = revisions.map(|revision| &revision.spec).chain(queued).any(|old| {
            (&old.name, &old.nodes, &old.drp_nodes) == (&spec.name, &spec.nodes, &spec.drp_nodes)
        });
        let unknown =
            || PlacementRefusal::UnknownNode { workload: workload.clone(), node: node.clone() };
        known.then_some(()).ok_or_else(unknown)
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
            self.check_addresses(namespace, spec)?;
            self.check_outside_pools(spec)?;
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
}
