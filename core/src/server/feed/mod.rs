//! A server's feed of assignments and routes to the nodes that call it. Deltas are pushed as entries
//! apply, and a node whose heartbeat shows that it missed one gets everything again.

mod assignments;
mod names;
mod pace;
mod routes;
mod storage;
mod walls;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use routes::endpoints;
pub(crate) use routes::table_update;

use crate::model::{Epoch, Instant, Mark, NodeId, Version, backoff};
use crate::rules::membership;
use crate::state::{Changes, State};
use crate::wire::{Body, Heartbeat, Outbox, ToAgent};
use assignments::full_update;
use pace::Pace;
use routes::table_version;

/// A node that has not called for this long has chosen other servers.
const SUBSCRIPTION: Duration = Duration::from_secs(3);
/// A full update can be large, so repeats back off.
const FIRST_REPEAT: Duration = Duration::from_millis(200);
const LAST_REPEAT: Duration = Duration::from_secs(2);

pub(crate) struct Feed {
    subscribers: BTreeMap<NodeId, Subscriber>,
    pace: Pace,
    directory_version: Version,
}

struct Subscriber {
    heard: Instant,
    /// The epochs that have changed since the last update, if the node is in line for another.
    unsent: Option<BTreeSet<Epoch>>,
    assignments: Stream,
    routes: Stream,
}

#[derive(Default)]
struct Stream {
    /// Every change up to this version has been sent.
    sent: Version,
    /// What had been sent by the node's previous heartbeat, and so should have arrived by now.
    due: Version,
    /// What the node had at its previous heartbeat.
    had: Option<Version>,
    repeats: u32,
    next_repeat: Instant,
}

impl Stream {
    fn at(version: Version) -> Self {
        Self { sent: version, due: version, ..Self::default() }
    }

    /// Whether to send again what a node has missed, when its heartbeat says that it `has` this
    /// version.
    fn is_owed(&mut self, has: Version, now: Instant) -> bool {
        // A node whose version is still rising is only slow, and a full update would slow it
        // further.
        let moving = self.had.replace(has).is_some_and(|had| has > had);
        if has >= std::mem::replace(&mut self.due, self.sent) || moving {
            (self.repeats, self.next_repeat) = (0, now);
            return false;
        }
        let owed = self.next_repeat <= now;
        if owed {
            self.next_repeat = now + backoff(FIRST_REPEAT, LAST_REPEAT, self.repeats);
            self.repeats += 1;
        }
        owed
    }
}

impl Feed {
    pub fn new(updates_per_second: u32) -> Self {
        let pace = Pace::new(updates_per_second);
        Self { subscribers: BTreeMap::new(), pace, directory_version: Version(0) }
    }

    pub fn heartbeat(
        &mut self,
        node: NodeId,
        heartbeat: &Heartbeat,
        state: &State,
        now: Instant,
        out: &mut Outbox,
    ) {
        let subscriber = self.subscribers.entry(node).or_insert_with(|| Subscriber {
            heard: now,
            unsent: None,
            assignments: Stream::at(state.assignment_versions.of(node)),
            routes: Stream::at(table_version(state, node)),
        });
        self.pace.heard(now.since(std::mem::replace(&mut subscriber.heard, now)));
        if subscriber.assignments.is_owed(heartbeat.assignments, now)
            && let Some(update) = full_update(state, node)
        {
            out.send(node, Body::ToAgent(ToAgent::Assignments(Box::new(update))));
            if heartbeat.assignments > Version(0) {
                out.mark(Mark::AssignmentsResent);
            }
        }
        if heartbeat.addresses.is_some_and(|has| has < membership::addresses_version(state)) {
            out.send(node, Body::ToAgent(ToAgent::Addresses(membership::addresses(state))));
        }
        if subscriber.routes.is_owed(heartbeat.routes, now)
            && let Some(update) = table_update(state, node, heartbeat.routes)
        {
            out.send(node, Body::ToAgent(ToAgent::Routes(update)));
        }
        if heartbeat.directory < state.head.directory_version {
            out.send(node, Body::ToAgent(ToAgent::Directory(membership::directory(state))));
        }
    }

