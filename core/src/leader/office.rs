//! The leader's office: it turns requests, reports and the passing of time into log entries.
//!
//! It decides on the *future*: the applied state plus all that it has proposed. A leader's entries
//! commit in the order proposed or not at all, so each meets exactly the state that it was planned
//! on, and no duty proposes the same thing twice.

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::certifier::Certifier;
use super::lease::LeaseWatch;
use super::monitor::{SAME_FAILURE, Timetable};
use super::reservation::next_expiry;
use super::rounds::Rounds;
use super::steward::{AskedDeparture, Steward, StewardStep};
use super::{Custodian, Fencer, Planner, QueueWatch, SlotWatch, authorise_change, command_for};
use crate::consensus::{Consensus, LogEntry};
use crate::format::{Format, Level};
use crate::model::refusal::Refusal;
use crate::model::{
    ClusterClock, ClusterTime, FENCE_TIMEOUT, Instant, LogEvent, Mark, NodeId, Now, RaftRole,
    Renewal, TokenHash, cut, earliest,
};
use crate::rules::certificate::{Answer, AuthorityResult};
use crate::rules::command::{Command, Entry};
use crate::rules::lease::LeaseCommand;
use crate::rules::membership::MembershipCommand;
use crate::rules::monitor::InstanceCommand;
use crate::rules::reservation::ReservationCommand;
use crate::rules::secret::SecretCommand;
use crate::rules::volume::VolumeCommand;
use crate::rules::workload::WorkloadCommand;
use crate::rules::{command, membership};
use crate::state::{Changes, Deed, Hold, Keyring, Member, Origin, State, Workloads};
use crate::wire::{Body, Change, FenceId, Outbox, Report, ToLeader};

/// Cluster time is committed this often while a deadline is pending, so an election loses little.
const TICK_INTERVAL: Duration = Duration::from_secs(1);
/// With this many entries unapplied, requests and reports are dropped; their senders repeat them.
const MAX_UNAPPLIED: u64 = 16_384;
/// The most proposals that may gather. This also bounds the slot commands for one input, so that
/// renewals get their turn.
const MAX_BATCH: usize = 1024;
/// The time that a new node has to take its first lease, from its join or from an election.
const START_TIME: Duration = Duration::from_secs(2);

pub(crate) struct Office {
    pub term: u64,
    pub rounds: Rounds,
    opened: Instant,
    future: State,
    /// The version floor of the applied state. A raise that is only proposed may never commit, so
    /// it allows nothing.
    floor: Level,
    clock: ClusterClock,
    proposals: Vec<LogEntry>,
    /// What `proposals` have done to the future.
    changes: Changes,
    leases: LeaseWatch,
    steps: SlotWatch,
    planner: Planner,
    queue: QueueWatch,
    timetable: Timetable,
    fencer: Fencer,
    steward: Steward,
    certifier: Certifier,
}

impl Office {
    /// Opens the office. The server must lead, and have applied its whole log.
    pub fn open(consensus: &Consensus<State>, clock: ClusterClock, now: Instant) -> Self {
        let future = consensus.state().clone();
        let mut leases = LeaseWatch::default();
        for member in future.members.iter() {
            leases.refresh(member.id, &future, now);
        }
        Self {
            term: consensus.term(),
            rounds: Rounds::default(),
            opened: now,
            steps: SlotWatch::new(&future),
            planner: Planner::new(&future),
            queue: QueueWatch::new(),
            timetable: Timetable::new(&future),
            fencer: Fencer::new(&future, now),
            steward: Steward::new(now),
            certifier: Certifier::new(now),
            floor: future.level(),
            future,
            clock,
            proposals: Vec::new(),
            changes: Changes::default(),
            leases,
        }
    }

