//! The simulator's limits, each at its edge.

use std::num::NonZeroU32;

use berth_sim::{Fleet, Scenario};

#[test]
fn a_scenario_is_only_so_large() {
    let edge = |most: usize, limit: &str, text: &dyn Fn(usize) -> String| {
        text(most).parse::<Scenario>().unwrap();
        let error = text(most + 1).parse::<Scenario>().unwrap_err().to_string();
        assert!(error.contains(limit), "{error}");
    };
    edge(64, "64 nodes", &|n| format!("[cluster]\nservers = 3\nworkers = {}", n - 3));
    edge(4, "4 GPUs", &|n| format!("[node.n1]\ngpus = {:?}", vec!["T4"; n]));
    edge(30 * 24 * 60 * 60, "30 days", &|n| format!("[[step]]\nat = '{n}s'\ncrash_node = 'n1'"));
}

#[test]
fn scale_takes_only_so_many_nodes() {
    let scaled = berth_sim::scale(NonZeroU32::new(100_001).unwrap(), NonZeroU32::MIN, 1);
    assert!(scaled.is_err_and(|error| error.to_string().contains("more than 100000")));
}

#[test]
fn a_fleet_has_only_so_many_workers() {
    let (workers, instances) = (NonZeroU32::new(19_998).unwrap(), NonZeroU32::MIN);
    let fleet = Fleet { workers, instances, seed: 0, charge_cpu: false, lose_quorum: false };
    assert!(fleet.run().is_err_and(|error| error.to_string().contains("more than 19997")));
}