    pub fn push(&mut self, changes: &Changes, state: &State, now: Instant, out: &mut Outbox) {
        self.pace.log_grew(now);
        let told = changes.nodes.iter().chain(&changes.told).map(|&node| (node, None));
        let placed = changes.placements.iter().map(|&(node, epoch)| (node, Some(epoch)));
        let mut newly = Vec::new();
        for (node, epoch) in told.chain(placed) {
            if let Some(Subscriber { unsent, .. }) = self.subscribers.get_mut(&node) {
                newly.extend(unsent.is_none().then_some(node));
                unsent.get_or_insert_default().extend(epoch);
            }
        }
        newly.sort_unstable();
        newly.into_iter().for_each(|node| self.pace.push(node, now));
        self.poll(state, now, out);
        self.next_deadline().into_iter().for_each(|_| out.mark(Mark::UpdateAwaitedItsTurn));
        // The leader counts a new lease from its entry, so news of the node itself does not wait.
        changes.nodes.iter().for_each(|&node| self.update(node, state, now, out));
        if changes.routes || !changes.nodes.is_empty() {
            self.push_routes(changes, state, now, out);
        }
        if self.directory_version < state.head.directory_version {
            self.directory_version = state.head.directory_version;
            self.subscribers.retain(|_, subscriber| now <= subscriber.heard + SUBSCRIPTION);
            for &node in self.subscribers.keys() {
                out.send(node, Body::ToAgent(ToAgent::Directory(membership::directory(state))));
            }
        }
    }

    /// Sends the updates whose time has come.
    pub fn poll(&mut self, state: &State, now: Instant, out: &mut Outbox) {
        while let Some(node) = self.pace.pop(now, |node| unsent_epochs(&self.subscribers, node)) {
            self.update(node, state, now, out);
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.pace.next_deadline()
    }

    /// Whether the feed has more to tell than its nodes can take for now.
    pub fn is_strained(&self) -> bool {
        self.pace.is_strained()
    }

    fn update(&mut self, node: NodeId, state: &State, now: Instant, out: &mut Outbox) {
        let Some(subscriber) = self.subscribers.get_mut(&node) else { return };
        let Some(epochs) = subscriber.unsent.take() else { return };
        if subscriber.heard + SUBSCRIPTION < now {
            self.subscribers.remove(&node);
            return;
        }
        // A node that called before this server knew of it has nothing to build on.
        let update = match subscriber.assignments.sent {
            Version(0) => full_update(state, node),
            sent => assignments::update(state, node, Some(sent), epochs.into_iter()),
        };
        if let Some(update) = update {
            out.send(node, Body::ToAgent(ToAgent::Assignments(Box::new(update))));
        }
        subscriber.assignments.sent = state.assignment_versions.of(node);
    }

    fn push_routes(&mut self, changes: &Changes, state: &State, now: Instant, out: &mut Outbox) {
        let nodes = if changes.routes {
            self.subscribers.keys().copied().collect()
        } else {
            changes.nodes.clone()
        };
        for node in nodes {
            let Some(subscriber) = self.subscribers.get_mut(&node) else { continue };
            let (sent, version) = (subscriber.routes.sent, table_version(state, node));
            subscriber.routes.sent = version;
            if version > sent
                && now <= subscriber.heard + SUBSCRIPTION
                && let Some(update) = table_update(state, node, sent)
            {
                out.send(node, Body::ToAgent(ToAgent::Routes(update)));
            }
        }
    }

    /// Forgets every subscriber, since after a snapshot nothing says what has changed.
    pub fn reset(&mut self) {
        self.subscribers.clear();
    }
}

fn unsent_epochs(subscribers: &BTreeMap<NodeId, Subscriber>, node: NodeId) -> usize {
    subscribers.get(&node).and_then(|it| it.unsent.as_ref()).map_or(0, BTreeSet::len)
}
