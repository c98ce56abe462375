//! A proxy takes a route's instances in turn, retries at another, and tries one that has just failed
//! to take a connection only after the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_core::state::routing::Backend;

use super::{PerProcess, require, shortest};
use crate::rule::Judgement;
use crate::trace::TraceRecord;
use crate::world::{Checker, Sighting, World};

const SHUNNED_FOR: Duration = Duration::from_secs(1);
/// A simulated route has the default terms.
const TRIES: usize = 3;

#[derive(Default)]
pub(super) struct Shunning(PerProcess<Proxy>);

#[derive(Default)]
struct Proxy {
    /// When each backend failed to take a connection, unless it has taken one since.
    failed: BTreeMap<Backend, Duration>,
    /// How many requests in a row have begun elsewhere, though the backend was not shunned.
    passed_over: BTreeMap<Backend, usize>,
}

impl Checker for Shunning {
    fn happened(&mut self, _: &World, record: &TraceRecord) -> Judgement {
        self.0.follow(record);
        Ok(())
    }

    fn sighted(&mut self, world: &World, machine: usize, sighting: &Sighting) -> Judgement {
        let proxy = self.0.on(machine);
        match *sighting {
            Sighting::Routed(table) => {
                let routes = table.services().flat_map(|it| &it.routes);
                let kept = BTreeSet::from_iter(routes.flat_map(|it| &it.backends));
                proxy.failed.retain(|backend, _| kept.contains(backend));
                proxy.passed_over.clear();
                Ok(())
            }
            Sighting::Proxied { backends, tries } => (proxy.judge(backends, tries, world.now))
                .map_err(|it| format!("the proxy of {} {it}", world.machines[machine].name)),
            _ => Ok(()),
        }
    }
}

impl Proxy {
    fn judge(
        &mut self,
        backends: &[Backend],
        tries: &[(Backend, bool)],
        now: Duration,
    ) -> Judgement {
        let failed_within =
            |it: &Backend, span| self.failed.get(it).is_some_and(|&at| now < at + span);
        let mut left = BTreeSet::from_iter(backends);
        for (backend, _) in tries {
            let epoch = backend.epoch;
            require!(left.remove(backend), "tries epoch {epoch} twice, or with no route to it");
            require!(
                !failed_within(backend, shortest(SHUNNED_FOR))
                    || left.iter().all(|it| failed_within(it, SHUNNED_FOR)),
                "tries epoch {epoch}, which has just failed, ahead of one that has not"
            );
        }
        let served = tries.last().is_some_and(|&(_, connected)| connected);
        let most = TRIES.min(backends.len());
        require!(
            tries.len() == most || (served && tries.len() < most),
            "makes {} tries among {} instances",
            tries.len(),
            backends.len()
        );
        for backend in backends {
            let is_first = tries.first().is_some_and(|(first, _)| first == backend);
            let passed = self.passed_over.entry(*backend).or_default();
            *passed = if is_first || failed_within(backend, SHUNNED_FOR) { 0 } else { *passed + 1 };
            require!(*passed < backends.len(), "gives epoch {} no turn", backend.epoch);
        }
        for &(backend, connected) in tries {
            match connected {
                true => self.failed.remove(&backend),
                false => self.failed.insert(backend, now),
            };
        }
        Ok(())
    }
}
