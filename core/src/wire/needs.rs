//! The rights that each change needs. A new kind of change does not compile until it is here.

use serde::{Deserialize, Serialize};

use super::Change;
use crate::model::refusal::AccessRefusal;
use crate::model::spec::{Group, Spec};
use crate::model::{FullName, Name, Rights, Role};
use crate::rules::backfill::BackfillChange;
use crate::rules::routing::RoutingChange;
use crate::rules::secret;
use crate::rules::workload::rolled_back;
use crate::state::State;

/// A request that changes nothing, but is authorised and audited as a change is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Use {
    /// `on_host` says that the command would not be confined to a container.
    Exec {
        workload: FullName,
        on_host: bool,
        way: Way,
    },
    SaveSnapshot,
    Denied(Box<Denial>),
}

/// The ways into a running instance, all of which take the rights of an exec.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Way {
    #[default]
    Exec,
    Copy,
    Forward,
}

/// A request that a server has refused, because its token lacked the right.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Denial {
    pub action: String,
    pub namespace: Option<Name>,
    pub object: String,
    pub refusal: AccessRefusal,
}

impl Change {
    pub fn needs(&self, state: &State) -> Rights {
        let cluster = |role, host| Rights { role, namespace: None, host };
        let within = |namespace: &Name, host| Rights {
            role: Role::Operator,
            namespace: Some(namespace.clone()),
            host,
        };
        let needs_host = |spec: &Spec| state.routing.needs_host(spec);
        let of_group = |group: &Group| within(&group.namespace, group.specs.iter().any(needs_host));
        match self {
            Self::Apply(group)
            | Self::ApplyOrQueue(group)
            | Self::Create(group)
            | Self::ApplyIf(group, _) => of_group(group),
            Self::Reserve(reserve) => of_group(&reserve.group),
            Self::Delete(name)
            | Self::RenewReservation { name, .. }
            | Self::CancelReservation(name)
            | Self::Life(name, _)
            | Self::Giveback(name)
            | Self::Orchestrate(name, _)
            | Self::Scale(name, _)
            | Self::DeleteVolume(name)
            | Self::GrowVolume(name, _)
            | Self::Volume(name, _)
            | Self::DeleteSecret(name) => within(&name.namespace, false),
            // These two declare a spec, as an apply does.
            Self::PromoteReservation(name) => {
                let held = state.reservations.named(&state.reservations.resolve(name));
                held.map_or(within(&name.namespace, false), |held| of_group(&held.group))
            }
            Self::Rollback(name, to) => {
                let group = rolled_back(state, &state.workload_name(name), *to);
                group.map_or(within(&name.namespace, false), |(group, _)| of_group(&group))
            }
            Self::Backfill(BackfillChange::Record(group)) => of_group(group),
            Self::Backfill(BackfillChange::Release(name)) => within(&name.namespace, true),
            Self::Backfill(BackfillChange::Step(_)) => cluster(Role::Admin, false),
            Self::Routing(
                RoutingChange::Transfer(name, _) | RoutingChange::ReleaseIpLease(name, _),
            ) => within(&name.namespace, false),
            Self::Routing(RoutingChange::ReleaseHostname(namespace, _))
            | Self::RetryCertificate(namespace, _) => within(namespace, false),
            Self::Routing(RoutingChange::EditBlocklist { .. } | RoutingChange::SetIsolation(_)) => {
                cluster(Role::Admin, false)
            }
            Self::Routing(RoutingChange::SetIpPool(..) | RoutingChange::SetOverlay(_)) => {
                Rights::ALL
            }
            Self::Switch(switch) => within(&switch.workload.namespace, false),
            // A source names a directory of the pool, which may be another namespace's.
            Self::CreateVolume(volume) => within(&volume.name.namespace, volume.source.is_some()),
            // A secret in a variable or a file can decide what a program does, so setting it needs
            // the rights of the workloads that use it, and of each revision that a rollback could
            // bring back.
            Self::SetSecret(new) => {
                let workloads = state.workloads.in_namespace(&new.name.namespace);
                let earlier = workloads.flat_map(|it| it.revisions()).map(|it| &it.spec);
                let earlier = earlier.filter(|it| it.secret_names().any(|it| *it == new.name.name));
                let mut users = secret::users_of_secret(state, &new.name).chain(earlier);
                within(&new.name.namespace, users.any(needs_host))
            }
            Self::Use(Use::Exec { workload, on_host, .. }) => within(&workload.namespace, *on_host),
            Self::Use(Use::Denied(_)) => cluster(Role::Reader, false),
            // Any workload of any namespace may run the image.
            Self::SetImage(..) => cluster(Role::Operator, true),
            Self::Drain(_) | Self::Undrain(_) | Self::FreezeNode(..) | Self::Maintain(..) => {
                cluster(Role::Operator, false)
            }
            Self::Configure(_)
            | Self::PutNamespace(..)
            | Self::DeleteNamespace(_)
            | Self::DeletePool(_)
            | Self::RevokeJoinToken(_)
            | Self::Depart(_)
            | Self::RaiseFloor
            | Self::RotateKey
            | Self::Use(Use::SaveSnapshot) => cluster(Role::Admin, false),
            Self::CreateJoinToken(_)
            | Self::Join(_)
            | Self::SetFenceAgent(..)
            | Self::RotateAuthority(_)
            | Self::PutPool(..) => Rights::ALL,
            Self::CreateApiToken(new) => Rights { role: Role::Admin, ..new.rights.clone() },
            Self::RevokeApiToken(name) => match state.api_tokens.named(name) {
                Some((_, token)) => Rights { role: Role::Admin, ..token.rights.clone() },
                None => cluster(Role::Admin, false),
            },
        }
    }
}
