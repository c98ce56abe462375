//! The checkers. They judge from the simulated world and from the records of the state, and call
//! none of the core's logic.

mod availability;
mod backfill;
mod belongings;
mod claims;
mod convergence;
mod copies;
mod deadlines;
mod expectation;
mod expiry;
mod family;
mod history;
mod holds;
mod ledger;
mod members;
mod model;
mod order;
mod placement;
mod progress;
mod records;
mod replicas;
mod restraint;
mod room;
mod routes;
mod schedules;
mod secrets;
mod stalls;
mod stonith;

use berth_core::membership::NodeId;
use berth_core::monitor::{Ending, Epoch, Placement};
use berth_core::state::State;
use serde::{Deserialize, Serialize};

pub(crate) use backfill::no_plan_is_open;
pub(crate) use convergence::{
    converged, formed, no_storage_leaked, nothing_leaked, tended, voters,
};
pub(crate) use expectation::expectation;
pub(crate) use history::linearizable;
pub(crate) use ledger::previews_fit;
pub(crate) use model::Rollbacks;
pub(crate) use progress::needs_tending;

use crate::trace::Record;
use crate::world::World;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumIter,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Rule {
    OneCopy,
    Grants,
    Leases,
    Expiry,
    Epochs,
    Ledger,
    Capacity,
    Constraints,
    AntiAffinity,
    Writers,
    Addresses,
    Erasure,
    Names,
    Quotas,
    Replicas,
    Durability,
    History,
    Holds,
    Deadlines,
    Order,
    Family,
    Restraint,
    Availability,
    Schedules,
    Stonith,
    Members,
    Secrets,
    Backfill,
    Claims,
    Withdrawal,
    Liveness,
    Leaks,
    Quiet,
    Expectation,
    Sanity,
    Panic,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, thiserror::Error)]
#[error("{rule}: {detail}")]
pub struct Violation {
    pub rule: Rule,
    pub detail: String,
}

/// The error says what is wrong.
pub(crate) type Verdict = Result<(), String>;

/// A rule that holds at every instant.
pub(crate) trait Checker: Send {
    fn happened(&mut self, _world: &World, _record: &Record) -> Verdict {
        Ok(())
    }

    /// One server's state has changed, or it has just started.
    fn applied(&mut self, _world: &World, _server: usize, _state: &State) -> Verdict {
        Ok(())
    }

    /// Five times a second.
    fn looked(&mut self, _world: &World) -> Verdict {
        Ok(())
    }

    /// `World::committed` has moved on, by one entry or more.
    fn committed(&mut self, _world: &World, _before: &State) -> Verdict {
        Ok(())
    }
}

pub(crate) fn checkers() -> Vec<(Rule, Box<dyn Checker>)> {
    vec![
        (Rule::OneCopy, Box::new(copies::OneCopy)),
        (Rule::Grants, Box::new(copies::Grants)),
        (Rule::Leases, Box::new(copies::Leases)),
        (Rule::Expiry, Box::<expiry::Expiry>::default()),
        (Rule::Epochs, Box::<copies::Epochs>::default()),
        (Rule::Quiet, Box::new(copies::Quiet)),
        (Rule::Ledger, Box::new(ledger::Ledger)),
        (Rule::Capacity, Box::new(ledger::Capacity)),
        (Rule::Holds, Box::<holds::Holds>::default()),
        (Rule::Ledger, Box::new(records::Books)),
        (Rule::Constraints, Box::new(placement::Constraints)),
        (Rule::AntiAffinity, Box::new(placement::AntiAffinity)),
        (Rule::Writers, Box::new(placement::Writers)),
        (Rule::Addresses, Box::new(belongings::Addresses)),
        (Rule::Erasure, Box::new(belongings::Erasure)),
        (Rule::Names, Box::new(records::Names)),
        (Rule::Quotas, Box::new(records::Quotas)),
        (Rule::History, Box::new(records::Journal)),
        (Rule::Replicas, Box::<replicas::Agreement>::default()),
        (Rule::Durability, Box::new(replicas::Durability)),
        (Rule::Liveness, Box::<stalls::Stalls>::default()),
        (Rule::Liveness, Box::<stalls::Standstills>::default()),
        (Rule::Deadlines, Box::<deadlines::Deadlines>::default()),
        (Rule::Order, Box::<order::Order>::default()),
        (Rule::Family, Box::<family::Family>::default()),
        (Rule::Restraint, Box::<restraint::Restraint>::default()),
        (Rule::Availability, Box::<availability::Availability>::default()),
        (Rule::Schedules, Box::<schedules::Schedules>::default()),
        (Rule::Stonith, Box::<stonith::Stonith>::default()),
        (Rule::Members, Box::<members::Members>::default()),
        (Rule::Secrets, Box::new(secrets::Secrets)),
        (Rule::Claims, Box::new(claims::Claims)),
        (Rule::Withdrawal, Box::<routes::Withdrawal>::default()),
        (Rule::Backfill, Box::<backfill::Backfill>::default()),
    ]
}

