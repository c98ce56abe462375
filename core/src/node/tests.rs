use std::collections::VecDeque;
use std::time::Duration;

use super::Node;
use crate::consensus::{Stored, Tuning, Write};
use crate::keeper;
use crate::keeper::Keeper;
use crate::model::{
    CallId, DEFAULT_LEASE, FOUNDER, Instant, Length, LogEvent, NodeId, Now, Peer, RENEW_INTERVAL,
    RequestId, Validity, WallTime,
};
use crate::rules::membership;
use crate::rules::membership::Departure;
use crate::testing::cluster::{ADMIN, founding, join, profile, token};
use crate::wire::{Change, Config, Effect, Input, Message, Request};

/// A founder and its keeper, with an instant disk and no network.
struct Alone {
    node: Node,
    keeper: Keeper,
    now: Instant,
    inputs: VecDeque<Input>,
}

impl Alone {
    fn new() -> Self {
        let founding = founding(profile(1));
        let mut stored = Stored::default();
        stored.absorb(Write::starting_from(&membership::found(founding.clone()).unwrap()));
        let config = Config {
            id: FOUNDER,
            name: founding.founder.name,
            profile: founding.founder.profile,
            certificate: Validity { until: WallTime(i64::MAX), ip: None },
            directory: Default::default(),
            stored: Some(stored),
            tuning: Tuning::default(),
            seed: 1,
        };
        let now = Instant::ZERO;
        let node = Node::new(config, now).unwrap();
        let mut alone = Self { node, keeper: Keeper::new(now), now, inputs: VecDeque::new() };
        alone.tell_keeper(keeper::Input::Attached);
        alone
    }

    fn change(&mut self, id: u64, change: Change) {
        let credential = if let Change::Join(join) = &change { join.token } else { ADMIN };
        let request = Request::Change { id: RequestId(id.into()), change };
        self.inputs.push_back(Input::Call { id: CallId(id), credential, request });
    }

    fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        while self.now < end {
            self.now = self.now + Duration::from_millis(1);
            self.inputs.push_back(Input::Timer);
            while let Some(input) = self.inputs.pop_front() {
                self.step(input);
            }
        }
    }

    /// It takes time, as on a real clock: a renewal is known by when it was sent.
    fn step(&mut self, input: Input) {
        self.now = self.now + Duration::from_micros(1);
        let mut effects = Vec::new();
        self.node.handle(Now { monotonic: self.now, wall: WallTime(0) }, input, &mut effects);
        for effect in effects {
            match effect {
                Effect::Write(_) => self.inputs.push_back(Input::Written(Ok(()))),
                Effect::Keeper(order) => self.tell_keeper(keeper::Input::Order(order)),
                _ => {}
            }
        }
    }

    fn tell_keeper(&mut self, input: keeper::Input) {
        let mut effects = Vec::new();
        self.keeper.handle(self.now, input, &mut effects);
        for effect in effects {
            if let keeper::Effect::Notify(notice) = effect {
                self.inputs.push_back(Input::Keeper(notice));
            }
        }
    }

    fn longest_lease(&self) -> Length {
        self.node.state().unwrap().members.get(FOUNDER).unwrap().lease.unwrap().longest
    }
}

#[test]
fn a_founders_lease_is_bounded_without_waiting_for_renewals_once_a_second_node_joins() {
    let mut alone = Alone::new();
    alone.change(1, token(2));
    alone.run_for(4 * RENEW_INTERVAL);
    assert_eq!(alone.longest_lease(), Length::Unbounded);

    alone.change(2, Change::Join(Box::new(join(2, profile(1)))));
    alone.run_for(RENEW_INTERVAL / 4);
    assert_eq!(alone.longest_lease(), Length::Bounded(DEFAULT_LEASE));
}

#[test]
fn only_a_server_may_send_a_message_that_is_not_listed_here_and_a_removed_node_none() {
    const FROM_A_WORKER: [&str; 12] = [
        "heartbeat",
        "acquire",
        "describe",
        "progress",
        "erased",
        "census",
        "ask_secrets",
        "ask_certificate",
        "installed",
        "used",
        "ask_route_secrets",
        "lookup",
    ];
    let mut alone = Alone::new();
    for number in [2, 3] {
        alone.change(number.into(), token(number));
        alone.run_for(RENEW_INTERVAL);
        let mut join = join(number, profile(1));
        join.node.roles.server = false;
        alone.change(u64::from(number) + 10, Change::Join(Box::new(join)));
        alone.run_for(RENEW_INTERVAL);
    }
    let removal = Departure { node: "n3".parse().unwrap(), remove: true, force: true, off: false };
    alone.change(20, Change::Depart(removal));
    alone.run_for(RENEW_INTERVAL);
    let mut answer = |id, is_server, message: &Message| {
        let (from, mut effects) = (Peer { id: NodeId(id), is_server }, Vec::new());
        let now = Now { monotonic: alone.now, wall: WallTime(0) };
        alone.node.handle(now, Input::Peer { from, message: message.clone() }, &mut effects);
        let refusal = effects.iter().find_map(|effect| match effect {
            Effect::Expel(node) if *node == from.id => Some("expelled"),
            Effect::Event(LogEvent::Ignored { what, .. }) if what.contains("only a server") => {
                Some("ignored")
            }
            _ => None,
        });
        refusal.unwrap_or("heard")
    };
    for (kind, message) in Message::specimens() {
        let expected = if FROM_A_WORKER.contains(&kind) { "heard" } else { "ignored" };
        assert_eq!(answer(2, false, &message), expected, "{kind}");
        assert_eq!(answer(3, false, &message), "expelled", "{kind}");
        assert_eq!(answer(3, true, &message), "expelled", "{kind}");
    }
}
