//! What an operator does to take a machine out of the cluster, or to bring a cluster back. A
//! departure has these steps, and a wipe comes first or third: remove the node, let it linger, turn
//! it off and wipe it, confirm that it is off, and perhaps join it as a new node.

use std::collections::BTreeSet;

use std::time::Duration;

use berth_core::consensus::{LogEntry, Machine as _};
use berth_core::model::{Directory, NodeId, RaftRole, Version};
use berth_core::rules::membership::Departure;
use berth_core::rules::revival::{Revival, RevivalError};
use berth_core::rules::{membership, snapshot};
use berth_core::state::{KeyHolder, State, Volume};
use berth_core::wire::Change;

use super::clients::{ADMIN_TOKEN, outcome};
use super::{Sighting, World, WorldMark, voters};
use crate::rule::Rule;
use crate::scenario::{MAX_NODES, Removal};

pub(crate) const OPERATOR: &str = "an operator";
const RETRY_INTERVAL: Duration = Duration::from_millis(700);

impl World {
    /// Takes a machine out of the cluster. This does nothing during another departure, or if the
    /// cluster could not outlive it.
    pub(super) fn depart(&mut self, machine: usize, removal: &Removal) -> Option<()> {
        let member = self
            .committed
            .members
            .get(self.machines[machine].id?)
            .filter(|_| self.departures == 0)?;
        let (id, name) = (member.id, member.name.clone());
        let voters = voters(&self.committed).len();
        let heirs = self
            .committed
            .members
            .servers()
            .filter(|it| it.id != id && it.mode == Default::default())
            .count();
        let survivable = if removal.wiped {
            voters >= 3
        } else {
            heirs > 0 || member.raft_role != Some(RaftRole::Voter)
        };
        (survivable || !member.roles.server).then_some(())?;
        self.departures += 1;
        let Removal { wiped, lingers, rejoins, .. } = *removal;
        if wiped {
            self.wipe(machine);
        }
        let departure = Departure { node: name, remove: true, force: true, off: false };
        self.insist(format!("remove {}", departure.node), departure, move |world| {
            world.trace.mark(WorldMark::NodeRemoved);
            world.after(lingers.0, move |world| {
                if !wiped {
                    world.wipe(machine);
                }
                world.confirm_off(machine, id, rejoins);
            });
        });
        Some(())
    }

    /// Destroys every other server, and revives the cluster on this machine: from `backup`, or with
    /// `None` from the machine's own store.
    pub(super) fn revive(&mut self, machine: usize, backup: Option<&State>) -> Option<()> {
        let (own, wall) = (self.machines[machine].id?, self.time_on(machine).wall);
        (!self.scenario.setup(machine).witness).then_some(())?;
        // An operator would have seen a join through, or called it off.
        self.machines.iter().all(|it| it.id.is_some() || !it.joining).then_some(())?;
        // Nor is a cluster recovered from a server that has yet to store its own join.
        let trial = Revival::recover(self.machines[machine].disk.stored(), own, ADMIN_TOKEN, wall);
        (backup.is_some() || !matches!(trial, Err(RevivalError::NotAMember))).then_some(())?;
        self.stop_node(machine);
        let doomed = |&other: &usize| other != machine || backup.is_some();
        let old: Vec<_> = (0..self.scenario.cluster.servers)
            .filter(doomed)
            .filter_map(|at| Some((at, self.machines[at].id?)))
            .collect();
        old.iter().for_each(|&(server, _)| self.wipe(server));
        let disk = &self.machines[machine].disk;
        let is_of_this_term = |(_, entry): &(&u64, &LogEntry)| entry.term == self.committed.term();
        let last = disk.stored().entries.last_key_value().filter(is_of_this_term);
        let kept = last.map_or(disk.commit_index(), |(&index, _)| index);
        let has_stale_entries =
            backup.is_none() && disk.stored().entries.range(kept + 1..).next().is_some();
        let kept = backup.map_or(Version(kept), State::version);
        let revival = match backup {
            Some(backup) => Revival::restore(
                &snapshot::encode(backup),
                &self.newcomer(machine),
                ADMIN_TOKEN,
                wall,
            ),
            None => {
                Revival::recover(&self.machines[machine].disk.read(None), own, ADMIN_TOKEN, wall)
            }
        };
        let mut revival =
            revival.map_err(|error| self.judge(Rule::Sanity, Err(error.to_string()))).ok()?;
        let root = self.root_key(&revival.state);
        let write = revival.finish(&mut self.cipher, KeyHolder::Recovery(&root));
        let write =
            write.map_err(|error| self.judge(Rule::Secrets, Err(error.to_string()))).ok()?;
        (self.machines[machine].disk, self.machines[machine].retired) = Default::default();
        self.machines[machine].disk.absorb(write);
        self.leader = (0, machine);
        // A worker that joined after what is left of the log has to join again.
        let workers = self.scenario.cluster.servers..self.machines.len();
        let workers = workers.filter_map(|at| Some((at, self.machines[at].id?)));
        let strangers =
            Vec::from_iter(workers.filter(|&(_, id)| revival.state.members.get(id).is_none()));
        strangers.iter().for_each(|&(worker, _)| self.wipe(worker));
        self.forget_sources(&revival.state);
        self.stop_unknown_anchors(&revival.state);
        self.sight(machine, &Sighting::Revived { state: &revival.state, kept, has_stale_entries });
        self.admit(machine, revival.server, &revival.state);
        self.observe(machine, revival.state);
        self.seal_open_secrets_again();
        self.equip_again(machine);
        for (gone, id) in old.into_iter().chain(strangers) {
            self.departures += 1;
            self.confirm_off(gone, id, gone >= self.scenario.cluster.servers);
        }
        Some(())
    }

