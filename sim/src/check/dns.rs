//! A node's DNS gives the newest answer that any server has sent it. That is at most a second old,
//! unless the node has asked again and waited in vain.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_core::model::FullName;
use berth_core::wire::Endpoints;

use super::{PerProcess, require, shortest};
use crate::rule::Judgement;
use crate::trace::TraceRecord;
use crate::world::{Checker, Sighting, World};

const TTL: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_millis(500);
/// The simulator's timers may be this late.
const LATENESS: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Dns(PerProcess<BTreeMap<FullName, Asked>>);

#[derive(Default)]
struct Asked {
    lookups: Vec<Duration>,
    /// The answer from the newest state, and when it last came.
    newest: Option<(Endpoints, Duration)>,
}

impl Checker for Dns {
    fn happened(&mut self, _: &World, record: &TraceRecord) -> Judgement {
        self.0.follow(record);
        Ok(())
    }

    fn sighted(&mut self, world: &World, machine: usize, sighting: &Sighting) -> Judgement {
        let (names, node, now) = (self.0.on(machine), &world.machines[machine].name, world.now);
        match *sighting {
            Sighting::LookedUp(name) => {
                let lookups = &mut names.entry(name.clone()).or_default().lookups;
                let is_due = lookups.last().is_none_or(|&last| now >= last + shortest(TTL));
                require!(is_due, "{node} asks the servers for {name} twice within a second");
                lookups.push(now);
            }
            Sighting::HeardEndpoints(name, heard) => {
                if let Some(Asked { newest, .. }) = names.get_mut(name)
                    && newest.as_ref().is_none_or(|(known, _)| known.version <= heard.version)
                {
                    *newest = Some((heard.clone(), now));
                }
            }
            Sighting::Resolved { name, came, answer } => {
                let verdict = names.entry(name.clone()).or_default().judge(world, came, answer);
                return verdict.map_err(|it| format!("{node} answers for {name} {it}"));
            }
            _ => {}
        }
        Ok(())
    }
}

impl Asked {
    fn judge(&self, world: &World, came: Duration, answer: Option<&Endpoints>) -> Judgement {
        let contents = |it: &Endpoints| (it.version, it.healthy.clone());
        let (given, newest) =
            (answer.map(contents), self.newest.as_ref().map(|(it, _)| contents(it)));
        require!(given == newest, "with {given:?}, and was last told {newest:?}");
        let lookup = self.lookups.iter().rfind(|&&at| at <= came).filter(|&&at| came <= at + TTL);
        let &lookup = lookup.ok_or("without having asked the servers within a second")?;
        let is_fresh = self.newest.as_ref().is_some_and(|&(_, heard)| came <= heard + TTL);
        require!(
            is_fresh || world.now >= lookup + shortest(PATIENCE),
            "without waiting for a server"
        );
        let was_calm = world.faults.calm_since.is_some_and(|since| since <= came);
        require!(
            !was_calm || world.now <= came + PATIENCE + LATENESS,
            "after {:?}",
            world.now - came
        );
        Ok(())
    }
}
