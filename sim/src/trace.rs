//! What happened in a run, in order. Checkers, failure reports and stories all read it.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use berth_core::lease::LeaseId;
use berth_core::monitor::Epoch;
use berth_core::name::FullName;

use crate::Violation;
use crate::scenario::node_name;

#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub records: Vec<Record>,
    /// When the cluster had formed. The times of steps count from here.
    pub origin: Duration,
    /// Covers every record, and the time and receiver of every input.
    pub hash: u64,
    /// How often each coverage mark was reached.
    pub marks: BTreeMap<&'static str, u64>,
}

#[derive(Clone, Debug, Hash)]
pub struct Record {
    /// True time, which no machine's clock runs slower than.
    pub at: Duration,
    /// An index: 0 is `n1`.
    pub node: Option<usize>,
    pub what: Happening,
}

#[derive(Clone, Debug, Hash)]
pub enum Happening {
    Phase(Phase),
    /// An index into the scenario's steps.
    Step(usize),
    NodeStarted,
    NodeStopped,
    KeeperStarted,
    KeeperStopped(&'static str),
    Leads {
        term: u64,
    },
    StoppedLeading,
    /// The keeper's first deadline under this lease.
    LeaseHeld(LeaseId),
    /// The keeper let it go, or died.
    LeaseLapsed(LeaseId),
    /// The cluster committed its expiry.
    LeaseExpired(LeaseId),
    TreeStarted(TreeLabel),
    TreeGone(TreeLabel, &'static str),
    FaultBegan {
        id: usize,
        nodes: Vec<usize>,
        text: String,
    },
    FaultEnded {
        id: usize,
        text: String,
    },
    Called {
        client: usize,
        text: String,
    },
    Answered {
        client: usize,
        text: String,
        outcome: &'static str,
    },
    Violated(Violation),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Phase {
    #[default]
    Forming,
    Steps,
    MajorityHealed,
    AllHealed,
    Deleting,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TreeLabel {
    pub workload: FullName,
    pub slot: u32,
    pub epoch: Epoch,
    pub fenced: bool,
}

impl Trace {
    /// One record as a line of text.
    pub fn line(&self, record: &Record) -> String {
        let seconds = record.at.as_secs_f64() - self.origin.as_secs_f64();
        let node = record.node.map(|node| node_name(node).to_string()).unwrap_or_default();
        format!("{seconds:9.3}s  {node:3} {}", record.what)
    }

    pub(crate) fn push(&mut self, record: Record) {
        self.mix(&record);
        self.records.push(record);
    }

    pub(crate) fn mix(&mut self, value: &impl Hash) {
        let mut hasher = fnv::FnvHasher::with_key(self.hash);
        value.hash(&mut hasher);
        self.hash = hasher.finish();
    }

    pub(crate) fn mark(&mut self, mark: impl Into<&'static str>) {
        *self.marks.entry(mark.into()).or_default() += 1;
    }
}

impl fmt::Display for Happening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Phase(Phase::Forming) => f.write_str("the cluster is founded"),
            Self::Phase(Phase::Steps) => f.write_str("the cluster has formed"),
            Self::Phase(Phase::MajorityHealed) => f.write_str("a majority is healed"),
            Self::Phase(Phase::AllHealed) => f.write_str("every node is healed"),
            Self::Phase(Phase::Deleting) => f.write_str("everything is deleted"),
            Self::Step(index) => write!(f, "step {}", index + 1),
            Self::NodeStarted => f.write_str("the node starts"),
            Self::NodeStopped => f.write_str("the node dies"),
            Self::KeeperStarted => f.write_str("a keeper starts"),
            Self::KeeperStopped(how) => write!(f, "the keeper {how}"),
            Self::Leads { term } => write!(f, "leads in term {term}"),
            Self::StoppedLeading => f.write_str("no longer leads"),
            Self::LeaseHeld(lease) => write!(f, "holds lease {lease}"),
            Self::LeaseLapsed(lease) => write!(f, "lease {lease} lapses"),
            Self::LeaseExpired(lease) => write!(f, "the cluster expires lease {lease}"),
            Self::TreeStarted(tree) => write!(f, "{tree} starts"),
            Self::TreeGone(tree, how) => write!(f, "{tree} is gone: {how}"),
            Self::FaultBegan { nodes, text, .. } => {
                write!(f, "begins: {text}")?;
                let names: Vec<_> = nodes.iter().map(|&node| node_name(node).to_string()).collect();
                if names.is_empty() { Ok(()) } else { write!(f, ", on {}", names.join(" ")) }
            }
            Self::FaultEnded { text, .. } => write!(f, "ends: {text}"),
            Self::Called { client, text } => write!(f, "client {client} asks: {text}"),
            Self::Answered { client, text, outcome } => {
                write!(f, "client {client} gets {outcome}: {text}")
            }
            Self::Violated(violation) => write!(f, "VIOLATION of {violation}"),
        }
    }
}

impl fmt::Display for TreeLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}] epoch {}", self.workload.name, self.slot, self.epoch)
    }
}
