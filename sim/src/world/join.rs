//! Founding the cluster and growing it, by the same calls as real nodes make.

use berth_core::access::TokenHash;
use berth_core::consensus::Write;
use berth_core::membership::{Directory, FOUNDER, Founding, Join, KeyFingerprint};
use berth_core::request::{Change, Reply};
use berth_core::state::{Outcome, Version};

use super::World;
use super::clients::{ADMIN_TOKEN, outcome};
use crate::Rule;

impl World {
    pub fn found(&mut self) {
        let wall = self.time_on(0).wall;
        let founder = &mut self.machines[0];
        let founding = Founding {
            name: founder.name.clone(),
            roles: founder.roles,
            profile: founder.profile.clone(),
            settings: self.scenario.cluster.settings(),
            admin_token: ADMIN_TOKEN,
            wall,
        };
        founder.disk.absorb(Write::founding(founding).expect("the scenario was checked"));
        (founder.id, founder.joining) = (Some(FOUNDER), true);
        let servers = [(FOUNDER, founder.profile.address)].into();
        founder.directory = Directory { version: Version(0), servers };
        self.start_node(0);
        self.equip(0);
        for machine in 1..self.machines.len() {
            if !self.scenario.setup(machine).joins_late {
                self.join(machine);
            }
        }
    }

    pub(super) fn join(&mut self, index: usize) {
        let machine = &mut self.machines[index];
        if std::mem::replace(&mut machine.joining, true) {
            return;
        }
        let join = Join {
            token: TokenHash([index as u8; 32]),
            key: KeyFingerprint([index as u8; 32]),
            name: machine.name.clone(),
            roles: machine.roles,
            profile: machine.profile.clone(),
        };
        let text = format!("a join token for {}", join.name);
        let request = self.request_for(Change::CreateJoinToken(join.token));
        let sequel = move |world: &mut World, _: &Reply| {
            let text = format!("join {}", join.name);
            let request = world.request_for(Change::Join(Box::new(join)));
            let sequel = move |world: &mut World, reply: &Reply| world.joined(index, reply);
            world.call(text, request, None, Some(Box::new(sequel)));
        };
        self.call(text, request, None, Some(Box::new(sequel)));
    }

    fn joined(&mut self, index: usize, reply: &Reply) {
        let machine = &mut self.machines[index];
        let Reply::Changed { result: Ok(Outcome::Joined(id)), state } = reply else {
            let detail = format!("{} could not join: {}", machine.name, outcome(reply));
            return self.judge(Rule::History, Err(detail));
        };
        (machine.id, machine.directory) = (Some(*id), state.directory());
        self.start_node(index);
        self.equip(index);
    }
}
