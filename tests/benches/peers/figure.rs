//! One measured figure, and how it compares with the peer's.

/// Berth's figure over the peer's.
#[derive(Clone, Copy)]
pub(crate) enum Goal {
    OneIn(u32),
    Times(f64),
}

pub(crate) struct Figure {
    pub what: &'static str,
    pub unit: &'static str,
    pub goal: Goal,
    pub value: f64,
}

impl Figure {
    /// Prints its row. False if it misses its goal.
    pub fn report(&self, peer: Option<&Figure>) -> bool {
        let show = |figure: &Figure| {
            let decimals = (2.0 - figure.value.log10().floor()).clamp(0.0, 3.0) as usize;
            format!("{:.decimals$} {}", figure.value, figure.unit)
        };
        let Some(peer) = peer else {
            println!("{:<46} {:>13}", self.what, show(self));
            return true;
        };
        let (better_by, goal, spell): (_, f64, fn(String) -> String) = match self.goal {
            Goal::OneIn(goal) => (peer.value / self.value, goal.into(), |n| format!("1/{n}")),
            Goal::Times(goal) => (self.value / peer.value, goal, |n| format!("{n}x")),
        };
        let met = better_by >= goal;
        let (ratio, goal) = (spell(format!("{better_by:.1}")), spell(goal.to_string()));
        let verdict = if met { "" } else { "  MISSED" };
        let (own, peer) = (show(self), show(peer));
        println!("{:<46} {own:>13} {peer:>13} {ratio:>9} {goal:>6}{verdict}", self.what);
        met
    }
}
