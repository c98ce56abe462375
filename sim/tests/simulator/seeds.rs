use std::num::NonZeroUsize;

use berth_sim::{generate, run, sweep};

#[test]
fn three_hundred_seeds_break_no_rule() {
    let sweep = sweep(0..300, None, NonZeroUsize::new(2).unwrap(), |_| {});
    assert!(sweep.failed.is_empty(), "`cargo sim replay SEED` shows each: {:#?}", sweep.failed);
    assert_eq!(sweep.seeds, 300);
    assert!(sweep.partitions > 1000, "{}", sweep.partitions);
    assert!(sweep.marks["fenced_tree_killed_by_lapse"] > 50, "{:?}", sweep.marks);
}

#[test]
fn a_generated_scenario_read_back_from_its_file_runs_the_same() {
    for seed in (0..200).chain([u64::MAX]) {
        let scenario = generate(seed, None);
        assert_eq!(scenario.to_string().parse().as_ref(), Ok(&scenario), "seed {seed}");
    }
    let from_file = generate(7, None).to_string().parse().unwrap();
    assert_eq!(run(from_file).trace.hash, run(generate(7, None)).trace.hash);
}
