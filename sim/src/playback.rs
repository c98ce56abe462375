//! The playback of a real node's recording, with what it shows of that node as a [`Trace`].

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::Read;
use std::time::Duration;

use berth_core::keeper::{Launch, Notice, Order};
use berth_core::model::{CallId, Exit, LeaseId, NodeId, Now, Part, TreeId, WallTime};
use berth_core::wire::{Reply, Request};
use berth_core::{Effect, Input, Node};
use berth_recording::{Fault, Played, Sight, Unplayable, play};
use serde_json::json;

use crate::timeline::{Caption, Picture};
use crate::trace::{Ending, Happening, Trace, TraceRecord, TreeLabel};

/// A timeline has the last so many of the clients' changes.
const DRAWN_CHANGES: usize = 2000;
const LABEL_CHARACTERS: usize = 200;

pub struct Playback {
    pub played: Played,
    onlooker: Onlooker,
}

#[derive(Default)]
struct Onlooker {
    trace: Trace,
    node: Option<(NodeId, String, &'static str)>,
    /// The clock of a machine begins again when it boots, so runs are laid side by side by the wall's.
    first: Option<WallTime>,
    /// When this run began, by its own clock and in the trace.
    run: Option<(Now, Duration)>,
    now: Duration,
    term: Option<u64>,
    lease: Option<LeaseId>,
    trees: BTreeMap<TreeId, TreeLabel>,
    /// The trees that the node has asked to stop.
    stopping: BTreeSet<TreeId>,
    /// The number of each open change among all changes.
    calls: BTreeMap<CallId, usize>,
    changes: usize,
}

pub fn playback(recording: impl Read) -> Result<Playback, Unplayable> {
    let mut onlooker = Onlooker::default();
    let played = play(recording, |sight| onlooker.see(sight))?;
    // The chart ends with the last event.
    onlooker.note(Happening::Concluded("the playback ends".to_owned()));
    let first = onlooker.changes.saturating_sub(DRAWN_CHANGES);
    onlooker.trace.records.retain(|record| match record.what {
        Happening::Called { client, .. } | Happening::Answered { client, .. } => client >= first,
        _ => true,
    });
    Ok(Playback { played, onlooker })
}

impl Playback {
    pub fn json(&self) -> serde_json::Value {
        let Played { runs, inputs, is_cut_short, fault } = &self.played;
        json!({
            "inputs": inputs,
            "diverged": matches!(fault, Some(Fault::Diverged { .. })),
            "panicked": matches!(fault, Some(Fault::Panicked { .. })),
            "fault": fault.as_ref().map(Fault::to_string),
            "runs": runs,
            "cut_short": is_cut_short,
            "seconds": self.onlooker.now.as_secs_f64(),
        })
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        let line =
            |record: &TraceRecord| format!("{:9.3}s  {}", record.at.as_secs_f64(), record.what);
        let records = &self.onlooker.trace.records;
        records[..records.len() - 1].iter().map(line)
    }

    /// The page. `again` is the command that plays the recording.
    pub fn timeline(&self, again: &str) -> String {
        let Onlooker { trace, node, .. } = &self.onlooker;
        let nodes = vec![node.clone().map(|(_, name, role)| (name, role)).unwrap_or_default()];
        let (verdict, report) = (self.verdict(), self.report());
        let caption = Caption { verdict, again, totals: self.totals(), report };
        Picture { trace, nodes, steps: &[], violation: None }.page(&caption)
    }

    fn verdict(&self) -> String {
        let name = self.onlooker.node.as_ref().map_or("a node", |(_, name, _)| name);
        let how = match self.played.fault {
            None => "plays back with the same effects",
            Some(Fault::Diverged { .. }) => "diverges",
            Some(Fault::Panicked { .. }) => "ends in a panic",
        };
        format!("The recording of {name} {how}")
    }

    fn report(&self) -> Option<String> {
        let Played { inputs, fault, .. } = &self.played;
        fault.as_ref().map(|fault| format!("At input {inputs}, {fault}"))
    }

    fn totals(&self) -> String {
        let Played { runs, inputs, is_cut_short, .. } = self.played;
        let (seconds, cut) =
            (self.onlooker.now.as_secs_f64(), if is_cut_short { "; it is cut short" } else { "" });
        let runs = if runs == 1 { "one run".to_owned() } else { format!("{runs} runs") };
        format!("{inputs} inputs in {runs}, over {seconds:.1} seconds{cut}")
    }
}

impl fmt::Display for Playback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.report().iter().try_for_each(|report| writeln!(f, "{report}\n"))?;
        write!(f, "{}: {}", self.verdict(), self.totals())
    }
}

impl Onlooker {
    fn see(&mut self, sight: Sight) {
        match sight {
            Sight::Start(config) => {
                let role = if config.stored.is_some() { "server" } else { "worker" };
                self.node = Some((config.id, config.name.to_string(), role));
                self.lead(None);
                if self.run.take().is_some() {
                    self.note(Happening::NodeStopped);
                }
                for client in std::mem::take(&mut self.calls).into_values() {
                    self.answer(client, "unavailable".to_owned());
                }
            }
            Sight::Turn { now, input, effects, node } => {
                self.advance(now);
                self.take(input);
                effects.iter().for_each(|effect| self.follow(effect));
                self.lead(self.term_led(node));
            }
        }
    }

