//! What a node serves in its slice: the overlay's interface, DNS, and the rules for names.

use std::sync::Arc;

use berth_base::blocking::on_thread;
use berth_base::warnings::warn;
use berth_core::Input;
use berth_core::wire::{Names, RouteTable};
use tokio_util::task::AbortOnDropHandle;

use crate::dns::{self, DNS_PORT, Resolver};
use crate::flows;
use crate::names::NameRules;
use crate::overlay::OverlayDevice;
use crate::setup::Setup;

pub(crate) struct Slice {
    setup: Arc<Setup>,
    resolver: Arc<Resolver>,
    overlay: OverlayDevice,
    /// This is `None` only while a thread has it.
    rules: Option<NameRules>,
    /// Every UDP flow goes to an instance of these names. `None` if that is not known.
    flowing: Option<Arc<Names>>,
    dns: Option<AbortOnDropHandle<()>>,
}

impl Slice {
    pub fn new(setup: Arc<Setup>, resolver: Arc<Resolver>) -> Self {
        let (overlay, rules) =
            (OverlayDevice::new(setup.wireguard.clone()), NameRules::of(&setup.dir));
        Self { setup, resolver, overlay, rules: Some(rules), flowing: None, dns: None }
    }

    /// Returns how joining the overlay went, or `None` while that is off.
    pub async fn follow(&mut self, table: &RouteTable) -> Option<Result<(), String>> {
        let joined = self.overlay.follow(table.mesh.as_ref()).await;
        let old = self.resolver.short.send_replace(table.names.clone());
        let asked = table.names.as_ref().filter(|it| !it.clients.is_empty()).map(|it| it.gateway);
        let served = match table.mesh.as_ref().map(|mesh| mesh.ip).or(asked) {
            Some(_) if self.dns.is_some() => Ok(()),
            Some(ip) => dns::serve((ip, DNS_PORT).into(), self.resolver.clone())
                .map(|serving| self.dns = Some(AbortOnDropHandle::new(tokio::spawn(serving))))
                .map_err(|error| format!("{error:#}")),
            None => {
                self.dns = None;
                Ok(())
            }
        };
        if let Err(cause) = &served {
            warn(format!("containers cannot resolve names: {cause}"));
        }
        if let Some(names) = table.names.clone().filter(|new| old.as_ref() != Some(new)) {
            self.write(names.clone(), false).await;
            self.setup.inputs.send(Input::Named(names)).await.ok();
        }
        joined.map(|joined| joined.and(served))
    }

    /// Writes the rules again if they have failed, or have been taken away.
    pub async fn mend(&mut self) {
        let names = self.resolver.short.borrow().clone();
        if let Some(names) = names {
            self.write(names, true).await;
        }
    }

    async fn write(&mut self, names: Arc<Names>, checks: bool) {
        let mut rules = self.rules.take().expect("it is given back");
        let new = names.clone();
        let write = move || {
            if let Err(error) = rules.walls.follow(&new, checks) {
                warn(format!("this node does not keep namespaces apart: {error:#}"));
            }
            (rules.follow(&new, checks), rules)
        };
        let (written, rules) = on_thread(write).await;
        self.rules = Some(rules);
        if let Err(error) = written {
            warn(format!("the names of workloads do not lead to their instances: {error:#}"));
        } else if let Err(error) = flows::forget_stale(self.flowing.as_deref(), &names).await {
            self.flowing = None;
            warn(format!("a sender of UDP may stay with an instance that has gone: {error:#}"));
        } else {
            self.flowing = Some(names);
        }
    }
}
