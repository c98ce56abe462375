//! A node's routes: it has its shell install each table, tries again what fails, and reports how they
//! stand. With no server in reach, the last table stays, even through a restart.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::work::REPORT_INTERVAL;
use crate::model::{FullName, Instant, Mark, Sealed, Version, earliest};
use crate::state::routing::{CertificateId, Installed, Receipt};
use crate::wire::{Effect, Outbox, Report, RouteTable, RouteUpdate, ToServer};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// A node that starts waits this long for its table, before it routes by the one that it last had.
const FALLBACK_DELAY: Duration = Duration::from_secs(1);
/// The most certificates that one request asks for.
const MAX_CERTIFICATES: usize = 32;

#[derive(Default)]
pub(super) struct Router {
    pub table: RouteTable,
    /// The node listens for TLS, and so needs certificates.
    ends_tls: bool,
    /// The certificates that the node lacks, each with a workload that uses it and the number that
    /// changes with its value.
    lacking: BTreeMap<CertificateId, (FullName, u64)>,
    install_at: Option<Instant>,
    installed: Option<Installed>,
    next_report: Instant,
    next_ask: Instant,
    /// The table from before the node's restart, and when to install it.
    fallback: Option<(RouteTable, Instant)>,
    /// The version of that table. The node may yet report it, so it installs no earlier one.
    least: Version,
}

impl Router {
    pub fn new(ends_tls: bool) -> Self {
        Self { ends_tls, ..Self::default() }
    }

    pub fn remember(&mut self, table: RouteTable, now: Instant) {
        (self.table.certificates, self.least) = (table.certificates.clone(), table.version);
        self.fallback = Some((table, now + FALLBACK_DELAY));
    }

    pub fn fall_back(&mut self, now: Instant, out: &mut Outbox) {
        if let Some((table, _)) = self.fallback.take_if(|(_, at)| *at <= now) {
            out.mark(Mark::SavedRoutesInstalled);
            out.effect(Effect::Route(table));
        }
    }

    pub fn fallback_time(&self) -> Option<Instant> {
        self.fallback.as_ref().map(|&(_, at)| at)
    }

    pub fn update(&mut self, update: RouteUpdate, now: Instant) {
        if !self.table.apply(update) {
            return;
        }
        (self.lacking, self.install_at, self.next_ask) = (self.needed(), Some(now), now);
        // A table from before the remembered one would bring back an earlier certificate.
        self.lacking.retain(|id, (_, stamp)| {
            self.table.version >= self.least
                && self.table.certificates.get(id).is_none_or(|(has, _)| has != stamp)
        });
    }

    pub fn deliver(&mut self, id: CertificateId, stamp: u64, sealed: Sealed, now: Instant) {
        if self.lacking.get(&id).is_some_and(|(_, wanted)| *wanted == stamp) {
            self.lacking.remove(&id);
            self.table.certificates.insert(id, (stamp, sealed));
            self.install_at = Some(now);
        }
    }

    pub fn installed(&mut self, installed: Installed, now: Instant, out: &mut Outbox) {
        if installed.has_failed() {
            out.mark(Mark::RouteRetried);
            self.install_at.get_or_insert(now + RETRY_INTERVAL);
        }
        let installed = Some(installed.bounded());
        if installed != self.installed {
            (self.installed, self.next_report) = (installed, now);
        }
    }

    /// Installs the table when that is due, and returns what to send. `recorded` is the node's last
    /// receipt that the cluster has.
    pub fn poll(&mut self, recorded: &Receipt, now: Instant, out: &mut Outbox) -> Vec<ToServer> {
        let mut messages = Vec::new();
        if self.install_time(recorded).is_some_and(|at| at <= now) {
            (self.install_at, self.fallback) = (None, None);
            // Not sooner: a table that is never installed must cost the proxy no certificate.
            let needed = self.needed();
            self.table.certificates.retain(|id, _| needed.contains_key(id));
            out.effect(Effect::Route(self.table.clone()));
        }
        if let Some(installed) = self.news(recorded).filter(|_| self.next_report <= now) {
            let receipt = Receipt { serial: recorded.serial + 1, installed: installed.clone() };
            messages.push(ToServer::Report(Report::Installed(Arc::new(receipt))));
            self.next_report = now + REPORT_INTERVAL;
        }
        if !self.lacking.is_empty() && self.next_ask <= now {
            let (mut secrets, mut issued) = (Vec::new(), Vec::new());
            for (id, (user, _)) in self.lacking.iter().take(MAX_CERTIFICATES) {
                match id.clone() {
                    CertificateId::Secret(secret) => secrets.push((user.clone(), secret)),
                    CertificateId::Issued(hostname) => issued.push((user.clone(), hostname)),
                }
            }
            messages.extend((!secrets.is_empty()).then_some(ToServer::RouteSecrets(secrets)));
            messages.extend((!issued.is_empty()).then_some(ToServer::Issued(issued)));
            self.next_ask = now + REPORT_INTERVAL;
        }
        messages
    }

    /// The cluster has recorded a receipt, so the next need not wait.
    pub fn heard_back(&mut self, now: Instant) {
        self.next_report = now;
    }

    pub fn next_deadline(&self, recorded: &Receipt) -> Option<Instant> {
        let ask = (!self.lacking.is_empty()).then_some(self.next_ask);
        earliest([self.install_time(recorded), self.news(recorded).map(|_| self.next_report), ask])
    }

    fn needed(&self) -> BTreeMap<CertificateId, (FullName, u64)> {
        let services = self.table.services().filter(|_| self.ends_tls);
        services
            .flat_map(|it| it.certificates().map(|(id, stamp)| (id, (it.workload.clone(), stamp))))
            .collect()
    }

    /// When to install the table. One that is older than the node's last receipt is never
    /// installed: after a restart, a server that is behind could bring back what the node has
    /// withdrawn.
    fn install_time(&self, recorded: &Receipt) -> Option<Instant> {
        self.install_at.filter(|_| self.table.version >= recorded.installed.version.max(self.least))
    }

    fn news(&self, recorded: &Receipt) -> Option<&Installed> {
        self.installed
            .as_ref()
            .filter(|it| **it != recorded.installed && it.version >= recorded.installed.version)
    }
}
