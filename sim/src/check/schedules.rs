//! Nothing that is to run once runs twice: a due time of a job, a task or a sync, or any errand.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::model::{Epoch, FullName, Name, Part};
use berth_core::state::State;

use super::require;
use super::restraint::may_start;
use crate::rule::Judgement;
use crate::trace::{Ending, Happening, TraceRecord, TreeLabel};
use crate::world::{Checker, SimulatedTree, World};

#[derive(Default)]
pub(super) struct Schedules {
    errands: BTreeSet<Epoch>,
    /// The programs of jobs that have run, and whose end was no failure of their own.
    over: BTreeSet<(Epoch, Option<Name>)>,
    fired: BTreeMap<Occasion, Epoch>,
    /// The runs of each job that no schedule called for.
    unscheduled: BTreeMap<FullName, BTreeSet<Epoch>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Occasion {
    workload: FullName,
    /// The sync or the task, or `None` for a job's own schedule.
    resource: Option<Name>,
    target: Option<String>,
    due_second: String,
}

impl Checker for Schedules {
    fn happened(&mut self, world: &World, record: &TraceRecord) -> Judgement {
        match (&record.what, record.node) {
            (Happening::TreeStarted(label), Some(machine)) => {
                let mut trees = world.machines[machine].trees.iter();
                let tree = trees.rfind(|tree| tree.label == *label).expect("it has just started");
                match (tree.launch.tree.part, tree.written.table.runs_for) {
                    (Part::Errand, _) => self.errand_started(tree),
                    (Part::Resource(_), Some(_)) => self.job_started(world, tree),
                    _ => Ok(()),
                }
            }
            (Happening::TreeGone(label, how), _) if label.is_of_instance() => {
                use Ending::{ByNextKeeper, Lapsed, PowerCut, Succeeded, WithKeeper};
                if matches!(how, Succeeded | Lapsed | WithKeeper | ByNextKeeper | PowerCut) {
                    self.over.insert((label.epoch, label.resource.clone()));
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Forgets the due times of a workload that is made anew, since it owes nothing to the last of
    /// its name.
    fn committed(&mut self, world: &World, before: &State) -> Judgement {
        for workload in world.committed.workloads.iter() {
            if workload.revisions().any(|one| one.number == 1 && one.version > before.version()) {
                self.fired.retain(|occasion, _| occasion.workload != workload.revision.full_name());
            }
        }
        Ok(())
    }
}

impl Schedules {
    fn errand_started(&mut self, tree: &SimulatedTree) -> Judgement {
        let (label, env) = (&tree.label, &tree.launch.env);
        require!(self.errands.insert(label.epoch), "{label} is run a second time");
        let scheduled = tree.resource().is_some_and(|resource| resource.schedule.is_some());
        match env.get("BERTH_DUE") {
            Some(due) => self.fire(label, env.get("BERTH_TARGET_NODE").cloned(), due.clone()),
            None if scheduled => Err(format!("{label} runs for no due time")),
            None => Ok(()),
        }
    }

    fn job_started(&mut self, world: &World, tree: &SimulatedTree) -> Judgement {
        let label = &tree.label;
        let again = self.over.contains(&(label.epoch, label.resource.clone()));
        require!(!again, "{label} is run a second time");
        let job = world.committed.workloads.get(tree.revision.workload);
        let run = job.and_then(|job| job.monitor.runs.iter().find(|run| run.epoch == label.epoch));
        if let Some(due) = run.and_then(|run| run.due) {
            return self.fire(label, None, due.0.div_euclid(1000).to_string());
        }
        let runs = self.unscheduled.entry(label.workload.clone()).or_default();
        runs.extend(run.map(|run| run.epoch));
        let changes = world.clients.iter().filter_map(|client| client.change());
        let calls = changes.filter(|change| may_start(change, &label.workload)).count();
        require!(
            runs.len() <= calls,
            "{label} is run {} of {calls} that were asked for",
            runs.len()
        );
        Ok(())
    }

    fn fire(&mut self, label: &TreeLabel, target: Option<String>, due_second: String) -> Judgement {
        let resource = label.command.and(label.resource.clone());
        let occasion = Occasion { workload: label.workload.clone(), resource, target, due_second };
        let first = *self.fired.entry(occasion).or_insert(label.epoch);
        require!(first == label.epoch, "{label} runs for the due time that epoch {first} ran for");
        Ok(())
    }
}
