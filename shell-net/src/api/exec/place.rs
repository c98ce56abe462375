//! Which running process or container an exec goes beside.

use axum::http::StatusCode;
use berth_core::keeper::{Part, TreeId};
use berth_core::membership::Member;
use berth_core::monitor::{InstanceKey, Phase, Placement};
use berth_core::name::FullName;
use berth_core::state::State;
use berth_core::workload::{Kind, Resource, Workload};

use super::ExecQuery;
use crate::api::ApiError;
use crate::keeper::exec::Target;

pub(super) struct Place {
    pub workload: FullName,
    pub member: Member,
    pub slot: u32,
    pub target: Target,
    /// The command could reach beyond a container.
    pub on_host: bool,
}

impl Place {
    /// It need not be healthy: that is when an exec is wanted most.
    pub fn choose(state: &State, workload: &Workload, query: &ExecQuery) -> Result<Self, ApiError> {
        let name = workload.revision.full_name();
        let asked = |key: InstanceKey| {
            query.slot.map_or(key.standby_node().is_none(), |slot| slot == key.slot)
        };
        let mut instances =
            state.instances_of(workload.id).filter(|&(key, _)| asked(key)).peekable();
        if let (Some(slot), None) = (query.slot, instances.peek()) {
            let message = format!("{name} has no instance in slot {slot}");
            return Err(ApiError::new(StatusCode::NOT_FOUND, "slot_not_found", message));
        }
        let wanted = |resource: &Resource| {
            query.resource.as_ref().is_none_or(|id| id == resource.id.as_str())
        };
        let mut placements = instances.flat_map(|(_, instance)| instance.placements.iter().rev());
        let found = placements.find_map(|placement| {
            let member = state.member(placement.node).filter(|it| it.live_lease().is_some())?;
            let (tree, resource) = processes(placement).find(|(_, resource)| wanted(resource))?;
            let tree = if resource.standby.is_some() {
                standby(state, placement, resource)?
            } else {
                tree
            };
            let (workload, member) = (name.clone(), member.clone());
            let on_host = placement.revision.spec.runs_on_host();
            Some(Self { workload, member, slot: placement.slot, target: Target { tree }, on_host })
        });
        found.ok_or_else(|| why_not(workload, query))
    }
}

fn is_program(resource: &Resource) -> bool {
    matches!(resource.kind(), Kind::Container | Kind::Process)
}

/// Those that run, in the order in which they start.
fn processes(placement: &Placement) -> impl Iterator<Item = (TreeId, &Resource)> {
    let runs = |index: usize| match &placement.phase {
        Phase::Granted(condition) => {
            condition.resources.get(index).is_some_and(|it| it.pid.is_some())
        }
        _ => false,
    };
    let resources = placement.template().in_order().into_iter();
    let running = resources.filter(move |&(index, it)| is_program(it) && runs(index));
    running.map(|(index, it)| {
        (TreeId { epoch: placement.epoch, part: Part::Resource(index as u8) }, it)
    })
}

/// A standby resource's tree belongs to its node's standby, and not to the instance.
fn standby(state: &State, placement: &Placement, resource: &Resource) -> Option<TreeId> {
    let key = InstanceKey::standby(placement.revision.workload, placement.node);
    let mut running = processes(state.instance(key)?.current()?);
    running.find(|(_, other)| other.id == resource.id).map(|(tree, _)| tree)
}

fn why_not(workload: &Workload, query: &ExecQuery) -> ApiError {
    let name = workload.revision.full_name();
    let resources = workload.spec().template.in_order().into_iter().map(|(_, resource)| resource);
    let processes = resources.filter(|resource| is_program(resource));
    let ids = Vec::from_iter(processes.map(|resource| resource.id.as_str()));
    if let Some(id) = query.resource.as_deref().filter(|id| !ids.contains(id)) {
        let ids = if ids.is_empty() { "none".to_owned() } else { ids.join(", ") };
        let message = format!("{name} has no process {id:?}: its processes are {ids}");
        return ApiError::new(StatusCode::NOT_FOUND, "resource_not_found", message);
    }
    let resource = query.resource.as_ref().map_or(String::new(), |id| format!("resource {id} of "));
    let slot = query.slot.map_or(String::new(), |slot| format!("slot {slot} of "));
    let message = format!("{resource}{slot}{name} is not running: `berth status {name}` says why");
    ApiError::new(StatusCode::CONFLICT, "not_running", message)
}
