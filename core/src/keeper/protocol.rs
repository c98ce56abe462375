//! What a node and its keeper say to each other, in order, over one local connection. When a new
//! connection comes, the keeper reads nothing more from the old one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::format::Format;
use crate::model::spec::Driver;
use crate::model::{
    ByteCount, Epoch, Exit, Found, FullName, Instant, LeaseId, MilliCpu, Name, Part, Sealed,
    TreeId, Version,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// Keep this lease until its deadline. Each renewal comes as one of these.
    Keep(KeptLease),
    /// The cluster has ended this lease.
    Lapse(LeaseId),
    Start {
        lease: LeaseId,
        launch: Box<Launch>,
    },
    /// Ask the tree to stop, and kill it after `grace`.
    Stop {
        tree: TreeId,
        grace: Duration,
    },
    /// A standby resource is about to be promoted, and from now on dies with this lease.
    Fence {
        tree: TreeId,
        lease: LeaseId,
    },
    /// The resource has been demoted, and no longer dies with the lease.
    Unfence(TreeId),
    Limit {
        epoch: Epoch,
        limits: Limits,
    },
    /// The epoch is over and has no tree left, so its exits and what its trees shared can go.
    Forget(Epoch),
    /// Cease to supervise an adopted resource that is up, and leave it running.
    LetGo(TreeId),
    /// From now on the epoch's fenced trees outlive the lease, or die with it again.
    Anchor(Anchoring),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Anchoring {
    pub epoch: Epoch,
    pub anchored: bool,
    /// The serial of the orders that call for it.
    pub serial: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Notice {
    /// The first notice on every connection.
    Attached {
        born: Instant,
        lease: Option<KeptLease>,
        trees: Vec<TreeStatus>,
    },
    /// The answer to an `Order::Keep`: the lease that the keeper now has.
    Keeping(KeptLease),
    /// This lease and all before it are over, and their fenced trees have been sent SIGKILL.
    Lapsed(LeaseId),
    Started {
        tree: TreeId,
        pid: u32,
    },
    /// Nothing of the tree is left. Every `Order::Start` ends with one of these.
    Exited {
        tree: TreeId,
        exit: Exit,
    },
    /// The tree may still be up, and can be given another `Order::Stop`.
    StopFailed {
        tree: TreeId,
        reason: String,
    },
    /// The answer to an `Order::Anchor`, which has been carried out.
    Anchored(Anchoring),
}

impl Format for Order {
    const NAME: &'static str = "order to the keeper";
}

impl Format for Notice {
    const NAME: &'static str = "notice from the keeper";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptLease {
    pub id: LeaseId,
    /// The version of the lease's terms. Newer terms replace the deadline, even by an earlier one.
    pub terms: Version,
    pub deadline: Option<Instant>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    pub tree: TreeId,
    pub workload: FullName,
    pub slot: u32,
    /// The resource that the tree is, or whose command it is.
    pub resource: Option<Name>,
    pub fenced: bool,
    /// The tree is a standby resource, which an `Order::Fence` may later fence.
    pub promotable: bool,
    /// When a fenced address ends by itself. The keeper fills in the lease's deadline.
    pub until: Option<Instant>,
    /// What to run. For anything but a `Part::Resource`, this is a process.
    pub driver: Driver,
    /// For a resource, this is what to take over. For a command, it is the adopted container that
    /// the command runs in.
    pub found: Option<Found>,
    /// The command that says whether a script that is taken over is running, with its time-out.
    pub status: Option<(Vec<String>, Duration)>,
    pub env: BTreeMap<String, String>,
    /// More variables, sealed to the node.
    pub secrets: BTreeMap<String, Sealed>,
    pub user: Option<String>,
    pub working_dir: Option<String>,
    pub place: Enclosure,
    /// The directories to mount. For a volume resource, this is the volume's own directory.
    pub binds: Vec<Bind>,
    /// `forwards` is used only for a container or a sandbox, and `overlay` and `gpus` for a container.
    pub forwards: Vec<Forward>,
    pub overlay: Option<std::net::Ipv4Addr>,
    pub gpus: Vec<u32>,
    pub stop_signal: i32,
    pub stop_timeout: Duration,
    /// Whether files were written when the tree's epoch was prepared.
    pub has_files: bool,
    /// These limits are shared by every tree of the epoch.
    pub limits: Limits,
    /// Whether the output is kept. That of a health check is not, since it would drown the
    /// instance's.
    pub logged: bool,
    /// The tree is fenced, but for now outlives the lease.
    pub anchored: bool,
    /// The DNS names of a container's own workload.
    pub names: Vec<String>,
    /// The variables whose texts refer to secrets, and those secrets.
    pub quoting: BTreeSet<String>,
    pub quoted: BTreeMap<Name, Sealed>,
    pub confinement: Option<Confinement>,
}

/// What holds a tree that is a sandbox, or is in one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confinement {
    pub sandbox: crate::model::spec::Sandbox,
    /// The size of its working directory.
    pub disk: crate::model::ByteCount,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Enclosure {
    /// The tree runs in namespaces of its own.
    Apart,
    /// The tree runs in the machine's namespaces, where what it starts or mounts stays when it has
    /// ended.
    Machine,
    Container(TreeId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bind {
    /// This is empty for the directory of the instance's own files.
    pub root: String,
    /// A directory under `root`. It is made if it is missing, and must not lead out of `root`.
    pub subpath: Option<String>,
    pub path: String,
    pub read_only: bool,
}

/// A port of the node that leads into a container.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Forward {
    pub outside: u16,
    pub inside: u16,
    pub udp: bool,
    /// The node's address that it is on, which may be the unspecified one of a family. `None` means
    /// every address.
    pub on: Option<std::net::IpAddr>,
}

impl Forward {
    /// A health check comes to the usual loopback address, so a port on another one listens there too.
    pub fn also_on(self) -> Option<std::net::IpAddr> {
        let usual = std::net::Ipv4Addr::LOCALHOST.into();
        self.on.filter(|&ip| ip.is_ipv4() && ip.is_loopback() && ip != usual).map(|_| usual)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// The epoch's share of the CPU when there is not enough for all.
    pub cpu_weight: MilliCpu,
    pub cpu: Option<MilliCpu>,
    pub memory: Option<ByteCount>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TreeStatus {
    pub tree: TreeId,
    pub fenced: bool,
    /// This is `None` while the tree is starting.
    pub pid: Option<u32>,
    pub adopted: bool,
    pub stopping: bool,
    /// An exit is kept until its epoch is forgotten, so that a node that was down still learns it.
    pub exit: Option<Exit>,
    pub anchored: bool,
}

impl Launch {
    /// Whether the tree starts only under a lease, and dies with it.
    pub(crate) fn is_leased(&self) -> bool {
        self.fenced && !self.anchored
    }

    pub fn container(&self) -> Option<TreeId> {
        if let Enclosure::Container(container) = self.place { Some(container) } else { None }
    }

    /// Returns what the tree takes over, if it does that in place of starting anything.
    pub fn adopts(&self) -> Option<&Found> {
        self.found.as_ref().filter(|_| matches!(self.tree.part, Part::Resource(_)))
    }
}