    /// The manual has an operator stop each machine that runs something anchored, unless the revived
    /// cluster has that slot there, and each whose lease is longer than that cluster knows.
    fn stop_unknown_anchors(&mut self, revived: &State) {
        let slots = self.committed.instances.iter();
        let anchored = slots.flat_map(|(_, slot)| &slot.placements).filter(|it| it.anchored);
        let unknown = anchored.filter(|old| {
            let known = revived.instances.get(old.key()).into_iter().flat_map(|it| &it.placements);
            !known.filter(|it| it.is_fenced()).any(|it| it.node == old.node)
        });
        let longest = |state: &State, node| Some(state.members.get(node)?.lease?.longest);
        let members = self.committed.members.iter().map(|member| member.id);
        let outlasting =
            members.filter(|&node| longest(&self.committed, node) > longest(revived, node));
        let nodes = BTreeSet::from_iter(unknown.map(|it| it.node).chain(outlasting));
        for machine in Vec::from_iter(nodes.into_iter().filter_map(|it| self.machine_of(it))) {
            self.restart_machine(machine, OPERATOR);
        }
    }

    /// Notes each copy of a volume that the old cluster had, or had yet to erase, and the new lacks.
    fn forget_sources(&mut self, revived: &State) {
        let old = &self.committed.volumes;
        let lost = old.iter().filter(|old| {
            let is_short = |new: &Volume| {
                new.nodes.len() < old.nodes.len()
                    || (old.mirror.is_some() && old.nodes.iter().any(|it| !new.nodes.contains(it)))
            };
            revived.volumes.get(old.id).is_none_or(is_short)
        });
        let unerased = old.erasures().map(|(.., at)| &at.source);
        self.forgotten_sources.extend(lost.map(|it| &it.source).chain(unerased).cloned());
    }

    /// Restarts the node with the servers' addresses, as a new join token would.
    pub(super) fn rejoin(&mut self, machine: usize) {
        self.stop_node(machine);
        self.machines[machine].directory = membership::directory(&self.committed);
        self.start_node(machine);
    }

    /// Rejoins each healed node that has heard of no server that it can reach, as the manual tells
    /// an operator to.
    pub fn rejoin_the_stranded(&mut self) {
        for index in 0..self.machines.len() {
            let is_there = |at: usize| {
                let machine = &self.machines[at];
                self.faults.is_healed(at) && machine.id.is_some() && !machine.retired
            };
            let leads_somewhere = |directory: &Directory| {
                directory.serving().any(|(id, _)| self.machine_of(id).is_some_and(is_there))
            };
            let machine = &self.machines[index];
            if is_there(index)
                && machine.node.is_some()
                && !leads_somewhere(&machine.directory)
                && leads_somewhere(&membership::directory(&self.committed))
            {
                self.rejoin(index);
            }
        }
    }

    fn wipe(&mut self, index: usize) {
        self.machines[index].retired = true;
        self.restart_machine(index, OPERATOR);
        self.sight(index, &Sighting::Wiped);
        self.data.erase(|place| place.0 == index);
        let machine = &mut self.machines[index];
        self.wiped_indexes.push(machine.disk.wipe());
        machine.directories.retain(|path| !path.starts_with("/local/"));
        machine.saved_routes = None;
        machine.key += MAX_NODES as u64;
        self.trace.mark(WorldMark::MachineWiped);
    }

    fn confirm_off(&mut self, index: usize, id: NodeId, rejoins: bool) {
        let node = id.to_string().parse().expect("digits make a name");
        let text = format!("confirm that {} is off", self.machines[index].name);
        self.insist(
            text,
            Departure { node, remove: false, force: false, off: true },
            move |world| {
                world.departures -= 1;
                let machine = &mut world.machines[index];
                if machine.id.take_if(|own| *own == id).is_some() {
                    (machine.joining, machine.retired) = (false, false);
                }
                if rejoins {
                    world.join(index);
                }
            },
        );
    }

    /// Asks for a departure until the cluster takes it, and then calls `then`. A node that is no
    /// longer known has left nothing to confirm, so that counts as success.
    fn insist(
        &mut self,
        text: String,
        departure: Departure,
        then: impl FnOnce(&mut World) + Send + 'static,
    ) {
        self.change_then(text.clone(), Change::Depart(departure.clone()), move |world, reply| {
            match outcome(reply) {
                "ok" => then(world),
                "node_not_found" if !departure.remove => then(world),
                "node_answers" | "quorum_at_stake" => {
                    world.after(RETRY_INTERVAL, move |world| world.insist(text, departure, then))
                }
                other => world.judge(Rule::Members, Err(format!("`{text}` got {other}"))),
            }
        });
    }
}
