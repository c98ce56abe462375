//! The figures of both binaries side by side, and the verdict on them.

use std::fmt;

use anyhow::{Result, ensure};
use serde::Deserialize;

/// Nothing may cost more than this many times what it costs in the release.
const MAX_COST_RATIO: f64 = 1.10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Released,
    Today,
}

/// One line of the file that a harness writes.
#[derive(Deserialize)]
pub struct Figure {
    pub what: String,
    /// More is better if the unit is `/s`, and less is better otherwise.
    pub unit: String,
    pub value: f64,
}

#[derive(Default)]
pub struct Comparison(Vec<Row>);

struct Row {
    what: String,
    unit: String,
    /// What each pass measured, for each [`Side`].
    values: [Vec<f64>; 2],
}

impl Comparison {
    pub fn add(&mut self, side: Side, figures: Vec<Figure>) {
        for Figure { what, unit, value } in figures {
            let place = self.0.iter().position(|row| row.what == what).unwrap_or_else(|| {
                self.0.push(Row { what, unit, values: Default::default() });
                self.0.len() - 1
            });
            self.0[place].values[side as usize].push(value);
        }
    }

    pub fn judge(&self) -> Result<()> {
        let worse = Vec::from_iter(self.0.iter().filter(|row| !row.passes()).map(|row| &*row.what));
        ensure!(
            worse.is_empty(),
            "these cost over {MAX_COST_RATIO:.2} times the release's. If their spread is wide, run \
             them again with more --passes:\n{}",
            worse.join("\n")
        );
        Ok(())
    }
}

impl Row {
    /// Today's cost over the release's, so that above 1 is worse whatever the unit.
    fn cost_ratio(&self) -> f64 {
        let [released, today] = self.values.each_ref().map(|values| median(values));
        if self.unit == "/s" { released / today } else { today / released }
    }

    /// A figure that one side lacks has no ratio, and does not pass.
    fn passes(&self) -> bool {
        self.cost_ratio() <= MAX_COST_RATIO
    }

    /// How far apart the passes of one binary lie, as a share of their median.
    fn spread(&self) -> Option<f64> {
        let of = |values: &Vec<f64>| {
            let [low, high] = [f64::min, f64::max].map(|pick| values.iter().copied().reduce(pick));
            Some((high? - low?) / median(values))
        };
        self.values.iter().filter(|values| values.len() > 1).filter_map(of).reduce(f64::max)
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:<50} {:>12} {:>12} {:>6} {:>7}", "", "released", "today", "cost", "spread")?;
        for row in &self.0 {
            let [released, today] = row.values.each_ref().map(|values| {
                let value = median(values);
                let decimals = (2.0 - value.log10().floor()).clamp(0.0, 3.0) as usize;
                format!("{value:.decimals$} {}", row.unit)
            });
            let spread = row.spread().map(|it| format!("{:.0}%", 100.0 * it)).unwrap_or_default();
            let (what, cost) = (&row.what, row.cost_ratio());
            let verdict = if row.passes() { "" } else { "  WORSE" };
            writeln!(f, "{what:<50} {released:>12} {today:>12} {cost:>6.2} {spread:>7}{verdict}")?;
        }
        write!(f, "Each is the median of its passes. A cost above 1 is worse than the release.")
    }
}

/// Not a number, if there are no values.
fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    match sorted.len() {
        0 => f64::NAN,
        count => sorted[(count - 1) / 2].midpoint(sorted[count / 2]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(unit: &str, released: &[f64], today: &[f64]) -> bool {
        let mut comparison = Comparison::default();
        for (side, values) in [(Side::Released, released), (Side::Today, today)] {
            let figure = |&value| Figure { what: "it".into(), unit: unit.into(), value };
            comparison.add(side, values.iter().map(figure).collect());
        }
        comparison.judge().is_ok()
    }

    #[test]
    fn a_time_may_not_rise_and_a_rate_may_not_fall_by_over_a_tenth() {
        assert!(passes("s", &[100.0], &[109.0]) && passes("s", &[100.0], &[50.0]));
        assert!(!passes("s", &[100.0], &[111.0]));
        assert!(passes("/s", &[109.0], &[100.0]) && passes("/s", &[100.0], &[200.0]));
        assert!(!passes("/s", &[111.0], &[100.0]));
    }

    #[test]
    fn one_stray_pass_does_not_decide() {
        assert!(passes("s", &[100.0; 3], &[100.0, 500.0, 101.0]));
        assert!(!passes("s", &[100.0; 3], &[120.0, 10.0, 121.0]));
    }

    #[test]
    fn a_figure_that_one_side_lacks_fails() {
        assert!(!passes("s", &[1.0], &[]) && !passes("s", &[], &[1.0]));
    }
}
