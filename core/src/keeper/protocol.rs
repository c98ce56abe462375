//! What a node and its keeper say to each other, in order, over one local connection. When a new
//! connection comes, the keeper reads nothing more from the old one.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::format::Format;
use crate::lease::LeaseId;
use crate::monitor::Epoch;
use crate::name::FullName;
use crate::state::Version;
use crate::time::Instant;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    Hold(HeldLease),
    /// The cluster has ended this lease.
    Lapse(LeaseId),
    Start {
        lease: LeaseId,
        launch: Launch,
    },
    /// Ask the instance to stop, and kill it after `grace`.
    Stop {
        epoch: Epoch,
        grace: Duration,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Notice {
    /// The first notice on every connection.
    Attached {
        born: Instant,
        lease: Option<HeldLease>,
        trees: Vec<TreeStatus>,
    },
    Holding(HeldLease),
    /// This lease and all before it are over, and their fenced trees have been sent SIGKILL.
    Lapsed(LeaseId),
    Started {
        epoch: Epoch,
        pid: u32,
    },
    /// Nothing of the tree is left. Every `Order::Start` ends with one of these.
    Exited {
        epoch: Epoch,
        exit: Exit,
    },
}

impl Format for Order {
    const NAME: &'static str = "order to the keeper";
    const VERSION: u8 = 1;
}

impl Format for Notice {
    const NAME: &'static str = "notice from the keeper";
    const VERSION: u8 = 1;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldLease {
    pub id: LeaseId,
    /// Newer terms replace the deadline, even by an earlier one.
    pub terms: Version,
    pub deadline: Option<Instant>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    pub epoch: Epoch,
    pub workload: FullName,
    pub slot: u32,
    pub fenced: bool,
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TreeStatus {
    pub epoch: Epoch,
    pub fenced: bool,
    /// `None` while it is starting.
    pub pid: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    NotStarted(String),
    /// Its lease ended or its keeper died.
    Fenced,
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Signal(signal) => write!(f, "was killed by signal {signal}"),
            Self::NotStarted(cause) => write!(f, "could not start: {cause}"),
            Self::Fenced => f.write_str("was stopped with its node's lease"),
        }
    }
}
