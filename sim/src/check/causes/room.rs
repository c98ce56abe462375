//! A group is refused for room only if it does not plainly fit, with a node to itself for each of
//! its instances.

use berth_core::model::NodeId;
use berth_core::model::spec::{Spec, Topology};
use berth_core::state::{Member, State};
use berth_core::wire::Change;

use crate::check::ledger::Size;
use crate::check::room::{each_has_a_node, fits_beside, has_room_on};
use crate::scenario::full_name;
use crate::world::World;

pub(super) fn lacks(
    world: &World,
    state: &State,
    change: &Change,
    specs: &[Spec],
    code: &str,
) -> Option<bool> {
    let offered = |node| state.members.get(node).filter(|it| is_offered(state, change, it));
    let takes = |spec: &Spec, node: NodeId| {
        offered(node).filter(|it| !spec.recovery.stonith || it.fence_agent.is_some())
    };
    let needs_more_than_room = |spec: &Spec| {
        !spec.template.affinity.is_empty() || spec.template.standby_resources().next().is_some()
    };
    let fits_when_empty = |spec: &Spec, node| {
        let machine = world.machine_of(node).map(|at| &world.machines[at]);
        takes(spec, node).is_some_and(|it| !spec.drp_nodes.contains(&it.name))
            && machine.is_some_and(|it| fits_beside(state, it, spec, Size::default()))
    };
    let is_due =
        |spec: &Spec, node| spec.topology == Topology::EveryNode && fits_when_empty(spec, node);
    let fits_now = |spec: &Spec, node| {
        // No instance has a node to itself while others of the group run on every node.
        let mut together = spec.clone();
        for other in specs.iter().filter(|it| it.name != spec.name && is_due(it, node)) {
            if state.instances.placements_on(node).any(|(_, it)| it.revision.spec == *other) {
                continue;
            }
            together.template.demand = together.template.demand.plus(other.template.demand);
        }
        takes(spec, node).is_some_and(|it| it.live_lease().is_some())
            && has_room_on(world, state, &together, node)
    };
    let fits_everywhere = |spec: &Spec| {
        let ready = state.members.remaining().filter(|it| it.live_lease().is_some() && !it.drained);
        ready.filter(|it| is_due(spec, it.id)).all(|it| fits_now(spec, it.id))
    };
    let fits = match code {
        "no_worker" => return Some(state.members.iter().all(|it| offered(it.id).is_none())),
        "never_fits" => each_has_a_node(state, specs, fits_when_empty),
        "full" => each_has_a_node(state, specs, fits_now) && specs.iter().all(fits_everywhere),
        _ => return None,
    };
    Some(!fits || specs.iter().any(needs_more_than_room))
}

/// Whether the member is a worker that the change lets its instances go to.
fn is_offered(state: &State, change: &Change, member: &Member) -> bool {
    let named = match change {
        Change::Reserve(reserve) => &reserve.nodes[..],
        Change::Switch(switch) => &switch.to,
        _ => &[],
    };
    let is_left = match change {
        Change::Switch(switch) if named.is_empty() => {
            let workload = state.workloads.named(&full_name(&switch.workload.name));
            let mut slots = workload.into_iter().flat_map(|it| state.instances.of(it.id));
            slots.any(|(_, slot)| slot.current().is_some_and(|it| it.node == member.id))
        }
        _ => false,
    };
    member.roles.worker && !is_left && (named.is_empty() || named.contains(&member.name))
}
