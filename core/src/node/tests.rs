use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use super::{Node, StartError};
use crate::consensus::{Stored, Tuning, Write};
use crate::format::Level;
use crate::keeper;
use crate::keeper::Keeper;
use crate::model::{
    CallId, DEFAULT_LEASE, Directory, FOUNDER, Instant, Length, LogEvent, NodeId, Now, Peer,
    Profile, RENEW_INTERVAL, Release, RequestId, Validity, WallTime,
};
use crate::rules::membership;
use crate::rules::membership::Departure;
use crate::testing::cluster::{ADMIN, founding, join, name, profile, token};
use crate::wire::{Change, Config, Effect, Input, Message, Request};

/// A founder and its keeper, with an instant disk and no network.
struct Alone {
    node: Node,
    keeper: Keeper,
    now: Instant,
    inputs: VecDeque<Input>,
    stored: Stored,
    /// That of the last write.
    floor: Level,
}

fn profile_at(level: u32) -> Profile {
    Profile { release: Release { level, version: String::new() }, ..profile(1) }
}

/// `floor` is the one that the node has kept in its directory.
fn start(stored: &Stored, level: u32, floor: u32, now: Instant) -> Result<Node, StartError> {
    let config = Config {
        id: FOUNDER,
        name: founding(profile(1)).founder.name,
        profile: profile_at(level),
        certificate: Validity { until: WallTime(i64::MAX), ip: None },
        directory: Directory { floor, ..Directory::default() },
        stored: Some(stored.clone()),
        tuning: Tuning::default(),
        seed: now.since(Instant::ZERO).as_micros() as u64 + 1,
    };
    Node::new(config, now)
}

impl Alone {
    fn new() -> Self {
        Self::founded_at(Level::CURRENT)
    }

    fn founded_at(level: Level) -> Self {
        let (mut stored, now) = (Stored::default(), Instant::ZERO);
        let state = membership::found(founding(profile_at(level.number()))).unwrap();
        stored.absorb(Write::starting_from(&state));
        let (node, keeper) = (start(&stored, level.number(), 0, now).unwrap(), Keeper::new(now));
        let mut alone = Self { node, keeper, now, inputs: VecDeque::new(), stored, floor: level };
        alone.tell_keeper(keeper::Input::Attached);
        alone
    }

    fn restart_at(&mut self, level: u32) {
        self.node = start(&self.stored, level, 0, self.now).unwrap();
        self.tell_keeper(keeper::Input::Attached);
        self.run_for(Duration::from_secs(2));
    }

    /// The format versions of the stored snapshot and entries, and the floor of the last write.
    fn versions(&self) -> (BTreeSet<u8>, Level) {
        let commands = self.stored.entries.values().map(|entry| &entry.command);
        let all = commands.chain(&self.stored.snapshot).filter_map(|bytes| bytes.first().copied());
        (all.collect(), self.floor)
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
                Effect::Write(write) => {
                    self.floor = write.floor;
                    self.stored.absorb(write);
                    self.inputs.push_back(Input::Written(Ok(())));
                }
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

#[test]
fn a_server_writes_version_1_and_can_go_back_until_the_floor_is_raised() {
    let mut alone = Alone::founded_at(Level::One);
    for (id, level) in (0..).step_by(2).zip([2, 1, 2]) {
        alone.restart_at(level);
        alone.change(id, token(id as u8 + 2));
        alone.change(id + 1, Change::Delete(name("absent")));
        alone.run_for(Duration::from_millis(100));
        assert_eq!(alone.versions(), ([1].into(), Level::One));
    }
    for (id, change) in [(10, Change::RaiseFloor), (11, token(9))] {
        alone.change(id, change);
        alone.run_for(Duration::from_millis(100));
    }
    assert_eq!(alone.versions(), ([1, 2].into(), Level::Two));

    let refusal =
        |level, floor| start(&alone.stored, level, floor, alone.now).err().unwrap().to_string();
    assert!(refusal(1, 2).contains("level 1, below the cluster's version floor of 2"));
    assert!(refusal(1, 1).contains("the log entry has format version 2"));
    assert!(refusal(3, 1).contains("level 3 is too new"));
    alone.restart_at(2);
    assert!(alone.node.state().unwrap().requests.entry_of(RequestId(1)).is_some());
}

#[test]
fn a_new_cluster_writes_only_version_2() {
    let mut alone = Alone::new();
    alone.run_for(Duration::from_secs(2));
    assert!(alone.stored.entries.len() > 1);
    assert_eq!(alone.versions(), ([2].into(), Level::Two));
}
