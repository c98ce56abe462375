//! The cases in which a checker lets something pass that it would otherwise fail. A sweep counts the
//! runs that need each, so that one which hides too much shows.

use std::cell::Cell;

use strum::IntoEnumIterator;

#[derive(Clone, Copy, Debug, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Excuse {
    /// A change that was refused as too new has been made after all, by an attempt that a stalled server kept
    /// until the floor was raised. The history is not judged.
    ChangeOutlivedFloor,
    /// A tree has no grant, since an operator has had it handed back and its node has yet to hear.
    CopyHandedBack,
    /// A directory is left of a volume that only the lost part of a revived cluster's log had.
    DataOfEarlierIncarnation,
    /// A container has no volume for its image's data, in a cluster that has been at level 1.
    DataOfLevelOne,
    /// A replica's data may be made anew on a node that was removed and has come back.
    DataOfReturnedReplica,
    /// A recovered cluster takes an instance for stopped, since its survivor had a deposed leader's entries,
    /// which may have ended a lease that the others went on to renew.
    EndedByDeposedLeader,
    /// The history takes any answer to the deletion of an image volume, which no client has made.
    HistoryOfImageVolume,
    /// A revision has had two images, in a cluster that has been at level 1.
    ImageOfLevelOne,
    /// The history takes the denial of a join whose token a new authority has ended.
    JoinTokenOfOldAuthority,
    /// An orchestration is not waited for, since its deadline is longer than the wait.
    LongDeadline,
    /// A hostname has no certificate in force, since the authority has refused or a clock has stepped.
    OrderAwaitsBackOff,
    /// An order is placed again, since the answer to one was lost, or went to a leader that was deposed.
    OrderUnheard,
    /// A restart, or the start of a job, succeeds before `healthy_after`, since another request has come.
    ProofCutShort,
    /// A queued group may be waiting for its namespace's quota.
    QueuedUnderQuota,
    /// A queued group updates a workload, or needs more than room.
    QueuedWithTies,
    /// The cause of a refusal lies in what the leader has heard, or in a census.
    RefusalNotJudged,
    /// A failed rollout does not go back, and says that the earlier spec is refused.
    RollbackRefused,
    /// A slot does not run, or runs an old spec, for this reason.
    SlotAwaitsCopyOnFaultyMachine,
    SlotAwaitsOtherOnFaultyMachine,
    SlotAwaitsOperator,
    SlotAwaitsParent,
    SlotAwaitsRoom,
    SlotAwaitsTurn,
    /// An orchestration stands still for this reason.
    StandstillForBackOff,
    StandstillForOperator,
    StandstillForProof,
    StandstillForRelative,
    StandstillForRival,
    StandstillForRoom,
    /// A restart is spent on a start that never happened, since its node died while it gave the order.
    StartLostWithNode,
    /// At level 1, a sync to a machine that has rejoined starts beside one to the node that it was.
    SyncOfLevelOne,
    /// A fenced instance runs beside an unfenced one that only the lost part of a revived cluster's log had, on a
    /// worker that has yet to rejoin.
    UnfencedOfEarlierIncarnation,
    /// A run of a sync or a task has outlived its keeper on a weakly fenced machine.
    WeaklyFencedErrand,
}

/// The excuses that one run has needed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Excuses(Cell<u64>);

impl Excuses {
    /// Notes the excuse if it applies, and returns whether it does. Ask only once the check has
    /// failed.
    pub fn grant(&self, excuse: Excuse, applies: bool) -> bool {
        self.0.set(self.0.get() | u64::from(applies) << excuse as u32);
        applies
    }

    /// Every excuse, and whether it was needed.
    pub fn all(&self) -> impl Iterator<Item = (&'static str, bool)> {
        Excuse::iter().map(|excuse| (excuse.into(), self.0.get() >> excuse as u32 & 1 == 1))
    }
}
