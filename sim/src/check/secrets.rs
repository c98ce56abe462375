//! Every secret stays readable, and an instance gets its own. None is sealed to a key that an
//! operator has been told is on its way out.

use berth_core::model::{Cipher, Name};
use berth_core::state::{KeyHolder, Outcome, State};
use berth_core::testing::Pretend;
use berth_core::wire::{Change, Reply};

use super::require;
use crate::rule::Judgement;
use crate::scenario::SECRET;
use crate::trace::{Happening, TraceRecord};
use crate::world::{Checker, World};

pub(super) struct Secrets;

fn was_set(world: &World, name: &Name, value: Option<&Vec<u8>>) -> bool {
    value.and_then(|value| world.secret_values.get(value)) == Some(name)
}

impl Checker for Secrets {
    fn applied(&mut self, world: &World, server: usize, state: &State) -> Judgement {
        let (machine, keyring) = (&world.machines[server], state.keyring());
        let [own, recovery] = [machine.key, Pretend::RECOVERY].map(Pretend::key);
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

    fn finished(&mut self, world: &World) -> Judgement {
        for client in &world.clients {
            if let Some(Change::SetSecret(secret)) = client.change()
                && let Some((_, Reply::Changed { result: Ok(_), .. })) = client.answer
            {
                let is_retired = world.clients.iter().any(|other| {
                    matches!(other.answer, Some((at, Reply::Changed { result: Ok(Outcome::Rotating(next)), .. }))
                        if at < client.called && secret.generation < next)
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
        Ok(())
    }
}
