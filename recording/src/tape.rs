//! The entries of a recording. They are made on the core's own thread, so each is cheap.

use std::io::Write as _;

use berth_core::consensus::{JobName, Write};
use berth_core::model::{Instant, Now};
use berth_core::wire::{Config, Reply};
use berth_core::{Effect, Input};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

/// A snapshot ends with its own checksum, within so many bytes.
const SNAPSHOT_END_BYTES: usize = 16;

/// It is written with references for `C`, `I` and `D`, and read with their values.
#[derive(Serialize, Deserialize)]
pub(crate) enum Entry<C, I, D> {
    /// The node's process has started.
    Start(Instant, C),
    Input(Now, I),
    /// The result of a job that the core asked for. It is as large as the state, and can be had by
    /// running the job again.
    Computed(Now, JobName),
    /// The digest of each effect of the last input, and the core's next deadline.
    Effects(D, Option<Instant>),
}

type Written<'a> = Entry<&'a Config, &'a Input, &'a [u32]>;

/// Turns what happens at a core into the bytes of whole entries, which it appends to `out`.
#[derive(Default)]
pub struct Tape {
    digests: Vec<u32>,
    scratch: Vec<u8>,
}

impl Tape {
    pub fn start(&mut self, now: Instant, config: &Config, out: &mut Vec<u8>) {
        append(&Written::Start(now, config), out);
    }

    /// Call this before the core has the input, so that one at which it panics is recorded.
    pub fn input(&mut self, now: Now, input: &Input, out: &mut Vec<u8>) {
        match input {
            Input::Computed(result) => append(&Written::Computed(now, result.name()), out),
            _ => append(&Written::Input(now, input), out),
        }
    }

    pub fn effects(&mut self, effects: &[Effect], deadline: Option<Instant>, out: &mut Vec<u8>) {
        append(&Written::Effects(self.digests(effects), deadline), out);
    }

    pub(crate) fn digests(&mut self, effects: &[Effect]) -> &[u32] {
        self.digests.clear();
        for effect in effects {
            self.scratch.clear();
            spell(effect, &mut self.scratch);
            self.digests.push(XxHash3_64::oneshot(&self.scratch) as u32);
        }
        &self.digests
    }
}

/// Writes bytes that differ if the effect does. A state stands for itself by its version, since all
/// that made it has been an effect before.
fn spell(effect: &Effect, out: &mut Vec<u8>) {
    match effect {
        Effect::Send { to, message } => append(&(0u8, to, message.floor().number(), message), out),
        Effect::Write(Write { hard_state, snapshot, truncate_from, entries, floor }) => {
            let snapshot = snapshot.as_ref().map(|(index, bytes)| {
                (index, bytes.len(), &bytes[bytes.len().saturating_sub(SNAPSHOT_END_BYTES)..])
            });
            append(&(1u8, hard_state, snapshot, truncate_from, entries, floor.number()), out);
        }
        Effect::Reply(id, Reply::Changed { result: Ok(outcome), state }) => {
            append(&(2u8, id, outcome, state.version()), out)
        }
        Effect::Keeper(order) => append(&(3u8, order), out),
        other => write!(out, "{}", describe(other)).expect("a Vec takes any text"),
    }
}

/// An effect in words, without any state that it carries.
pub(crate) fn describe(effect: &Effect) -> String {
    match effect {
        Effect::Reply(id, Reply::Changed { result, state }) => {
            format!("Reply({id:?}, {result:?} at {:?})", state.version())
        }
        Effect::Reply(id, Reply::State(state)) => format!("Reply({id:?}, {:?})", state.version()),
        Effect::Compute(job) => format!("Compute({:?})", job.name()),
        other => format!("{other:?}"),
    }
}

fn append(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::to_io(value, out).expect("a Vec takes any value of the core's");
}