    fn advance(&mut self, now: Now) {
        let Some((began, at)) = self.run else {
            let since_first = now.wall.0.saturating_sub(self.first.get_or_insert(now.wall).0);
            self.now = self.now.max(Duration::from_millis(since_first.max(0) as u64));
            self.run = Some((now, self.now));
            return self.note(Happening::NodeStarted);
        };
        self.now = at + now.monotonic.since(began.monotonic);
    }

    fn take(&mut self, input: &Input) {
        match input {
            Input::Call { id, request: Request::Change { change, .. }, .. } => {
                let text = format!("{change:?}").chars().take(LABEL_CHARACTERS).collect();
                self.calls.insert(*id, self.changes);
                self.note(Happening::Called { client: self.changes, text });
                self.changes += 1;
            }
            Input::Keeper(Notice::Attached { lease, trees, .. }) => {
                self.keep(lease.map(|it| it.id));
                let live = BTreeSet::from_iter(
                    trees.iter().filter(|it| it.exit.is_none()).map(|it| it.tree),
                );
                for tree in
                    Vec::from_iter(self.trees.keys().copied().filter(|it| !live.contains(it)))
                {
                    let exit =
                        trees.iter().find(|it| it.tree == tree).and_then(|it| it.exit.as_ref());
                    self.end(tree, exit.map_or(Ending::WithKeeper, ending));
                }
            }
            Input::Keeper(Notice::Keeping(lease)) => self.keep(Some(lease.id)),
            Input::Keeper(Notice::Lapsed(lease)) => self.keep(self.lease.filter(|own| own > lease)),
            Input::Keeper(Notice::Exited { tree, exit }) => self.end(*tree, ending(exit)),
            Input::KeeperGone => self.note(Happening::KeeperStopped("is out of reach")),
            _ => {}
        }
    }

    fn follow(&mut self, effect: &Effect) {
        match effect {
            Effect::Keeper(Order::Start { launch, .. })
                if matches!(launch.tree.part, Part::Resource(_)) =>
            {
                self.trees.insert(launch.tree, label(launch));
                self.note(Happening::TreeStarted(label(launch)));
            }
            Effect::Keeper(Order::Stop { tree, .. }) if self.trees.contains_key(tree) => {
                self.stopping.insert(*tree);
            }
            Effect::Reply(id, reply) if let Some(client) = self.calls.remove(id) => {
                let outcome = match reply {
                    Reply::Changed { result: Err(refusal), .. } => refusal.to_string(),
                    Reply::Denied(refusal) => refusal.to_string(),
                    Reply::Unavailable { .. } => "unavailable".to_owned(),
                    _ => "ok".to_owned(),
                };
                self.answer(client, outcome);
            }
            Effect::Event(event) if event.is_warning() => {
                self.note(Happening::Concluded(event.to_string()))
            }
            _ => {}
        }
    }

    fn term_led(&self, node: &Node) -> Option<u64> {
        let (own, (leader, term)) = (self.node.as_ref()?.0, node.leader()?);
        (leader == own).then_some(term)
    }

    fn lead(&mut self, term: Option<u64>) {
        if std::mem::replace(&mut self.term, term) != term {
            self.note(term.map_or(Happening::StoppedLeading, |term| Happening::Leads { term }));
        }
    }

    fn keep(&mut self, lease: Option<LeaseId>) {
        let earlier = std::mem::replace(&mut self.lease, lease);
        if earlier != lease {
            let changes = earlier
                .map(Happening::LeaseLapsed)
                .into_iter()
                .chain(lease.map(Happening::LeaseKept));
            changes.for_each(|change| self.note(change));
        }
    }

    fn end(&mut self, tree: TreeId, how: Ending) {
        let was_asked =
            self.stopping.remove(&tree) && matches!(how, Ending::Crashed | Ending::Failed);
        if let Some(label) = self.trees.remove(&tree) {
            let how = if was_asked { Ending::Stopped } else { how };
            self.note(Happening::TreeGone(label, how));
        }
    }

    fn answer(&mut self, client: usize, outcome: String) {
        self.note(Happening::Answered { client, text: "its change".to_owned(), outcome });
    }

    fn note(&mut self, what: Happening) {
        self.trace.records.push(TraceRecord { at: self.now, node: Some(0), what });
    }
}

fn label(launch: &Launch) -> TreeLabel {
    TreeLabel {
        workload: launch.workload.clone(),
        slot: (!launch.promotable).then_some(launch.slot),
        epoch: launch.tree.epoch,
        resource: launch.resource.clone(),
        command: None,
        adopted: launch.adopts().is_some(),
        fenced: launch.fenced,
    }
}

fn ending(exit: &Exit) -> Ending {
    match exit {
        Exit::Code(0) => Ending::Succeeded,
        Exit::Fenced => Ending::Lapsed,
        Exit::Interrupted => Ending::Stopped,
        Exit::LetGo => Ending::LetGo,
        Exit::Signal(_) | Exit::OutOfMemory => Ending::Crashed,
        _ => Ending::Failed,
    }
}
