//! Which running process or container an exec goes beside, and how often it counts as activity.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::spec::{DriverKind, Resource};
use crate::model::{FullName, Name, Part, TreeId};
use crate::state::{InstanceKey, Member, Phase, Placement, State, Volume, Workload};

const TOUCHES_PER_IDLE_TIMEOUT: u32 = 3;
const MIN_TOUCH_INTERVAL: Duration = Duration::from_millis(250);
const MAX_TOUCH_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct ExecSite {
    pub workload: FullName,
    pub member: Member,
    pub slot: u32,
    pub tree: TreeId,
    /// The command could reach beyond a container.
    pub on_host: bool,
    /// The number that each of its ports has for the process or the container itself.
    pub ports: BTreeMap<Name, u16>,
    /// Its runtime has a kernel of its own, so the machine sees neither its files nor its sockets.
    pub has_own_kernel: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum NoExecSite {
    #[error("{workload} has no instance in slot {slot}")]
    SlotNotFound { workload: FullName, slot: u32 },
    #[error("{workload} has no process {id:?}: its processes are {known}")]
    ResourceNotFound { workload: FullName, id: String, known: String },
    #[error("{part}{workload} is not running: `berth status {workload}` says why")]
    NotRunning { workload: FullName, part: String },
}

/// The first process or container that runs, of those asked for. It need not be healthy: an
/// unhealthy one is where an exec is wanted most.
pub fn exec_site(
    state: &State,
    workload: &Workload,
    slot: Option<u32>,
    resource: Option<&str>,
) -> Result<ExecSite, NoExecSite> {
    let name = workload.revision.full_name();
    let asked = |key: InstanceKey| slot.map_or(key.standby_node().is_none(), |it| it == key.slot);
    let mut instances = state.instances.of(workload.id).filter(|&(key, _)| asked(key)).peekable();
    if let (Some(slot), None) = (slot, instances.peek()) {
        return Err(NoExecSite::SlotNotFound { workload: name, slot });
    }
    let wanted = |one: &Resource| resource.is_none_or(|id| id == one.id.as_str());
    let mut placements = instances.flat_map(|(_, instance)| instance.placements.iter().rev());
    let found = placements.find_map(|placement| {
        let member = state.members.get(placement.node).filter(|it| it.live_lease().is_some())?;
        let (tree, one) = processes(placement).find(|(_, one)| wanted(one))?;
        Some(ExecSite {
            workload: name.clone(),
            member: member.clone(),
            slot: placement.slot,
            tree: if one.standby.is_some() { standby_tree(state, placement, one)? } else { tree },
            on_host: state.routing.needs_host(&placement.revision.spec),
            ports: own_ports(placement),
            has_own_kernel: one.container().is_some_and(|it| !it.has_plain_runtime()),
        })
    });
    found.ok_or_else(|| why_not(workload, slot, resource))
}

fn own_ports(placement: &Placement) -> BTreeMap<Name, u16> {
    let template = placement.template();
    let each = template.ports.keys().zip(&placement.ports).map(|(name, &outside)| {
        (name.clone(), template.container_of_port(name).and_then(|it| it.1.port).unwrap_or(outside))
    });
    each.collect()
}

/// The volumes that a placement has, each with the directory of its files on the placement's node.
pub fn volume_paths<'a>(state: &'a State, placement: &'a Placement) -> Vec<(&'a Volume, String)> {
    let Some(node) = state.members.get(placement.node) else { return Vec::new() };
    let with_path = |volume| {
        Some((volume, state.volumes.location(volume, node.id).data_on(&node.profile)?.path()))
    };
    state.volumes.used_by(&placement.revision).filter_map(with_path).collect()
}

/// A standby resource's tree belongs to its node's standby, and not to the instance.
fn standby_tree(state: &State, placement: &Placement, resource: &Resource) -> Option<TreeId> {
    let key = InstanceKey::standby(placement.revision.workload, placement.node);
    let mut running = processes(state.instances.get(key)?.current()?);
    running.find(|(_, other)| other.id == resource.id).map(|(tree, _)| tree)
}

/// The time between two touches of a workload that has an open exec. One with no idle time-out is
/// touched too, since it may be given one meanwhile.
pub fn touch_interval(idle_timeout: Option<Duration>) -> Duration {
    let interval = idle_timeout.unwrap_or(Duration::MAX) / TOUCHES_PER_IDLE_TIMEOUT;
    interval.clamp(MIN_TOUCH_INTERVAL, MAX_TOUCH_INTERVAL)
}

fn is_program(resource: &Resource) -> bool {
    matches!(resource.kind(), DriverKind::Container | DriverKind::Process)
}

/// The placement's processes and containers that are running, in the order in which they start.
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

fn why_not(workload: &Workload, slot: Option<u32>, resource: Option<&str>) -> NoExecSite {
    let resources = workload.spec().template.in_order().into_iter().map(|(_, one)| one);
    let ids = Vec::from_iter(resources.filter(|one| is_program(one)).map(|one| one.id.as_str()));
    let workload = workload.revision.full_name();
    if let Some(id) = resource.filter(|id| !ids.contains(id)) {
        let known = if ids.is_empty() { "none".to_owned() } else { ids.join(", ") };
        return NoExecSite::ResourceNotFound { workload, id: id.to_owned(), known };
    }
    let resource = resource.map_or(String::new(), |id| format!("resource {id} of "));
    let slot = slot.map_or(String::new(), |slot| format!("slot {slot} of "));
    NoExecSite::NotRunning { workload, part: format!("{resource}{slot}") }
}
