//! Connections between nodes, in a cluster that has `dials`. Each node has the real [`Dialler`] and
//! [`Gate`], and its messages pass only once a handshake has been made.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_core::edge::{Dialler, Gate, HANDSHAKE_TIMEOUT, Reception, Visitor};
use berth_core::model::{Directory, Instant, NodeId};
use berth_core::wire::Message;

use super::process::Pid;
use super::{Sighting, World, WorldMark};

/// A connection that has carried nothing for this long is closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// How many strangers may dial a crowded node just ahead of a real node.
const CROWD: usize = 200;

/// One node process's side of its connections.
pub(super) struct Peers {
    /// Each message has the true time at which it was sent.
    pub dialler: Dialler<(Message, Duration)>,
    gate: Gate,
    open: BTreeMap<NodeId, Connection>,
}

struct Connection {
    to: End,
    /// Since when it has been found to carry nothing.
    silent_since: Option<Duration>,
}

#[derive(Clone, Copy)]
struct End {
    machine: usize,
    id: NodeId,
    pid: Pid,
}

#[derive(Clone, Copy)]
struct Dial {
    from: End,
    to: End,
    given_up_at: Duration,
}

impl Peers {
    pub fn new(seed: u64, directory: &Directory) -> Self {
        let mut dialler = Dialler::new(seed);
        dialler.learn(directory);
        Self { dialler, gate: Gate::default(), open: BTreeMap::new() }
    }
}

impl World {
    pub(super) fn send(&mut self, from: usize, to: NodeId, message: Message) {
        if self.is_connected(from, to) {
            return self.transmit(from, to, message);
        }
        let (sent, now) = (self.now, self.clock_on(from));
        self.node_mut(from).peers.dialler.defer(to, (message, sent), now);
        self.dial(from, to);
    }

    pub(super) fn dial(&mut self, machine: usize, server: NodeId) {
        if self.is_connected(machine, server) {
            return;
        }
        let now = self.clock_on(machine);
        let made = self.node_mut(machine).peers.dialler.dial(server, now).is_some();
        self.sight(machine, &Sighting::WantedConnection { to: server, dialled: made });
        let to = self.machine_of(server).and_then(|it| self.end_on(it)).filter(|_| made);
        if let Some((from, to)) = self.end_on(machine).zip(to) {
            self.knock(Dial { from, to, given_up_at: self.now + HANDSHAKE_TIMEOUT }, false);
        }
    }

    /// It ends at once with either process, as if QUIC's reset were never late.
    fn is_connected(&mut self, from: usize, to: NodeId) -> bool {
        if !self.scenario.cluster.dials {
            return true;
        }
        let Some(far) = self.node_mut(from).peers.open.get(&to).map(|it| it.to) else {
            return false;
        };
        let (lives, carries, now) = (self.lives(far), self.carries(from, far.machine), self.now);
        let open = &mut self.node_mut(from).peers.open;
        let silent = &mut open.get_mut(&to).expect("it was just there").silent_since;
        *silent = silent.or(Some(now)).filter(|_| !carries);
        let is_open = lives && silent.is_none_or(|since| now < since + IDLE_TIMEOUT);
        if !is_open {
            open.remove(&to);
            if let Some(id) = self.machines[from].id.filter(|_| lives) {
                self.node_mut(far.machine).peers.open.remove(&id);
            }
        }
        is_open
    }

    fn knock(&mut self, dial: Dial, proven: bool) {
        self.cross(dial.from, dial.to, move |world| {
            let Dial { from, to, .. } = dial;
            if world.machines[to.machine].health.crowded && world.chance(70) {
                world.crowd(to);
            }
            let address = world.machines[from.machine].profile.address;
            let has_server_address =
                world.node_mut(to.machine).peers.dialler.is_server_address(address);
            let visitor = Visitor { proven, has_server_address };
            match world.receive(to.machine, Some(from.machine), visitor) {
                Reception::Admit => world.shake_hands(dial),
                Reception::AskForProof => {
                    world.cross(to, from, move |world| world.knock(dial, true))
                }
                Reception::Refuse => world.cross(to, from, move |world| {
                    if !world.is_connected(from.machine, to.id) {
                        let now = world.clock_on(from.machine);
                        world.node_mut(from.machine).peers.dialler.refused(to.id, now);
                        world.trace.mark(WorldMark::DialRefused);
                        world.sight(from.machine, &Sighting::DialRefused { by: to.id });
                    }
                }),
            }
        });
    }

