//! What a soak has seen, and the judge of whether that is enough for it to have shown anything.

use std::collections::BTreeMap;

use berth_tests::Witness;
use serde_json::Value;

use super::faults::Kind;
use super::ledger::Answer;

const COMMANDS: [&str; 9] =
    ["read", "write", "apply", "delete", "switch", "drain", "undrain", "reserve", "move"];

#[derive(Default)]
pub struct Tally {
    /// By whether they bit.
    faults: BTreeMap<(Kind, bool), u32>,
    answers: BTreeMap<(&'static str, Answer), u32>,
    /// As the statuses that were read have shown them.
    leader: Value,
    new_leaders: u32,
    lost: Vec<Value>,
    losses: usize,
}

impl Tally {
    pub fn count_fault(&mut self, kind: Kind, bit: bool) {
        *self.faults.entry((kind, bit)).or_default() += 1;
    }

    pub fn count_answer(&mut self, command: &'static str, answer: Answer) {
        *self.answers.entry((command, answer)).or_default() += 1;
    }

    /// Seeing the same status again counts nothing.
    pub fn observe(&mut self, status: &Value) {
        let leader = &status["leader"];
        if !leader.is_null() && *leader != self.leader {
            self.new_leaders += u32::from(!self.leader.is_null());
            self.leader = leader.clone();
        }
        let nodes = status["nodes"].as_array().into_iter().flatten();
        let lost = nodes.filter(|node| node["status"] == "lost").map(|node| node["name"].clone());
        let before = std::mem::replace(&mut self.lost, lost.collect());
        self.losses += self.lost.iter().filter(|node| !before.contains(node)).count();
    }

    pub fn faults(&self, kind: Kind, bit: bool) -> u32 {
        self.faults.get(&(kind, bit)).copied().unwrap_or(0)
    }

    pub fn missing(&self, witnesses: &[Witness]) -> Vec<String> {
        let faults =
            Kind::ALL.map(|kind| (self.faults(kind, true) > 0, format!("{kind:?} that bit")));
        let commands = COMMANDS.map(|command| {
            (self.answers(command, Answer::Acknowledged) > 0, format!("{command} that succeeded"))
        });
        let effects = [
            (self.new_leaders > 0, "a new leader".to_owned()),
            (self.losses > 0, "a lost node".to_owned()),
        ];
        // The others are seldom touched.
        let busy = witnesses.iter().step_by(2);
        let moved = busy.map(|one| (moves(one) > 0, format!("a move of {}", one.name())));
        let needs = faults.into_iter().chain(commands).chain(effects).chain(moved);
        needs.filter(|(seen, _)| !seen).map(|(_, what)| what).collect()
    }

    pub fn lines(&self, witnesses: &[Witness]) -> Vec<String> {
        let bites: u32 = Kind::ALL.iter().map(|&kind| self.faults(kind, true)).sum();
        let (all, leaders, losses) =
            (self.faults.values().sum::<u32>(), self.new_leaders, self.losses);
        let mut lines = vec![
            format!("{all} faults, of which {bites} bit"),
            format!("seen in the status: {leaders} new leaders, {losses} lost nodes"),
        ];
        for kind in Kind::ALL {
            let [bit, missed] = [true, false].map(|bit| self.faults(kind, bit));
            lines.push(format!("{kind:?}: {bit} bit, {missed} missed"));
        }
        for command in COMMANDS {
            let [yes, no, unknown] = [Answer::Acknowledged, Answer::Refused, Answer::Unknown]
                .map(|answer| self.answers(command, answer));
            lines.push(format!("{command}: {yes} acknowledged, {no} refused, {unknown} unknown"));
        }
        for witness in witnesses {
            let (name, runs) = (witness.name(), witness.runs().len());
            lines.push(format!("{name}: {runs} runs, {} moves", moves(witness)));
        }
        lines
    }

    fn answers(&self, command: &'static str, answer: Answer) -> u32 {
        self.answers.get(&(command, answer)).copied().unwrap_or(0)
    }
}

fn moves(witness: &Witness) -> usize {
    witness.runs().array_windows().filter(|[earlier, later]| earlier.node != later.node).count()
}

#[test]
fn a_fault_that_missed_a_refused_command_and_one_leader_throughout_are_not_enough() {
    let mut tally = Tally::default();
    let everything = tally.missing(&[]);
    let led_by = |leader| serde_json::json!({ "leader": leader });
    tally.count_fault(Kind::Loss, false);
    tally.count_answer("apply", Answer::Refused);
    ["n1", "n1"].iter().for_each(|leader| tally.observe(&led_by(*leader)));
    assert_eq!(tally.missing(&[]), everything);

    tally.count_fault(Kind::Loss, true);
    tally.count_answer("apply", Answer::Acknowledged);
    tally.observe(&led_by("n2"));
    assert_eq!(tally.missing(&[]).len(), everything.len() - 3);
}
