//! Drawing what happens at a node's edges: dials and handshakes, requests through proxies, DNS
//! queries, paged lists, limited and used tokens, and the deaths of drivers.

use std::num::NonZeroUsize;
use std::ops::RangeInclusive;

use berth_core::model::{Name, Role};
use rand::Rng;
use strum::IntoEnumIterator;

use super::Draw;
use super::operations::name;
use crate::scenario::{
    Action, Event, Fault, List, Listing, Operation, Pretext, Reading, Repeat, Span, Step, Target,
    Topic, namespace,
};

const TOKENS: [&str; 3] = ["t1", "t2", "t3"];

impl Draw {
    pub(super) fn edges(&mut self) {
        self.scenario.cluster.dials = self.chance(35);
        if self.scenario.cluster.dials && !self.scenario.quiet {
            self.crowds();
        }
        self.visits();
        for _ in 0..self.pick(&[0, 0, 0, 2]) {
            let query = Event::Resolve { name: self.workload(), node: self.target() };
            self.throughout(query, 200..=900);
        }
        if self.chance(20) {
            self.tokens();
        }
        for _ in 0..self.pick(&[0, 0, 0, 6]) {
            let (at, workload) = (self.moment(), self.workload());
            let of = self.pick(&Vec::from_iter(List::iter()));
            let has_labels = matches!(of, List::Workloads | List::Reservations);
            let listing = Listing {
                of,
                limit: NonZeroUsize::MIN.saturating_add(self.pick(&[0, 0, 1])),
                except: (has_labels && self.chance(60)).then(|| self.version_of(workload.as_str())),
            };
            self.step(at, Action::Event(Event::List(listing)));
        }
        for _ in 0..self.pick(&[0, 0, 0, 0, 2]) {
            let (at, pretext) = (self.onset(), self.pick(&Vec::from_iter(Pretext::iter())));
            self.step(at, Action::Event(Event::Stranger(pretext)));
        }
        for _ in 0..if self.conduct_percent > 0 { self.pick(&[0, 2, 6]) } else { 0 } {
            let (at, workload) = (self.onset(), self.workload());
            self.step(at, Action::Event(Event::CrashDriver(workload)));
        }
    }

    /// The last node, which is a worker if there is any, restarts amid each and so has to dial.
    fn crowds(&mut self) {
        let restarted = Target::node(self.scenario.node_count() - 1);
        for _ in 0..self.pick(&[0, 1, 3]) {
            let crowded = Target::node(self.rng.random_range(0..self.scenario.cluster.servers));
            let (at, lasts, down) = (self.onset(), self.millis(1000..=8000), self.millis(1..=500));
            self.fault(at, Fault::Crowd(crowded), Some(lasts));
            self.fault(at, Fault::CrashNode(restarted.clone()), Some(down));
        }
    }

    /// Only a workload with a route and several instances gives a proxy a choice.
    fn visits(&mut self) {
        let tables = self.scenario.workloads.values();
        let served = tables.filter(|table| table.route().is_some() && table.replicas >= Some(2));
        let mut names: Vec<Name> = served.filter_map(|table| table.name.clone()).collect();
        names.dedup();
        for name in names {
            self.throughout(Event::Visit(name), 100..=400);
        }
    }

    fn tokens(&mut self) {
        let namespaces = [None, Some(namespace()), Some(name("other"))];
        for token in TOKENS.map(name) {
            let (at, role) =
                (self.millis(0..=5000), self.pick(&[Role::Reader, Role::Operator, Role::Admin]));
            let create = Operation::CreateToken {
                name: token.clone(),
                role,
                namespace: self.pick(&namespaces),
                host: false,
                ttl: None,
            };
            self.step(at, Action::Operation(create));
            if self.chance(30) {
                let at = self.onset();
                self.step(at, Action::Operation(Operation::RevokeToken(token)));
            }
        }
        for _ in 0..20 {
            let (at, token) = (self.onset(), name(self.pick(&TOKENS)));
            let (of, namespace) =
                (self.pick(&Vec::from_iter(Topic::iter())), self.pick(&namespaces));
            self.step(at, Action::Event(Event::ReadAs(Reading { token, of, namespace })));
        }
    }

    /// Some of the scenario's requests are made once more, with tokens that may lack the right.
    pub(super) fn borrowed_rights(&mut self) {
        if !self.chance(15) {
            return;
        }
        let is_change = |step: &&Step| match &step.action {
            Action::Operation(Operation::Read(_) | Operation::Plan(_)) => false,
            Action::Operation(Operation::CreateToken { .. } | Operation::RevokeToken(_)) => false,
            action => matches!(action, Action::Operation(_)),
        };
        let changes = Vec::from_iter(self.scenario.steps.iter().filter(is_change).cloned());
        let tokens = ["u1", "u2", "u3"].map(name);
        for (token, role) in tokens.iter().zip([Role::Reader, Role::Operator, Role::Admin]) {
            let namespace = self.pick(&[None, None, Some(namespace()), Some(name("other"))]);
            // The admin's own token must stay the only one that has every right for ever.
            let host = self.chance(40) && (role != Role::Admin || namespace.is_some());
            self.operation(
                0,
                Operation::CreateToken { name: token.clone(), role, namespace, host, ttl: None },
            );
        }
        for _ in 0..10 {
            let (step, token) = (self.pick(&changes), self.pick(&tokens));
            self.step(Span(step.at.0.saturating_sub(Span::millis(50).0)), step.action).token =
                Some(token);
        }
    }

    fn throughout(&mut self, event: Event, interval_millis: RangeInclusive<u64>) {
        let every = self.millis(interval_millis);
        let times = (u128::from(self.length_millis) / every.0.as_millis()) as u16;
        self.step(Span::default(), Action::Event(event)).repeat = Some(Repeat { every, times });
    }
}
