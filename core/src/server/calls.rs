//! Clients' open calls on this server. A change is forwarded to the leader until this server has
//! itself applied its result; a read waits until it has applied an index that the leader confirmed.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use crate::leader::authorise;
use crate::model::refusal::AccessRefusal;
use crate::model::{
    CallId, Instant, Mark, NodeId, ReadTicket, TokenHash, Version, Vitals, WallTime, earliest,
};
use crate::state::{Origin, State};
use crate::wire::{
    Body, CALL_TIMEOUT, Effect, MAX_CALLS, MAX_WATCH, Outbox, Reply, Request, ToLeader, Unavailable,
};

const RESEND_INTERVAL: Duration = Duration::from_millis(400);
/// A server whose feed is strained keeps each new change for this long, which slows the clients that
/// are making the work.
const STRAIN_DELAY: Duration = Duration::from_millis(400);

pub(super) struct Calls {
    open: BTreeMap<ReadTicket, Call>,
    last_ticket: ReadTicket,
    /// The version and the leader that every open call has been checked against.
    seen: (Version, Option<(NodeId, u64)>),
    next_poll: Option<Instant>,
}

/// What calls need to know of the server.
#[derive(Clone, Copy)]
pub(super) struct Standpoint<'a> {
    pub state: &'a State,
    /// The leader and its term.
    pub leader: Option<(NodeId, u64)>,
    pub disk_failing: bool,
    /// False while the state may be wrong.
    pub serves: bool,
    pub is_strained: bool,
    pub wall: WallTime,
}

struct Call {
    id: CallId,
    credential: TokenHash,
    request: Request,
    origin: Option<Origin>,
    deadline: Instant,
    /// It is not sent to the leader before this time.
    kept_until: Instant,
    read_index: Option<Version>,
    /// The leader that the call was last sent to, and when it may be sent again.
    sent: Option<((NodeId, u64), Instant)>,
    forwarded: bool,
}

impl Calls {
    pub fn new(seed: u64) -> Self {
        Self {
            open: BTreeMap::new(),
            last_ticket: ReadTicket(seed >> 1),
            seen: (Version(0), None),
            next_poll: None,
        }
    }

    pub fn open(
        &mut self,
        id: CallId,
        credential: TokenHash,
        request: Request,
        view: Standpoint,
        now: Instant,
        out: &mut Outbox,
    ) {
        let (origin, wait) = match &request {
            Request::Change { id, change } => {
                (Some(Origin { id: *id, digest: change.digest() }), CALL_TIMEOUT)
            }
            Request::Read | Request::ReadStale | Request::Vitals => (None, CALL_TIMEOUT),
            Request::Watch { wait, .. } => (None, MAX_WATCH.min(*wait)),
        };
        let call = Call {
            id,
            credential,
            request,
            origin,
            deadline: now + wait,
            kept_until: if view.is_strained && origin.is_some() { now + STRAIN_DELAY } else { now },
            read_index: None,
            sent: None,
            forwarded: false,
        };
        if self.open.len() >= MAX_CALLS {
            return out.effect(Effect::Reply(id, call.unavailable(Unavailable::Overloaded)));
        }
        self.last_ticket.0 += 1;
        self.open.insert(self.last_ticket, call);
        self.poll_one(self.last_ticket, view, now, out);
    }

    pub fn read_confirmed(
        &mut self,
        ticket: ReadTicket,
        index: Version,
        view: Standpoint,
        now: Instant,
        out: &mut Outbox,
    ) {
        if let Some(call) = self.open.get_mut(&ticket) {
            call.read_index.get_or_insert(index);
            self.poll_one(ticket, view, now, out);
        }
    }

    pub fn vitals(
        &mut self,
        ticket: ReadTicket,
        vitals: BTreeMap<NodeId, Vitals>,
        out: &mut Outbox,
    ) {
        if let Entry::Occupied(call) = self.open.entry(ticket)
            && matches!(call.get().request, Request::Vitals)
        {
            out.effect(Effect::Reply(call.remove().id, Reply::Vitals(vitals)));
        }
    }

