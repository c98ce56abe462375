//! What is done to the nodes, and the evidence that it bit.

use std::os::fd::OwnedFd;

use berth_tests::{Cluster, Direction, Disk, Filter, Pid, Signal};
use rand::Rng;
use rand::seq::IndexedRandom;
use rustix::process::{PidfdFlags, pidfd_open, pidfd_send_signal};

use super::footprint::{keeper_of, status_field};
use super::{NODES, Random};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Partition,
    OneWayPartition,
    Loss,
    KillNode,
    KillKeeper,
    KillBoth,
    StopNode,
    StopKeeper,
    FullDisk,
}

pub struct Fault {
    pub kind: Kind,
    pub node: &'static str,
    harm: Harm,
}

enum Harm {
    Filtered(Filter),
    NodeKilled {
        found_its_mark: bool,
    },
    KeeperKilled {
        found_its_mark: bool,
    },
    NodeStopped,
    /// There may have been none, while its node was down.
    KeeperStopped(Option<Keeper>),
    Filled(Disk, Complaints),
}

/// By a descriptor, because a keeper that is stopped kills itself and gives up its pid.
struct Keeper(Pid, OwnedFd);

/// How often a node's process has logged that its disk is full.
#[derive(Clone, Copy, Default, PartialEq)]
struct Complaints(Option<Pid>, usize);

impl Kind {
    pub const ALL: [Self; 9] = [
        Self::Partition,
        Self::OneWayPartition,
        Self::Loss,
        Self::KillNode,
        Self::KillKeeper,
        Self::KillBoth,
        Self::StopNode,
        Self::StopKeeper,
        Self::FullDisk,
    ];

    /// A node's own process can suffer only one of these at a time.
    pub fn takes_the_node(self) -> bool {
        matches!(self, Self::KillNode | Self::KillBoth | Self::StopNode)
    }

    pub fn ends_a_process(self) -> bool {
        matches!(self, Self::KillNode | Self::KillKeeper | Self::KillBoth | Self::StopKeeper)
    }
}

impl Fault {
    pub fn inflict(
        kind: Kind,
        node: &'static str,
        cluster: &mut Cluster,
        disk: &Disk,
        random: &mut Random,
    ) -> Self {
        let mut filter = |ways: &[Direction], percent| {
            let mut others = cluster.names();
            others.retain(|other| other != node);
            // With one link left whole, the two sides disagree on who is there.
            if random.random_ratio(1, 3) {
                others.remove(random.random_range(0..NODES.len() - 1));
            }
            let (way, percent) = (*ways.choose(random).unwrap(), random.random_range(percent));
            eprintln!("    {percent}% {way:?}, with {others:?}");
            Harm::Filtered(cluster.network().filter(node, &others, way, percent))
        };
        let harm = match kind {
            Kind::Partition => filter(&[Direction::Both], 100..=100),
            Kind::OneWayPartition => filter(&[Direction::In, Direction::Out], 100..=100),
            Kind::Loss => filter(&[Direction::Both], 10..=60),
            Kind::KillNode => Harm::NodeKilled { found_its_mark: kill_node(cluster, node) },
            Kind::KillKeeper => Harm::KeeperKilled { found_its_mark: kill_keeper(cluster, node) },
            Kind::KillBoth => Harm::NodeKilled {
                found_its_mark: kill_node(cluster, node) & kill_keeper(cluster, node),
            },
            Kind::StopNode => {
                cluster.signal(node, Signal::STOP);
                Harm::NodeStopped
            }
            Kind::StopKeeper => {
                Harm::KeeperStopped(Keeper::of(cluster, node).filter(|it| it.signal(Signal::STOP)))
            }
            Kind::FullDisk => {
                disk.fill();
                Harm::Filled(disk.clone(), Complaints::of(cluster, node))
            }
        };
        Self { kind, node, harm }
    }

    /// Returns whether it bit: packets were dropped, the process did die or stand still, or the
    /// node met its full disk.
    pub fn heal(self, cluster: &mut Cluster) -> bool {
        match self.harm {
            Harm::Filtered(filter) => cluster.network().lift(filter) > 0,
            Harm::NodeKilled { found_its_mark } => {
                cluster.start(self.node);
                found_its_mark
            }
            Harm::KeeperKilled { found_its_mark } => found_its_mark,
            Harm::NodeStopped => {
                let stood_still = is_stopped(cluster.process(self.node).unwrap().pid());
                cluster.signal(self.node, Signal::CONT);
                stood_still
            }
            Harm::KeeperStopped(keeper) => keeper.is_some_and(|keeper| {
                let stood_still = is_stopped(keeper.0);
                let has_died = !keeper.signal(Signal::CONT);
                stood_still || has_died
            }),
            Harm::Filled(disk, Complaints(pid, before)) => {
                disk.make_room();
                let Complaints(now, count) = Complaints::of(cluster, self.node);
                count > if now == pid { before } else { 0 }
            }
        }
    }
}

impl Keeper {
    fn of(cluster: &Cluster, node: &str) -> Option<Self> {
        let pid = keeper_of(cluster, node)?;
        let keeper = Self(pid, pidfd_open(pid, PidfdFlags::empty()).ok()?);
        // The pid had not passed to a stranger if it is still the keeper's.
        (keeper_of(cluster, node) == Some(pid)).then_some(keeper)
    }

    /// Returns whether it was still there.
    fn signal(&self, signal: Signal) -> bool {
        pidfd_send_signal(&self.1, signal).is_ok()
    }
}

impl Complaints {
    fn of(cluster: &mut Cluster, node: &str) -> Self {
        let Some(process) = cluster.process(node) else { return Self::default() };
        Self(Some(process.pid()), process.output().stderr.matches("No space left").count())
    }
}

fn kill_node(cluster: &mut Cluster, node: &str) -> bool {
    cluster.stop(node, Signal::KILL).code.is_none()
}

fn kill_keeper(cluster: &Cluster, node: &str) -> bool {
    Keeper::of(cluster, node).is_some_and(|keeper| keeper.signal(Signal::KILL))
}

fn is_stopped(pid: Pid) -> bool {
    status_field(pid, "State").is_some_and(|state| state == "T")
}