    pub fn receive(
        &mut self,
        via: NodeId,
        message: ToLeader,
        applied: &State,
        now: Now,
        out: &mut Outbox,
    ) {
        self.floor = applied.level();
        let backlog = self.future.version().0 - applied.version().0;
        match message {
            ToLeader::Renewals(renewals) => {
                renewals
                    .into_iter()
                    .for_each(|(node, renewal)| self.renewal(via, node, renewal, now, out));
            }
            ToLeader::Read(ticket) => self.rounds.read(via, ticket),
            ToLeader::Vitals(ticket) => {
                out.send(via, Body::Vitals(ticket, self.steward.vitals(now)))
            }
            ToLeader::Report(node, _) if self.future.is_removed(node) => {}
            ToLeader::Change(..) | ToLeader::Report(..) if backlog >= MAX_UNAPPLIED => {}
            // Its server may have applied the raise of the floor already, and will send it again.
            ToLeader::Change(..) if self.floor < self.future.level() => {}
            ToLeader::Change(origin, ..) if self.future.requests.recall(origin).is_some() => {
                out.mark(Mark::DuplicateRequestDropped);
            }
            ToLeader::Change(origin, credential, change) => {
                self.change(origin, credential, change, now)
            }
            ToLeader::Report(node, report) => {
                self.steward.hear(node, None, now.monotonic);
                let command = match report {
                    Report::Acquire(acquire) => {
                        Command::Lease(LeaseCommand::Acquire(node, acquire))
                    }
                    Report::Describe(profile) => {
                        Command::Membership(MembershipCommand::Describe(node, profile))
                    }
                    Report::Census(census) => Command::Census(node, census),
                    Report::Installed(receipt) => Command::Installed(node, receipt),
                    Report::Used(names) => Command::Used(node, names),
                    Report::Volume(id, news) => {
                        Command::Volume(VolumeCommand::Report(node, id, news))
                    }
                    Report::Erased(id) => Command::Volume(VolumeCommand::Erased(node, id)),
                    Report::Progress(items) => {
                        Command::Instance(InstanceCommand::Report(node, items))
                    }
                };
                self.propose(None, command, now);
            }
        }
    }

    /// Does every duty that is due. Returns true if Raft has more to do because of it.
    pub fn poll(
        &mut self,
        consensus: &mut Consensus<State>,
        custodian: &mut Custodian,
        now: Now,
        out: &mut Outbox,
    ) -> bool {
        let time = self.clock.read(now.monotonic);
        self.planner.now = time;
        self.floor = consensus.state().level();
        self.expire_leases(now, out);
        self.end_maintenances(time, now, out);
        self.sweep_holds(time, now, out);
        self.expire_workloads(time, now, out);
        if self.future.routing.next_withdrawal_end().is_some_and(|at| at <= time) {
            out.mark(Mark::WithdrawalTimedOut);
            self.decide(Command::Tick, now);
        }
        if self.future.volumes.due().next().is_some_and(|(at, _)| at <= time) {
            self.decide(Command::Tick, now);
        }
        self.fence_lost_nodes(consensus.state(), now, out);
        while let Some(launch) = self.timetable.next(&self.future, now) {
            self.decide(Command::Instance(launch), now);
        }
        self.step_slots(time, now);
        self.admit_queued(time, now, out);
        if self.tick_at().is_some_and(|at| at <= time) {
            self.propose(None, Command::Tick, now);
        }
        let hands_over = self.tend_members(consensus, time, now, out);
        if let Some(job) = self.steward.rotation(&self.future, now.monotonic) {
            custodian.rotate(job, out);
        }
        while let Some(command) = self.certifier.next(&self.future, now, out) {
            self.decide(Command::Certificate(command), now);
        }
        self.certifier.poll(consensus.state(), now.monotonic, out);
        let proposed = self.is_batch_due(consensus);
        if proposed {
            self.steps.marks().for_each(|mark| out.mark(mark));
            consensus.propose(take(&mut self.proposals), &self.future, take(&mut self.changes));
        }
        let began_round = self.rounds.poll(consensus, out);
        proposed || began_round || (hands_over && consensus.hand_over(now.monotonic))
    }