impl Rule {
    pub fn promise(self) -> &'static str {
        match self {
            Self::OneCopy => "A fenced instance never runs beside another copy of its slot.",
            Self::Grants => "A process runs only while a committed grant covers it.",
            Self::Leases => "The cluster ends a lease only after its keeper's deadline.",
            Self::Expiry => "While the servers are well, a dead worker's lease expires on time.",
            Self::Epochs => "Epochs only grow, and each names one placement.",
            Self::Ledger => "The ledger equals a recount.",
            Self::Capacity => "No node is promised or runs more than it has.",
            Self::Constraints => {
                "An instance runs only where its spec allows, and a drain is honoured."
            }
            Self::AntiAffinity => "Instances that must stay apart never share a node.",
            Self::Writers => "A single-writer volume has one writer at a time.",
            Self::Addresses => "An address is on one machine, for one instance, at a time.",
            Self::Erasure => "Data is erased only when no volume names it and nothing uses it.",
            Self::Names => "A name has one owner.",
            Self::Quotas => "A namespace never grows past its quota.",
            Self::Replicas => "Servers have equal states at equal indexes.",
            Self::Durability => "An entry is applied only once a majority has it on disk.",
            Self::History => "What clients see is linearizable, and no hold expires early.",
            Self::Holds => "Without faults, cluster time keeps up and holds end within a second.",
            Self::Deadlines => "Every orchestration ends by its deadline.",
            Self::Order => "An instance's resources start in order, and stop in reverse.",
            Self::Family => "Parents start before their children, and stop after them.",
            Self::Restraint => "What is frozen or stopped starts only when it is told to.",
            Self::Availability => "A rollout or a restart keeps its minimum available.",
            Self::Schedules => "No run is made twice.",
            Self::Stonith => "A workload with `stonith` is taken only from a machine that is off.",
            Self::Members => "Names, ids and slices are unique, and no failure costs a voter.",
            Self::Secrets => "Every secret stays readable, and an instance gets its own.",
            Self::Backfill => "A plan only moves forward, and adopts what was found, once.",
            Self::Claims => {
                "Each hostname, host port and IP lease has one owner, which asks for it."
            }
            Self::Withdrawal => "Every proxy withdraws an instance before it is stopped.",
            Self::Liveness => "The cluster converges once a majority is healthy.",
            Self::Leaks => "Nothing is left once everything is deleted.",
            Self::Quiet => "Faults shorter than the lease allows stop nothing.",
            Self::Expectation => "The scenario's expectations hold.",
            Self::Sanity => "A node can read its disk and its peers' messages, and never spins.",
            Self::Panic => "Nothing panics.",
        }
    }
}

pub(crate) fn new_endings<'a>(
    before: &State,
    after: &'a State,
) -> impl Iterator<Item = &'a Ending> + use<'a> {
    let last = before.endings().next_back().map(|ending| ending.orchestration.id);
    after.endings().rev().take_while(move |ending| Some(ending.orchestration.id) != last)
}

fn placement_of(world: &World, epoch: Epoch) -> Option<&Placement> {
    world.committed.instances().find_map(|(_, instance)| instance.placement(epoch))
}

/// Whether the node has had one live lease through all the entries since `before`.
fn keeps_lease(world: &World, before: &State, node: NodeId) -> bool {
    let lease =
        |state: &State| state.member(node)?.lease.filter(|lease| lease.expired_at.is_none());
    lease(before).zip(lease(&world.committed)).is_some_and(|(old, new)| old.id == new.id)
}

/// Fails with the formatted text unless the condition holds.
macro_rules! require {
    ($holds:expr, $($detail:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($detail)+));
        }
    };
}
use require;
