//! Drawing an upgrade: a cluster that starts at the earlier level, whose nodes are upgraded and
//! taken back in any order until the floor is raised.

use rand::seq::SliceRandom;

use super::Draw;
use crate::scenario::{Action, Event, Fault, Operation, Span, Target, node_name};

/// In a quiet run, the time that the cluster gets between two restarts.
const QUIET_GAP_MILLIS: u64 = 4000;

impl Draw {
    /// In a quiet run these steps take the place of faults, so that an upgrade must stop nothing.
    pub(super) fn upgrade(&mut self) {
        let count = self.scenario.node_count();
        let mut old = Vec::from_iter((0..count).filter(|&node| node == 0 || self.chance(80)));
        for &node in &old {
            self.scenario.nodes.entry(node_name(node)).or_default().level = 1;
        }
        old.shuffle(&mut self.rng);
        let mut actions = Vec::new();
        for &node in &old {
            actions.push(Action::Event(Event::Upgrade(Target::node(node))));
            if self.chance(20) {
                actions.push(Action::Operation(Operation::RaiseFloor {}));
            }
            if self.chance(30) {
                let back = Target::node(self.pick(&old));
                actions.push(Action::Event(Event::Downgrade(back.clone())));
                actions.push(Action::Event(Event::Upgrade(back)));
            }
        }
        let raises = self.pick(&[0, 1, 3, 3]);
        actions.extend(std::iter::repeat_n(Action::Operation(Operation::RaiseFloor {}), raises));
        let longest = self.length_millis * self.pick(&[1, 2]) / actions.len() as u64;
        let mut at = Span::millis(1000);
        for action in actions {
            let gap = match self.scenario.quiet {
                true => Span::millis(QUIET_GAP_MILLIS),
                false => self.millis(0..=longest),
            };
            self.step(at, action);
            at.0 += gap.0;
        }
    }

    pub(super) fn damage_store(&mut self) {
        let (at, node) = (self.onset(), self.target());
        self.step(at, Action::Event(Event::DamageStore(node)));
    }

    pub(super) fn garble(&mut self) {
        let (at, node) = (self.onset(), self.target());
        self.step(at, Action::Event(Event::GarbleState(node)));
        // An election before the states are next compared may give that server the lead.
        if self.chance(50) {
            self.fault(at, Fault::CrashNode(Target::Leader), Some(Span::millis(300)));
        }
    }
}
