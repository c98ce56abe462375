//! Every secret stays readable, and an instance gets its own, as it was when it was placed. None is sealed to a key that an
//! operator has been told is on its way out.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_core::Effect;
use berth_core::model::{Cipher, Epoch, Name};
use berth_core::state::{KeyHolder, Outcome, State};
use berth_core::testing::Pretend;
use berth_core::wire::{Change, Reply};

use super::{new_placements, require};
use crate::rule::Judgement;
use crate::scenario::{SECRET, full_name};
use crate::trace::{Happening, TraceRecord};
use crate::world::{Checker, Sighting, World};

#[derive(Default)]
pub(super) struct Secrets {
    /// The value that each placement's secret had when it was placed.
    placed: BTreeMap<Epoch, Option<Vec<u8>>>,
    /// A revived cluster counts its keys on from those of its backup, so it uses some numbers again.
    revived: Option<Duration>,
}

fn was_set(world: &World, name: &Name, value: Option<&Vec<u8>>) -> bool {
    value.and_then(|value| world.secret_values.get(value)) == Some(name)
}

impl Checker for Secrets {
    fn applied(&mut self, world: &World, server: usize, state: &State) -> Judgement {
        let (machine, keyring) = (&world.machines[server], state.keyring());
        let (own, recovery) = (Pretend::key(machine.key), world.root_key(state));
        let own =
            machine.id.filter(|&id| keyring.is_sealed_to(id)).map(|id| KeyHolder::Server(id, &own));
        for secret in state.secrets.iter() {
            for (version, holder) in secret.versions.iter().flat_map(|one| {
                own.into_iter()
                    .chain([KeyHolder::Recovery(&recovery)])
                    .map(move |holder| (one, holder))
            }) {
                let value = keyring.value(&Pretend::default(), holder, version).ok();
                require!(
                    was_set(world, &secret.name.name, value.as_deref()),
                    "on {}, version {} of {} is not what was set",
                    machine.name,
                    version.number,
                    secret.name
                );
            }
        }
        Ok(())
    }

    fn committed(&mut self, world: &World, before: &State) -> Judgement {
        let (state, recovery) = (&world.committed, world.root_key(&world.committed));
        for (_, placement) in new_placements(before, state) {
            let name = world.written(&placement.revision.spec).table.secret.as_ref();
            if let Some(secret) = name.and_then(|name| state.secrets.named(&full_name(name))) {
                let holder = KeyHolder::Recovery(&recovery);
                let value = state.keyring().value(&Pretend::default(), holder, secret.latest());
                self.placed.entry(placement.epoch).or_insert(value.ok().as_deref().cloned());
            }
        }
        Ok(())
    }

    fn effected(&mut self, world: &World, server: usize, effect: &Effect) -> Judgement {
        let Effect::PowerFence { id, agent, keyring, .. } = effect else { return Ok(()) };
        let (server, victim) = (&world.machines[server], world.machine_of(id.node));
        let key = Pretend::key(server.key);
        let holder = server.id.filter(|&it| keyring.is_sealed_to(it));
        let Some((holder, victim)) = holder.zip(victim) else { return Ok(()) };
        let options =
            keyring.options_of(&Pretend::default(), KeyHolder::Server(holder, &key), agent);
        let name = world.machines[victim].name.to_string();
        require!(
            options.is_ok_and(|it| it.get("plug") == Some(&name)),
            "{} cannot read the options of the fence agent of {name}",
            server.name
        );
        Ok(())
    }

    fn sighted(&mut self, world: &World, _: usize, sighting: &Sighting) -> Judgement {
        if let Sighting::Revived { .. } = sighting {
            self.revived = Some(world.now);
        }
        Ok(())
    }

    fn finished(&mut self, world: &World) -> Judgement {
        for client in &world.clients {
            if let Some(Change::SetSecret(secret)) = client.change()
                && let Some((answered, Reply::Changed { result: Ok(_), .. })) = client.answer
            {
                let is_retired = world.clients.iter().any(|other| {
                    matches!(other.answer, Some((at, Reply::Changed { result: Ok(Outcome::Rotating(next)), .. }))
                        if at < client.called && secret.generation < next
                            && !self.revived.is_some_and(|revived| (at..=answered).contains(&revived)))
                });
                require!(
                    !is_retired,
                    "`{}` is sealed to a key that was to be replaced",
                    client.text
                );
            }
        }
        Ok(())
    }

    fn happened(&mut self, world: &World, record: &TraceRecord) -> Judgement {
        let (Happening::TreeStarted(label), Some(machine)) = (&record.what, record.node) else {
            return Ok(());
        };
        let machine = &world.machines[machine];
        let tree = machine.trees.last().expect("it has just been recorded");
        let sealed = tree.launch.secrets.get(SECRET);
        let value =
            sealed.and_then(|sealed| Pretend::default().open(&Pretend::key(machine.key), sealed));
        let is_right = tree
            .written
            .table
            .secret
            .as_ref()
            .map_or(sealed.is_none(), |name| was_set(world, name, value.as_deref()));
        require!(is_right, "{label} starts without its secret, or with another");
        require!(
            self.placed.get(&label.epoch).is_none_or(|placed| placed.as_ref() == value.as_deref()),
            "{label} starts with another version of its secret than it was placed with"
        );
        Ok(())
    }
}
