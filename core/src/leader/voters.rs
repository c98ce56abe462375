//! Which servers vote. The leader changes one at a time, towards the largest odd number that it can
//! have, spread over zones. Of an odd number, a dead voter gives way only to a learner that has been
//! promoted first.

use std::time::Duration;

use crate::model::refusal::MembershipRefusal;
use crate::model::{ClusterTime, Length, NodeId, RaftRole};
use crate::rules::membership;
use crate::rules::membership::Departure;
use crate::state::{Member, Mode, State};

/// How long a voter is lost before it is swapped, so that a reboot changes nothing.
pub(crate) const SWAP_AFTER: Duration = Duration::from_secs(10);

/// What the leader knows beyond the state.
pub(crate) struct Outlook<'a> {
    pub leader: NodeId,
    pub time: ClusterTime,
    /// The leader has led for long enough to have heard from every node that is up.
    pub settled: bool,
    /// Whether a server has just answered the leader.
    pub in_touch: &'a dyn Fn(NodeId) -> bool,
    pub caught_up: &'a dyn Fn(NodeId) -> bool,
}

/// What the leader does next about a [`Departure`].
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum DepartureStep {
    Propose,
    First(NodeId, RaftRole),
    HandOver,
    Wait,
}

pub(crate) fn next_voter_change(state: &State, outlook: &Outlook) -> Option<(NodeId, RaftRole)> {
    let target = wanted_voters(state);
    let voters = state.members.voters().count();
    let absent = |server: &Member| !(outlook.in_touch)(server.id);
    let dead = |server: &Member| {
        let lost_at = server.lease.and_then(|lease| lease.expired_at);
        absent(server) && lost_at.is_some_and(|at| at + SWAP_AFTER <= outlook.time)
    };
    let has_dead = outlook.settled && state.members.voters().any(dead);
    let ready = ready_learners(state, outlook);
    let promote = ready.first().map(|learner| (learner.id, RaftRole::Voter));
    let demote = || {
        let others =
            state.members.voters().filter(|voter| outlook.settled && voter.id != outlook.leader);
        let worst = others.max_by_key(|it| {
            (
                dead(it),
                absent(it),
                it.mode == Mode::Witness,
                membership::voters_beside(state, it),
                it.id,
            )
        });
        worst.map(|voter| (voter.id, RaftRole::Learner))
    };
    if voters > target {
        return demote();
    }
    if voters.is_multiple_of(2) {
        return promote.or_else(|| demote().filter(|_| has_dead));
    }
    // An even number tolerates no more failures than one fewer, so the step from an odd number
    // waits until the next one can follow.
    let grows = voters < target && ready.len() >= 2;
    let most = state
        .members
        .voters()
        .map(|voter| membership::voters_beside(state, voter))
        .max()
        .unwrap_or(0);
    let spreads = voters == target
        && !state.members.voters().any(absent)
        && ready
            .first()
            .is_some_and(|learner| membership::voters_beside(state, learner) + 2 <= most);
    promote.filter(|_| grows || has_dead || spreads)
}

/// Witnesses count only as a minority, so that every majority has a server that can lead.
fn wanted_voters(state: &State) -> usize {
    let count = |mode| state.members.servers().filter(|server| server.mode == mode).count();
    let eligible =
        count(Mode::Full) + count(Mode::Witness).min(count(Mode::Full).saturating_sub(1));
    (eligible.min(state.settings().max_voters.into()).max(1) - 1) | 1
}

/// The learners that could vote now. Those in the zones with fewest voters come first.
fn ready_learners<'a>(state: &'a State, outlook: &Outlook) -> Vec<&'a Member> {
    // The founder's lease has no end until its keeper has acknowledged one. With more voters the
    // cluster would seem to tolerate the founder's death, yet none of its instances could ever
    // move.
    let mut leases = state.members.voters().filter_map(|server| server.live_lease());
    if leases.any(|lease| lease.longest == Length::Unbounded) {
        return Vec::new();
    }
    let is_ready = |server: &&Member| {
        (server.raft_role == Some(RaftRole::Learner) && server.mode != Mode::Replicate)
            && server.live_lease().is_some()
            && server.maintenance.is_none()
            && (server.mode == Mode::Witness || state.keyring.is_sealed_to(server.id))
            && (outlook.in_touch)(server.id)
            && (outlook.caught_up)(server.id)
    };
    let mut ready: Vec<_> = state.members.servers().filter(is_ready).collect();
    ready.sort_by_key(|it| (membership::voters_beside(state, it), it.mode == Mode::Witness));
    let mut witnesses = state.members.voters().filter(|it| it.mode == Mode::Witness).count();
    ready.retain(|it| {
        witnesses += usize::from(it.mode == Mode::Witness);
        it.mode != Mode::Witness || 2 * witnesses < wanted_voters(state)
    });
    ready
}

/// The next step towards a node's departure. `renews` says whether the leader has just heard from a
/// node's agent.
pub(crate) fn departure_step(
    state: &State,
    departure: &Departure,
    outlook: &Outlook,
    renews: impl Fn(NodeId) -> bool,
) -> Result<DepartureStep, MembershipRefusal> {
    let member = membership::departing(state, departure)?;
    let in_touch = |node| (outlook.in_touch)(node);
    if departure.off && (renews(member.id) || in_touch(member.id)) {
        return Err(MembershipRefusal::NodeAnswers(member.name.clone()));
    }
    let demotes = departure.remove && member.raft_role == Some(RaftRole::Voter);
    let others: Vec<_> =
        state.members.voters().map(|it| it.id).filter(|&it| it != member.id).collect();
    let can_lead = |node| state.members.key_holders().any(|it| it.id == node);
    let are_a_quorum = |counts: &dyn Fn(NodeId) -> bool| {
        others.iter().filter(|&&other| counts(other)).count() > others.len() / 2
            && others.iter().any(|&other| counts(other) && can_lead(other))
    };
    let has_quorum = are_a_quorum(&in_touch);
    // Nothing would commit until a server that has just come back had had its snapshot.
    let lags = !are_a_quorum(&|other| in_touch(other) && (outlook.caught_up)(other));
    let successor =
        || ready_learners(state, outlook).iter().map(|it| it.id).find(|&it| can_lead(it));
    Ok(match demotes {
        _ if departure.off && !outlook.settled => DepartureStep::Wait,
        false => DepartureStep::Propose,
        true if has_quorum && lags => DepartureStep::Wait,
        true if has_quorum && member.id == outlook.leader => DepartureStep::HandOver,
        true if has_quorum => DepartureStep::First(member.id, RaftRole::Learner),
        true => match others.is_empty().then(successor).flatten() {
            Some(learner) => DepartureStep::First(learner, RaftRole::Voter),
            None if !outlook.settled => DepartureStep::Wait,
            None => return Err(MembershipRefusal::QuorumAtStake(member.name.clone())),
        },
    })
}
