//! Shrinking: finding as small a scenario as possible that still fails in the same way.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use toml::Table;

use crate::rule::{Rule, Violation};
use crate::run::{Run, run};
use crate::scenario::{Action, Cluster, NodeSetup, Scenario, Span, Target};
use crate::trace::{Happening, Phase};

/// Any cut shifts every later latency, so a candidate gets several seeds to hit the same race with:
/// few while the scenario is long, and more once that is cheap.
const SEEDS_PER_CANDIDATE: [u64; 2] = [3, 12];

struct Shrinker<'a> {
    failure: (Rule, Vec<String>),
    best: Run,
    seeds: u64,
    progress: &'a dyn Fn(&Scenario),
}

/// A run that broke no rule comes back as it is. `progress` sees each smaller scenario.
pub fn shrink(failure: Run, progress: &dyn Fn(&Scenario)) -> Run {
    let Some(gist) = failure.violation.as_ref().map(gist) else {
        return failure;
    };
    let mut shrinker = Shrinker { failure: gist, best: failure, seeds: 0, progress };
    for seeds in SEEDS_PER_CANDIDATE {
        shrinker.seeds = seeds;
        while shrinker.drop_steps() | shrinker.drop_nodes() {}
        shrinker.simplify();
    }
    shrinker.spell_out_the_trigger();
    shrinker.close_gaps();
    shrinker.best
}

/// What tells one failure from another: its rule, and the words of its first clause. Those with
/// digits are left out, since times, epochs and nodes change with each cut. A scenario's own
/// expectation is too easy to break in another way, so there every word counts.
fn gist(violation: &Violation) -> (Rule, Vec<String>) {
    if violation.rule == Rule::Expectation {
        return (violation.rule, vec![violation.detail.clone()]);
    }
    let words = violation.detail.split([';', ':', '{']).take(1).flat_map(str::split_whitespace);
    let words = words.filter(|word| !word.contains(|it: char| it.is_ascii_digit()));
    (violation.rule, words.map(str::to_owned).collect())
}