    /// Proposes a new keyring. That is refused if a server has come or gone since the rotation
    /// began.
    pub fn rotated(&mut self, keyring: Arc<Keyring>, now: Now, out: &mut Outbox) {
        self.steward.rotated(now.monotonic);
        if !self.propose(None, Command::Secret(SecretCommand::Rotate(keyring)), now) {
            out.mark(Mark::KeyRotationOvertaken);
        }
    }

    pub fn authority_answered(&mut self, result: AuthorityResult, now: Now) {
        let (of, has_failed) = (result.id.of.clone(), matches!(result.answer, Answer::Failed(..)));
        if let Some(command) = self.certifier.answered(result, now.monotonic)
            && self.propose(None, Command::Certificate(command), now)
        {
            self.certifier.recorded(&of, self.future.version(), !has_failed);
        }
    }

    pub fn power_fenced(&mut self, id: FenceId, result: Result<(), String>, now: Now) {
        if self.fencer.answered(id, now.monotonic) {
            let result = result.map_err(|cause| cut(&cause));
            self.propose(
                None,
                Command::Membership(MembershipCommand::Fenced(id.node, id.lease, result)),
                now,
            );
        }
    }

    /// Whether the last poll left slots for the next.
    pub fn is_busy(&self) -> bool {
        self.steps.has_work()
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let queue = self.queue.next_deadline(&self.future).filter(|_| !self.steps.is_placing());
        let in_cluster_time = earliest([self.next_cluster_deadline(), self.tick_at(), queue]);
        earliest([
            self.leases.next_deadline(),
            self.fencer.next_deadline(),
            self.timetable.next_deadline(),
            self.certifier.next_deadline(),
            in_cluster_time.map(|time| self.clock.instant_of(time)),
            self.is_busy().then_some(Instant::ZERO),
        ])
    }

    /// Proposals gather while earlier ones commit, so that under load many share each message and
    /// each write. A change of voters does not wait, since the next is planned on Raft's word.
    fn is_batch_due(&self, consensus: &Consensus<State>) -> bool {
        !self.proposals.is_empty()
            && (consensus.has_committed_its_log()
                || self.proposals.len() >= MAX_BATCH
                || self.proposals.iter().any(|it| it.changes_voters))
    }

    /// Plans and proposes a client's change. It is authorised again here, since the server that
    /// took the call may have been behind.
    fn change(&mut self, origin: Origin, credential: TokenHash, change: Change, now: Now) {
        let deed = super::deed(&self.future, credential, &change);
        self.planner.now = self.clock.read(now.monotonic);
        let command = match (authorise_change(&self.future, credential, &change, now.wall), change)
        {
            (Err(refusal), _) => Command::Refuse(refusal.into()),
            (Ok(()), Change::Depart(departure)) => {
                return self
                    .steward
                    .depart(AskedDeparture { origin, deed, departure }, now.monotonic);
            }
            (Ok(()), change) => command_for(change, &self.future, &mut self.planner),
        };
        if !self.awaits_a_worker(&command, now) {
            self.propose(Some((origin, deed)), command, now);
        }
    }

    /// Whether the command lacks a node, and a worker is about to take its first lease. It is then
    /// dropped, and its server asks again.
    fn awaits_a_worker(&self, command: &Command, now: Now) -> bool {
        let members = &self.future.members;
        let lacks_a_node = match command {
            Command::Refuse(Refusal::Placement(refusal)) => refusal.is_for_now(),
            Command::Volume(VolumeCommand::Create(_)) => {
                !members.iter().any(Member::takes_instances)
            }
            _ => false,
        };
        let is_due = |member: &Member| {
            now.monotonic < self.opened + START_TIME
                || (member.joined_at..member.joined_at + START_TIME).contains(&now.wall)
        };
        lacks_a_node && members.iter().any(|it| it.roles.worker && it.is_starting() && is_due(it))
    }

