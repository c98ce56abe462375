//! The audit trail: who asked for each change, and what came of it. It has names, and no values.

use std::sync::Arc;

use imbl::Vector;
use serde::{Deserialize, Serialize};

use super::{TokenHash, Use};
use crate::backfill::BackfillChange;
use crate::membership::join_token_id;
use crate::name::{FullName, Name};
use crate::request::Change;
use crate::routing::RoutingChange;
use crate::state::{Outcome, Refusal, State, Version};
use crate::time::WallTime;
use crate::workload::{Group, LifeChange};

/// The oldest go to make room.
pub(super) const MAX_AUDIT_RECORDS: usize = 10_000;
/// Of a group's workloads.
const MAX_NAMED: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Deed {
    actor: String,
    action: String,
    namespace: Option<Name>,
    object: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditRecord {
    pub version: Version,
    pub at: WallTime,
    /// An API token's name, or `join-token:ID`.
    pub actor: String,
    pub action: String,
    pub namespace: Option<Name>,
    pub object: String,
    /// `ok`, or a refusal's code.
    pub outcome: String,
}

pub(crate) type Audit = Vector<Arc<AuditRecord>>;

impl State {
    /// Oldest first.
    pub fn audit(&self) -> impl DoubleEndedIterator<Item = &AuditRecord> {
        self.audit.iter().map(Arc::as_ref)
    }

    /// `None` for a keep-alive, of which there are enough to push all else out.
    pub(crate) fn deed(&self, credential: TokenHash, change: &Change) -> Option<Box<Deed>> {
        let (action, namespace, object) = change.describe()?;
        let actor = match (change, self.api_tokens.get(&credential)) {
            (Change::Join(_), _) => format!("join-token:{}", join_token_id(credential)),
            (_, token) => token.map_or("(revoked)".to_owned(), |token| token.name.to_string()),
        };
        Some(Box::new(Deed { actor, action: action.to_owned(), namespace, object }))
    }

    pub(crate) fn record_deed(&mut self, deed: &Deed, result: &Result<Outcome, Refusal>) {
        let Deed { actor, action, namespace, object } = deed.clone();
        let outcome = result.as_ref().map_or_else(|refusal| refusal.classify().0, |_| "ok").into();
        let (version, at) = (self.head.version, self.head.wall);
        if self.audit.len() == MAX_AUDIT_RECORDS {
            self.audit.pop_front();
        }
        let record = AuditRecord { version, at, actor, action, namespace, object, outcome };
        self.audit.push_back(Arc::new(record));
    }
}

impl Change {
    fn describe(&self) -> Option<(&'static str, Option<Name>, String)> {
        let named =
            |action, of: &FullName| (action, Some(of.namespace.clone()), of.name.to_string());
        let global = |action, object: &dyn ToString| (action, None, object.to_string());
        let of_group = |action, group: &Group| {
            let names = group.specs.iter().take(MAX_NAMED).map(|spec| spec.name.as_str());
            let more = (group.specs.len() > MAX_NAMED).then_some("...");
            (action, Some(group.namespace.clone()), Vec::from_iter(names.chain(more)).join(", "))
        };
        Some(match self {
            Self::RenewReservation { .. } | Self::Life(_, LifeChange::Touch) => return None,
            Self::Apply(group) | Self::ApplyOrQueue(group) | Self::ApplyIf(group, _) => {
                of_group("apply", group)
            }
            Self::Create(group) => of_group("create", group),
            Self::Reserve(reserve) => of_group("reserve", &reserve.group),
            Self::Delete(name) => named("delete", name),
            Self::PromoteReservation(name) => named("promote_reservation", name),
            Self::CancelReservation(name) => named("cancel_reservation", name),
            Self::Life(name, LifeChange::Extend(_)) => named("extend", name),
            Self::Switch(switch) => named("switch", &switch.workload),
            Self::Giveback(name) => named("giveback", name),
            Self::Orchestrate(name, intent) => named(intent.into(), name),
            Self::Scale(name, _) => named("scale", name),
            Self::Rollback(name, _) => named("rollback", name),
            Self::CreateVolume(volume) => named("create_volume", &volume.name),
            Self::DeleteVolume(name) => named("delete_volume", name),
            Self::GrowVolume(name, _) => named("resize_volume", name),
            Self::SetSecret(new) => named("set_secret", &new.name),
            Self::DeleteSecret(name) => named("delete_secret", name),
            Self::Use(Use::Exec { workload, .. }) => named("exec", workload),
            Self::PutNamespace(name, _) => ("set_namespace", Some(name.clone()), String::new()),
            Self::DeleteNamespace(name) => ("delete_namespace", Some(name.clone()), String::new()),
            Self::CreateApiToken(new) => {
                ("create_api_token", new.rights.namespace.clone(), new.name.to_string())
            }
            Self::RevokeApiToken(name) => global("revoke_api_token", name),
            Self::CreateJoinToken(new) => global("create_join_token", &join_token_id(new.hash)),
            Self::RevokeJoinToken(id) => global("revoke_join_token", id),
            Self::Join(join) => global("join", &join.node.name),
            Self::Depart(departure) if !departure.remove => global("confirm_off", &departure.node),
            Self::Depart(departure) if departure.off => global("remove_off", &departure.node),
            Self::Depart(departure) => global("remove_node", &departure.node),
            Self::Maintain(node, Some(_)) => global("maintain", node),
            Self::Maintain(node, None) => global("end_maintenance", node),
            Self::Drain(node) => global("drain", node),
            Self::Undrain(node) => global("undrain", node),
            Self::FreezeNode(node, true) => global("freeze_node", node),
            Self::FreezeNode(node, false) => global("unfreeze_node", node),
            Self::SetFenceAgent(node, _) => global("set_fence_agent", node),
            Self::PutPool(name, _) => global("set_pool", name),
            Self::DeletePool(name) => global("delete_pool", name),
            Self::Configure(_) => global("configure", &""),
            Self::Backfill(BackfillChange::Record(group)) => of_group("apply_unclaimed", group),
            Self::Backfill(BackfillChange::Release(name)) => named("backfill_release", name),
            Self::Backfill(BackfillChange::Step(step)) => {
                let (action, object) = step.body.action.describe();
                global(action, &format!("{object:.64}"))
            }
            Self::Routing(change) => change.describe(),
            Self::RaiseFloor => global("raise_floor", &""),
            Self::RotateKey => global("rotate_key", &""),
            Self::Use(Use::SaveSnapshot) => global("save_snapshot", &""),
        })
    }
}

impl RoutingChange {
    fn describe(&self) -> (&'static str, Option<Name>, String) {
        match self {
            Self::Transfer(to, _) => {
                ("transfer_hostnames", Some(to.namespace.clone()), to.name.to_string())
            }
            Self::ReleaseHostname(namespace, hostname) => {
                ("release_hostname", Some(namespace.clone()), hostname.to_string())
            }
            Self::ReleaseIpLease(of, _) => {
                ("release_ip_lease", Some(of.namespace.clone()), of.name.to_string())
            }
            Self::EditBlocklist { .. } => ("edit_blocklist", None, String::new()),
            Self::SetIpPool(name, Some(_)) => ("set_ip_pool", None, name.to_string()),
            Self::SetIpPool(name, None) => ("delete_ip_pool", None, name.to_string()),
            Self::SetOverlay(on) => {
                ("set_overlay", None, if *on { "on" } else { "off" }.to_owned())
            }
        }
    }
}
