//! The keeper: a process apart from the node, which starts every workload and kills the fenced
//! ones when the lease's deadline passes, whatever has become of the node.

mod protocol;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

pub use protocol::{Exit, HeldLease, Launch, Notice, Order, TreeStatus};

use crate::lease::LeaseId;
use crate::monitor::Epoch;
use crate::time::{Instant, earliest};

/// How long after the deadline the keeper kills itself, should it be frozen. Part of every grant's
/// kill margin.
pub const SELF_KILL_DELAY: Duration = Duration::from_millis(100);
/// How long a keeper with no node and nothing to keep stays, unless its lease has a later deadline.
pub const LINGER: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub enum Input {
    Timer,
    /// A node has connected, in place of any earlier one.
    Attached,
    Detached,
    Order(Order),
    Spawned {
        epoch: Epoch,
        pid: u32,
    },
    /// The whole tree is gone, or could not be spawned.
    Exited {
        epoch: Epoch,
        exit: Exit,
    },
    /// Stop everything, then quit.
    Shutdown {
        grace: Duration,
    },
}

/// To be carried out in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    Notify(Notice),
    Spawn(Launch),
    /// Ask the workload's own process to stop.
    Terminate(Epoch),
    /// SIGKILL the whole tree.
    Kill(Epoch),
    /// Set the timer that SIGKILLs the keeper, and with it every tree.
    SelfKillAt(Option<Instant>),
    Quit,
}

pub struct Keeper {
    born: Instant,
    lease: Option<HeldLease>,
    /// No lease up to this one is ever held again.
    lapsed: LeaseId,
    trees: BTreeMap<Epoch, Tree>,
    self_kill_at: Option<Instant>,
    detached_since: Option<Instant>,
    shutting_down: bool,
}

struct Tree {
    fenced: bool,
    pid: Option<u32>,
    fate: Fate,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Runs,
    KillAt(Instant),
    Killed { by_lapse: bool },
}

impl Keeper {
    /// `born` must be after the node's previous keeper died.
    pub fn new(born: Instant) -> Self {
        Self {
            born,
            lease: None,
            lapsed: LeaseId(0),
            trees: BTreeMap::new(),
            self_kill_at: None,
            detached_since: Some(born),
            shutting_down: false,
        }
    }

