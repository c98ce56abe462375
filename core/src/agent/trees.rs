//! The agent's copy of what its keeper runs.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::keeper::{Anchoring, Launch, Order, TreeStatus};
use crate::model::{Epoch, Exit, Instant, LeaseId, Part, TreeId, backoff, cut};
use crate::wire::Outbox;

const FIRST_STOP_RETRY: Duration = Duration::from_secs(5);
const LAST_STOP_RETRY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Trees {
    live: BTreeMap<TreeId, KnownTree>,
    /// How trees have ended, until a runner takes each exit.
    exits: BTreeMap<TreeId, Exit>,
}

#[derive(Default)]
pub(super) struct KnownTree {
    /// The tree dies with the lease. An anchored one does not.
    pub fenced: bool,
    pub anchored: bool,
    pub pid: Option<u32>,
    pub adopted: bool,
    pub since: Instant,
    pub stopping: bool,
    pub stop_failure: Option<String>,
    /// Why the agent stopped the tree, which says more than how it then exits.
    pub stop_cause: Option<Exit>,
    failed_stops: u32,
    next_stop: Instant,
}

impl Trees {
    /// Takes the list of a keeper that has just been attached. A tree that it does not know has
    /// died with an earlier keeper.
    pub fn attach(&mut self, statuses: Vec<TreeStatus>, now: Instant) {
        self.exits.extend(std::mem::take(&mut self.live).into_keys().map(|id| (id, Exit::Fenced)));
        for TreeStatus { tree: id, fenced, adopted, pid, stopping, exit, anchored } in statuses {
            match (exit, id.part) {
                (None, _) => {
                    self.exits.remove(&id);
                    self.live.insert(
                        id,
                        KnownTree {
                            fenced,
                            anchored,
                            adopted,
                            pid,
                            stopping,
                            since: now,
                            ..KnownTree::default()
                        },
                    );
                }
                (Some(exit), Part::Resource(_) | Part::Errand) => {
                    _ = self.exits.insert(id, cut_exit(exit))
                }
                // A short command runs many times, and this may be the end of an earlier run.
                (Some(_), _) => {}
            }
        }
    }

    pub fn started(&mut self, id: TreeId, pid: u32) {
        self.live.get_mut(&id).into_iter().for_each(|tree| tree.pid = Some(pid));
    }

    pub fn exited(&mut self, id: TreeId, exit: Exit) {
        if let Some(tree) = self.live.remove(&id) {
            self.exits.insert(id, tree.stop_cause.unwrap_or_else(|| cut_exit(exit)));
        }
    }

    pub fn stop_failed(&mut self, id: TreeId, reason: &str, now: Instant) {
        if let Some(tree) = self.live.get_mut(&id) {
            tree.next_stop = now + backoff(FIRST_STOP_RETRY, LAST_STOP_RETRY, tree.failed_stops);
            tree.failed_stops = tree.failed_stops.saturating_add(1);
            (tree.stopping, tree.stop_failure) = (false, Some(cut(reason)));
        }
    }

    pub fn anchored(&mut self, Anchoring { epoch, anchored, .. }: Anchoring) {
        let trees = self.live.range_mut(parts_of(epoch)).map(|(_, tree)| tree);
        for tree in trees.filter(|tree| tree.fenced || tree.anchored) {
            (tree.fenced, tree.anchored) = (!anchored, anchored);
        }
    }

    pub fn get(&self, id: TreeId) -> Option<&KnownTree> {
        self.live.get(&id)
    }

    pub fn get_mut(&mut self, id: TreeId) -> Option<&mut KnownTree> {
        self.live.get_mut(&id)
    }

    pub fn has_exit(&self, id: TreeId) -> bool {
        self.exits.contains_key(&id)
    }

    pub fn exit(&self, id: TreeId) -> Option<&Exit> {
        self.exits.get(&id)
    }

    pub fn take_exit(&mut self, id: TreeId) -> Option<Exit> {
        self.exits.remove(&id)
    }

    pub fn all(&self) -> impl Iterator<Item = (TreeId, &KnownTree)> {
        self.live.iter().map(|(&id, tree)| (id, tree))
    }

    pub fn of(&self, epoch: Epoch) -> impl Iterator<Item = (TreeId, &KnownTree)> {
        self.live.range(parts_of(epoch)).map(|(&id, tree)| (id, tree))
    }

    /// Whether this keeper has started anything of the epoch.
    pub fn knows(&self, epoch: Epoch) -> bool {
        self.of(epoch).next().is_some() || self.exits.range(parts_of(epoch)).next().is_some()
    }

    pub fn start(&mut self, launch: Launch, lease: LeaseId, now: Instant, out: &mut Outbox) {
        self.exits.remove(&launch.tree);
        self.live.insert(
            launch.tree,
            KnownTree {
                fenced: launch.is_leased(),
                anchored: launch.anchored,
                adopted: launch.adopts().is_some(),
                since: now,
                ..KnownTree::default()
            },
        );
        out.order(Order::Start { lease, launch: Box::new(launch) });
    }

    /// Orders a tree stopped. After a failed stop it waits instead, and returns when to ask again.
    pub fn stop(
        &mut self,
        id: TreeId,
        grace: Duration,
        now: Instant,
        out: &mut Outbox,
    ) -> Option<Instant> {
        let tree = self.live.get_mut(&id).filter(|tree| !tree.stopping)?;
        if now < tree.next_stop {
            return Some(tree.next_stop);
        }
        tree.stopping = true;
        out.order(Order::Stop { tree: id, grace });
        None
    }

    pub fn forget_failed_stops(&mut self, epoch: Epoch) {
        for (_, tree) in self.live.range_mut(parts_of(epoch)) {
            (tree.stop_failure, tree.failed_stops, tree.next_stop) = (None, 0, Instant::ZERO);
        }
    }

    pub fn forget(&mut self, epoch: Epoch, out: &mut Outbox) {
        self.exits.extract_if(parts_of(epoch), |_, _| true).for_each(drop);
        out.order(Order::Forget(epoch));
    }
}

fn parts_of(epoch: Epoch) -> std::ops::RangeInclusive<TreeId> {
    TreeId { epoch, part: Part::Resource(0) }..=TreeId { epoch, part: Part::Errand }
}

fn cut_exit(exit: Exit) -> Exit {
    match exit {
        Exit::NotStarted(reason) => Exit::NotStarted(cut(&reason)),
        Exit::Vanished(reason) => Exit::Vanished(cut(&reason)),
        other => other,
    }
}
