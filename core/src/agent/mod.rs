//! The agent: on every node it renews the lease, brings local instances to what is assigned, and
//! reports. It stores nothing; after a restart the keeper and the servers tell it all again.

mod action;
mod address;
mod assignments;
mod census;
mod certificate;
mod closing;
mod contacts;
mod copier;
mod declared;
mod drain;
mod eraser;
mod errand;
mod grip;
mod health;
mod hold;
mod instance;
mod launch;
mod lease;
mod mirror;
mod preparation;
mod resource;
mod role;
mod router;
mod seeking;
mod site;
mod storage;
mod trees;
mod usage;
mod view;
mod work;

use std::sync::Arc;

use rand::RngCore;

use crate::format::{Level, digest};
use crate::keeper::{Anchoring, Notice, Order};
use crate::model::spec::{Declarations, DriverKind};
use crate::model::{
    ByteCount, Directory, Epoch, FullName, Instant, LeaseId, Load, LogEvent, Mark, MemberAddresses,
    NodeId, NodeName, Now, Part, Profile, RENEW_INTERVAL, Signed, Validity, Version, VolumeId,
    earliest,
};
use crate::state::backfill::Census;
use crate::state::routing::{CertificateId, Installed};
use crate::wire::{
    AssignmentUpdate, Body, Config, Effect, Heartbeat, MirrorSight, Names, Outbox, ProbeId, Report,
    RouteTable, Summons, ToAgent, ToServer,
};
use assignments::Assignments;
use census::CensusTaker;
use certificate::Certificate;
use closing::{Closing, Standing};
use contacts::Contacts;
use drain::Drain;
use eraser::Eraser;
use lease::Tenure;
use router::Router;
use site::Host;
use storage::{Ground, Storage};
use usage::Traffic;
use work::{REPORT_INTERVAL, Work};

/// The most items in one report, and so in one log entry.
const MAX_REPORT_ITEMS: usize = 64;

pub(crate) struct Agent {
    pub load: Option<Load>,
    /// The node's own id, if it is a server.
    server: Option<NodeId>,
    certificate: Certificate,
    name: NodeName,
    profile: Profile,
    profile_digest: u64,
    /// The profile tells of these only once the floor allows it.
    abilities: [bool; 3],
    /// The names that the shell has installed.
    names: Option<Arc<Names>>,
    contacts: Contacts,
    tenure: Tenure,
    keeper_born: Instant,
    assignments: Assignments,
    /// The version of the assignments in the leader's first answer. Until it has that version, a
    /// restarted agent could be hearing from a lagging server, and so does nothing.
    catch_up_to: Option<Version>,
    /// The highest version of the assignments that any answer has named.
    announced: Version,
    /// When the assignments last moved on, or were found to be up to date.
    fed_at: Option<Instant>,
    work: Work,
    census: CensusTaker,
    router: Router,
    usage: Traffic,
    eraser: Eraser,
    storage: Storage,
    /// The version of the members' addresses that the shell has.
    admitted: Version,
    /// What the last pass ran under.
    footing: Footing,
    /// The last lease whose lapse has been logged.
    lapsed: LeaseId,
    closing: Closing,
    /// The cluster has been revived, and what it does not know of may still run here.
    has_bygones: bool,

    next_heartbeat: Instant,
    next_request: Instant,
}

/// When any of this changes, every instance needs a look.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Footing {
    /// A keeper is attached, and the assignments are current.
    is_fresh: bool,
    lease: Option<LeaseId>,
    is_clear: bool,
    is_closing: bool,
}

