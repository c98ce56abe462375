//! Where a time falls across the chart. The scale is even, but for long stretches in which nothing
//! happens: those are folded, so that they do not squeeze what did.

use std::ops::Range;
use std::time::Duration;

use crate::trace::Trace;

/// A stretch with no event is folded if it is longer than this, and than a twentieth of the run.
const LONGEST_UNFOLDED: Duration = Duration::from_secs(30);
/// What is left unfolded at each end of such a stretch.
const HEM: Duration = Duration::from_secs(2);
/// A fold's width, as a share of all that is not folded.
const FOLD_SHARE: f64 = 0.08;
/// The most ticks across the window.
const TICKS: f64 = 16.0;
const TICK_STEPS_MILLIS: [u32; 21] = [
    1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 30_000, 60_000, 120_000, 300_000,
    600_000, 1_800_000, 3_600_000, 86_400_000,
];

pub(super) struct Axis {
    pub end: Duration,
    pub folds: Vec<Range<Duration>>,
    origin: Duration,
    /// This width and the next are in seconds of the even scale.
    fold_width: f64,
    width: f64,
}

impl Axis {
    pub fn new(trace: &Trace) -> Self {
        let last = trace.records.last().map(|record| record.at);
        let end = last.unwrap_or_default().max(Duration::from_millis(1));
        let gaps = trace.records.windows(2).map(|pair| pair[0].at..pair[1].at);
        let long = gaps.filter(|gap| gap.end - gap.start > LONGEST_UNFOLDED.max(end / 20));
        let folds: Vec<_> = long.map(|gap| gap.start + HEM..gap.end - HEM).collect();
        let folded: Duration = folds.iter().map(|fold| fold.end - fold.start).sum();
        let even = (end - folded).as_secs_f64();
        let fold_width = even * FOLD_SHARE;
        let width = even + fold_width * folds.len() as f64;
        Self { end, folds, origin: trace.origin, fold_width, width }
    }

    /// How far across the chart a time falls, from 0 to 100.
    pub fn percent(&self, at: Duration) -> f64 {
        let saved = self.folds.iter().map(|fold| {
            let within = (at.clamp(fold.start, fold.end) - fold.start).as_secs_f64();
            within - self.fold_width * within / (fold.end - fold.start).as_secs_f64()
        });
        100.0 * (at.as_secs_f64() - saved.sum::<f64>()) / self.width
    }

    /// A time as steps count it: in seconds from when the cluster had formed.
    pub fn seconds(&self, at: Duration) -> f64 {
        (at.as_nanos() as i128 - self.origin.as_nanos() as i128) as f64 / 1e9
    }

    /// Round times outside the folds, for a chart that is `zoom` windows wide.
    pub fn ticks(&self, zoom: u32) -> Vec<Duration> {
        let least = Duration::from_secs_f64(self.width / TICKS / f64::from(zoom));
        let mut steps = TICK_STEPS_MILLIS.iter().map(|&step| Duration::from_millis(step.into()));
        let step = steps.find(|&step| step >= least).unwrap_or(least).as_nanos() as u64;
        let offset = self.origin.as_nanos() as u64 % step;
        let starts = std::iter::once(Duration::ZERO).chain(self.folds.iter().map(|fold| fold.end));
        let ends = self.folds.iter().map(|fold| fold.start).chain([self.end]);
        let within = |(start, end): (Duration, Duration)| {
            let first = (start.as_nanos() as u64).saturating_sub(offset).div_ceil(step);
            let ticks = (first..).map(move |tick| Duration::from_nanos(offset + tick * step));
            ticks.take_while(move |&tick| tick <= end)
        };
        starts.zip(ends).flat_map(within).collect()
    }
}
