//! The agent: on every node it holds the lease, brings local instances to what is assigned, and
//! reports. It stores nothing; after a restart the keeper and the servers tell it all again.

mod contacts;
mod runner;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::RngCore;

use contacts::Contacts;
use runner::{Context, REPORT_INTERVAL, Runner};

use crate::assignment::{Assignments, Update};
use crate::format::digest;
use crate::keeper::{Exit, Notice};
use crate::lease::holder::Holder;
use crate::lease::{RENEW_INTERVAL, Renewed, with_drift};
use crate::membership::{Directory, NodeId, Profile};
use crate::monitor::{Epoch, kill_margin};
use crate::name::NodeName;
use crate::node::{
    Body, Config, Effect, Event, Heartbeat, Mark, Outbox, Report, ToAgent, ToServer,
};
use crate::state::Version;
use crate::time::{Instant, earliest};

/// For a tree that the cluster knows nothing of.
const STRAY_GRACE: Duration = Duration::from_secs(10);

pub(crate) struct Agent {
    name: NodeName,
    profile: Profile,
    profile_digest: u64,
    contacts: Contacts,
    holder: Holder,
    keeper_born: Instant,
    assignments: Assignments,
    /// The version of the assignments in the leader's first answer. Until it has that version, a
    /// restarted agent could be hearing from a lagging server, and so does nothing.
    floor: Option<Version>,
    /// The same, in the latest answer.
    announced: Version,
    runners: BTreeMap<Epoch, Runner>,
    to_reconcile: BTreeSet<Epoch>,
    /// Whether the runners last saw fresh assignments, and under which lease.
    footing: (bool, Option<crate::lease::LeaseId>),
    next_reconcile: Option<Instant>,
    next_heartbeat: Instant,
    next_request: Instant,
}

impl Agent {
    pub fn new(config: &Config, now: Instant, rng: &mut impl RngCore) -> Self {
        Self {
            name: config.name.clone(),
            profile: config.profile.clone(),
            profile_digest: digest(&config.profile),
            contacts: Contacts::new(
                config.id,
                config.stored.is_some(),
                config.directory.clone(),
                rng,
            ),
            holder: Holder::Detached,
            keeper_born: now,
            assignments: Assignments::default(),
            floor: None,
            announced: Version(0),
            runners: BTreeMap::new(),
            to_reconcile: BTreeSet::new(),
            footing: (false, None),
            next_reconcile: None,
            next_heartbeat: now,
            next_request: now,
        }
    }

    pub fn receive(
        &mut self,
        from: NodeId,
        message: ToAgent,
        now: Instant,
        rng: &mut impl RngCore,
        out: &mut Outbox,
    ) {
        match message {
            ToAgent::Assignments(update) => self.update(update, now, rng, out),
            ToAgent::Renewed(renewed) => self.renewed(from, renewed, now, out),
            ToAgent::Directory(directory) => self.learn(directory, out),
        }
    }

    pub fn directory_version(&self) -> Version {
        self.contacts.directory.version
    }

    pub fn learn(&mut self, directory: Directory, out: &mut Outbox) {
        if self.contacts.learn(directory) {
            out.effect(Effect::Directory(self.contacts.directory.clone()));
        }
    }

    pub fn notice(
        &mut self,
        notice: Notice,
        now: Instant,
        rng: &mut impl RngCore,
        out: &mut Outbox,
    ) {
        match notice {
            Notice::Attached { born, lease, trees } => {
                self.keeper_gone(now);
                self.keeper_born = born;
                self.holder = Holder::attach(lease, now, rng, out);
                for tree in trees {
                    out.mark(Mark::TreeAdopted);
                    self.runner(tree.epoch).adopt(tree.fenced, tree.pid, now);
                }
                self.follow_lease(now, rng, out);
                self.next_heartbeat = now;
            }
            Notice::Holding(held) => {
                if self.holder.keeper_holds(held) {
                    self.next_heartbeat = now;
                }
            }
            Notice::Lapsed(lease) => self.holder.keeper_lapsed(lease, rng, out),
            Notice::Started { epoch, pid } => self.runner(epoch).started(pid),
            Notice::Exited { epoch, exit } => {
                out.event(Event::Exited { epoch, exit: exit.clone() });
                self.runner(epoch).exited(exit, now);
            }
        }
    }

    /// The trees are taken to have died with it, until a keeper says otherwise.
    pub fn keeper_gone(&mut self, now: Instant) {
        self.holder = Holder::Detached;
        self.runners.values_mut().for_each(|runner| runner.exited(Exit::Fenced, now));
    }

    pub fn prepared(&mut self, epoch: Epoch, result: Result<(), String>, now: Instant) {
        self.runner(epoch).prepared(result, now);
    }

