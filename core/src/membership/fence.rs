//! Power fencing. For a workload with `stonith`, an expired lease is not proof enough that its node
//! is dead: the leader runs the node's fence agent until that confirms it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{MembershipRefusal, NodeId};
use crate::event::{Object, Reason};
use crate::format::encoded_bytes;
use crate::lease::LeaseId;
use crate::name::NodeName;
use crate::node::{Effect, FenceId, Outbox};
use crate::state::{Changes, Refusal, State, Version};
use crate::time::{Instant, backoff};
use crate::workload::CommandLine;

pub(crate) const FENCE_TIMEOUT: Duration = Duration::from_secs(60);
/// Encoded.
const MAX_FENCE_AGENT_BYTES: usize = 8 * 1024;
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(30);

/// A program of the fence-agents convention, which must be on every server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FenceAgent {
    pub command: CommandLine,
    /// Its standard input, as lines of `key=value`. They may hold a password, so are never shown.
    pub options: BTreeMap<String, String>,
}

/// The leader's duty to lost nodes that must be turned off.
#[derive(Default)]
pub(crate) struct Fencer {
    attempts: BTreeMap<NodeId, Attempt>,
}

struct Attempt {
    lease: LeaseId,
    failures: u32,
    /// When the one that is under way began.
    sent: Option<Instant>,
    /// The entry that must commit before the next begins.
    proof: Option<Version>,
    /// When to try, or to give up on the one that is under way.
    due: Instant,
}

impl FenceAgent {
    fn check(&self) -> Result<(), MembershipRefusal> {
        let is_key = |key: &str| {
            !key.is_empty()
                && key != "action"
                && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        };
        let cause = match self.command.first() {
            _ if encoded_bytes(self) > MAX_FENCE_AGENT_BYTES => {
                &format!("it takes more than {MAX_FENCE_AGENT_BYTES} bytes")
            }
            None => "it must name a program",
            Some(program)
                if program.is_empty() || self.command.iter().any(|word| word.contains('\0')) =>
            {
                "it must name a program"
            }
            Some(_) if !self.options.keys().all(|key| is_key(key)) => {
                "an option's name must be a word, and not `action`"
            }
            Some(_) if self.options.values().any(|value| value.contains(char::is_control)) => {
                "an option cannot contain a control character"
            }
            Some(_) => return Ok(()),
        };
        Err(MembershipRefusal::InvalidFenceAgent(cause.to_owned()))
    }
}

impl Fencer {
    /// A new leader lets each lost node come back first. A voter that the quorum needs may have
    /// been turned off with nobody left to record it, and would be again after every boot.
    pub fn new(state: &State, now: Instant) -> Self {
        let mut fencer = Self::default();
        for member in state.members() {
            fencer.refresh(member.id, state, now + state.time_to_return(member.id));
        }
        fencer
    }

    /// Must be told of each change to a node's lease or fence agent.
    pub fn refresh(&mut self, node: NodeId, state: &State, now: Instant) {
        match state.lease_to_fence(node) {
            Some(lease)
                if self.attempts.get(&node).is_some_and(|attempt| attempt.lease == lease) => {}
            Some(lease) => {
                _ = self
                    .attempts
                    .insert(node, Attempt { lease, failures: 0, sent: None, proof: None, due: now })
            }
            None => _ = self.attempts.remove(&node),
        }
    }

    /// Whether the leader must propose an entry, since an attempt is due. One that has been deposed, as
    /// in a pause, finds every node silent; it cannot commit, and so turns nothing off.
    pub fn wants_proof(&mut self, future: &State, now: Instant) -> bool {
        self.attempts
            .retain(|&node, attempt| attempt.due > now || future.lease_to_fence(node).is_some());
        let due = self
            .attempts
            .values_mut()
            .filter(|one| one.due <= now && one.sent.is_none() && one.proof.is_none());
        due.map(|attempt| attempt.proof = Some(Version(future.version().0 + 1))).count() > 0
    }

    /// Begins the attempts whose proof is `applied`. Returns one that has hung, which has then failed.
    pub fn poll(
        &mut self,
        state: &State,
        applied: Version,
        now: Instant,
        out: &mut Outbox,
    ) -> Option<FenceId> {
        let ready = |attempt: &Attempt| {
            attempt.due <= now && attempt.proof.is_none_or(|proof| proof <= applied)
        };
        for (&node, attempt) in self.attempts.iter_mut().filter(|(_, attempt)| ready(attempt)) {
            let id = FenceId { node, lease: attempt.lease, sent: attempt.sent.unwrap_or(now) };
            if attempt.sent.replace(id.sent).is_some() {
                return Some(id);
            }
            (attempt.proof, attempt.due) = (None, now + FENCE_TIMEOUT + FIRST_RETRY);
            let member = state.member(node).expect("it has a lease");
            let agent = member.fence_agent.clone().expect("it is to be fenced");
            out.effect(Effect::PowerFence {
                id,
                node: member.name.clone(),
                agent,
                timeout: FENCE_TIMEOUT,
            });
        }
        None
    }

    /// False for the answer to an attempt that no longer counts.
    pub fn answered(&mut self, id: FenceId, now: Instant) -> bool {
        let attempt = self.attempts.get_mut(&id.node);
        let Some(attempt) =
            attempt.filter(|attempt| (attempt.lease, attempt.sent) == (id.lease, Some(id.sent)))
        else {
            return false;
        };
        (attempt.sent, attempt.due) =
            (None, now + backoff(FIRST_RETRY, LAST_RETRY, attempt.failures));
        attempt.failures = attempt.failures.saturating_add(1);
        true
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.attempts.values().filter(|one| one.proof.is_none()).map(|attempt| attempt.due).min()
    }
}

impl State {
    pub(super) fn set_fence_agent(
        &mut self,
        name: &NodeName,
        agent: Option<FenceAgent>,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        agent.iter().try_for_each(FenceAgent::check)?;
        let node = self.node_named(name)?;
        self.edit_member(node, changes, |member| member.fence_agent = agent);
        changes.room_freed = true;
        Ok(())
    }

    /// It counts only for the lease after whose expiry it was tried.
    pub(super) fn record_fence(
        &mut self,
        node: NodeId,
        lease: LeaseId,
        result: &Result<(), String>,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        Refusal::unless(self.lease_to_fence(node) == Some(lease))?;
        let failure = result.clone().err();
        let known = self.member(node).and_then(|member| member.fence_failure.as_ref());
        Refusal::unless(failure.is_none() || known != failure.as_ref())?;
        let (reason, note) = failure.clone().map_or(
            (Reason::NodeFenced, "its fence agent has turned it off".to_owned()),
            |cause| (Reason::FenceFailed, cause),
        );
        self.tell(Object::Node(node), None, reason, note);
        self.edit_member(node, changes, |member| member.fence_failure = failure);
        self.edit_placements_on(node, changes, |instance, placement| {
            if result.is_ok() && placement.is_fenced() {
                instance.end(placement.epoch);
            }
        });
        Ok(())
    }

    fn lease_to_fence(&self, node: NodeId) -> Option<LeaseId> {
        let member = self.member(node).filter(|member| member.fence_agent.is_some())?;
        let lease = member.lease.filter(|lease| lease.expired_at.is_some())?;
        self.placements_on(node)
            .any(|(_, placement)| placement.needs_power_fence())
            .then_some(lease.id)
    }
}
