//! A token is shown all that its role and its namespace allow, and nothing else, from the moment that
//! it is made until it is revoked.

use berth_core::model::Role;
use berth_core::wire::{Change, Reply};

use super::require;
use crate::rule::Judgement;
use crate::scenario::{Topic, namespace};
use crate::world::{Checker, Client, TokenRead, World, orchestrations};

pub(super) struct Access;

impl Checker for Access {
    fn read_with_token(&mut self, world: &World, read: &TokenRead) -> Judgement {
        let TokenRead { reading, state, shown, .. } = *read;
        let Client { text, called, .. } = &world.clients[read.client];
        let was_done = |client: &Client| matches!(client.answer, Some((at, Reply::Changed { result: Ok(_), .. })) if at < *called);
        let (mut made, mut revokers) = (Vec::new(), Vec::new());
        for client in &world.clients {
            match client.change() {
                Some(Change::CreateApiToken(new)) if new.name == reading.token => {
                    made.push((client, &new.rights))
                }
                Some(Change::RevokeApiToken(name)) if *name == reading.token => {
                    revokers.push(client)
                }
                _ => {}
            }
        }
        let Some(state) = state else {
            let is_valid = revokers.is_empty() && made.iter().any(|(maker, _)| was_done(maker));
            require!(shown == Err("unauthorized") && !is_valid, "`{text}` gets {shown:?}");
            return Ok(());
        };
        let rights = match made[..] {
            [] => return Err(format!("`{text}` is let in with a token that nobody has made")),
            [(_, rights)] => rights,
            // The clients' history alone does not say which of them is in force.
            _ => return Ok(()),
        };
        require!(!revokers.into_iter().any(was_done), "`{text}` is let in with a revoked token");

        // Every simulated workload is in one namespace.
        let (own, named, home) =
            (rights.namespace.as_ref(), reading.namespace.as_ref(), namespace());
        let asks_about = match reading.of {
            Topic::Nodes | Topic::Loss => None,
            Topic::Quota | Topic::Plan => named.or(Some(&home)),
            Topic::Workloads | Topic::Audit => named.or(own),
            Topic::Hostnames | Topic::Orchestrations => own,
        };
        let expected = match reading.of {
            Topic::Audit if rights.role != Role::Admin => Err("role_needed"),
            _ if own.is_some() && asks_about != own => Err("outside_namespace"),
            _ if asks_about.is_some_and(|it| *it != home) => Ok(0),
            Topic::Workloads => Ok(state.workloads.iter().count()),
            Topic::Hostnames => Ok(state.routing.hostnames().count()),
            Topic::Orchestrations => Ok(orchestrations(state).count()),
            Topic::Nodes | Topic::Loss | Topic::Quota | Topic::Plan | Topic::Audit => Ok(0),
        };
        require!(shown == expected, "`{text}` gets {shown:?}, not {expected:?}, with {rights:?}");
        Ok(())
    }
}
