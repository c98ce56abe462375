//! The leader's care of the membership: who votes, who is on the way out, and when the cluster key
//! is rotated. It also keeps what the leader has last heard of each node.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{DepartureStep, Outlook, departure_step, next_voter_change};
use crate::consensus::Consensus;
use crate::model::{ClusterTime, Instant, Load, NodeId, Now, RaftRole, Vitals, WallTime};
use crate::rules::command::Command;
use crate::rules::keys;
use crate::rules::keys::KeyJob;
use crate::rules::membership::{Departure, MembershipCommand};
use crate::state::{Changes, Deed, Origin, State};

/// After this long in office, a leader has heard from every node that is up.
const SETTLE: Duration = Duration::from_millis(1500);
const REVIEW_INTERVAL: Duration = Duration::from_millis(100);
/// A departure is dropped after this long, unless it comes again. A server repeats a request for as
/// long as its client waits.
const DEPARTURE_PATIENCE: Duration = Duration::from_secs(1);
/// The wait before a rotation that has not been proposed is begun again.
const ROTATION_PATIENCE: Duration = Duration::from_millis(500);

pub(super) struct Steward {
    since: Instant,
    heard: BTreeMap<NodeId, (Instant, Option<Load>)>,
    /// The departure that is under way. While there is one, the voters change only for it.
    departing: Option<(AskedDeparture, Instant)>,
    next_review: Instant,
    next_rotation: Instant,
}

/// A client's request for a departure.
pub(super) struct AskedDeparture {
    pub origin: Origin,
    pub deed: Option<Box<Deed>>,
    pub departure: Departure,
}

pub(super) enum StewardStep {
    SetRole(NodeId, RaftRole),
    Answer(AskedDeparture, Box<Command>),
    HandOver,
}

impl Steward {
    pub fn new(now: Instant) -> Self {
        Self {
            since: now,
            heard: BTreeMap::new(),
            departing: None,
            next_review: now,
            next_rotation: now,
        }
    }

    pub fn hear(&mut self, node: NodeId, load: Option<Load>, now: Instant) {
        let last = self.heard.entry(node).or_default();
        *last = (now, load.or(last.1));
    }

    pub fn vitals(&self, now: Now) -> BTreeMap<NodeId, Vitals> {
        let each = self.heard.iter().map(|(&node, &(heard, load))| {
            let heard_at = WallTime(now.wall.0 - now.monotonic.since(heard).as_millis() as i64);
            (node, Vitals { heard_at, load })
        });
        each.collect()
    }

    pub fn notice(&mut self, changes: &Changes) {
        if !changes.nodes.is_empty() {
            self.next_review = Instant::ZERO;
        }
    }

    /// Takes on one departure at a time. Any other is dropped, and its server will send it again.
    pub fn depart(&mut self, request: AskedDeparture, now: Instant) {
        if self.departing.as_ref().is_none_or(|(first, _)| first.origin.id == request.origin.id) {
            (self.departing, self.next_review) = (Some((request, now + DEPARTURE_PATIENCE)), now);
        }
    }

    /// The next step for the membership. Call it only when every change of voters has committed. It
    /// has no timer of its own, since a leader's heartbeats bring it here often enough.
    pub fn next(
        &mut self,
        future: &State,
        consensus: &Consensus<State>,
        time: ClusterTime,
        now: Instant,
    ) -> Option<StewardStep> {
        if now < self.next_review {
            return None;
        }
        self.next_review = now + REVIEW_INTERVAL;
        let outlook = Outlook {
            leader: consensus.id(),
            time,
            settled: self.since + SETTLE <= now,
            in_touch: &|node| consensus.is_in_touch(node, now),
            caught_up: &|node| consensus.is_caught_up(node),
        };
        let set_role = |(node, role)| StewardStep::SetRole(node, role);
        self.departing.take_if(|(_, until)| *until <= now);
        let Some((AskedDeparture { departure, .. }, _)) = &self.departing else {
            return next_voter_change(future, &outlook).map(set_role);
        };
        let renews = |node| self.heard.get(&node).is_some_and(|&(heard, _)| now < heard + SETTLE);
        let command = match departure_step(future, departure, &outlook, renews) {
            Ok(DepartureStep::Wait) => return None,
            Ok(DepartureStep::HandOver) => return Some(StewardStep::HandOver),
            Ok(DepartureStep::First(node, role)) => return Some(set_role((node, role))),
            Ok(DepartureStep::Propose) => {
                Command::Membership(MembershipCommand::Depart(departure.clone()))
            }
            Err(refusal) => Command::Refuse(refusal.into()),
        };
        self.departing.take().map(|(request, _)| StewardStep::Answer(request, Box::new(command)))
    }

    pub fn rotation(&mut self, future: &State, now: Instant) -> Option<KeyJob> {
        (self.next_rotation <= now && keys::is_rotation_due(future)).then(|| {
            self.next_rotation = now + ROTATION_PATIENCE;
            KeyJob::rotation(future)
        })
    }

    pub fn rotated(&mut self, now: Instant) {
        self.next_rotation = now;
    }
}