    pub fn handle(&mut self, now: Instant, input: Input, effects: &mut Vec<Effect>) {
        self.enforce(now, effects);
        match input {
            Input::Timer => {}
            Input::Attached => self.attach(effects),
            Input::Detached => self.detached_since = Some(now),
            Input::Order(order) => self.obey(order, now, effects),
            Input::Spawned { epoch, pid } => {
                if let Some(tree) = self.trees.get_mut(&epoch) {
                    tree.pid = Some(pid);
                    self.notify(Notice::Started { epoch, pid }, effects);
                }
            }
            Input::Exited { epoch, exit } => {
                if let Some(tree) = self.trees.remove(&epoch) {
                    let fenced = tree.fate == Fate::Killed { by_lapse: true };
                    let exit = if fenced { Exit::Fenced } else { exit };
                    self.notify(Notice::Exited { epoch, exit }, effects);
                }
            }
            Input::Shutdown { grace } => {
                self.shutting_down = true;
                for (&epoch, tree) in &mut self.trees {
                    tree.stop(epoch, now + grace, effects);
                }
            }
        }
        self.enforce(now, effects);
        self.arm(effects);
        if self.quit_at().is_some_and(|at| at <= now) {
            effects.push(Effect::Quit);
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let kills = self.trees.values().map(|tree| match tree.fate {
            Fate::KillAt(at) => Some(at),
            Fate::Runs | Fate::Killed { .. } => None,
        });
        earliest(kills.chain([self.lease_deadline(), self.quit_at()]))
    }

    fn obey(&mut self, order: Order, now: Instant, effects: &mut Vec<Effect>) {
        match order {
            Order::Hold(offered) => self.hold(offered, effects),
            Order::Lapse(lease) => self.lapse(lease, effects),
            Order::Start { launch, .. } if self.trees.contains_key(&launch.epoch) => {}
            Order::Start { lease, launch } => {
                let epoch = launch.epoch;
                if self.shutting_down || self.lease.is_none_or(|held| held.id != lease) {
                    return self.notify(Notice::Exited { epoch, exit: Exit::Fenced }, effects);
                }
                self.trees
                    .insert(epoch, Tree { fenced: launch.fenced, pid: None, fate: Fate::Runs });
                // Armed first: the keeper could freeze between the two effects.
                self.arm(effects);
                effects.push(Effect::Spawn(launch));
            }
            Order::Stop { epoch, grace } => {
                if let Some(tree) = self.trees.get_mut(&epoch) {
                    tree.stop(epoch, now + grace, effects);
                }
            }
        }
    }

    fn hold(&mut self, offered: HeldLease, effects: &mut Vec<Effect>) {
        if let Some(held) = self.lease.filter(|held| held.id < offered.id) {
            self.lapse(held.id, effects);
        }
        if offered.id <= self.lapsed {
            return self.notify(Notice::Lapsed(self.lapsed), effects);
        }
        // Within the same terms, either both deadlines are unbounded or neither is.
        let rank = |lease: &HeldLease| (lease.id, lease.terms, lease.deadline);
        let held = self.lease.filter(|held| rank(held) > rank(&offered)).unwrap_or(offered);
        self.lease = Some(held);
        // The node will tell the leader of these terms, so the timer must already follow them.
        self.arm(effects);
        self.notify(Notice::Holding(held), effects);
    }

    fn enforce(&mut self, now: Instant, effects: &mut Vec<Effect>) {
        if let Some(held) = self.lease
            && held.deadline.is_some_and(|deadline| deadline <= now)
        {
            self.lapse(held.id, effects);
        }
        for (&epoch, tree) in &mut self.trees {
            if matches!(tree.fate, Fate::KillAt(at) if at <= now) {
                tree.fate = Fate::Killed { by_lapse: false };
                effects.push(Effect::Kill(epoch));
            }
        }
    }

    fn lapse(&mut self, lease: LeaseId, effects: &mut Vec<Effect>) {
        self.lapsed = self.lapsed.max(lease);
        if self.lease.take_if(|held| held.id <= lease).is_some() {
            for (&epoch, tree) in self.trees.iter_mut().filter(|(_, tree)| tree.needs_lease()) {
                tree.fate = Fate::Killed { by_lapse: true };
                effects.push(Effect::Kill(epoch));
            }
        }
        self.notify(Notice::Lapsed(self.lapsed), effects);
    }

    fn attach(&mut self, effects: &mut Vec<Effect>) {
        self.detached_since = None;
        let status = |(&epoch, tree): (&Epoch, &Tree)| TreeStatus {
            epoch,
            fenced: tree.fenced,
            pid: tree.pid,
        };
        let trees = self.trees.iter().map(status).collect();
        self.notify(Notice::Attached { born: self.born, lease: self.lease, trees }, effects);
    }

    fn arm(&mut self, effects: &mut Vec<Effect>) {
        let deadline = self.lease_deadline().filter(|_| self.trees.values().any(Tree::needs_lease));
        let at = deadline.map(|deadline| deadline + SELF_KILL_DELAY);
        if at != self.self_kill_at {
            self.self_kill_at = at;
            effects.push(Effect::SelfKillAt(at));
        }
    }

    fn notify(&self, notice: Notice, effects: &mut Vec<Effect>) {
        if self.detached_since.is_none() {
            effects.push(Effect::Notify(notice));
        }
    }

    fn lease_deadline(&self) -> Option<Instant> {
        self.lease?.deadline
    }

    fn quit_at(&self) -> Option<Instant> {
        match (self.trees.is_empty(), self.shutting_down) {
            (false, _) => None,
            (true, true) => Some(self.born),
            (true, false) => self.lease_deadline().max(Some(self.detached_since? + LINGER)),
        }
    }
}

impl Tree {
    fn needs_lease(&self) -> bool {
        self.fenced && !matches!(self.fate, Fate::Killed { .. })
    }

    fn stop(&mut self, epoch: Epoch, kill_at: Instant, effects: &mut Vec<Effect>) {
        match self.fate {
            Fate::Runs => {
                self.fate = Fate::KillAt(kill_at);
                effects.push(Effect::Terminate(epoch));
            }
            Fate::KillAt(at) => self.fate = Fate::KillAt(at.min(kill_at)),
            Fate::Killed { .. } => {}
        }
    }
}
