//! What a spec says about finding its running resources, and what adoption makes of the spec.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Check, CommandLine, Driver, DriverKind, InvalidResource, InvalidSpec, Ocf, OnDisconnect,
    Resource, Spec, Topology, is_plain_path,
};
use crate::model::{FullName, Name, NodeName};

/// How a backfill finds a workload's resources. This is outside the template, so a change to it
/// restarts nothing by itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Adoption {
    /// The way to find each resource, by its id.
    pub finders: BTreeMap<Name, Finder>,
    /// Whether the file gave `on_disconnect`. This is false for a spec of which nothing can be
    /// found.
    pub disconnect_given: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Finder {
    /// `program` is what runs, if the resource's command does not name that.
    Pidfile {
        path: String,
        program: Option<String>,
    },
    ContainerName(String),
}

/// How a node looks for one resource of a record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Search {
    pub record: FullName,
    /// An index into the template's resources.
    pub resource: u8,
    pub method: Method,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Method {
    /// The process's program must be among `words`.
    Pidfile {
        path: String,
        words: CommandLine,
    },
    ContainerName(String),
    /// The resource is running if this command exits with 0.
    Status {
        command: CommandLine,
        env: BTreeMap<String, String>,
        user: Option<String>,
        working_dir: Option<String>,
        timeout: Duration,
    },
}

impl Resource {
    /// The status command of a script or an OCF agent, with its time-out.
    pub(crate) fn status_command(&self) -> Option<(&CommandLine, Duration)> {
        let health = self.health.as_ref().filter(|_| self.kind() == DriverKind::Script)?;
        if let Check::Command(command) = &health.check {
            Some((command, health.timeout))
        } else {
            None
        }
    }
}

impl Spec {
    /// Whether a census could find any of the spec's resources.
    pub fn is_findable(&self) -> bool {
        !self.adoption.finders.is_empty()
            || self.template.resources.iter().any(|one| one.status_command().is_some())
    }

    pub(super) fn check_finders(&self) -> Result<(), InvalidSpec> {
        for (id, finder) in &self.adoption.finders {
            let kind = self.template.resource(id).map(Resource::kind);
            let cause = match finder {
                Finder::Pidfile { path, .. }
                    if kind != Some(DriverKind::Process)
                        || !path.strip_prefix('/').is_some_and(is_plain_path) =>
                {
                    InvalidResource::Pidfile
                }
                Finder::ContainerName(name)
                    if kind != Some(DriverKind::Container) || !is_container_name(name) =>
                {
                    InvalidResource::ContainerName
                }
                Finder::Pidfile { .. } | Finder::ContainerName(_) => continue,
            };
            return Err(InvalidSpec::Resource { id: id.clone(), cause });
        }
        Ok(())
    }

    pub(crate) fn searches(&self, namespace: &Name) -> impl Iterator<Item = Search> {
        let started = (0..).zip(&self.template.resources).filter(|(_, one)| one.is_started());
        started.filter_map(move |(resource, one)| {
            Some(Search {
                record: self.full_name(namespace),
                resource,
                method: self.method(namespace, one)?,
            })
        })
    }

    /// The spec as it is once it has been adopted on the nodes `home`: pinned there, and not
    /// fenced. `None` if adoption leaves the spec as it is, as when it asks to fail over.
    pub(crate) fn adopted_on(&self, home: &[NodeName]) -> Option<Spec> {
        let (given, listed) = (self.adoption.disconnect_given, !self.nodes.is_empty());
        let moves = self.recovery.stonith
            || given && (listed || self.template.on_disconnect == OnDisconnect::Stop);
        if moves
            || !self.is_findable()
            || (listed && !home.iter().all(|node| self.nodes.contains(node)))
        {
            return None;
        }
        let mut spec = Spec { nodes: home.to_vec(), ..self.clone() };
        spec.drp_nodes.retain(|node| !home.contains(node));
        (spec.template.on_disconnect, spec.adoption.disconnect_given) = (OnDisconnect::Keep, true);
        // Replicas are kept apart, since a lost node's must not start beside another that has the
        // same ports and pidfile.
        if spec.topology != Topology::Failover && !spec.template.anti_affinity.contains(&spec.name)
        {
            spec.template.anti_affinity.push(spec.name.clone());
        }
        Some(spec)
    }

    fn method(&self, namespace: &Name, resource: &Resource) -> Option<Method> {
        Some(match (self.adoption.finders.get(&resource.id), &resource.driver) {
            (Some(Finder::Pidfile { path, program }), Driver::Process { command }) => {
                let words = program.as_ref().map_or(command.clone(), |it| vec![it.clone()]);
                Method::Pidfile { path: path.clone(), words }
            }
            (Some(Finder::ContainerName(name)), _) => Method::ContainerName(name.clone()),
            _ => {
                let ((command, timeout), context) =
                    (resource.status_command()?, resource.context.clone());
                let mut env = self.template.env.clone();
                env.extend(context.env);
                if let Some(ocf) = resource.driver.ocf() {
                    env.extend(ocf.variables(
                        format!("{namespace}.{}.{}", self.name, resource.id),
                        "",
                        None,
                    ));
                    env.extend(Ocf::timing(timeout, Duration::ZERO));
                }
                Method::Status {
                    command: command.clone(),
                    env,
                    user: context.user,
                    working_dir: context.working_dir,
                    timeout,
                }
            }
        })
    }
}

fn is_container_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.-".contains(&b))
}
