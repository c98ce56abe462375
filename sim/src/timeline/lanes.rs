//! A trace as bars in lanes: the run's own, the clients', and one for each node. What had not ended
//! when the run did lasts to its end.

use std::collections::HashMap;
use std::time::Duration;

use berth_core::model::LeaseId;

use crate::rule::Violation;
use crate::scenario::{Action, Step};
use crate::trace::{Happening, Phase, Trace, TraceRecord, TreeLabel};

const RUN_LANE: usize = 0;
const CLIENT_LANE: usize = 1;
const FIRST_NODE_LANE: usize = 2;

/// What is drawn: a simulated run, or the playback of a real node's.
pub(crate) struct Picture<'a> {
    pub trace: &'a Trace,
    /// The name and the role of each node.
    pub nodes: Vec<(String, &'static str)>,
    pub steps: &'a [Step],
    pub violation: Option<&'a Violation>,
}

pub(super) struct Lane {
    pub name: String,
    pub role: &'static str,
    /// The lane's bars, in the order of their starts.
    pub bars: Vec<Bar>,
}

pub(super) struct Bar {
    pub kind: Kind,
    pub from: Duration,
    pub to: Duration,
    pub label: String,
    pub details: String,
}

/// What a bar shows. The name of each kind is its class in `page.css`.
#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub(super) enum Kind {
    Phase,
    Step,
    Ok,
    Refused,
    Unanswered,
    Leader,
    Down,
    Lease,
    Expiry,
    KeeperEnd,
    Fenced,
    Unfenced,
    /// An instance that the violation names.
    Culprit,
    Fault,
    Sabotage,
}

/// What a bar is about, by which the event that ends the bar finds it.
#[derive(PartialEq, Eq, Hash)]
enum Subject<'a> {
    Phase,
    Client(usize),
    Leader(usize),
    Down(usize),
    Lease(usize, LeaseId),
    Tree(usize, &'a TreeLabel),
    Promotion(usize, &'a TreeLabel),
    Fault(usize),
}

struct Builder<'a> {
    run: &'a Picture<'a>,
    lanes: Vec<Lane>,
    /// The lane and place of each bar that has not ended, oldest first.
    open: HashMap<Subject<'a>, Vec<(usize, usize)>>,
    /// The action of the latest step.
    action: Option<&'a Action>,
    now: Duration,
    end: Duration,
}

pub(super) fn lanes(run: &Picture, end: Duration) -> Vec<Lane> {
    let lane = |name: String, role| Lane { name, role, bars: Vec::new() };
    let mut lanes = vec![lane("run".to_owned(), ""), lane("clients".to_owned(), "")];
    lanes.extend(run.nodes.iter().map(|(name, role)| lane(name.clone(), role)));
    let (open, now) = (HashMap::new(), Duration::ZERO);
    let mut builder = Builder { run, lanes, open, action: None, now, end };
    run.trace.records.iter().for_each(|record| builder.read(record));
    builder.blame();
    // Every run begins with the same joins, which matter only if they go wrong.
    builder.lanes[CLIENT_LANE]
        .bars
        .retain(|bar| bar.kind != Kind::Ok || bar.from >= run.trace.origin);
    builder.lanes
}

impl Kind {
    /// Whether this kind happens at one moment, and so is drawn as a mark.
    pub fn is_mark(self) -> bool {
        matches!(self, Self::Step | Self::Expiry | Self::KeeperEnd)
    }
}

