//! Machines that Berth itself turns off, by a fence agent, a command or a watchdog. Each boots again later.

use std::time::Duration;

use berth_core::Input;
use berth_core::model::FenceAgent;
use berth_core::wire::{Change, FenceId};

use super::clients::outcome;
use super::{World, WorldMark};
use crate::trace::Happening;

pub(crate) const FENCE_AGENT: &str = "its fence agent";

impl World {
    /// Gives a machine that has joined its fence agent, if it is to have one.
    pub(super) fn equip(&mut self, machine: usize) {
        if self.scenario.setup(machine).can_be_turned_off {
            let name = self.machines[machine].name.clone();
            let options = [("plug".to_owned(), name.to_string())].into();
            let mut agent = FenceAgent::new(vec!["fence".to_owned()], options);
            if self.committed.floor() > 1 {
                let (keyring, packed) = (self.committed.keyring(), agent.packed_options());
                agent = agent.with_sealed_options(keyring.entrust(&mut self.cipher, &packed, 0));
            }
            let text = format!("a fence agent for {name}");
            self.change_then(
                text,
                Change::SetFenceAgent(name, Some(agent)),
                move |world, reply| {
                    if outcome(reply) == "key_rotating" {
                        world.after(Duration::from_millis(50), move |world| world.equip(machine));
                    }
                },
            );
        }
    }

    /// Gives their fence agents to the machines that a cluster, revived on this one, knows without.
    pub(super) fn equip_again(&mut self, revived: usize) {
        for machine in (0..self.machines.len()).filter(|&it| it != revived) {
            let member = self.member(&self.machines[machine]);
            if member.is_some_and(|it| !it.removed && it.fence_agent.is_none()) {
                self.equip(machine);
            }
        }
    }

    pub fn can_be_fenced(&self, machine: usize) -> bool {
        let health = &self.machines[machine].health;
        !health.fence_fails && !health.fence_hangs
    }

    /// The server on `machine` runs a fence agent, which dies if that server does.
    pub(super) fn power_fence(&mut self, machine: usize, id: FenceId, timeout: Duration) {
        let Some(victim) = self.machine_of(id.node) else { return };
        let (pid, health) = (self.node_mut(machine).pid, self.machines[victim].health.clone());
        let (delay, result) = match (health.fence_hangs, health.fence_fails) {
            (true, _) => (timeout, Err(format!("it timed out after {timeout:?}"))),
            (false, true) => (self.millis(50..=500), Err("it exited with code 1".to_owned())),
            (false, false) => (self.millis(200..=1500), Ok(())),
        };
        self.post(pid, self.now + delay, move |world| {
            match &result {
                Ok(()) if health.fence_lies => {}
                Ok(()) => {
                    world.trace.mark(WorldMark::MachineFenced);
                    world.restart_machine(victim, FENCE_AGENT);
                }
                Err(_) => world.trace.mark(WorldMark::FenceFailed),
            }
            world.post(pid, world.now, move |world| {
                world.handle_node(machine, Input::PowerFenced { id, result });
            });
        });
    }

    pub(super) fn feed_watchdog(&mut self, machine: usize) {
        let (timeout, now) =
            (self.scenario.setup(machine).watchdog.expect("it has one").0, self.now);
        self.machines[machine].fed_at = Some(now);
        self.after(timeout, move |world| {
            if world.machines[machine].fed_at.take_if(|last| *last == now).is_some() {
                world.restart_machine(machine, "its watchdog");
            }
        });
    }

    pub(super) fn shut_down(&mut self, machine: usize) -> Option<()> {
        self.machines[machine].node.as_mut()?.shutting_down.get_or_insert(self.now);
        self.tell_node(machine, self.now, Input::ShutDown);
        Some(())
    }

    pub(super) fn reboot(&mut self, machine: usize) {
        self.machines[machine].awaits_reboot = false;
        self.trace.mark(WorldMark::MachineRebooted);
        self.restart_machine(machine, "a reboot");
    }

    pub(super) fn restart_machine(&mut self, machine: usize, by: &'static str) {
        self.record(Some(machine), Happening::TurnedOff(by));
        self.faults.outages.push(machine);
        self.follow_faults();
        self.after(self.scenario.setup(machine).boot_time.0, move |world| {
            let outage = world.faults.outages.iter().position(|&off| off == machine);
            world.faults.outages.remove(outage.expect("each outage ends once"));
            world.follow_faults();
        });
    }
}
