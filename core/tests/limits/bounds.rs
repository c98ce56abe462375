//! Work and history that are cut short, where nothing is refused for its size.

use berth_core::model::{MilliCpu, Policy};
use berth_core::server;
use berth_core::state::Outcome;
use berth_core::wire::Change;

use crate::{apply, bench, edge, flex, name, word};

#[test]
fn only_a_small_group_is_searched_for_a_way_to_fit() {
    let packed = |(name, replicas, millis)| {
        let mut spec = flex(name, replicas);
        (spec.template.demand.cpu, spec.policy) = (MilliCpu(millis), Some(Policy::Pack));
        spec
    };
    // Packing puts the large ones together, and they fit only apart.
    edge(32, "no room now", |instances| {
        let specs =
            [("large", 2, 2900), ("small", 4, 2000), ("tiny", instances - 6, 1)].map(packed);
        bench(&[7, 7]).change(apply(specs))
    });
}

#[test]
fn one_giveback_makes_only_so_many_moves() {
    let mut bench = bench(&[100, 100]);
    bench.change(Change::Drain(word("n2"))).unwrap();
    bench.change(apply([flex("web", 2 * 257)])).unwrap();
    bench.settle();
    bench.change(Change::Undrain(word("n2"))).unwrap();
    let Ok(Outcome::Moving { moves, .. }) = bench.change(Change::Giveback(name("web"))) else {
        panic!("nothing moves");
    };
    assert_eq!(moves.len(), 256);
}

#[test]
fn a_lookup_names_only_so_many_instances() {
    let mut bench = bench(&[100]);
    bench.change(apply([flex("web", 257)])).unwrap();
    bench.settle();
    assert_eq!(server::endpoints(bench.state(), &name("web")).healthy.unwrap().len(), 256);
}

#[test]
fn the_oldest_ended_orchestration_is_forgotten() {
    let mut bench = bench(&[1]);
    let mut oldest_after = |numbers: std::ops::Range<usize>| {
        for number in numbers {
            let mut spec = flex(format!("w{number}"), 0);
            spec.update.healthy_after = Default::default();
            bench.change(apply([spec])).unwrap();
            bench.settle();
        }
        bench.state().endings.iter().next().unwrap().workload.clone()
    };
    assert_eq!(oldest_after(0..2048), name("w0"));
    assert_eq!(oldest_after(2048..2049), name("w1"));
}
