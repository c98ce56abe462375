//! A server's use of the cluster key for other nodes, whether it leads or not: their instances' secrets,
//! and their certificates. A node asks again for what it does not get.

use crate::model::{Epoch, FullName, LogEvent, NodeId, WallTime};
use crate::rules::keys::{KeyDone, KeyJob, KeyResult, KeyWork};
use crate::rules::{membership, secret};
use crate::state::routing::{CertificateId, RouteView, route_shard};
use crate::state::{Keyring, SecretVersion, State};
use crate::wire::{Body, Effect, Outbox, ToAgent};

/// The most key jobs that are under way at once.
const MAX_JOBS: usize = 64;

pub(crate) struct Custodian {
    me: NodeId,
    jobs: usize,
}

impl Custodian {
    pub fn new(me: NodeId) -> Self {
        Self { me, jobs: 0 }
    }

    /// Seals the secrets of these epochs to the node that asks. It gets only those of what is
    /// placed on it.
    pub fn deliver(&mut self, node: NodeId, epochs: &[Epoch], state: &State, out: &mut Outbox) {
        let Some(to) = state.members.get(node).map(|member| member.keys.sealing) else { return };
        for &epoch in epochs.iter().take(MAX_JOBS) {
            if let Some(secrets) = secret::secrets_of(state, node, epoch) {
                self.begin(state, KeyWork::Deliver { node, to, epoch, secrets }, out);
            }
        }
    }

    /// Seals routes' certificates to the node that asks. It gets only those with which it ends TLS.
    pub fn deliver_for_routes(
        &mut self,
        node: NodeId,
        asked: impl Iterator<Item = (FullName, CertificateId)>,
        state: &State,
        out: &mut Outbox,
    ) {
        let Some(to) = state.members.get(node).map(|member| member.keys.sealing) else { return };
        for (workload, id) in asked.take(MAX_JOBS) {
            if let Some(version) = certificate_for(state, node, &workload, &id) {
                self.begin(state, KeyWork::DeliverForRoute { node, to, id, version }, out);
            }
        }
    }

    pub fn certify(&mut self, node: NodeId, state: &State, now: WallTime, out: &mut Outbox) {
        if let Some(what) = membership::certification(state, node, now) {
            self.begin(state, KeyWork::Certify(what), out);
        }
    }

    pub fn rotate(&mut self, job: KeyJob, out: &mut Outbox) {
        self.jobs += 1;
        out.effect(Effect::Keys(job));
    }

    /// Sends a job's result to the node that asked. A new keyring is returned instead, for the
    /// leader to propose.
    pub fn finish(
        &mut self,
        KeyResult(result): KeyResult,
        out: &mut Outbox,
    ) -> Option<std::sync::Arc<Keyring>> {
        self.jobs = self.jobs.saturating_sub(1);
        match result {
            Ok(KeyDone::Rotated(keyring)) => return Some(keyring),
            Ok(KeyDone::Delivered { node, epoch, secrets }) => {
                out.send(node, Body::ToAgent(ToAgent::Secrets(epoch, secrets)))
            }
            Ok(KeyDone::DeliveredForRoute { node, id, stamp, sealed }) => {
                let message = match id {
                    CertificateId::Secret(secret) => ToAgent::RouteSecret(secret, stamp, sealed),
                    CertificateId::Issued(hostname) => ToAgent::Issued(hostname, stamp, sealed),
                };
                out.send(node, Body::ToAgent(message))
            }
            Ok(KeyDone::Certified(node, certificate)) => {
                out.send(node, Body::ToAgent(ToAgent::Certificate(certificate)))
            }
            Err(locked) => out.event(LogEvent::Locked(locked)),
        }
        None
    }

    /// A job has ended whose result is not to be used.
    pub fn abandon(&mut self) {
        self.jobs = self.jobs.saturating_sub(1);
    }

    fn begin(&mut self, state: &State, work: KeyWork, out: &mut Outbox) {
        if self.jobs < MAX_JOBS && state.keyring.is_sealed_to(self.me) {
            self.jobs += 1;
            out.effect(Effect::Keys(KeyJob::new(state, work)));
        }
    }
}

/// The latest value of the certificate, or `None` unless the node ends TLS with it for this workload.
fn certificate_for(
    state: &State,
    node: NodeId,
    workload: &FullName,
    id: &CertificateId,
) -> Option<SecretVersion> {
    let member = state.members.get(node).filter(|it| it.profile.ingress.https.is_some())?;
    state.routing.view(member, route_shard(workload)).filter(|&view| view == RouteView::Owner)?;
    state.routing.service(workload)?.certificates().find(|(used, _)| used == id)?;
    Some(match id {
        CertificateId::Secret(secret) => state.secrets.named(secret)?.latest().clone(),
        CertificateId::Issued(hostname) => {
            state.certificates.get(hostname)?.issued.as_ref()?.value.clone()
        }
    })
}