impl Agent {
    pub fn new(config: &Config, now: Instant, rng: &mut impl RngCore) -> Self {
        let mut agent = Self {
            load: None,
            server: config.stored.is_some().then_some(config.id),
            certificate: Certificate::new(config.certificate, None),
            name: config.name.clone(),
            profile: config.profile.clone(),
            profile_digest: 0,
            abilities: config.profile.clone().abilities().map(|has| *has),
            names: None,
            contacts: Contacts::new(
                config.id,
                config.stored.is_some(),
                config.directory.clone(),
                rng,
            ),
            tenure: Tenure::Detached,
            keeper_born: now,
            assignments: Assignments::default(),
            catch_up_to: None,
            announced: Version(0),
            fed_at: None,
            work: Work::default(),
            census: CensusTaker::default(),
            usage: Traffic::default(),
            router: Router::new(config.profile.ingress.https.is_some()),
            eraser: Eraser::default(),
            storage: Storage::default(),
            admitted: Version(0),
            footing: Footing::default(),
            lapsed: LeaseId(0),
            closing: Closing::Open,
            has_bygones: false,

            next_heartbeat: now,
            next_request: now,
        };
        agent.fit_profile();
        agent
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
            ToAgent::Assignments(update) => self.update(from, *update, now, rng, out),
            ToAgent::Renewed(renewed) => self.renewed(from, renewed, now, out),
            ToAgent::Directory(directory) => self.learn(directory, out),
            ToAgent::Secrets(epoch, secrets) => self.work.deliver(epoch, secrets),
            ToAgent::Routes(update) => self.router.update(update, now),
            ToAgent::RouteSecret(secret, stamp, sealed) => {
                self.router.deliver(CertificateId::Secret(secret), stamp, sealed, now)
            }
            ToAgent::Issued(hostname, stamp, sealed) => {
                self.router.deliver(CertificateId::Issued(hostname), stamp, sealed, now)
            }
            ToAgent::Endpoints(name, endpoints) => out.effect(Effect::Endpoints(name, endpoints)),
            ToAgent::Addresses(MemberAddresses { version, ips }) if version > self.admitted => {
                self.admitted = version;
                out.effect(Effect::Admit(ips));
            }
            ToAgent::Addresses(_) => {}
            ToAgent::Certificate(certificate) => out.effect(Effect::Certificate(certificate)),
        }
    }

    /// Whether the node has a lease and its current assignments.
    pub fn is_ready(&self) -> bool {
        self.footing.is_fresh && self.footing.lease.is_some()
    }

    /// The machine is going down. `Effect::Vacated` follows once the instances have moved or stopped.
    pub fn shut_down(&mut self, now: Instant) {
        self.profile.shutting_down = self.level() > Level::One;
        self.profile_digest = digest(&self.profile);
        self.next_request = now;
        self.closing.begin(self.profile.shutting_down, now);
    }

    pub fn directory(&self) -> &Directory {
        &self.contacts.directory
    }

    pub fn certified(&mut self, validity: Validity, now: Instant) {
        self.certificate = Certificate::new(validity, Some(now));
        self.fit_profile();
    }

    pub fn learn(&mut self, directory: Directory, out: &mut Outbox) {
        if self.contacts.learn(directory) {
            self.fit_profile();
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
                self.keeper_gone();
                self.keeper_born = born;
                self.tenure = Tenure::attach(lease, now, rng, out);
                for status in &trees {
                    if status.exit.is_none() {
                        out.mark(Mark::TreeAdopted);
                    }
                    self.work.runner(status.tree.epoch);
                }
                self.work.trees.attach(trees, now);
                self.work.touch_all(&self.assignments);
                self.follow_lease(now, rng, out);
                self.next_heartbeat = now;
            }
            Notice::Keeping(kept) => {
                if self.tenure.keeper_has(kept) {
                    self.next_heartbeat = now;
                }
            }
            Notice::Lapsed(lease) => {
                if let Some(own) = self.tenure.keeper_lapsed(lease, rng) {
                    self.log_lapse(own, out);
                }
            }
            Notice::Anchored(anchoring) => {
                self.work.trees.anchored(anchoring);
                self.work.runner(anchoring.epoch).instance.anchored_by = anchoring.serial;
            }
            Notice::Started { tree, pid } => {
                self.work.trees.started(tree, pid);
                self.work.touch([tree.epoch]);
            }
            Notice::Exited { tree, exit } => {
                if let Part::Resource(_) | Part::Errand = tree.part {
                    out.event(LogEvent::Exited { epoch: tree.epoch, exit: exit.clone() });
                }
                self.work.trees.exited(tree, exit);
                self.work.touch([tree.epoch]);
            }
            Notice::StopFailed { tree, reason } => {
                self.work.trees.stop_failed(tree, &reason, now);
                self.work.touch([tree.epoch]);
            }
        }
    }

    /// The connection to the keeper broke. Nothing is done until a keeper says which trees are
    /// left.
    pub fn keeper_gone(&mut self) {
        self.tenure = Tenure::Detached;
    }

    pub fn prepared(
        &mut self,
        epoch: Epoch,
        result: Result<Vec<u16>, String>,
        declared: Option<Declarations>,
    ) {
        let runner = self.work.runner(epoch);
        runner.declarer.learn(declared);
        runner.preparation.finish(result);
    }

    pub fn probed(&mut self, id: ProbeId, result: Result<(), String>) {
        self.work.runner(id.epoch).instance.probed(id, result);
    }

    pub fn erased(
        &mut self,
        id: VolumeId,
        result: Result<(), String>,
        now: Instant,
        out: &mut Outbox,
    ) {
        self.eraser.finished(id, result, now, out);
    }

    pub fn mirrored(
        &mut self,
        id: VolumeId,
        result: Result<(), String>,
        sight: MirrorSight,
        now: Instant,
    ) {
        self.storage
            .mirrors
            .get_mut(&id)
            .into_iter()
            .for_each(|it| it.finished(result.clone(), sight, now));
    }

    pub fn copying(&mut self, id: VolumeId, done: ByteCount, of: ByteCount) {
        self.storage.copiers.get_mut(&id).into_iter().for_each(|it| it.progressed(done, of));
    }

    pub fn copied(&mut self, id: VolumeId, result: Result<(), String>, now: Instant) {
        self.storage
            .copiers
            .get_mut(&id)
            .into_iter()
            .for_each(|it| it.finished(result.clone(), now));
    }

    pub fn took_census(&mut self, census: Arc<Signed<Census>>, now: Instant, out: &mut Outbox) {
        if let Some(report) = self.census.finished(census, self.assignments.summons.as_ref(), now) {
            self.send(&ToServer::Report(report), out);
        }
    }

    pub fn remember(&mut self, table: RouteTable, now: Instant) {
        self.router.remember(table, now);
    }

    pub fn routed(&mut self, installed: Installed, now: Instant, out: &mut Outbox) {
        self.router.installed(installed, now, out);
    }

    pub fn named(&mut self, names: Arc<Names>) {
        let was_known = |ip| self.names.as_ref().is_some_and(|it| it.clients.contains_key(ip));
        let placements = self.assignments.placements.values();
        let waiting = placements.filter(|it| !it.overlay.iter().all(|(_, ip)| was_known(ip)));
        self.work.touch(waiting.map(|it| it.epoch));
        self.names = Some(names);
    }

    pub fn quiet(&mut self, epoch: Epoch) {
        self.work.runner(epoch).instance.drain = Drain::Over;
    }

    pub fn used(&mut self, names: &[FullName], now: Instant) {
        self.usage.note(names, &self.router.table, now);
    }

    pub fn look_up(&self, name: FullName, out: &mut Outbox) {
        self.send(&ToServer::Lookup(name), out);
    }

    pub fn set_engine(&mut self, answers: bool) {
        match answers {
            true => self.profile.drivers.insert(DriverKind::Container),
            false => self.profile.drivers.remove(&DriverKind::Container),
        };
        self.profile_digest = digest(&self.profile);
    }

    pub fn poll(&mut self, time: Now, out: &mut Outbox) {
        let now = time.monotonic;
        if self.next_heartbeat <= now {
            self.next_heartbeat = now + RENEW_INTERVAL;
            self.contacts.rotate(out);
            let heartbeat = Heartbeat {
                renewal: self.tenure.renewal(self.load, now),
                assignments: self.assignments.version,
                directory: self.directory().version,
                routes: self.router.table.version,
                addresses: self.needs_member_addresses().then_some(self.admitted),
            };
            self.send(&ToServer::Heartbeat(heartbeat), out);
            self.ask_for_certificate(time, out);
            for epoch in self.anchored_before_revival() {
                out.order(Order::Anchor(Anchoring { epoch, anchored: false, serial: 0 }));
            }
        }
        self.reconcile(now, out);
        self.close(now, out);
        if self.has_caught_up() {
            self.router
                .poll(&self.assignments.receipt, now, out)
                .iter()
                .for_each(|it| self.send(it, out));
        }
        self.router.fall_back(now, out);
        for names in self.usage.poll(now).chunks(MAX_REPORT_ITEMS) {
            self.send(&ToServer::Report(Report::Used(names.to_vec())), out);
        }
        if self.request_at().is_some_and(|at| at <= now) {
            // The pace varies, since at a fixed one every request could meet a flapping link while
            // it is down.
            let early = (digest(&now.since(self.keeper_born)) % 256) as u32;
            self.next_request = now + (REPORT_INTERVAL - REPORT_INTERVAL * early / 1024);
            self.request(now, out);
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let erasure = self
            .eraser
            .next_deadline(|id| self.storage.is_busy(id))
            .filter(|_| self.footing.is_fresh);
        let summons = self.summons().filter(|_| self.is_ready());
        let census = summons.and_then(|summons| self.census.next_deadline(summons));
        earliest([
            Some(self.next_heartbeat),
            self.work.next_deadline(),
            self.request_at(),
            erasure,
            census,
            self.usage.next_deadline(),
            self.storage.next_deadline(),
            self.closing.next_deadline(),
            self.router.fallback_time(),
            self.router.next_deadline(&self.assignments.receipt).filter(|_| self.has_caught_up()),
        ])
    }

    /// Asks for a new certificate when one is due. A server asks itself too, which works even once
    /// its certificate has expired and no other node will listen.
    fn ask_for_certificate(&self, now: Now, out: &mut Outbox) {
        if self.certificate.is_due(self.directory(), self.profile.address.ip(), now) {
            let others = self.contacts.iter().filter(|&server| Some(server) != self.server);
            for server in others.chain(self.server) {
                out.send(server, Body::ToServer(ToServer::Certificate));
            }
        }
    }

    fn update(
        &mut self,
        from: NodeId,
        update: AssignmentUpdate,
        now: Instant,
        rng: &mut impl RngCore,
        out: &mut Outbox,
    ) {
        let (before, receipt) = (self.assignments.lease, self.assignments.receipt.serial);
        let Some(changed) = self.assignments.apply(update) else {
            return;
        };
        self.fed_at = Some(now);
        // The proxies will need to reach the port as soon as its container is up.
        if self.admitted == Version(0) && self.needs_member_addresses() {
            self.next_heartbeat = now;
        }
        self.work.touch(changed);
        if receipt != self.assignments.receipt.serial {
            self.router.heard_back(now);
        }
        let after = self.assignments.lease;
        if before.map(|lease| lease.id) != after.map(|lease| lease.id) {
            // This contact has had no renewal to answer until now, so its silence does not count.
            self.contacts.keep(from);
            self.next_request = now;
        } else if before.map(|lease| lease.terms) != after.map(|lease| lease.terms) {
            // Until the leader hears that the keeper has the new terms, it waits out the old ones,
            // which for a founder is for ever.
            self.next_heartbeat = now;
        }
        self.follow_lease(now, rng, out);
    }

    /// The summons to a census, once the keeper runs nothing that is not assigned. The census might
    /// take such a leftover for a service to adopt.
    fn summons(&self) -> Option<&Summons> {
        let all_assigned = || self.work.trees.all().all(|(id, _)| self.assignments.has(id.epoch));
        self.assignments.summons.as_ref().filter(|_| all_assigned())
    }

    fn level(&self) -> Level {
        Level::at_most(self.directory().floor.min(self.profile.release.level))
    }

    fn fit_profile(&mut self) {
        let may_tell = self.level() > Level::One;
        for (told, has) in self.profile.abilities().into_iter().zip(self.abilities) {
            *told = has && may_tell;
        }
        self.profile.authority = if may_tell { self.certificate.authority() } else { Version(0) };
        self.profile_digest = digest(&self.profile);
    }

    fn needs_member_addresses(&self) -> bool {
        let mut placements = self.assignments.placements.values();
        self.level() > Level::One
            && placements.any(|it| {
                it.template().private_ports().next().is_some()
                    || it.revision.spec.sandbox().is_some()
            })
    }

    fn has_caught_up(&self) -> bool {
        self.catch_up_to.is_some_and(|version| self.assignments.version >= version)
    }

    fn close(&mut self, now: Instant, out: &mut Outbox) {
        let standing = Standing {
            is_fresh: self.footing.is_fresh,
            has_lease: self.is_ready(),
            is_heard: self.assignments.profile_digest == self.profile_digest,
            has_open_mirror: self.storage.is_closing(),
        };
        while let Some(next) = self.closing.next(standing, &self.assignments, &self.work.trees, now)
        {
            if next.is_stopping() && !self.closing.is_stopping() {
                self.assignments.epochs().for_each(|it| self.work.trees.forget_failed_stops(it));
            }
            self.closing = next;
            self.reconcile(now, out);
            if next == Closing::Done {
                out.effect(Effect::Vacated);
            }
        }
    }

    fn reconcile(&mut self, now: Instant, out: &mut Outbox) {
        let attached = !matches!(self.tenure, Tenure::Detached);
        let fresh = attached && self.has_caught_up();
        let assigned =
            self.assignments.lease.filter(|lease| lease.expired_at.is_none()).map(|lease| lease.id);
        // Until those are gone nothing is reported, so that no slot of theirs is taken for free.
        self.has_bygones = self.assignments.lease.is_some_and(|lease| lease.is_of_revival())
            || (self.has_bygones && self.has_strays());
        let lease =
            self.tenure.confirmed().filter(|&kept| assigned == Some(kept) && !self.has_bygones);
        // A lease that the keeper has yet to confirm was asked for only once the node was clear.
        let is_clear = matches!(self.tenure, Tenure::Keeping(_) | Tenure::Yielding(_))
            || self.clear_at().is_some_and(|at| at <= now);
        let is_closing = self.closing.is_stopping();
        let footing = Footing { is_fresh: fresh, lease, is_clear, is_closing };
        if std::mem::replace(&mut self.footing, footing) != footing {
            self.work.touch_all(&self.assignments);
        }
        let has_lapsed = matches!(self.tenure, Tenure::Seeking { .. } | Tenure::Yielding(_));
        let ground = Ground {
            profile: &self.profile,
            is_fresh: fresh,
            has_lease: lease.is_some(),
            has_lapsed,
            is_closing,
            now,
        };
        for (id, news) in self.storage.poll(&self.assignments, &mut self.work, ground, out) {
            self.send(&ToServer::Report(Report::Volume(id, news)), out);
        }
        if !fresh {
            return self.work.suspend();
        }
        let is_busy = |id| self.storage.is_busy(id);
        for id in self.eraser.poll(&self.assignments.erasures, &self.profile, is_busy, now, out) {
            self.send(&ToServer::Report(Report::Erased(id)), out);
        }
        if let Some((summons, lease)) = self.summons().cloned().zip(lease) {
            self.census.poll(&summons, lease, now, out);
        }
        let host = Host {
            name: &self.name,
            profile: &self.profile,
            routes: &self.router.table,
            names: self.names.as_deref(),
            storage: &self.storage,
            level: self.level(),
            lease,
            is_clear,
            is_closing,
            is_behind: self.assignments.version < self.announced,
            now,
        };
        for items in self.work.reconcile(&self.assignments, host, out).chunks(MAX_REPORT_ITEMS) {
            self.send(&ToServer::Report(Report::Progress(items.to_vec())), out);
        }
        for epochs in std::mem::take(&mut self.work.lack_secrets).chunks(MAX_REPORT_ITEMS) {
            self.send(&ToServer::Secrets(epochs.to_vec()), out);
        }
    }

    fn send(&self, message: &ToServer, out: &mut Outbox) {
        for server in self.contacts.iter() {
            out.send(server, Body::ToServer(message.clone()));
        }
    }
}
