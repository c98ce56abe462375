//! Health checks.

use berth_core::model::Name;
use berth_core::model::spec::{Check, Health, Ocf, Resource, Template};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::describe;
use super::keys::{set, unless};
use crate::place::{Place, Read};
use crate::value::{Command, Count, DurationText, PortName, TcpCheck};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = describe::table)]
pub struct HealthTable {
    /// A path. It passes when a GET answers with 200 to 399.
    pub http: Option<String>,
    /// It passes when the port accepts a connection.
    pub tcp: Option<TcpCheck>,
    /// It passes when this exits with 0.
    pub command: Option<Command>,
    /// The port's name in `ports`, if there are several.
    pub port: Option<PortName>,
    /// Between checks. Default: "2s".
    pub interval: Option<DurationText>,
    /// For one check. Default: "2s".
    pub timeout: Option<DurationText>,
    /// This many in a row make it unhealthy. Default: 3.
    pub failures: Option<Count>,
}

impl HealthTable {
    pub(super) fn of(resource: &Resource) -> Self {
        let Some(health @ Health { check, interval, timeout, failures }) = &resource.health else {
            return Self::default();
        };
        let usual = resource.driver.ocf().map_or_else(|| Health::new(check.clone()), Ocf::health);
        let table = Self {
            port: health.port().cloned().map(PortName),
            interval: unless(interval, &usual.interval),
            timeout: unless(timeout, &usual.timeout),
            failures: unless(failures, &usual.failures),
            ..Self::default()
        };
        match check.clone() {
            Check::Http { path, port: _ } => Self { http: Some(path), ..table },
            Check::Tcp { port: _ } => Self { tcp: Some(TcpCheck(())), ..table },
            Check::Command(command) => Self { command: Some(command.into()), ..table },
        }
    }

    /// Where `resource` has a check already, from its `status` or its agent's `monitor`, the table
    /// only says when that is run.
    pub(super) fn into_health(
        self,
        resource: &Resource,
        template: &Template,
        at: &Place,
    ) -> Read<Health> {
        let Self { http, tcp, command, port, interval, timeout, failures } = self;
        let given = at.one_of(&[
            ("http", http.is_some()),
            ("tcp", tcp.is_some()),
            ("command", command.is_some()),
        ])?;
        let mut health = match (given, resource.health.clone()) {
            (None, Some(own)) => own,
            (None, None) => return Err(at.refuse("give one of `http`, `tcp` and `command`")),
            (Some(key), Some(_)) if resource.driver.ocf().is_some() => {
                return Err(key.refuse_key("an agent's `monitor` is its health check: drop this"));
            }
            (Some(key), Some(_)) => {
                return Err(key.refuse_key("`status` is this script's health check: drop one"));
            }
            (Some(_), None) => {
                let port = || port.clone().map_or_else(|| only_port(template, at), |it| Ok(it.0));
                Health::new(match (http, command) {
                    (Some(path), _) => Check::Http { path, port: port()? },
                    (_, Some(command)) => Check::Command(command.0),
                    (None, None) => Check::Tcp { port: port()? },
                })
            }
        };
        if health.port().is_none() {
            at.forbid("port", &port, "only an `http` or a `tcp` check has a port")?;
        }
        set(&mut health.interval, interval);
        set(&mut health.timeout, timeout);
        set(&mut health.failures, failures);
        Ok(health)
    }
}

fn only_port(template: &Template, at: &Place) -> Read<Name> {
    match Vec::from_iter(template.ports.keys())[..] {
        [only] => Ok(only.clone()),
        [] => Err(at.refuse("this check needs a port: add one, as in ports.http = {}")),
        _ => Err(at.refuse("the workload has several ports: say which with `port`")),
    }
}