    pub fn poll(&mut self, now: Instant, out: &mut Outbox) {
        if self.next_heartbeat <= now {
            self.next_heartbeat = now + RENEW_INTERVAL;
            self.contacts.rotate(out);
            let heartbeat = Heartbeat {
                renewal: self.holder.renewal(now),
                assignments: self.assignments.version,
                directory: self.directory_version(),
            };
            self.send(&ToServer::Heartbeat(heartbeat), out);
        }
        self.reconcile(now, out);
        if self.request_at().is_some_and(|at| at <= now) {
            self.next_request = now + REPORT_INTERVAL;
            self.request(now, out);
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        earliest([Some(self.next_heartbeat), self.next_reconcile, self.request_at()])
    }

    fn update(&mut self, update: Update, now: Instant, rng: &mut impl RngCore, out: &mut Outbox) {
        let before = self.assignments.lease;
        let Some(changed) = self.assignments.apply(update) else {
            return;
        };
        self.to_reconcile.extend(changed);
        let after = self.assignments.lease;
        if before.map(|lease| lease.id) != after.map(|lease| lease.id) {
            self.next_request = now;
        } else if before.map(|lease| lease.terms) != after.map(|lease| lease.terms) {
            // Until the leader hears that the keeper has the new terms, it waits out the old ones,
            // which for a founder is for ever.
            self.next_heartbeat = now;
        }
        self.follow_lease(now, rng, out);
    }

    fn follow_lease(&mut self, now: Instant, rng: &mut impl RngCore, out: &mut Outbox) {
        if self.assignments.lease.is_some_and(|latest| self.holder.observe(latest, now, rng, out)) {
            self.next_heartbeat = now;
        }
    }

    fn renewed(&mut self, from: NodeId, renewed: Renewed, now: Instant, out: &mut Outbox) {
        if !self.holder.renewed(renewed, now, out) {
            return;
        }
        if self.floor.is_none() && self.assignments.version < renewed.assignments {
            out.mark(Mark::WaitedForFreshAssignments);
        }
        self.floor.get_or_insert(renewed.assignments);
        // A server that relays answers but not assignments is of no use either.
        if self.assignments.version >= self.announced {
            self.contacts.answered(from);
        }
        self.announced = self.announced.max(renewed.assignments);
    }

    /// When to ask for a lease or to correct the profile, if either is called for.
    fn request_at(&self) -> Option<Instant> {
        if self.assignments.version == Version(0) {
            return None;
        }
        if self.assignments.profile_digest != self.profile_digest {
            return Some(self.next_request);
        }
        if !matches!(self.holder, Holder::Seeking { .. })
            || self.runners.values().any(Runner::has_fenced_tree)
        {
            return None;
        }
        let dying = with_drift(kill_margin(self.assignments.placements.values()));
        Some(self.next_request.max(self.keeper_born + dying))
    }

    fn request(&mut self, now: Instant, out: &mut Outbox) {
        let report = if self.assignments.profile_digest == self.profile_digest {
            self.holder
                .acquire(self.assignments.lease, now.since(self.keeper_born))
                .map(Report::Acquire)
        } else {
            Some(Report::Describe(self.profile.clone()))
        };
        report.into_iter().for_each(|report| self.send(&ToServer::Report(report), out));
    }

    fn reconcile(&mut self, now: Instant, out: &mut Outbox) {
        let attached = !matches!(self.holder, Holder::Detached);
        let fresh = attached && self.floor.is_some_and(|floor| self.assignments.version >= floor);
        let assigned =
            self.assignments.lease.filter(|lease| lease.expired_at.is_none()).map(|lease| lease.id);
        let lease = self.holder.confirmed().filter(|&held| assigned == Some(held));
        if self.footing != (fresh, lease) || self.next_reconcile.is_some_and(|at| at <= now) {
            (self.footing, self.next_reconcile) = ((fresh, lease), None);
            self.to_reconcile.extend(self.runners.keys().chain(self.assignments.placements.keys()));
        }
        let epochs = std::mem::take(&mut self.to_reconcile);
        if !fresh {
            return;
        }

        let context =
            Context { node: &self.name, has_gpus: !self.profile.gpus.is_empty(), lease, now };
        let mut items = Vec::new();
        for epoch in epochs {
            if let Some(placement) = self.assignments.placements.get(&epoch) {
                let (progress, wake_at) =
                    self.runners.entry(epoch).or_default().reconcile(placement, &context, out);
                items.extend(progress.map(|progress| (epoch, progress)));
                self.next_reconcile = earliest([self.next_reconcile, wake_at]);
            } else if let Some(runner) =
                self.runners.get_mut(&epoch).filter(|runner| runner.has_tree())
            {
                runner.stop(epoch, STRAY_GRACE, out);
            } else if self.runners.remove(&epoch).is_some() {
                out.effect(Effect::Release(epoch));
            }
        }
        if !items.is_empty() {
            self.send(&ToServer::Report(Report::Progress(items)), out);
        }
    }

    fn runner(&mut self, epoch: Epoch) -> &mut Runner {
        self.to_reconcile.insert(epoch);
        self.runners.entry(epoch).or_default()
    }

    fn send(&self, message: &ToServer, out: &mut Outbox) {
        for server in self.contacts.iter() {
            out.send(server, Body::ToServer(message.clone()));
        }
    }
}
