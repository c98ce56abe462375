use std::collections::VecDeque;
use std::time::Duration;

use super::{Config, Effect, Input, Node};
use crate::access::TokenHash;
use crate::consensus::{Stored, Tuning, Write};
use crate::keeper::{self, Keeper};
use crate::lease::{DEFAULT_LEASE, Length, RENEW_INTERVAL};
use crate::membership::{FOUNDER, Founding, Join, KeyFingerprint, Profile, Roles};
use crate::request::{CallId, Change, Request, RequestId};
use crate::time::{Instant, Now, WallTime};

const TOKEN: TokenHash = TokenHash([1; 32]);
const ROLES: Roles = Roles { server: true, worker: true, ingress: true };

/// A founder and its keeper, with an instant disk and no network.
struct Alone {
    node: Node,
    keeper: Keeper,
    now: Instant,
    inputs: VecDeque<Input>,
}

fn profile() -> Profile {
    Profile { address: ([127, 0, 0, 1], 1).into(), ..crate::state::testing::profile(1) }
}

impl Alone {
    fn new() -> Self {
        let founding = Founding {
            name: "n1".parse().unwrap(),
            roles: ROLES,
            profile: profile(),
            settings: Default::default(),
            admin_token: TOKEN,
            wall: WallTime(0),
        };
        let mut stored = Stored::default();
        stored.absorb(Write::founding(founding.clone()).unwrap());
        let config = Config {
            id: FOUNDER,
            name: founding.name,
            profile: founding.profile,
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
        let request = Request::Change { id: RequestId(id.into()), change };
        self.inputs.push_back(Input::Call { id: CallId(id), credential: TOKEN, request });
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

    fn step(&mut self, input: Input) {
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
        self.node.state().unwrap().member(FOUNDER).unwrap().lease.unwrap().longest
    }
}

#[test]
fn a_founders_lease_is_bounded_without_waiting_for_renewals_once_a_second_node_joins() {
    let mut alone = Alone::new();
    alone.change(1, Change::CreateJoinToken(TOKEN));
    alone.run_for(4 * RENEW_INTERVAL);
    assert_eq!(alone.longest_lease(), Length::Unbounded);

    let (name, key) = ("n2".parse().unwrap(), KeyFingerprint([2; 32]));
    alone.change(
        2,
        Change::Join(Box::new(Join { token: TOKEN, key, name, roles: ROLES, profile: profile() })),
    );
    alone.run_for(RENEW_INTERVAL / 4);
    assert_eq!(alone.longest_lease(), Length::Bounded(DEFAULT_LEASE));
}
