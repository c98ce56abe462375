//! A `[workload.NAME.resource.ID]` table, and the commands that a simulated resource has.

use std::net::Ipv6Addr;

use berth_core::format::digest;
use berth_core::model::spec::{
    Capped, Check, DEFAULT_DEMAND, Driver, Health, Hook, Recurring, Schedule, Standby,
};
use berth_core::model::{ByteCount, Name, spec};
use serde::{Deserialize, Serialize};

use super::Span;

/// The one image that has a `VOLUME`, and the path of that.
pub(crate) const DATA_IMAGE: &str = "data";
pub(crate) const IMAGE_VOLUME: &str = "/data";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Resource {
    pub kind: Kind,
    pub parallel: Option<Name>,
    pub inside: Option<Name>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub disabled: bool,
    pub monitored: Option<bool>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub standby: bool,
    pub health: Option<HealthCheck>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<Command>,
    pub restarts: Option<u32>,
    /// The resource is a container with no guard.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unguarded: bool,
    /// For a container. Level 1 cannot express it, so the floor must have been raised.
    pub shm_mib: Option<u64>,
    /// The container's image has a `VOLUME`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub image_volume: bool,
    /// What the image keeps there may be lost.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub scratch: bool,
    /// For an address: the workload whose address it is, if not its own.
    pub address_of: Option<Name>,
    pub start_timeout: Option<Span>,
    pub stop_timeout: Option<Span>,
    /// This key and the next two are for a sync or a task.
    pub schedule: Option<String>,
    pub timeout: Option<Span>,
    pub max_delay: Option<Span>,
}

/// The kinds of resource, in the order in which they must start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Address,
    /// A volume resource has the name of its volume.
    Volume,
    Script,
    Container,
    #[default]
    Process,
    Sync,
    Task,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HealthCheck {
    Http,
    Tcp,
    Command,
}

/// A program that ends by itself. The world knows each by its name.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Command {
    Check,
    Eligible,
    Promote,
    Demote,
    Provision,
    Unprovision,
    Resize,
    Migrate,
    Sync,
    Task,
    PreMonitorAction,
    Reboot,
    Crash,
}

impl Command {
    pub(crate) fn line(self) -> Vec<String> {
        vec![self.to_string()]
    }

    /// Whether the command may run only as part of the one instance of its slot.
    pub(crate) fn needs_its_instance(self) -> bool {
        !matches!(self, Self::Eligible | Self::Provision | Self::Unprovision | Self::Resize)
    }

    pub(super) fn hook(self) -> Option<Hook> {
        Some(match self {
            Self::Eligible => Hook::Eligible,
            Self::Promote => Hook::Promote,
            Self::Demote => Hook::Demote,
            Self::Provision => Hook::Provision,
            Self::Unprovision => Hook::Unprovision,
            Self::Resize => Hook::Resize,
            Self::Migrate => Hook::Migrate,
            Self::Check | Self::Sync | Self::Task => return None,
            Self::PreMonitorAction | Self::Reboot | Self::Crash => return None,
        })
    }
}

impl Kind {
    /// Whether a resource of this kind is what does a job's work.
    pub(crate) fn is_program(self) -> bool {
        matches!(self, Self::Container | Self::Process)
    }
}

impl Resource {
    /// Whether the resource starts with its instance.
    pub(crate) fn is_started(&self) -> bool {
        !self.disabled && self.kind < Kind::Sync
    }

    /// Whether nothing but a stop command, the container engine or a power cut can end the
    /// resource.
    pub(crate) fn outlives_its_keeper(&self) -> bool {
        (self.kind == Kind::Script && self.inside.is_none())
            || (self.kind == Kind::Container && self.unguarded)
    }

    /// The resource as a spec has it. A health check of a port uses the port that has the
    /// resource's name.
    pub(super) fn spec(&self, workload: &Name, id: &Name) -> spec::Resource {
        let plain = spec::Resource::new(id.clone(), self.driver(workload, id));
        let check = |check| match check {
            HealthCheck::Http => Check::Http { port: id.clone(), path: "/".to_owned() },
            HealthCheck::Tcp => Check::Tcp { port: id.clone() },
            HealthCheck::Command => Check::Command(Command::Check.line()),
        };
        let hooks = self.hooks.iter().filter_map(|hook| Some((hook.hook()?, hook.line())));
        let standby = Standby { demand: DEFAULT_DEMAND, capped: Capped::default() };
        spec::Resource {
            context: spec::Context { inside: self.inside.clone(), ..Default::default() },
            parallel: self.parallel.clone(),
            optional: self.optional,
            disabled: self.disabled,
            monitored: self.monitored.unwrap_or(plain.monitored),
            shared: self.shared,
            standby: self.standby.then_some(standby),
            health: self.health.map(check).map(Health::new),
            hooks: hooks.collect(),
            restarts: self.restarts.unwrap_or(plain.restarts),
            start_timeout: self.start_timeout.map_or(plain.start_timeout, |span| span.0),
            stop_timeout: self.stop_timeout.map_or(plain.stop_timeout, |span| span.0),
            ..plain
        }
    }

    fn driver(&self, workload: &Name, id: &Name) -> Driver {
        let line = |program: &str| vec![program.to_owned()];
        let job = |command: Command| Recurring {
            command: command.line(),
            schedule: schedule(self.schedule.as_deref().unwrap_or("@hourly"), None),
            timeout: self.timeout.map_or(Recurring::DEFAULT_TIMEOUT, |span| span.0),
        };
        match self.kind {
            Kind::Address => {
                let host = digest(&(self.address_of.as_ref().unwrap_or(workload), id));
                let ip = Ipv6Addr::from(0x2001_0db8 << 96 | u128::from(host)).into();
                Driver::Address { ip, prefix: 64, interface: "eth0".to_owned() }
            }
            Kind::Volume => Driver::Volume { name: id.clone() },
            Kind::Script => Driver::Script { start: line("start"), stop: line("stop"), ocf: None },
            Kind::Container => Driver::Container(Box::new(spec::Container {
                guard: !self.unguarded,
                shm_size: self.shm_mib.map(|mib| ByteCount(mib << 20)),
                scratch: Vec::from_iter(self.scratch.then(|| IMAGE_VOLUME.to_owned())),
                ..spec::Container::new(if self.image_volume { DATA_IMAGE } else { "image" }.into())
            })),
            Kind::Process => Driver::Process { command: line("serve") },
            Kind::Sync => Driver::Sync {
                job: job(Command::Sync),
                max_delay: self.max_delay.map(|span| span.0),
            },
            Kind::Task => Driver::Task { job: job(Command::Task) },
        }
    }
}

pub(super) fn schedule(cron: &str, time_zone: Option<&str>) -> Schedule {
    Schedule { cron: cron.to_owned(), time_zone: time_zone.unwrap_or("UTC").to_owned() }
}
