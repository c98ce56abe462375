//! What happened in a run, in order. Checkers, failure reports and stories all read it.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use berth_core::model::{Epoch, FullName, LeaseId, Name};

use crate::rule::Violation;
use crate::scenario::{Command, node_name};

#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub records: Vec<TraceRecord>,
    /// When the cluster had formed. The times of steps count from here.
    pub origin: Duration,
    /// The hash covers every event, and the time and receiver of every input.
    pub hash: u64,
    /// How often each coverage mark was reached.
    pub marks: BTreeMap<&'static str, u64>,
    /// The client whose answer broke a rule, if one did.
    pub culprit: Option<usize>,
}

#[derive(Clone, Debug, Hash)]
pub struct TraceRecord {
    /// True time, which no machine's clock runs slower than.
    pub at: Duration,
    /// The index of the machine, in which 0 is `n1`.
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
    /// The keeper has its first deadline under this lease.
    LeaseKept(LeaseId),
    /// The keeper let the lease go, or died.
    LeaseLapsed(LeaseId),
    /// The cluster committed the lease's expiry.
    LeaseExpired(LeaseId),
    TreeStarted(TreeLabel),
    /// The tree was to be started, and could not be.
    TreeRefused(TreeLabel),
    /// A resource is up, and has passed a health check if it has one.
    TreeReady(TreeLabel),
    /// The tree's keeper has asked it to stop.
    TreeStopping(TreeLabel),
    TreeGone(TreeLabel, Ending),
    Promoted(TreeLabel),
    Demoted(TreeLabel),
    /// The machine was turned off on purpose, by this means.
    TurnedOff(&'static str),
    /// This directory of a volume was erased.
    Erased(String),
    /// What somebody did to a service, in words.
    ByHand(String),
    /// The machine added this leased address.
    AddressAdded(std::net::IpAddr),
    /// The machine lost its power, whatever the cause.
    PowerCut,
    /// The cluster committed an orchestration's verdict, which the string tells.
    Concluded(String),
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
        outcome: String,
    },
    Violated(Violation),
    /// The server's store has been given a record that no entry wrote.
    StateGarbled,
    StoreDamaged,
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
    /// `None` for a tree of a standby.
    pub slot: Option<u32>,
    pub epoch: Epoch,
    /// The resource that the tree is, or whose command it is.
    pub resource: Option<Name>,
    pub command: Option<Command>,
    /// The tree takes over what was started by hand.
    pub adopted: bool,
    /// Whether the tree is fenced, by the scenario's word and not the cluster's.
    pub fenced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
pub enum Ending {
    #[strum(to_string = "succeeded")]
    Succeeded,
    #[strum(to_string = "failed")]
    Failed,
    #[strum(to_string = "crashed")]
    Crashed,
    #[strum(to_string = "stopped")]
    Stopped,
    #[strum(to_string = "killed by its keeper")]
    Killed,
    #[strum(to_string = "killed with its lease")]
    Lapsed,
    #[strum(to_string = "killed with its keeper")]
    WithKeeper,
    #[strum(to_string = "killed by the next keeper")]
    ByNextKeeper,
    #[strum(to_string = "its container is gone")]
    WithContainer,
    #[strum(to_string = "handed back, still running")]
    LetGo,
    #[strum(to_string = "the power is off")]
    PowerCut,
}

impl TreeLabel {
    /// Whether the tree is one of an instance's resources, and not a standby's or a command.
    pub fn is_of_instance(&self) -> bool {
        self.slot.is_some() && self.command.is_none()
    }

    /// A short name, such as `db[0]`, `db[standby].engine` or `db[0].engine promote`.
    pub fn title(&self) -> String {
        let slot = self.slot.map_or("standby".to_owned(), |slot| slot.to_string());
        let resource = self.resource.as_ref().filter(|id| id.as_str() != "main");
        let resource = resource.map(|id| format!(".{id}")).unwrap_or_default();
        let command = self.command.map(|command| format!(" {command}")).unwrap_or_default();
        format!("{}[{slot}]{resource}{command}", self.workload.name)
    }
}

impl Happening {
    pub fn tree(&self) -> Option<&TreeLabel> {
        match self {
            Self::TreeStarted(tree)
            | Self::TreeRefused(tree)
            | Self::TreeReady(tree)
            | Self::TreeStopping(tree)
            | Self::TreeGone(tree, _)
            | Self::Promoted(tree)
            | Self::Demoted(tree) => Some(tree),
            _ => None,
        }
    }

    /// Health checks come and go all the time, and reports leave them out.
    pub fn is_routine(&self) -> bool {
        self.tree().is_some_and(|tree| tree.command == Some(Command::Check))
    }
}

impl Trace {
    /// One event as a line of text.
    pub fn line(&self, record: &TraceRecord) -> String {
        let seconds = record.at.as_secs_f64() - self.origin.as_secs_f64();
        let node = record.node.map(|node| node_name(node).to_string()).unwrap_or_default();
        format!("{seconds:9.3}s  {node:3} {}", record.what)
    }

    pub(crate) fn push(&mut self, record: TraceRecord) {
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
            Self::StoreDamaged => f.write_str("its store is damaged"),
            Self::StateGarbled => f.write_str("its state is garbled"),
            Self::KeeperStarted => f.write_str("a keeper starts"),
            Self::KeeperStopped(how) => write!(f, "the keeper {how}"),
            Self::Leads { term } => write!(f, "leads in term {term}"),
            Self::StoppedLeading => f.write_str("no longer leads"),
            Self::LeaseKept(lease) => write!(f, "holds lease {lease}"),
            Self::LeaseLapsed(lease) => write!(f, "lease {lease} lapses"),
            Self::LeaseExpired(lease) => write!(f, "the cluster expires lease {lease}"),
            Self::TreeStarted(tree) if tree.adopted => write!(f, "{tree} is taken over"),
            Self::TreeStarted(tree) => write!(f, "{tree} starts"),
            Self::TreeRefused(tree) => write!(f, "{tree} fails to start"),
            Self::TreeReady(tree) => write!(f, "{tree} is ready"),
            Self::TreeStopping(tree) => write!(f, "{tree} is asked to stop"),
            Self::Promoted(tree) => write!(f, "{tree} is promoted"),
            Self::Demoted(tree) => write!(f, "{tree} is demoted"),
            Self::TurnedOff(by) => write!(f, "the machine is turned off by {by}"),
            Self::AddressAdded(ip) => write!(f, "adds {ip}"),
            Self::Erased(path) => write!(f, "{path} is erased"),
            Self::Concluded(text) | Self::ByHand(text) => f.write_str(text),
            Self::PowerCut => f.write_str("the power is off"),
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
        write!(f, "{} epoch {}", self.title(), self.epoch)
    }
}
