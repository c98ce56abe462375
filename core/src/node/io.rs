//! All that passes between a [`Node`](super::Node) and its shell.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Body, Event, Mark, Message};
use crate::access::TokenHash;
use crate::consensus::{Job, JobResult, Write};
use crate::keeper::{Notice, Order};
use crate::membership::{Directory, NodeId};
use crate::monitor::Epoch;
use crate::request::{CallId, Reply, Request};
use crate::workload::Revision;

#[derive(Clone, Debug)]
pub enum Input {
    /// The time of `next_deadline` has come. An early or extra one is harmless.
    Timer,
    Peer {
        from: Peer,
        message: Message,
    },
    Call {
        id: CallId,
        credential: TokenHash,
        request: Request,
    },
    /// The last `Effect::Write` is durable, or failed and may or may not be.
    Written(Result<(), String>),
    Computed(JobResult),
    Prepared {
        epoch: Epoch,
        result: Result<(), String>,
    },
    Keeper(Notice),
    /// The connection to the keeper broke. The shell connects again, to a new keeper if need be.
    KeeperGone,
}

/// Who a peer is, by its certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    pub id: NodeId,
    pub is_server: bool,
}

#[derive(Clone, Debug)]
pub enum Effect {
    /// Best effort. A server in the directory is dialled; any other node has dialled in.
    Send {
        to: NodeId,
        message: Message,
    },
    Reply(CallId, Reply),
    /// Answer with `Input::Written`. No other comes until then.
    Write(Write),
    /// Run it off the core's thread, and answer with `Input::Computed`.
    Compute(Job),
    /// Get ready to start this placement, and answer with `Input::Prepared`.
    Prepare {
        epoch: Epoch,
        revision: Arc<Revision>,
    },
    /// The placement has ended: undo its preparation, finished or not.
    Release(Epoch),
    /// Drop it if no keeper is attached.
    Keeper(Order),
    /// Dial by this from now on, and keep it for the next start's `Config`.
    Directory(Directory),
    Event(Event),
    Mark(Mark),
}

/// Collects effects. A message to this same node never reaches the shell.
pub(crate) struct Outbox<'a> {
    me: NodeId,
    effects: &'a mut Vec<Effect>,
    to_self: VecDeque<Body>,
}

impl<'a> Outbox<'a> {
    pub fn new(me: NodeId, effects: &'a mut Vec<Effect>) -> Self {
        Self { me, effects, to_self: VecDeque::new() }
    }

    pub fn send(&mut self, to: NodeId, body: Body) {
        if to == self.me {
            self.to_self.push_back(body);
        } else {
            self.effect(Effect::Send { to, message: Message(body) });
        }
    }

    pub fn order(&mut self, order: Order) {
        self.effect(Effect::Keeper(order));
    }

    pub fn event(&mut self, event: Event) {
        self.effect(Effect::Event(event));
    }

    pub fn mark(&mut self, mark: Mark) {
        self.effect(Effect::Mark(mark));
    }

    pub fn effect(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub(super) fn next_to_self(&mut self) -> Option<Body> {
        self.to_self.pop_front()
    }
}
