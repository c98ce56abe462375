//! What an operator does to upgrade a cluster: install a release on a machine and restart its node,
//! go back to the earlier one, and raise the version floor.

use berth_core::Input;
use berth_core::format::Level;
use berth_core::model::Release;
use berth_core::wire::Change;

use super::{Machine, World, WorldMark};
use crate::trace::Happening;

/// The programs on one machine's disk.
pub(crate) struct Installation {
    /// The level that the node has from its next start.
    pub level: Level,
    /// The machine has had the later release, and so the cluster may believe that it still has.
    went_back: bool,
}

impl Installation {
    pub(super) fn of(level: Level) -> Self {
        Self { level, went_back: false }
    }

    pub(super) fn release(&self) -> Release {
        Release { level: self.level.number(), ..Release::of_this_binary() }
    }
}

impl Machine {
    /// The level of the node that runs here, or that last ran.
    pub fn level(&self) -> Level {
        match self.health.level_overstated {
            true => Level::One,
            false => Level::at_most(self.profile.release.level),
        }
    }
}

impl World {
    pub(super) fn upgrade(&mut self, machine: usize) {
        if self.machines[machine].installation.level < Level::CURRENT {
            self.trace.mark(WorldMark::NodeUpgraded);
            self.install(machine, Level::CURRENT);
        }
    }

    /// As the manual says, an operator goes back only until the floor may have been raised.
    pub(super) fn downgrade(&mut self, machine: usize) {
        let raising = self.clients.iter().any(|client| {
            matches!(client.change(), Some(Change::RaiseFloor)) && client.answer.is_none()
        });
        let installed = self.machines[machine].installation.level;
        if installed > Level::One && self.committed.floor() == 1 && !raising {
            self.trace.mark(WorldMark::NodeTakenBack);
            self.install(machine, Level::One);
        }
    }

    /// An operator who has taken a node back does not raise the floor over it. The cluster cannot
    /// refuse that for sure, since it may not have heard yet.
    pub(super) fn may_raise_floor(&self) -> bool {
        !self.machines.iter().any(|machine| {
            machine.installation.went_back
                && machine.level().min(machine.installation.level) == Level::One
        })
    }

    pub(super) fn install(&mut self, index: usize, level: Level) {
        let machine = &mut self.machines[index];
        machine.installation.went_back |= level < machine.installation.level;
        machine.installation.level = level;
        // A machine that is joining has told its level already, and tells the new one once it runs.
        if machine.id.is_none() && !machine.joining {
            machine.profile.release = machine.installation.release();
        }
        self.upgrade_keeper(index);
        self.tell_node(index, self.now, Input::Leave);
    }

    /// Restarts a server without its store, if it knows that the floor allows it to be mended, and
    /// the other voters are a majority.
    pub(super) fn damage_store(&mut self, machine: usize) -> Option<()> {
        let is_alone = !self.machines.iter().any(|machine| machine.disk.is_lost());
        let is_settled = |it: &Machine| it.disk.commit_index() >= self.last_promotion.0;
        let several = super::voters(&self.committed).len() >= 3
            && self.machines.iter().filter(|it| it.roles.server && it.id.is_some()).all(is_settled);
        (several && is_alone && self.machines[machine].directory.floor > 1).then_some(())?;
        self.machines[machine].node.as_ref()?.state()?;
        self.crash_server(machine);
        self.record(Some(machine), Happening::StoreDamaged);
        self.wiped_indexes.push(self.machines[machine].disk.damage());
        self.start_node(machine);
        Some(())
    }

    /// Restarts a server from a store that has been changed in a way that no checksum shows. It is
    /// done once in a run, to one of several servers, and only once they compare their states.
    pub(super) fn garble(&mut self, machine: usize) -> Option<()> {
        let state = &self.committed;
        let several = super::voters(state).len() >= 3 && self.departures == 0;
        (several && state.floor() > 1 && !self.garbled).then_some(())?;
        self.machines[machine].node.as_ref()?.state()?;
        self.crash_server(machine);
        self.garbled = self.machines[machine].disk.garble();
        if self.garbled {
            self.record(Some(machine), Happening::StateGarbled);
        }
        self.start_node(machine);
        Some(())
    }

    /// The others do without a follower at once, but must elect another leader.
    fn crash_server(&mut self, machine: usize) {
        if self.leader.1 == machine {
            self.faults.end_calm();
        }
        self.stop_node(machine);
        self.follow_faults();
    }
}