    /// Takes the next step for the membership. Returns true if this leader is to be removed, and
    /// must hand over first.
    fn tend_members(
        &mut self,
        consensus: &Consensus<State>,
        time: ClusterTime,
        now: Now,
        out: &mut Outbox,
    ) -> bool {
        if consensus.is_changing_voters() {
            return false;
        }
        match self.steward.next(&self.future, consensus, time, now.monotonic) {
            Some(StewardStep::SetRole(node, role)) => {
                if role == RaftRole::Learner {
                    out.mark(Mark::VoterDemoted);
                }
                self.decide(Command::Membership(MembershipCommand::SetRaftRole(node, role)), now);
            }
            Some(StewardStep::Answer(request, command)) => {
                _ = self.propose(Some((request.origin, request.deed)), *command, now)
            }
            Some(StewardStep::HandOver) => {
                out.mark(Mark::HandedOverToBeRemoved);
                return true;
            }
            None => {}
        }
        false
    }

    fn end_maintenances(&mut self, time: ClusterTime, now: Now, out: &mut Outbox) {
        while let Some((_, end)) =
            membership::next_maintenance_end(&self.future).filter(|(at, _)| *at <= time)
        {
            out.mark(Mark::MaintenanceRanOut);
            self.decide(Command::Membership(end), now);
        }
    }

    fn renewal(&mut self, via: NodeId, node: NodeId, renewal: Renewal, now: Now, out: &mut Outbox) {
        if self.future.is_removed(node) {
            return;
        }
        self.steward.hear(node, renewal.load, now.monotonic);
        if !self.leases.hear(node, renewal.lease, now.monotonic) {
            return out.mark(Mark::RenewalOfEndedLease);
        }
        self.rounds.renewal(via, node, renewal);
        let lease = self.future.members.get(node).and_then(|member| member.lease);
        if lease.is_some_and(|lease| lease.is_unsettled() && lease.terms == renewal.terms) {
            out.mark(Mark::LeaseLowered);
            let lower = LeaseCommand::Lower { node, lease: renewal.lease, terms: renewal.terms };
            self.propose(None, Command::Lease(lower), now);
        }
    }

    fn expire_leases(&mut self, now: Now, out: &mut Outbox) {
        while let Some(expiry) = self.leases.pop_expired(&self.future, self.term, now.monotonic) {
            if let LeaseCommand::Expire { node, .. } = expiry
                && let Some(member) = self.future.members.get(node)
            {
                out.event(LogEvent::ExpiryProposed(member.name.clone()));
            }
            self.decide(Command::Lease(expiry), now);
        }
    }

    fn fence_lost_nodes(&mut self, applied: &State, now: Now, out: &mut Outbox) {
        if self.fencer.wants_proof(&self.future, now.monotonic) {
            self.decide(Command::Tick, now);
        }
        while let Some(hung) = self.fencer.poll(&self.future, applied.version(), now.monotonic, out)
        {
            self.power_fenced(
                hung,
                Err(format!("its fence agent gave no answer in {FENCE_TIMEOUT:?}")),
                now,
            );
        }
    }

    fn sweep_holds(&mut self, time: ClusterTime, now: Now, out: &mut Outbox) {
        while let Some((_, expiry)) =
            next_expiry(&self.future.reservations).filter(|(at, _)| *at <= time)
        {
            out.mark(match expiry {
                ReservationCommand::Expire(Hold::Start(_), _) => Mark::StartHoldExpired,
                _ => Mark::ReservationExpired,
            });
            self.decide(Command::Reservation(expiry), now);
        }
    }

    fn expire_workloads(&mut self, time: ClusterTime, now: Now, out: &mut Outbox) {
        while let Some((_, expiry)) =
            next_workload_expiry(&self.future.workloads).filter(|(at, _)| *at <= time)
        {
            out.mark(Mark::WorkloadExpired);
            self.decide(Command::Workload(expiry), now);
        }
    }

    /// Tries a queued group, but only once every slot that waits has been offered room: instances
    /// that lost their node come first.
    fn admit_queued(&mut self, time: ClusterTime, now: Now, out: &mut Outbox) {
        if !self.steps.is_placing()
            && let Some(admission) = self.queue.next(&self.future, &mut self.planner, time)
        {
            out.mark(Mark::AdmittedFromQueue);
            self.decide(Command::Queue(admission), now);
        }
    }

