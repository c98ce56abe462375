//! What one placement or errand has to work with during one pass of the agent: its keeper's trees,
//! and its timer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::resource::Duty;
use super::role::Partner;
use super::storage::Storage;
use super::trees::Trees;
use crate::format::Level;
use crate::keeper::{Launch, Limits};
use crate::model::spec::{Driver, Pins, Resource, Template};
use crate::model::{
    Epoch, Exit, Found, Founds, GpuSet, Instant, LeaseId, Name, NodeName, Part, Profile, Sealed,
    TreeId, earliest,
};
use crate::state::{Revision, VolumeDirectory};
use crate::wire::{Locations, Names, Outbox, RouteTable};

/// Secrets by name, each sealed to this node.
pub(super) type SealedSecrets = BTreeMap<Name, Sealed>;

#[derive(Clone, Copy)]
pub(super) struct Host<'a> {
    pub name: &'a NodeName,
    pub profile: &'a Profile,
    pub routes: &'a RouteTable,
    pub names: Option<&'a Names>,
    pub storage: &'a Storage,
    /// The level of the version floor.
    pub level: Level,
    /// Without a lease nothing is reported, and nothing starts that would die with it.
    pub lease: Option<LeaseId>,
    /// Nothing is left of what an earlier lease or keeper ran, and must have ended with it.
    pub is_clear: bool,
    /// The machine is going down, so every instance is to stop.
    pub is_closing: bool,
    /// The leader has named a later version of the assignments than the node has.
    pub is_behind: bool,
    pub now: Instant,
}

/// The placement or errand that commands are run for.
#[derive(Clone, Copy)]
pub(super) struct Runnable<'a> {
    pub epoch: Epoch,
    pub slot: u32,
    pub revision: &'a Arc<Revision>,
    /// The revision before what its images and agents declare was filled in.
    pub given: &'a Arc<Revision>,
    pub fenced: bool,
    pub anchored: bool,
    pub gpus: GpuSet,
    pub ports: &'a [u16],
    pub overlay: &'a [(u8, std::net::Ipv4Addr)],
    pub volumes: &'a Locations,
    pub pins: Option<&'a Arc<Pins>>,
    /// This is `None` until a server has sent the secrets, and until then nothing starts.
    pub secrets: Option<&'a SealedSecrets>,
    /// For each of the template's resources, its counterpart in this node's standby.
    pub partners: &'a [Option<Partner>],
    pub found: Option<&'a Founds>,
    /// False while the placement is only a hold.
    pub granted: bool,
    /// False for what level 1 prepared, which runs on by the defaults of its time.
    pub declared: bool,
    /// The grant that an errand serves, and the errand's own variables.
    pub errand: Option<(Option<Epoch>, &'a BTreeMap<String, String>)>,
}

pub(super) struct Site<'a, 'b> {
    pub host: Host<'a>,
    pub subject: Runnable<'a>,
    pub trees: &'a mut Trees,
    pub out: &'a mut Outbox<'b>,
    /// When to come back, unless something happens first.
    pub wake: Option<Instant>,
}

impl<'a> Site<'a, '_> {
    pub fn template(&self) -> &'a Template {
        &self.subject.revision.spec.template
    }

    pub fn id(&self, part: Part) -> TreeId {
        TreeId { epoch: self.subject.epoch, part }
    }

    /// Whether the time has come. If not, the agent comes back then.
    pub fn reached(&mut self, time: Instant) -> bool {
        let reached = time <= self.host.now;
        self.wake = earliest([self.wake, (!reached).then_some(time)]);
        reached
    }

    pub fn is_live(&self, part: Part) -> bool {
        self.trees.get(self.id(part)).is_some()
    }

    /// Has the keeper start a tree. Returns false if it cannot yet: it needs a lease, the secrets
    /// have not come, a mirror is not open, or the part's last run has not ended.
    pub fn start(&mut self, part: Part, resource: Option<&Resource>, driver: Driver) -> bool {
        let Some(lease) = self.lease_to_start(part) else { return false };
        let launch = self.launch(part, resource, driver);
        self.trees.start(launch, lease, self.host.now, self.out);
        true
    }

    /// Does as `start` does, but has the keeper take over what already runs.
    pub fn take_over(&mut self, duty: Duty, found: &Found) -> bool {
        let part = Part::Resource(duty.index);
        let Some(lease) = self.lease_to_start(part).and(self.host.lease) else { return false };
        let launch = self.launch(part, Some(duty.resource), duty.resource.driver.clone());
        let status =
            duty.resource.status_command().map(|(command, timeout)| (command.clone(), timeout));
        self.trees.start(
            Launch { found: Some(found.clone()), status, ..launch },
            lease,
            self.host.now,
            self.out,
        );
        true
    }

    pub fn run(&mut self, part: Part, resource: Option<&Resource>, command: &[String]) -> bool {
        self.start(part, resource, Driver::Process { command: command.to_vec() })
    }

    /// How a command that was run has ended, once it has. It is killed when its time is up.
    pub fn result(&mut self, part: Part, timeout: Duration) -> Option<Exit> {
        let id = self.id(part);
        let Some(since) = self.trees.get(id).map(|tree| tree.since) else {
            return Some(self.trees.take_exit(id).unwrap_or(Exit::Fenced));
        };
        if self.reached(since + timeout) {
            self.end(id, Duration::ZERO, Exit::TimedOut(timeout));
        }
        None
    }

    /// Stops a command, and makes the given exit its result.
    pub fn end(&mut self, id: TreeId, grace: Duration, stop_cause: Exit) {
        if let Some(tree) = self.trees.get_mut(id) {
            tree.stop_cause.get_or_insert(stop_cause);
        }
        self.stop(id, grace);
    }

    /// Stops a tree. Returns true once it is gone.
    pub fn stop(&mut self, id: TreeId, grace: Duration) -> bool {
        let again = self.trees.stop(id, grace, self.host.now, self.out);
        self.wake = earliest([self.wake, again]);
        self.trees.get(id).is_none()
    }

    pub fn limits(&self) -> Limits {
        let (cpu, memory) = self.template().limits();
        Limits { cpu_weight: self.template().demand.cpu, cpu, memory }
    }

    /// Whether its containers would resolve their namespace's names, which many do only as they start.
    pub fn has_names(&self) -> bool {
        let is_known = |ip| self.host.names.is_some_and(|names| names.clients.contains_key(ip));
        !self.host.profile.serves_names || self.subject.overlay.iter().all(|(_, ip)| is_known(ip))
    }

    pub fn port(&self, name: &Name) -> Option<u16> {
        let index = self.template().ports.keys().position(|port| port == name)?;
        self.subject.ports.get(index).copied()
    }

    /// The volume's directory, or `None` if this node does not have it.
    pub fn volume(&self, name: &Name) -> Option<VolumeDirectory> {
        self.subject.volumes.get(name)?.data_on(self.host.profile)
    }

    /// A grant that outlives the lease also restarts without one. Only its node can end it, so
    /// nothing can have taken its place that it must not run beside.
    pub fn may_start(&self) -> bool {
        let Runnable { fenced, anchored, granted, .. } = self.subject;
        self.host.lease.is_some() || (self.host.is_clear && granted && (anchored || !fenced))
    }

    fn lease_to_start(&self, part: Part) -> Option<LeaseId> {
        let has_data =
            !self.subject.granted || self.host.storage.has_all_open(self.subject.volumes);
        let may =
            self.may_start() && has_data && self.subject.secrets.is_some() && !self.is_live(part);
        may.then(|| self.host.lease.unwrap_or(LeaseId(0)))
    }
}
