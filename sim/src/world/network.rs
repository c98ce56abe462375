//! Messages between nodes. A healthy link keeps the order of each lane and loses nothing.

use std::time::Duration;

use berth_core::Input;
use berth_core::format::Format;
use berth_core::model::{NodeId, Peer};
use berth_core::wire::{Lane, Message, MessageKind};

use super::{Costs, World, WorldMark};

/// The time that the cluster is given after the last fault, for elections.
pub(crate) const RECOVERY: Duration = Duration::from_secs(5);
/// A message that takes longer may outlive the process that it was sent to, and reach the next.
const STRAGGLER: Duration = Duration::from_millis(50);

pub(super) struct Network {
    /// When the last message that keeps its order arrives, by sender, receiver and lane.
    last_arrival: Vec<Vec<[Duration; 2]>>,
    /// When a chunk of a snapshot was last sent while nothing had committed since the last fault.
    awaited_chunk: Duration,
    /// When the last renewal that was much delayed arrives, by sender.
    late_renewal: Vec<Duration>,
}

impl Network {
    pub fn new(machines: usize) -> Self {
        Self {
            last_arrival: vec![vec![[Duration::ZERO; 2]; machines]; machines],
            awaited_chunk: Duration::ZERO,
            late_renewal: vec![Duration::ZERO; machines],
        }
    }
}

impl World {
    /// By when the cluster must work again, if it has had no fault since then. A majority may need a
    /// snapshot first, and one in small chunks takes the longer the larger the state is.
    pub(crate) fn recovered_by(&self, since: Duration) -> Duration {
        since.max(self.network.awaited_chunk) + RECOVERY
    }

    /// Whether the machine's node may yet be heard, in a renewal that it or a server sent long ago.
    pub(crate) fn has_renewal_on_the_way(&self, machine: usize) -> bool {
        let mut late = self.network.late_renewal.iter().enumerate();
        late.any(|(from, &due)| {
            self.now <= due && (from == machine || self.machines[from].roles.server)
        })
    }

    pub(super) fn transmit(&mut self, from: usize, to: NodeId, mut message: Message) {
        let Some(to) = self.machine_of(to) else {
            return;
        };
        let link = self.faults.link(from, to, Some(message.kind()), self.now);
        if self.chance(link.loss_percent) || !self.believes(to, from) || !self.believes(from, to) {
            return;
        }
        // A node refuses a frame of a later level than its own.
        if message.floor().number() > self.machines[to].profile.release.level {
            return;
        }
        if self.scenario.cluster.encode {
            let bytes = message.encode_at(message.floor()).expect("the floor allows what is sent");
            message = Message::decode(&bytes).expect("a message decodes");
            let Costs { report_bytes, assignment_bytes, .. } = &mut self.costs;
            for (worker, most) in [(from, report_bytes), (to, assignment_bytes)] {
                if !self.machines[worker].roles.server {
                    *most = (bytes.len() as u64).max(*most);
                }
            }
        }
        let is_chunk = (message.kind(), message.lane()) == (MessageKind::Snapshot, Lane::Bulk);
        if is_chunk && self.faults.servers_calm_since > Some(self.committed_at) {
            self.network.awaited_chunk = self.now;
        }

        let due = self.now + self.up_to(self.scenario.cluster.latency.0) + link.delay;
        let last = &mut self.network.last_arrival[from][to][message.lane() as usize];
        // A delay that picks out some kinds of message does not delay the others.
        let mut due = due.max(*last);
        if !link.selective {
            *last = due;
        }
        if self.chance(link.duplicate_percent) {
            self.trace.mark(WorldMark::MessageDuplicated);
            let late = self.up_to(link.reorder.max(STRAGGLER));
            self.deliver(from, to, due + late, message.clone());
        }
        if !link.reorder.is_zero() {
            // Most messages are a little late, and a few very late.
            let most = if self.chance(10) { link.reorder } else { link.reorder / 20 };
            due += self.up_to(most);
        }
        self.deliver(from, to, due, message);
    }

    pub(super) fn expel(&mut self, from: usize, node: NodeId) {
        if let Some(to) = self.machine_of(node)
            && !self
                .chance(self.faults.link(from, to, Some(MessageKind::Raft), self.now).loss_percent)
        {
            let due = self.now + self.up_to(self.scenario.cluster.latency.0);
            self.tell_node(to, due, Input::Expelled { by: self.peer(from) });
        }
    }

    pub(super) fn peer(&self, index: usize) -> Peer {
        let machine = &self.machines[index];
        Peer { id: machine.id.expect("it runs"), is_server: machine.roles.server }
    }

    fn deliver(&mut self, from: usize, to: usize, due: Duration, message: Message) {
        if message.kind() == MessageKind::Renewal && due > self.now + STRAGGLER {
            self.network.late_renewal[from] = self.network.late_renewal[from].max(due);
        }
        let input = Input::Peer { from: self.peer(from), message };
        match due - self.now {
            delay if delay <= STRAGGLER => self.tell_node(to, due, input),
            delay => {
                // A message never reaches a new node on the same machine, since a dialler checks
                // who is at an address.
                let id = self.machines[to].id;
                self.after(delay, move |world| {
                    if world.machines[to].id == id {
                        world.tell_node(to, world.now, input)
                    }
                })
            }
        }
    }
}