    fn step_slots(&mut self, time: ClusterTime, now: Now) {
        while self.proposals.len() < MAX_BATCH {
            let endangered = || {
                let placements = self
                    .leases
                    .failing(now.monotonic, SAME_FAILURE)
                    .flat_map(|node| self.future.instances.placements_on(node));
                let moving = placements
                    .filter(|(_, placement)| placement.is_leased() || placement.is_reserved());
                moving
                    .filter_map(|(key, _)| self.future.workloads.get(key.workload))
                    .map(|workload| workload.spec().priority)
                    .max()
            };
            let commands = self.steps.next(&self.future, &mut self.planner, time, endangered);
            if commands.is_empty() {
                break;
            }
            for command in commands {
                self.decide(Command::Instance(command), now);
            }
        }
    }

    fn next_cluster_deadline(&self) -> Option<ClusterTime> {
        earliest([
            next_expiry(&self.future.reservations).map(|(at, _)| at),
            next_workload_expiry(&self.future.workloads).map(|(at, _)| at),
            membership::next_maintenance_end(&self.future).map(|(at, _)| at),
            self.future.routing.next_withdrawal_end(),
            self.future.volumes.due().next().map(|(at, _)| at),
            self.steps.next_deadline(),
        ])
    }

    fn tick_at(&self) -> Option<ClusterTime> {
        self.next_cluster_deadline().map(|_| self.future.time() + TICK_INTERVAL)
    }

    fn decide(&mut self, command: Command, now: Now) {
        assert!(
            self.propose(None, command, now),
            "a duty decides on the state that its command meets"
        );
    }

    /// Applies the command to the future, and queues its entry. Returns false if it is refused and
    /// no client waits for it, since that is not worth an entry.
    fn propose(
        &mut self,
        request: Option<(Origin, Option<Box<Deed>>)>,
        command: Command,
        now: Now,
    ) -> bool {
        let (origin, deed) = request.unzip();
        let changes_voters =
            matches!(command, Command::Membership(MembershipCommand::SetRaftRole(..)));
        let mut entry = Entry {
            time: self.clock.read(now.monotonic),
            wall: now.wall,
            origin,
            deed: deed.flatten(),
            command,
        };
        let encoded = self.encode_within_floor(&mut entry);
        let (head, mut changes) = (self.future.head, Changes::default());
        if command::apply(&mut self.future, self.term, &entry, &mut changes).is_err()
            && origin.is_none()
        {
            self.future.head = head;
            return false;
        }
        self.proposals.push(LogEntry { term: self.term, changes_voters, command: encoded });
        self.steps.notice(&changes);
        self.planner.notice(&changes);
        self.queue.notice(&changes);
        self.timetable.notice(&changes);
        self.steward.notice(&changes);
        self.certifier.notice(&changes);
        for &node in &changes.nodes {
            self.leases.refresh(node, &self.future, now.monotonic);
            self.fencer.refresh(node, &self.future, now.monotonic);
        }
        self.changes.append(changes);
        true
    }

    /// Every proposal passes this gate. One that the floor does not allow becomes its own refusal.
    fn encode_within_floor(&self, entry: &mut Entry) -> Bytes {
        entry.encode_at(self.floor).unwrap_or_else(|too_new| {
            let refusal = Refusal::from(too_new).stored_at(self.floor);
            entry.command = Command::Refuse(Refusal::Stored(refusal));
            entry.encode_at(self.floor).expect("every level can express this refusal")
        })
    }
}

/// When the next workload expires, and the command that the leader then proposes.
pub(crate) fn next_workload_expiry(
    workloads: &Workloads,
) -> Option<(ClusterTime, WorkloadCommand)> {
    workloads.next_expiry().map(|(at, id)| (at, WorkloadCommand::Expire(id)))
}
