//! The means of one placement or errand during one pass of the agent: its keeper's trees, the
//! environment of its commands, and its timer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::trees::Trees;
use crate::keeper::{Exit, Launch, Limits, Part, TreeId};
use crate::lease::LeaseId;
use crate::membership::Profile;
use crate::monitor::Epoch;
use crate::name::NodeName;
use crate::node::Outbox;
use crate::placement::GpuSet;
use crate::time::{Instant, earliest};
use crate::workload::{Context, Driver, Resource, Revision, Template};

const SIGTERM: i32 = 15;

#[derive(Clone, Copy)]
pub(super) struct Host<'a> {
    pub name: &'a NodeName,
    pub profile: &'a Profile,
    /// Without it nothing starts, and nothing is reported.
    pub lease: Option<LeaseId>,
    pub now: Instant,
}

/// What the commands are run for.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub epoch: Epoch,
    pub slot: u32,
    pub revision: &'a Arc<Revision>,
    pub fenced: bool,
    pub gpus: GpuSet,
    pub ports: &'a [u16],
    /// The grant that an errand serves, and the errand's own variables.
    pub errand: Option<(Option<Epoch>, &'a BTreeMap<String, String>)>,
}

pub(super) struct Site<'a, 'b> {
    pub host: Host<'a>,
    pub subject: Subject<'a>,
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

    /// False if it cannot be started yet: there is no lease, or its last run has not ended.
    pub fn start(&mut self, part: Part, resource: Option<&Resource>, driver: Driver) -> bool {
        let Some(lease) = self.host.lease.filter(|_| !self.is_live(part)) else {
            return false;
        };
        let launch = self.launch(part, resource, driver);
        self.trees.start(launch, lease, self.host.now, self.out);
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

    /// Stops a command, and makes `verdict` its result.
    pub fn end(&mut self, id: TreeId, grace: Duration, verdict: Exit) {
        if let Some(tree) = self.trees.get_mut(id) {
            tree.verdict.get_or_insert(verdict);
        }
        self.stop(id, grace);
    }

    /// True once it is gone.
    pub fn stop(&mut self, id: TreeId, grace: Duration) -> bool {
        let again = self.trees.stop(id, grace, self.host.now, self.out);
        self.wake = earliest([self.wake, again]);
        self.trees.get(id).is_none()
    }

    pub fn limits(&self) -> Limits {
        let Template { demand, capped, .. } = self.template();
        Limits {
            cpu_weight: demand.cpu,
            cpu: capped.cpu.then_some(demand.cpu),
            memory: capped.memory.then_some(demand.memory),
        }
    }

    pub fn port(&self, name: &crate::name::Name) -> Option<u16> {
        let index = self.template().ports.keys().position(|port| port == name)?;
        self.subject.ports.get(index).copied()
    }

    fn launch(&self, part: Part, resource: Option<&Resource>, driver: Driver) -> Launch {
        let (subject, template) = (self.subject, self.template());
        let Context { user, working_dir, env: own_env, inside } =
            resource.map(|resource| resource.context.clone()).unwrap_or_default();
        let instance = subject.errand.and_then(|(instance, _)| instance).unwrap_or(subject.epoch);
        let container =
            template.resources.iter().position(|host| Some(&host.id) == inside.as_ref());
        let mut env = template.env.clone();
        env.extend(own_env);
        env.extend(self.variables(instance));
        env.extend(resource.map(|resource| ("BERTH_RESOURCE".to_owned(), resource.id.to_string())));
        Launch {
            tree: self.id(part),
            workload: subject.revision.full_name(),
            slot: subject.slot,
            resource: resource.map(|resource| resource.id.clone()),
            fenced: subject.fenced,
            driver,
            env,
            user,
            working_dir,
            inside: container
                .map(|index| TreeId { epoch: instance, part: Part::Resource(index as u8) }),
            stop_signal: resource.map_or(SIGTERM, |resource| resource.stop_signal),
            has_files: !template.files.is_empty(),
            limits: self.limits(),
            logged: !matches!(part, Part::Check(_)),
        }
    }

    fn variables(&self, instance: Epoch) -> Vec<(String, String)> {
        let Subject { revision, slot, gpus, ports, errand, .. } = self.subject;
        let mut own = vec![
            ("BERTH_NODE", self.host.name.to_string()),
            ("BERTH_NAMESPACE", revision.namespace.to_string()),
            ("BERTH_WORKLOAD", revision.spec.name.to_string()),
            ("BERTH_SLOT", if revision.standby { 0 } else { slot }.to_string()),
            ("BERTH_EPOCH", instance.to_string()),
        ];
        if !self.host.profile.gpus.is_empty() {
            // Set for those with no GPU too, which would otherwise see every device.
            let devices =
                gpus.iter().map(|device| device.to_string()).collect::<Vec<_>>().join(",");
            let gpu = self.template().gpu.as_ref().filter(|_| errand.is_none());
            own.extend([
                ("BERTH_GPUS", devices.clone()),
                ("BERTH_GPU_THOUSANDTHS", gpu.map_or(0, |gpu| gpu.share()).to_string()),
                ("CUDA_VISIBLE_DEVICES", devices),
                ("CUDA_DEVICE_ORDER", "PCI_BUS_ID".to_owned()),
            ]);
        }
        let ports = self.template().ports.keys().zip(ports).map(|(name, port)| {
            let name = name.as_str().to_ascii_uppercase().replace('-', "_");
            (format!("BERTH_PORT_{name}"), port.to_string())
        });
        let own = own.into_iter().map(|(name, value)| (name.to_owned(), value));
        own.chain(ports).chain(errand.into_iter().flat_map(|(_, env)| env.clone())).collect()
    }
}
