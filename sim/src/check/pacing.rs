//! Dials and handshakes keep to the manual's limits, and nothing is refused or put off without cause.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_core::edge::Reception;
use berth_core::model::NodeId;

use super::{PerProcess, require, shortest};
use crate::rule::Judgement;
use crate::trace::TraceRecord;
use crate::world::{Checker, Sighting, World};

const DIAL_INTERVAL: Duration = Duration::from_millis(200);
const MOST_DEFERENCE: Duration = Duration::from_secs(3);
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const MOST_AT_ONCE: usize = 256;
const BURST: u32 = 64;
const PACE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Pacing(PerProcess<Process>);

#[derive(Default)]
struct Process {
    /// For each server, the earliest that the next dial may be made, and the latest that one which is
    /// wanted may be put off to.
    next_dials: BTreeMap<NodeId, (Duration, Duration)>,
    under_way: usize,
    /// When workers' handshakes would all have come at the pace of the fastest clock.
    workers_due: Duration,
    /// When all handshakes would have come at the pace of the slowest clock.
    all_due: Duration,
}

impl Checker for Pacing {
    fn happened(&mut self, _: &World, record: &TraceRecord) -> Judgement {
        self.0.follow(record);
        Ok(())
    }

    fn sighted(&mut self, world: &World, machine: usize, sighting: &Sighting) -> Judgement {
        let (process, host, now) = (self.0.on(machine), &world.machines[machine], world.now);
        let (name, servers) = (&host.name, &host.directory.servers);
        match *sighting {
            Sighting::WantedConnection { to, dialled } => {
                let (earliest, latest) = process.next_dials.get(&to).copied().unwrap_or_default();
                if dialled {
                    require!(
                        now >= earliest,
                        "{name} dials node {to} {:?} too soon",
                        earliest - now
                    );
                    process
                        .next_dials
                        .insert(to, (now + shortest(DIAL_INTERVAL), now + DIAL_INTERVAL));
                } else if servers.contains_key(&to) {
                    require!(now <= latest, "{name} wants node {to}, and does not dial it");
                }
            }
            Sighting::DialRefused { by } => {
                _ = process.next_dials.insert(by, (now, now + MOST_DEFERENCE))
            }
            Sighting::MessageWaited(wait) => {
                require!(wait <= LONGEST_WAIT, "{name} sends a message that is {wait:?} old");
            }
            Sighting::Dialled { from, reception } => {
                let address = from.map(|from| world.machines[from].profile.address);
                let is_server = servers.values().any(|&it| Some(it) == address);
                return process
                    .receive(reception, is_server, now)
                    .map_err(|it| format!("{name} {it}"));
            }
            Sighting::HandshakeEnded => process.under_way -= 1,
            _ => {}
        }
        Ok(())
    }
}

impl Process {
    fn receive(&mut self, reception: Reception, is_server: bool, now: Duration) -> Judgement {
        match reception {
            Reception::AskForProof => {}
            Reception::Refuse => {
                let is_rushed = !is_server && self.all_due > now + PACE * (BURST - 1);
                require!(
                    is_rushed || self.under_way == MOST_AT_ONCE,
                    "refuses a {}'s handshake, with {} under way",
                    if is_server { "server" } else { "worker" },
                    self.under_way
                );
            }
            Reception::Admit => {
                self.under_way += 1;
                require!(
                    self.under_way <= MOST_AT_ONCE,
                    "has {} handshakes at once",
                    self.under_way
                );
                self.all_due = self.all_due.max(now) + PACE;
                if !is_server {
                    require!(
                        self.workers_due <= now + PACE * BURST,
                        "takes workers' handshakes too fast"
                    );
                    self.workers_due = self.workers_due.max(now) + shortest(PACE);
                }
            }
        }
        Ok(())
    }
}
