//! The judge of a cluster that has healed: what its status says, beside what really runs.

use std::time::Duration;

use berth_tests::{Cluster, Witness, uptime};
use serde_json::Value;

use super::ledger::Values;
use super::roles::WEB;
use crate::json;

/// Long enough for each copy that is alive to write a timestamp.
const EXPOSURE: Duration = Duration::from_millis(300);

#[derive(Debug)]
pub struct Picture {
    workloads: Vec<Value>,
    /// Each copy, as `describe` has it, in the order of the workloads' names.
    alive: Vec<String>,
}

impl Picture {
    pub fn of(cluster: &Cluster, witnesses: &[Witness]) -> Self {
        let (since, status) = (uptime(), json(cluster, &["status"]));
        std::thread::sleep(EXPOSURE);
        let mut alive = Vec::new();
        for witness in witnesses {
            let runs = witness.runs().into_iter().filter(|run| run.last > since);
            alive.extend(runs.map(|run| describe(witness.name(), &run.node, run.epoch)));
        }
        let processes = cluster.sandbox.processes().into_iter();
        alive.extend(processes.filter(|(_, line)| line == WEB.1).map(|_| WEB.0.to_owned()));
        Self { workloads: status["workloads"].as_array().unwrap().clone(), alive }
    }

    pub fn has_converged(&self, wanted: &Values) -> bool {
        let mut listed = Vec::new();
        let all_are_up = self.workloads.iter().all(|workload| {
            let name = workload["name"].as_str().unwrap();
            for one in workload["instances"].as_array().unwrap() {
                let (node, epoch) = (one["node"].as_str(), one["epoch"].as_u64());
                listed.push(describe(name, node.unwrap_or("no node"), epoch.unwrap_or(0)));
            }
            let is_at_rest = workload["status"] == "up" && workload["orchestration"].is_null();
            wanted.contains_key(name) && is_at_rest
        });
        all_are_up && listed == self.alive
    }
}

/// What is not fenced writes nothing, and is only counted.
fn describe(name: &str, node: &str, epoch: u64) -> String {
    if name == WEB.0 { name.to_owned() } else { format!("{name} on {node} at {epoch}") }
}

#[test]
fn a_copy_that_is_missing_stale_extra_or_not_wanted_is_caught() {
    let instances = serde_json::json!([{ "node": "n1", "epoch": 7 }]);
    let workload = serde_json::json!({ "name": "a", "status": "up", "instances": instances });
    let with = |epochs: &[u64]| Picture {
        workloads: vec![workload.clone()],
        alive: epochs.iter().map(|&epoch| describe("a", "n1", epoch)).collect(),
    };
    let wanted = Values::from([("a".to_owned(), 1)]);
    let verdicts = [&[7][..], &[], &[6], &[6, 7]].map(|epochs| with(epochs).has_converged(&wanted));
    assert_eq!(verdicts, [true, false, false, false]);
    assert!(!with(&[7]).has_converged(&Values::new()));
}