impl<'a> Builder<'a> {
    fn read(&mut self, record: &'a TraceRecord) {
        self.now = record.at;
        let (lane, what) =
            (record.node.map_or(RUN_LANE, |node| FIRST_NODE_LANE + node), &record.what);
        match what {
            what if what.is_routine() => {}
            Happening::Phase(phase) => {
                self.finish(&Subject::Phase);
                self.begin(Subject::Phase, lane, Kind::Phase, phase_name(*phase), what);
            }
            Happening::Step(index) => {
                let action = &self.run.steps[*index].action;
                self.action = Some(action);
                if let Action::Event(_) = action {
                    self.add(lane, Kind::Step, action.to_string(), format!("{what}: {action}"));
                }
            }
            Happening::NodeStopped => {
                self.begin(Subject::Down(lane), lane, Kind::Down, "down", what)
            }
            Happening::NodeStarted => self.finish(&Subject::Down(lane)),
            Happening::KeeperStopped(_) => self.add(lane, Kind::KeeperEnd, String::new(), what),
            Happening::Leads { term } => {
                self.finish(&Subject::Leader(lane));
                let label = format!("leader, term {term}");
                self.begin(Subject::Leader(lane), lane, Kind::Leader, label, what);
            }
            Happening::StoppedLeading => self.finish(&Subject::Leader(lane)),
            Happening::LeaseKept(lease) => {
                let label = format!("lease {lease}");
                self.begin(Subject::Lease(lane, *lease), lane, Kind::Lease, label, what);
            }
            Happening::LeaseLapsed(lease) => self.finish(&Subject::Lease(lane, *lease)),
            Happening::LeaseExpired(_) => self.add(lane, Kind::Expiry, String::new(), what),
            Happening::TreeStarted(tree) => {
                let (kind, fenced) = match tree.fenced {
                    true => (Kind::Fenced, "fenced"),
                    false => (Kind::Unfenced, "not fenced"),
                };
                self.begin(
                    Subject::Tree(lane, tree),
                    lane,
                    kind,
                    tree,
                    format!("{tree}, {fenced}"),
                );
            }
            Happening::TreeGone(tree, how) => {
                self.finish(&Subject::Promotion(lane, tree));
                if let Some(bar) = self.finish_oldest(&Subject::Tree(lane, tree)) {
                    bar.details += &format!("; gone: {how}");
                }
            }
            Happening::FaultBegan { id, nodes, text } => self.begin_fault(*id, nodes, text),
            Happening::FaultEnded { id, .. } => self.finish(&Subject::Fault(*id)),
            Happening::Called { client, text } => {
                self.begin(Subject::Client(*client), CLIENT_LANE, Kind::Unanswered, text, what);
            }
            Happening::Answered { client, outcome, .. } => self.answer(*client, outcome),
            Happening::Promoted(tree) => {
                let label = format!("{} promoted", tree.title());
                self.begin(Subject::Promotion(lane, tree), lane, Kind::Fenced, label, what);
            }
            Happening::Demoted(tree) => self.finish(&Subject::Promotion(lane, tree)),
            Happening::Concluded(_)
            | Happening::Erased(_)
            | Happening::ByHand(_)
            | Happening::AddressAdded(_) => self.add(lane, Kind::Step, String::new(), what),
            Happening::TurnedOff(_) => self.add(lane, Kind::KeeperEnd, String::new(), what),
            Happening::TreeRefused(_)
            | Happening::TreeReady(_)
            | Happening::TreeStopping(_)
            | Happening::PowerCut
            | Happening::KeeperStarted
            | Happening::StateGarbled
            | Happening::StoreDamaged
            | Happening::Violated(_) => {}
        }
    }

    fn begin_fault(&mut self, id: usize, nodes: &[usize], text: &str) {
        let kind = match self.action {
            Some(Action::Fault(fault)) if fault.breaks_an_assumption() => Kind::Sabotage,
            _ => Kind::Fault,
        };
        let lanes = nodes.iter().map(|node| FIRST_NODE_LANE + node);
        for lane in lanes.chain(nodes.is_empty().then_some(RUN_LANE)) {
            self.begin(Subject::Fault(id), lane, kind, text, text);
        }
    }

    fn answer(&mut self, client: usize, outcome: &str) {
        if let Some(bar) = self.finish_oldest(&Subject::Client(client)) {
            bar.details += &format!("; gets {outcome}");
            bar.kind = match outcome {
                "ok" => return bar.kind = Kind::Ok,
                "unavailable" => Kind::Unanswered,
                _ => Kind::Refused,
            };
            bar.label += &format!(": {outcome}");
        }
    }

    /// Marks the running instances that the violation names.
    fn blame(&mut self) {
        let Some(violation) = &self.run.violation else { return };
        let words = format!(" {} ", violation.detail.replace([',', ':', ';'], " "));
        for (subject, places) in &self.open {
            if matches!(subject, Subject::Tree(_, tree) if words.contains(&format!(" {tree} "))) {
                places
                    .iter()
                    .for_each(|&(lane, at)| self.lanes[lane].bars[at].kind = Kind::Culprit);
            }
        }
    }

    fn begin(
        &mut self,
        subject: Subject<'a>,
        lane: usize,
        kind: Kind,
        label: impl ToString,
        details: impl ToString,
    ) {
        self.open.entry(subject).or_default().push((lane, self.lanes[lane].bars.len()));
        self.add(lane, kind, label.to_string(), details);
    }

    fn add(&mut self, lane: usize, kind: Kind, label: String, details: impl ToString) {
        let (from, to) = (self.now, if kind.is_mark() { self.now } else { self.end });
        let label = terse(&label);
        self.lanes[lane].bars.push(Bar { kind, from, to, label, details: details.to_string() });
    }

    fn finish(&mut self, subject: &Subject<'a>) {
        while self.finish_oldest(subject).is_some() {}
    }

    /// Ends only the subject's oldest bar, since one epoch can be started again on a node before
    /// its last tree is gone.
    fn finish_oldest(&mut self, subject: &Subject<'a>) -> Option<&mut Bar> {
        let (lane, at) = self.open.get_mut(subject).filter(|open| !open.is_empty())?.remove(0);
        let bar = &mut self.lanes[lane].bars[at];
        bar.to = self.now;
        Some(bar)
    }
}

/// A step's text without the punctuation of its file. The bar's details keep that.
fn terse(text: &str) -> String {
    let text = text.replace(['"', '{', '}', '='], "").replace(", ", " ");
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn phase_name(phase: Phase) -> &'static str {
    match phase {
        Phase::Forming => "forming",
        Phase::Steps => "steps",
        Phase::MajorityHealed => "majority healed",
        Phase::AllHealed => "all healed",
        Phase::Deleting => "deleting",
    }
}
