//! The time and memory that the real planner and state machine take to bring a large cluster's
//! instances to running, on one thread and with no Raft, disk or network.

mod mix;

use std::fmt;
use std::num::NonZeroU32;
use std::time::Instant;

use anyhow::{Result, ensure};
use berth_core::request::Change;
use berth_core::state::Bench;
use berth_core::workload::Group;
use indicatif::{ProgressBar, ProgressStyle};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde::Serialize;

use crate::recount;

const MAX_NODES: u32 = 100_000;
/// The workers report after this many instances have been admitted.
const SETTLE_EVERY: u64 = 1000;

#[derive(Debug, Default, Serialize)]
pub struct Scaling {
    pub seed: u64,
    pub nodes: u32,
    pub instances: u32,
    pub workloads: u64,
    /// Those that the recount finds running.
    pub placed: u64,
    /// All of it: joining the nodes, placing, and the recount.
    pub wall_seconds: f64,
    /// The most that the process had resident. Only Linux tells.
    pub peak_memory_bytes: Option<u64>,
    pub bytes_per_instance: Option<u64>,
    pub violation: Option<String>,
}

pub fn scale(nodes: NonZeroU32, instances: NonZeroU32, seed: u64) -> Result<Scaling> {
    let (nodes, instances) = (nodes.get(), instances.get());
    ensure!(nodes <= MAX_NODES, "--nodes cannot be more than {MAX_NODES}");
    let mut scaling = Scaling { seed, nodes, instances, ..Scaling::default() };
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} instances, {eta} left")?;
    let (bar, began) = (ProgressBar::new(instances.into()).with_style(style), Instant::now());
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let nodes = mix::nodes(nodes as usize, &mut rng);
    let mut bench = Bench::new(nodes.iter().cloned())?;
    let refusal =
        scaling.admit(&mut bench, mix::Workloads::new(&nodes, instances.into(), rng), &bar);
    bench.settle();
    bar.finish_and_clear();

    let found = recount(bench.state(), &nodes);
    scaling.placed = found.as_ref().map_or(0, |found| found.running);
    let short = (scaling.placed != u64::from(instances))
        .then(|| format!("{} instances run, and not {instances}", scaling.placed));
    scaling.violation = found.err().or(refusal).or(short);
    scaling.wall_seconds = began.elapsed().as_secs_f64();
    scaling.peak_memory_bytes = peak_memory_bytes();
    scaling.bytes_per_instance =
        scaling.peak_memory_bytes.and_then(|bytes| bytes.checked_div(scaling.placed));
    Ok(scaling)
}

impl Scaling {
    pub fn passed(&self) -> bool {
        self.violation.is_none()
    }

    /// It stops at the first refusal, and returns it.
    fn admit(
        &mut self,
        bench: &mut Bench,
        specs: mix::Workloads,
        bar: &ProgressBar,
    ) -> Option<String> {
        let mut unsettled = 0;
        for spec in specs {
            unsettled += u64::from(spec.topology.target());
            let namespace = "default".parse().expect("it is a name");
            if let Err(refusal) =
                bench.change(Change::Apply(Group { namespace, specs: vec![spec] }))
            {
                return Some(refusal.to_string());
            }
            self.workloads += 1;
            if unsettled >= SETTLE_EVERY {
                bench.settle();
                bar.inc(std::mem::take(&mut unsettled));
            }
        }
        None
    }
}

impl fmt::Display for Scaling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { nodes, instances, workloads, placed, wall_seconds, .. } = self;
        if let Some(violation) = &self.violation {
            writeln!(f, "Failed: {violation}")?;
        }
        write!(
            f,
            "{placed} of {instances} instances placed and running, in {workloads} workloads on \
             {nodes} nodes, in {wall_seconds:.1} s"
        )?;
        if let Some((peak, each)) = self.peak_memory_bytes.zip(self.bytes_per_instance) {
            write!(f, "\nPeak memory {} MiB, {each} bytes for each instance", peak >> 20)?;
        }
        Ok(())
    }
}

fn peak_memory_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(peak.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}
