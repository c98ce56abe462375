//! Runs the core over a recording, and compares its effects with those that it had.

use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};

use berth_core::consensus::SnapshotJob;
use berth_core::model::{Instant, Now};
use berth_core::state::State;
use berth_core::wire::Config;
use berth_core::{Effect, Input, Node};

use crate::blocks::{Blocks, Unplayable};
use crate::tape::{Entry, Tape, describe};

/// An input or an effect is told in so many characters at most.
const TOLD_CHARACTERS: usize = 2000;

#[derive(Debug, Default)]
pub struct Played {
    /// How often the node's process started.
    pub runs: u64,
    pub inputs: u64,
    pub is_cut_short: bool,
    /// What ended the playback at the last of its inputs.
    pub fault: Option<Fault>,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("the core does not do what it did: {how}\nThe input: {input}")]
    Diverged { input: String, how: String },
    #[error("the core panics\nThe input: {input}")]
    Panicked { input: String },
}

/// What a watcher of a playback is shown.
pub enum Sight<'a> {
    Start(&'a Config),
    Turn { now: Now, input: &'a Input, effects: &'a [Effect], node: &'a Node },
}

/// One run of the node's process.
struct Run {
    node: Node,
    jobs: Vec<SnapshotJob<State>>,
    input: Input,
    effects: Vec<Effect>,
}

pub fn play(file: impl Read, mut watch: impl FnMut(Sight)) -> Result<Played, Unplayable> {
    let (mut blocks, mut played) = (Blocks::open(file)?, Played::default());
    let (mut run, mut tape) = (None::<Run>, Tape::default());
    while let Some(block) = blocks.next()? {
        let (mut rest, garbled) = (&block[..], || Unplayable::Garbled(blocks.offset));
        while !rest.is_empty() && played.fault.is_none() {
            let entry: Entry<Config, Input, Vec<u32>>;
            (entry, rest) = postcard::take_from_bytes(rest).map_err(|_| garbled())?;
            played.inputs += u64::from(matches!(entry, Entry::Input(..) | Entry::Computed(..)));
            let result = match (entry, &mut run) {
                (Entry::Start(now, config), _) => {
                    played.runs += 1;
                    watch(Sight::Start(&config));
                    // A node that could not start had no inputs.
                    run = Node::new(config, now).ok().map(Run::of);
                    Ok(())
                }
                (Entry::Input(now, input), Some(run)) => run.turn(now, input, &mut watch),
                (Entry::Computed(now, name), Some(run)) => {
                    match run.jobs.iter().position(|job| job.name() == name) {
                        Some(at) => {
                            let input = Input::Computed(run.jobs.remove(at).run());
                            run.turn(now, input, &mut watch)
                        }
                        None => Err(run.diverged(format!("it never asked for the job {name:?}"))),
                    }
                }
                (Entry::Effects(had, deadline), Some(run)) => {
                    run.compare(&mut tape, &had, deadline)
                }
                (_, None) => {
                    let (input, how) = ("its start".to_owned(), "it cannot start".to_owned());
                    Err(Fault::Diverged { input, how })
                }
            };
            played.fault = result.err();
        }
        if played.fault.is_some() {
            return Ok(played);
        }
    }
    Ok(Played { is_cut_short: blocks.is_cut_short, ..played })
}

impl Run {
    fn of(node: Node) -> Self {
        Self { node, jobs: Vec::new(), input: Input::Timer, effects: Vec::new() }
    }

    fn turn(&mut self, now: Now, input: Input, watch: &mut impl FnMut(Sight)) -> Result<(), Fault> {
        self.effects.clear();
        self.input = input.clone();
        let handle = AssertUnwindSafe(|| self.node.handle(now, input, &mut self.effects));
        catch_unwind(handle).map_err(|_| Fault::Panicked { input: self.told_input() })?;
        self.jobs.extend(self.effects.iter().filter_map(|effect| match effect {
            Effect::Compute(job) => Some(job.clone()),
            _ => None,
        }));
        watch(Sight::Turn { now, input: &self.input, effects: &self.effects, node: &self.node });
        Ok(())
    }

    fn compare(
        &self,
        tape: &mut Tape,
        had: &[u32],
        deadline: Option<Instant>,
    ) -> Result<(), Fault> {
        let (has, next) = (tape.digests(&self.effects), self.node.next_deadline());
        let same = has.iter().zip(had).take_while(|(has, had)| has == had).count();
        let how = match self.effects.get(same) {
            Some(effect) => {
                format!("its effect number {} is now {}", same + 1, cut(describe(effect)))
            }
            None if same < had.len() => format!("it has only {same} of its {} effects", had.len()),
            None if next != deadline => {
                format!("its next deadline was {deadline:?}, and is now {next:?}")
            }
            None => return Ok(()),
        };
        Err(self.diverged(how))
    }

    fn diverged(&self, how: String) -> Fault {
        Fault::Diverged { input: self.told_input(), how }
    }

    fn told_input(&self) -> String {
        match &self.input {
            Input::Computed(result) => format!("Computed({:?})", result.name()),
            other => cut(format!("{other:?}")),
        }
    }
}

fn cut(text: String) -> String {
    text.chars().take(TOLD_CHARACTERS).collect()
}
