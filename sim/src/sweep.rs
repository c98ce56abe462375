//! Many seeds on many threads. A sweep keeps only totals and failures, so its memory stays flat.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use crate::generate::{Sabotage, generate};
use crate::rule::Violation;
use crate::run::{Run, run};
use crate::world::all_marks;

#[derive(Debug, Default)]
pub struct Sweep {
    pub seeds: u64,
    pub failed: BTreeMap<u64, Violation>,
    pub partitions: u64,
    pub simulated: Duration,
    /// Every coverage mark, reached or not.
    pub marks: BTreeMap<&'static str, u64>,
    /// Every excuse that checkers have, and how many runs needed it.
    pub excuses: BTreeMap<&'static str, u64>,
}

/// Calls `progress` after each seed.
pub fn sweep(
    seeds: Range<u64>,
    sabotage: Option<Sabotage>,
    threads: NonZeroUsize,
    progress: impl Fn(&Sweep) + Sync,
) -> Sweep {
    let marks = all_marks().map(|mark| (mark, 0)).collect();
    let (seeds, totals) = (Mutex::new(seeds), Mutex::new(Sweep { marks, ..Sweep::default() }));
    let next = || seeds.lock().expect("no holder panics").next();
    std::thread::scope(|scope| {
        for _ in 0..threads.get() {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    let run = run(generate(seed, sabotage));
                    let mut totals = totals.lock().expect("no holder panics");
                    totals.add(run);
                    progress(&totals);
                }
            });
        }
    });
    totals.into_inner().expect("no holder panics")
}

impl Sweep {
    pub fn unreached(&self) -> Vec<&'static str> {
        self.marks.iter().filter(|&(_, &count)| count == 0).map(|(&mark, _)| mark).collect()
    }

    fn add(&mut self, run: Run) {
        self.seeds += 1;
        self.partitions += run.partitions;
        self.simulated += run.simulated;
        self.failed.extend(run.violation.map(|violation| (run.scenario.seed, violation)));
        for (excuse, needed) in run.excuses {
            *self.excuses.entry(excuse).or_default() += u64::from(needed);
        }
        for (mark, count) in run.trace.marks {
            *self.marks.entry(mark).or_default() += count;
        }
    }
}