    pub fn poll(&mut self, view: Standpoint, now: Instant, out: &mut Outbox) {
        let seen = (view.state.version(), view.leader);
        if self.seen != seen || !view.serves || self.next_poll.is_some_and(|at| at <= now) {
            (self.seen, self.next_poll) = (seen, None);
            for ticket in self.open.keys().copied().collect::<Vec<_>>() {
                self.poll_one(ticket, view, now, out);
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.next_poll
    }

    fn poll_one(&mut self, ticket: ReadTicket, view: Standpoint, now: Instant, out: &mut Outbox) {
        let call = self.open.get_mut(&ticket).expect("the caller found it");
        match call.poll(ticket, view, now, out) {
            Some(reply) => {
                out.effect(Effect::Reply(call.id, reply));
                self.open.remove(&ticket);
            }
            None => {
                let resend_at =
                    Some(call.sent.map_or(call.kept_until, |(_, at)| at)).filter(|&at| at > now);
                self.next_poll = earliest([self.next_poll, Some(call.deadline), resend_at]);
            }
        }
    }
}

impl Call {
    fn poll(
        &mut self,
        ticket: ReadTicket,
        view: Standpoint,
        now: Instant,
        out: &mut Outbox,
    ) -> Option<Reply> {
        if !view.serves {
            return Some(self.unavailable(Unavailable::StateDiffers));
        }
        let state = view.state;
        let copy = || Box::new(state.clone());
        let up_to_date = self.read_index.is_some_and(|index| index <= state.version());
        let overdue = self.deadline <= now;
        // A token that this server does not know may only be newer than its state.
        let denial = authorise(state, self.credential, &self.request, view.wall).err();
        let allowed = denial.is_none();
        // A change that was forwarded gets its result even if the token is no longer good, since
        // the change may itself have revoked it. Nor need a retry have the rights that the change
        // would need now, since it may itself have raised them.
        let is_known = denial != Some(AccessRefusal::Unauthorized);
        if let Some(result) = self
            .origin
            .filter(|_| is_known || self.forwarded)
            .and_then(|origin| state.requests.recall(origin))
        {
            if !self.forwarded {
                out.mark(Mark::RetryGotFirstOutcome);
            }
            return Some(Reply::Changed { result, state: copy() });
        }
        // A change that the floor does not allow cannot even be sent to the leader. The floor that
        // this server knows may be behind, so it is refused only once a read has confirmed that.
        let fitted = match &self.request {
            Request::Change { change, .. } => Some(change.fitted_to(state.level())),
            _ => None,
        };
        let unsent = fitted.as_deref().filter(|_| !self.forwarded);
        let too_new = unsent.and_then(|change| state.level().admit(change).err());
        if let Some(too_new) = too_new.filter(|_| allowed && up_to_date) {
            return Some(Reply::Changed { result: Err(too_new.into()), state: copy() });
        }
        match self.request {
            _ if !allowed && up_to_date && !self.forwarded => return denial.map(Reply::Denied),
            _ if !allowed => {}
            Request::Read if up_to_date => return Some(Reply::State(copy())),
            Request::ReadStale => return Some(Reply::State(copy())),
            Request::Watch { after, .. } => {
                return (overdue || state.version() > after).then(|| Reply::State(copy()));
            }
            Request::Change { .. } if view.disk_failing => {
                return Some(self.unavailable(Unavailable::DiskFailing));
            }
            Request::Change { .. } | Request::Read | Request::Vitals => {}
        }
        if overdue {
            return Some(self.unavailable(
                view.leader.map_or(Unavailable::NoLeader, |_| Unavailable::TimedOut),
            ));
        }

        let leader = view.leader.filter(|_| self.kept_until <= now)?;
        let may_send = (allowed && too_new.is_none()) || self.forwarded;
        let change = self.origin.zip(fitted).filter(|_| may_send);
        let first_forward = change.is_some() && !self.forwarded;
        if first_forward || self.sent.is_none_or(|(to, at)| to != leader || at <= now) {
            self.sent = Some((leader, now + RESEND_INTERVAL));
            self.forwarded |= change.is_some();
            match change {
                Some((origin, change)) => out.send(
                    leader.0,
                    Body::ToLeader(ToLeader::Change(origin, self.credential, change.into_owned())),
                ),
                None if allowed && matches!(self.request, Request::Vitals) => {
                    out.send(leader.0, Body::ToLeader(ToLeader::Vitals(ticket)))
                }
                None if self.read_index.is_none() => {
                    out.send(leader.0, Body::ToLeader(ToLeader::Read(ticket)))
                }
                None => {}
            }
        }
        None
    }

    fn unavailable(&self, cause: Unavailable) -> Reply {
        Reply::Unavailable { cause, maybe_applied: self.forwarded }
    }
}
