//! A search for failures that goes where few runs have been. Half of its runs are of fresh seeds. Each
//! of the others is near an earlier run, which is the likelier the rarer a mark that it reached.

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::generate::{Sabotage, generate, vary};
use crate::rule::Violation;
use crate::run::{Run, run};
use crate::scenario::{Point, Scenario};

/// For each mark, the last so many runs that reached it are kept.
const KEPT_RUNS: usize = 8;
/// The hunt ends at so many failures, since they are likely to have one cause.
const MAX_FAILURES: usize = 20;

#[derive(Default)]
pub struct Hunt {
    pub runs: u64,
    /// How many of the runs were near an earlier one.
    pub varied: u64,
    pub failed: Vec<(Arc<Scenario>, Violation)>,
    marks: BTreeMap<&'static str, Reached>,
    begun: u64,
}

#[derive(Default)]
struct Reached {
    runs: u64,
    by: VecDeque<Arc<Scenario>>,
}

/// Uses the seeds from `first` on, one for each run. It asks `goes_on` before each.
pub fn hunt(
    first: u64,
    sabotage: Option<Sabotage>,
    threads: NonZeroUsize,
    goes_on: impl Fn(&Hunt) -> bool + Sync,
) -> Hunt {
    let hunt = Mutex::new(Hunt::default());
    let lock = || hunt.lock().expect("no holder panics");
    let next = || {
        let mut hunt = lock();
        (hunt.failed.len() < MAX_FAILURES && goes_on(&hunt)).then(|| hunt.choose(first, sabotage))
    };
    std::thread::scope(|scope| {
        for _ in 0..threads.get() {
            scope.spawn(|| {
                while let Some(scenario) = next() {
                    let run = run(scenario);
                    lock().add(run);
                }
            });
        }
    });
    hunt.into_inner().expect("no holder panics")
}

impl Hunt {
    /// How many runs reached each mark that any did.
    pub fn marks(&self) -> BTreeMap<&'static str, u64> {
        self.marks.iter().map(|(&mark, reached)| (mark, reached.runs)).collect()
    }

    fn choose(&mut self, first: u64, sabotage: Option<Sabotage>) -> Scenario {
        let seed = first.wrapping_add(self.begun);
        self.begun += 1;
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        // Each mark draws a lot, and one that few runs have reached draws from the lowest numbers.
        let lots = self
            .marks
            .iter()
            .map(|it| (rng.random_range(0..it.1.runs.saturating_mul(1 << 16)), it));
        let rare = lots.min_by_key(|&(lot, _)| lot).map(|(_, mark)| mark);
        let Some((mark, reached)) = rare.filter(|_| rng.random()) else {
            return generate(seed, sabotage);
        };
        self.varied += 1;
        vary(&reached.by[rng.random_range(0..reached.by.len())], seed, Point::named(mark))
    }

    fn add(&mut self, Run { scenario, trace, violation, .. }: Run) {
        self.runs += 1;
        if let Some(violation) = violation {
            return self.failed.push((scenario, violation));
        }
        for mark in trace.marks.into_keys() {
            let reached = self.marks.entry(mark).or_default();
            reached.runs += 1;
            reached.by.push_front(scenario.clone());
            reached.by.truncate(KEPT_RUNS);
        }
    }
}