    fn shake_hands(&mut self, Dial { from, to, given_up_at }: Dial) {
        let ends_at = self.now + self.latency(to, from) + self.latency(from, to);
        self.post(to.pid, ends_at.min(given_up_at), move |world| {
            world.end_handshake(to.machine);
            if world.now < given_up_at
                && world.lives(from)
                && world.carries(from.machine, to.machine)
            {
                world.open(from, to);
                world.open(to, from);
            }
        });
    }

    fn open(&mut self, near: End, far: End) {
        let now = self.clock_on(near.machine);
        let peers = &mut self.node_mut(near.machine).peers;
        peers.open.insert(far.id, Connection { to: far, silent_since: None });
        for (message, sent) in peers.dialler.connected(far.id, now) {
            self.trace.mark(WorldMark::MessageAwaitedConnection);
            self.sight(near.machine, &Sighting::MessageWaited(self.now - sent));
            self.transmit(near.machine, far.id, message);
        }
    }

    /// Workers that are not simulated dial the node until one is refused. Some addresses are forged,
    /// so they give no proof, and their handshakes last until they are given up.
    fn crowd(&mut self, at: End) {
        for _ in 0..CROWD {
            let forged = self.chance(25);
            let visitor = Visitor { proven: !forged, has_server_address: false };
            match self.receive(at.machine, None, visitor) {
                Reception::Admit => {
                    let lasts =
                        if forged { HANDSHAKE_TIMEOUT } else { self.up_to(HANDSHAKE_TIMEOUT) };
                    self.post(at.pid, self.now + lasts, move |world| {
                        world.end_handshake(at.machine)
                    });
                }
                Reception::AskForProof => {}
                Reception::Refuse => return,
            }
        }
    }

    fn receive(&mut self, machine: usize, from: Option<usize>, visitor: Visitor) -> Reception {
        let now = self.clock_on(machine);
        let reception = self.node_mut(machine).peers.gate.receive(visitor, now);
        self.sight(machine, &Sighting::Dialled { from, reception });
        reception
    }

    fn end_handshake(&mut self, machine: usize) {
        self.node_mut(machine).peers.gate.finished();
        self.sight(machine, &Sighting::HandshakeEnded);
    }

    /// One leg of a handshake. QUIC resends what a bad link loses, so only a cut stops it.
    fn cross(&mut self, from: End, to: End, arrive: impl FnOnce(&mut World) + Send + 'static) {
        if self.carries(from.machine, to.machine) {
            let due = self.now + self.latency(from, to);
            self.post(to.pid, due, arrive);
        }
    }

    fn latency(&mut self, from: End, to: End) -> Duration {
        let delay = self.faults.link(from.machine, to.machine, None, self.now).delay;
        delay + self.up_to(self.scenario.cluster.latency.0)
    }

    fn carries(&self, one: usize, other: usize) -> bool {
        let is_paused = |machine: usize| self.machines[machine].health.node_paused;
        self.faults.are_linked(one, other, self.now) && !is_paused(one) && !is_paused(other)
    }

    fn end_on(&self, machine: usize) -> Option<End> {
        let host = &self.machines[machine];
        Some(End { machine, id: host.id?, pid: host.node.as_ref()?.pid })
    }

    fn lives(&self, end: End) -> bool {
        self.end_on(end.machine).is_some_and(|now| now.pid == end.pid)
    }

    pub(super) fn clock_on(&self, machine: usize) -> Instant {
        self.machines[machine].clock.read(self.now)
    }
}
