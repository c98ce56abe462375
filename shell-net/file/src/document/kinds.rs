//! The keys that say what kind a resource is, but for a process's and a container's.

use std::collections::BTreeMap;

use berth_core::model::Name;
use berth_core::model::spec::{DEFAULT_OCF_ROOT, Driver, InvalidResource, Ocf, Recurring};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::conduct::schedule;
use super::keys::filled;
use crate::place::{Place, Read};
use crate::value::{Cidr, Command, DurationText, Flag, Param};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KindKeys {
    /// A floating IP with its prefix, such as "192.0.2.10/24".
    pub address: Option<Cidr>,
    /// The network interface that gets the `address`.
    pub interface: Option<String>,
    /// One of the workload's `volumes`.
    pub volume: Option<Name>,
    /// A script's command to start the service.
    pub start: Option<Command>,
    /// A script's command to stop the service.
    pub stop: Option<Command>,
    /// A script's health check.
    pub status: Option<Command>,
    /// An OCF agent, as PROVIDER:AGENT.
    pub ocf: Option<String>,
    /// The agent's parameters.
    pub params: Option<BTreeMap<String, Param>>,
    /// With `standby`: the agent's promote and demote actions are its hooks.
    pub promotable: Option<Flag>,
    /// Where resource.d is. Default: "/usr/lib/ocf".
    pub ocf_root: Option<String>,
    /// A command that copies to each other node of the workload.
    pub sync: Option<Command>,
    /// A command that is run where the instance is up.
    pub task: Option<Command>,
    /// When a sync or a task runs: cron's fields, or such as "@daily".
    pub schedule: Option<String>,
    /// Of the schedule, such as "Europe/Paris". Default: "UTC".
    pub time_zone: Option<String>,
    /// For one run of a sync or a task. Default: "1h".
    pub timeout: Option<DurationText>,
    /// A node whose copy is older than this warns, and is chosen last.
    pub max_delay: Option<DurationText>,
}

impl KindKeys {
    /// Without `status`, which the spec has as a health check.
    pub(super) fn of(driver: &Driver) -> Self {
        let none = Self::default();
        let recurring = |Recurring { command: _, schedule, timeout }| Self {
            schedule: Some(schedule.cron),
            time_zone: Some(schedule.time_zone),
            timeout: Some(timeout.into()),
            ..Self::default()
        };
        match driver.clone() {
            Driver::Address { ip, prefix, interface } => {
                Self { address: Some(Cidr((ip, prefix))), interface: Some(interface), ..none }
            }
            Driver::Volume { name } => Self { volume: Some(name), ..none },
            Driver::Script { start, stop, ocf: None } => {
                Self { start: Some(start.into()), stop: Some(stop.into()), ..none }
            }
            Driver::Script { ocf: Some(ocf), .. } => {
                let Ocf { root, provider, agent, params, promotable } = *ocf;
                let params: BTreeMap<_, _> =
                    params.into_iter().map(|(name, value)| (name, Param(value))).collect();
                Self {
                    ocf: Some(format!("{provider}:{agent}")),
                    params: filled(&params),
                    promotable: filled(&promotable),
                    ocf_root: Some(root).filter(|root| root != DEFAULT_OCF_ROOT),
                    ..none
                }
            }
            Driver::Sync { job, max_delay } => Self {
                sync: Some(job.command.clone().into()),
                max_delay: max_delay.map(DurationText),
                ..recurring(job)
            },
            Driver::Task { job } => {
                Self { task: Some(job.command.clone().into()), ..recurring(job) }
            }
            Driver::Container(_) | Driver::Process { .. } => none,
        }
    }

    /// Takes out the keys of an address, a volume, a sync or a task. The driver comes with the key
    /// that told its kind.
    pub(super) fn take_plain(&mut self, at: &Place) -> Read<Option<(&'static str, Driver)>> {
        Ok(Some(if let Some(Cidr((ip, prefix))) = self.address.take() {
            let interface = at.require("interface", self.interface.take())?;
            ("address", Driver::Address { ip, prefix, interface })
        } else if let Some(name) = self.volume.take() {
            ("volume", Driver::Volume { name })
        } else if let Some(command) = self.sync.take() {
            let max_delay = self.max_delay.take().map(Into::into);
            ("sync", Driver::Sync { job: self.take_recurring(command, at)?, max_delay })
        } else if let Some(command) = self.task.take() {
            ("task", Driver::Task { job: self.take_recurring(command, at)? })
        } else {
            return Ok(None);
        }))
    }

    /// Takes out the keys of an OCF agent, or those of a script but for its `status`.
    pub(super) fn take_script(&mut self, at: &Place) -> Read<Option<(&'static str, Driver)>> {
        Ok(Some(if let Some(agent) = self.ocf.take() {
            ("ocf", self.take_agent(&agent, at)?.into_driver())
        } else if let Some(Command(start)) = self.start.take() {
            let Command(stop) = at.require("stop", self.stop.take())?;
            ("start", Driver::Script { start, stop, ocf: None })
        } else {
            return Ok(None);
        }))
    }

    fn take_recurring(&mut self, Command(command): Command, at: &Place) -> Read<Recurring> {
        let cron = at.require("schedule", self.schedule.take())?;
        Ok(Recurring {
            command,
            schedule: schedule(cron, self.time_zone.take()),
            timeout: self.timeout.take().map_or(Recurring::DEFAULT_TIMEOUT, Into::into),
        })
    }

    fn take_agent(&mut self, agent: &str, at: &Place) -> Read<Ocf> {
        // Pacemaker's spelling has the standard first.
        let (provider, agent) = match agent.split(':').collect::<Vec<_>>()[..] {
            [provider, agent] | ["ocf", provider, agent] => (provider.to_owned(), agent.to_owned()),
            _ => return Err(at.key("ocf").refuse(InvalidResource::Agent)),
        };
        let root = self.ocf_root.take();
        let params = self.params.take().into_iter().flatten();
        Ok(Ocf {
            root: root.as_deref().unwrap_or(DEFAULT_OCF_ROOT).trim_end_matches('/').to_owned(),
            provider,
            agent,
            params: params.map(|(name, Param(value))| (name, value)).collect(),
            promotable: self.promotable.take() == Some(Flag(true)),
        })
    }
}