impl Shrinker<'_> {
    /// Drops halves of the steps first, and then ever smaller runs of them.
    fn drop_steps(&mut self) -> bool {
        let before = self.steps();
        let mut size = before.div_ceil(2);
        while size > 0 {
            let mut end = self.steps();
            while end > 0 {
                let start = end.saturating_sub(size);
                self.attempt(|scenario| drop(scenario.steps.drain(start..end)));
                end = start;
            }
            size /= 2;
        }
        self.steps() < before
    }

    fn drop_nodes(&mut self) -> bool {
        let fewer = |edit: fn(&mut Cluster)| {
            move |scenario: &mut Scenario| {
                edit(&mut scenario.cluster);
                let all = scenario.clone();
                let exists = |name: &str| all.node_index(name).is_some();
                scenario.nodes.retain(|name, _| exists(name.as_str()));
                for workload in scenario.workloads.values_mut() {
                    workload.nodes.retain(|name| exists(name.as_str()));
                }
            }
        };
        self.attempt(fewer(|cluster| cluster.workers = cluster.workers.saturating_sub(1)))
            | self.attempt(fewer(|cluster| cluster.servers = cluster.servers.saturating_sub(2)))
            | self.attempt(fewer(|cluster| cluster.servers -= 1))
    }

    fn simplify(&mut self) {
        self.attempt(|scenario| {
            let steps = &scenario.steps;
            scenario.workloads.retain(|table, workload| {
                let owner = Target::Owner(workload.name.clone().unwrap_or(table.clone()));
                let mut actions = steps.iter().map(|step| &step.action);
                actions.any(|a| a.tables().contains(table) || a.targets().contains(&&owner))
            });
        });
        self.attempt(|scenario| {
            let Cluster { servers, workers, servers_work, lease, .. } = scenario.cluster;
            scenario.cluster =
                Cluster { servers, workers, servers_work, lease, ..Cluster::default() };
        });
        for name in self.best.scenario.nodes.keys().cloned().collect::<Vec<_>>() {
            self.attempt(|scenario| scenario.nodes.retain(|other, _| *other != name));
        }
        for (name, setup) in self.best.scenario.nodes.clone() {
            self.drop_keys(&setup, |scenario| scenario.nodes.get_mut(&name));
        }
        for (name, workload) in self.best.scenario.workloads.clone() {
            self.drop_keys(&workload, |scenario| scenario.workloads.get_mut(&name));
            for (id, resource) in &workload.resource {
                self.attempt(|scenario| {
                    scenario
                        .workloads
                        .entry(name.clone())
                        .and_modify(|one| _ = one.resource.remove(id));
                });
                self.drop_keys(resource, |scenario| {
                    scenario.workloads.get_mut(&name)?.resource.get_mut(id)
                });
            }
        }
        self.attempt(|scenario| scenario.nodes.retain(|_, setup| *setup != NodeSetup::default()));
    }

    /// Returns the keys of one table to their defaults, one at a time.
    fn drop_keys<T: Serialize + DeserializeOwned>(
        &mut self,
        table: &T,
        find: impl Fn(&mut Scenario) -> Option<&mut T>,
    ) {
        let keys = |table: &T| Table::try_from(table).expect("it is a table of a file");
        for key in keys(table).keys().filter(|key| *key != "name") {
            self.attempt(|scenario| {
                if let Some(table) = find(scenario) {
                    let mut fewer = keys(table);
                    fewer.remove(key);
                    *table = fewer.try_into().expect("every key has a default");
                }
            });
        }
    }

    /// A run heals faults and makes requests of its own after the last step. The requests that came
    /// before the failure become steps, and the faults get their ends.
    fn spell_out_the_trigger(&mut self) {
        let Run { afterthoughts, trace, .. } = self.best.clone();
        let mut records = trace.records.iter();
        let healed = records.find(|it| matches!(it.what, Happening::Phase(Phase::AllHealed)));
        let healed = healed.map(|record| record.at - trace.origin);
        self.attempt(|scenario| {
            for step in &mut scenario.steps {
                if matches!(step.action, Action::Fault(_)) && !afterthoughts.is_empty() {
                    step.lasts = step.lasts.or(healed.map(|at| Span(at.saturating_sub(step.at.0))));
                }
            }
            scenario.steps.extend(afterthoughts);
        });
    }

    /// Brings each step, and all after it, to within a second of the one before.
    fn close_gaps(&mut self) {
        for index in 0..self.steps() {
            self.attempt(|scenario| {
                let earlier = index.checked_sub(1).map(|earlier| scenario.steps[earlier].at.0);
                let due = earlier.map_or(Duration::ZERO, |at| at + Duration::from_secs(1));
                let gap = scenario.steps[index].at.0.saturating_sub(due);
                scenario.steps[index..].iter_mut().for_each(|step| step.at = Span(step.at.0 - gap));
            });
        }
    }

    /// Keeps the edit if the scenario still fails.
    fn attempt(&mut self, edit: impl FnOnce(&mut Scenario)) -> bool {
        let mut candidate = Scenario::clone(&self.best.scenario);
        edit(&mut candidate);
        candidate.give_pools();
        if candidate == *self.best.scenario || candidate.check().is_err() {
            return false;
        }
        let seeds = (0..self.seeds).map(|offset| candidate.seed.wrapping_add(offset));
        let mut runs = seeds.map(|seed| run(Scenario { seed, ..candidate.clone() }));
        let failure =
            runs.find(|run| run.violation.as_ref().is_some_and(|it| gist(it) == self.failure));
        failure.inspect(|run| (self.progress)(&run.scenario)).map(|run| self.best = run).is_some()
    }

    fn steps(&self) -> usize {
        self.best.scenario.steps.len()
    }
}
