//! Drawing steps that wait for a point in the core, and so strike at a moment that no time would hit:
//! a crash, a delay, or one of the scenario's own requests once more.

use rand::Rng;
use strum::IntoEnumIterator;

use super::Draw;
use super::ambushes::cut;
use crate::scenario::{Action, Deed, Fault, Point, Target};

const FAULTS: &[fn(Target) -> Fault] = &[
    Fault::CrashNode,
    Fault::CrashNode,
    Fault::CrashKeeper,
    Fault::PowerOff,
    Fault::PauseNode,
    Fault::PauseKeeper,
    Fault::StallDisk,
    Fault::FillDisk,
    |node| Fault::Partition(cut(node, None)),
];

impl Draw {
    pub(super) fn injections(&mut self) {
        // Most marks are not reached in any one run.
        let points = Vec::from_iter(Point::all().chain(Deed::iter().map(Point::Before)));
        let points = self.mix(&points);
        for _ in 0..self.pick(&[3, 6, 12]) {
            let point = self.pick(&points);
            self.inject(point);
        }
    }

    pub(super) fn inject(&mut self, point: Point) {
        let at = self.onset();
        let steps = self.scenario.steps.iter().map(|step| &step.action);
        let requests =
            Vec::from_iter(steps.filter(|it| matches!(it, Action::Operation(_))).cloned());
        let (action, lasts) = if self.chance(35) && !requests.is_empty() {
            (self.pick(&requests), None)
        } else {
            let node = match self.rng.random_range(0..5) {
                0 => Target::Leader,
                _ => Target::Named(Point::here()),
            };
            (Action::Fault(self.pick(FAULTS)(node)), Some(self.length()))
        };
        let step = self.step(at, action);
        (step.on, step.lasts) = (Some(point), lasts);
    }
}
