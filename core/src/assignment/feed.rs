//! A server's feed of assignments to the nodes that call it. Deltas are pushed as entries apply,
//! and a node whose heartbeat shows that it missed one gets everything again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::membership::NodeId;
use crate::monitor::Epoch;
use crate::node::{Body, Heartbeat, Mark, Outbox, ToAgent};
use crate::state::{Changes, State, Version};
use crate::time::{Instant, backoff};

/// A node that has not called for this long has chosen other servers.
const SUBSCRIPTION: Duration = Duration::from_secs(3);
/// A full update can be large, so repeats back off.
const FIRST_REPEAT: Duration = Duration::from_millis(200);
const LAST_REPEAT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Feed {
    subscribers: BTreeMap<NodeId, Subscriber>,
    directory_version: Version,
}

#[derive(Default)]
struct Subscriber {
    heard: Instant,
    /// Every change up to this version has been sent.
    sent: Version,
    /// What had been sent by its previous heartbeat, and so should have arrived by now.
    due: Version,
    repeats: u32,
    next_repeat: Instant,
}

impl Feed {
    pub fn heartbeat(
        &mut self,
        node: NodeId,
        heartbeat: &Heartbeat,
        state: &State,
        now: Instant,
        out: &mut Outbox,
    ) {
        let version = state.assignment_version(node);
        let new = Subscriber { sent: version, due: version, ..Subscriber::default() };
        let subscriber = self.subscribers.entry(node).or_insert(new);
        if heartbeat.assignments >= subscriber.due {
            (subscriber.repeats, subscriber.next_repeat) = (0, now);
        } else if subscriber.next_repeat <= now
            && let Some(update) = state.full_update(node)
        {
            out.send(node, Body::ToAgent(ToAgent::Assignments(update)));
            subscriber.next_repeat = now + backoff(FIRST_REPEAT, LAST_REPEAT, subscriber.repeats);
            subscriber.repeats += 1;
            if heartbeat.assignments > Version(0) {
                out.mark(Mark::AssignmentsResent);
            }
        }
        (subscriber.heard, subscriber.due) = (now, subscriber.sent);
        if heartbeat.directory < state.head.directory_version {
            out.send(node, Body::ToAgent(ToAgent::Directory(state.directory())));
        }
    }

    pub fn push(&mut self, changes: &Changes, state: &State, now: Instant, out: &mut Outbox) {
        let mut changed: BTreeMap<NodeId, BTreeSet<Epoch>> = BTreeMap::new();
        changed.extend(changes.nodes.iter().map(|&node| (node, BTreeSet::new())));
        for &(node, epoch) in
            changes.placements.iter().filter(|(node, _)| self.subscribers.contains_key(node))
        {
            changed.entry(node).or_default().insert(epoch);
        }
        for (node, epochs) in changed {
            let Some(subscriber) = self.subscribers.get_mut(&node) else {
                continue;
            };
            if subscriber.heard + SUBSCRIPTION < now {
                self.subscribers.remove(&node);
                continue;
            }
            // A node that called before this server knew of it has nothing to build on.
            let update = match subscriber.sent {
                Version(0) => state.full_update(node),
                sent => state.update(node, Some(sent), epochs.into_iter()),
            };
            update
                .into_iter()
                .for_each(|update| out.send(node, Body::ToAgent(ToAgent::Assignments(update))));
            subscriber.sent = state.assignment_version(node);
        }
        if self.directory_version < state.head.directory_version {
            self.directory_version = state.head.directory_version;
            self.subscribers.retain(|_, subscriber| now <= subscriber.heard + SUBSCRIPTION);
            for &node in self.subscribers.keys() {
                out.send(node, Body::ToAgent(ToAgent::Directory(state.directory())));
            }
        }
    }

    /// After a snapshot, nothing says what changed.
    pub fn reset(&mut self) {
        self.subscribers.clear();
    }
}
