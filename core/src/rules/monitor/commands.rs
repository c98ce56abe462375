//! The leader's commands, which move a placement through its phases.

use serde::{Deserialize, Serialize};

use super::reports::record;
use super::steps::{hindrance, rival};
use super::{Need, abandon, edit_instance, is_serving, need, rouse_slots, wants};
use crate::format::Level;
use crate::model::refusal::Refusal;
use crate::model::spec::{Template, Topology};
use crate::model::{Epoch, NodeId, Seat, WorkloadId};
use crate::rules::placement::Want;
use crate::rules::reservation::DEFAULT_TTL;
use crate::rules::{errand, job, orchestration, placement, routing, volume};
use crate::state::{
    Changes, Condition, Instance, InstanceKey, Member, Phase, Placement, Progress, State,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum InstanceCommand {
    Reserve(InstanceKey, Seat),
    Promote(InstanceKey, Epoch),
    Revoke(InstanceKey, Epoch),
    Report(NodeId, Vec<(Epoch, Progress)>),
    /// Give up the slot's hold, for this reason.
    Abandon(InstanceKey, String),
    /// Run the next `provision` command that the slot's hold needs.
    Provision(InstanceKey),
    /// The slot has been up for long enough that its failures no longer count.
    Forgive(InstanceKey),
    /// Do what is due for the workload as a whole.
    Advance(WorkloadId),
    /// Launch what the workload's schedules call for by the entry's wall time.
    Launch(WorkloadId),
}

pub(crate) fn execute(
    state: &mut State,
    command: &InstanceCommand,
    changes: &mut Changes,
) -> Result<(), Refusal> {
    let now = state.head.time;
    match *command {
        InstanceCommand::Reserve(key, seat) => reserve_slot(state, key, seat, changes),
        InstanceCommand::Promote(key, epoch) => promote(state, key, epoch, changes),
        InstanceCommand::Revoke(key, epoch) => {
            let placement = state.instances.get(key).and_then(|instance| instance.placement(epoch));
            Refusal::unless(placement.is_some_and(Placement::is_granted))?;
            edit_instance(state, key, changes, |instance| instance.revoke(epoch));
            Ok(())
        }
        InstanceCommand::Report(node, ref items) => {
            let news =
                items.iter().filter(|(epoch, item)| record(state, node, *epoch, item, changes));
            Refusal::unless(news.count() > 0)
        }
        InstanceCommand::Abandon(key, ref reason) => {
            Refusal::unless(abandon(state, key, reason.clone(), None, changes))
        }
        InstanceCommand::Provision(key) => errand::provision_for_hold(state, key, changes),
        InstanceCommand::Forgive(key) => {
            Refusal::unless(
                state
                    .instances
                    .get(key)
                    .and_then(|slot| slot.forgiven_at())
                    .is_some_and(|at| at <= now),
            )?;
            edit_instance(state, key, changes, |instance| instance.trouble = None);
            Ok(())
        }
        InstanceCommand::Advance(id) => orchestration::advance(state, id, changes),
        InstanceCommand::Launch(id) => errand::launch_due(state, id, changes),
    }
}

/// Holds the seat for a slot that needs one.
pub(crate) fn reserve_slot(
    state: &mut State,
    key: InstanceKey,
    seat: Seat,
    changes: &mut Changes,
) -> Result<(), Refusal> {
    Refusal::unless(match need(state, key) {
        Need::Nothing => false,
        Need::Now => true,
        Need::At(time) => time <= state.head.time,
    })?;
    hold_seat(state, key, seat, changes)
}

/// Holds the seat for the slot's next placement. A grant that is stranded on a lost node is revoked
/// only here, once the slot has somewhere else to go.
pub(crate) fn hold_seat(
    state: &mut State,
    key: InstanceKey,
    seat: Seat,
    changes: &mut Changes,
) -> Result<(), Refusal> {
    let workload =
        state.workloads.get(key.workload).filter(|workload| wants(state, workload, key.slot));
    let own_node = workload.and_then(|workload| workload.own_node(key.slot));
    let revision = workload.and_then(|workload| workload.revision_for(key.slot));
    let instance = state.instances.get(key).filter(|instance| instance.hold().is_none());
    let (revision, instance) = revision.zip(instance).ok_or(Refusal::Overtaken)?;
    Refusal::unless(own_node.is_none_or(|node| node == seat.node))?;
    placement::check_seat(
        state,
        seat,
        Want { name: &revision.full_name(), spec: &revision.spec, instance },
    )?;

    let stranded = instance
        .current()
        .filter(|grant| !state.members.is_live(grant.node))
        .map(|grant| grant.epoch);
    let epoch = Epoch(state.head.last_epoch + 1);
    let hold =
        Placement::hold(epoch, key.slot, seat, revision.clone(), state.lifetime(DEFAULT_TTL));
    let hold = Placement { beside: may_run_beside(state, instance, &hold), ..hold };
    state.head.last_epoch += 1;
    edit_instance(state, key, changes, |instance| {
        // A move that has begun is seen through, even if this hold is lost.
        instance.ordered |= instance.current().is_some();
        if let Some(trouble) = &mut instance.trouble {
            trouble.exhausted |= trouble.nodes.contains(&seat.node);
        }
        stranded.into_iter().for_each(|epoch| instance.revoke(epoch));
        instance.placements.reserve_exact(1);
        instance.placements.push(hold);
    });
    if key.standby_node().is_some() {
        rouse_slots(state, key.workload, changes);
    }
    Ok(())
}

/// Whether the successor of a lone replica can start on its node before that stops.
fn may_run_beside(state: &State, instance: &Instance, hold: &Placement) -> bool {
    let spec = &hold.revision.spec;
    let here = || instance.placements.iter().filter(|it| it.node == hold.node);
    let shares =
        |it: &Template| !it.needs_its_node_alone() && !it.anti_affinity.contains(&spec.name);
    let has_room = |member: &Member| {
        let room = state.ledger.account(member.id).room(&member.profile, &Default::default());
        spec.template.demand.fits_in(room.amounts)
    };
    state.level() > Level::One
        && matches!(spec.topology, Topology::Flex { target: 1, .. })
        && here().any(|it| is_serving(state, it))
        && here().chain([hold]).map(Placement::template).all(shares)
        && state.volumes.of_images(&hold.revision.full_name()).is_none()
        && state.members.get(hold.node).is_some_and(has_room)
}

fn promote(
    state: &mut State,
    key: InstanceKey,
    epoch: Epoch,
    changes: &mut Changes,
) -> Result<(), Refusal> {
    let instance = state.instances.get(key).ok_or(Refusal::Overtaken)?;
    let hold = instance.hold().filter(|hold| hold.epoch == epoch).ok_or(Refusal::Overtaken)?;
    Refusal::unless(matches!(hold.phase, Phase::Reserved { prepared: true, .. }))?;
    Refusal::unless(state.members.is_live(hold.node))?;
    Refusal::unless(!instance.placements.iter().any(|earlier| earlier.blocks(hold)))?;
    Refusal::unless(rival(state, hold).is_none() && hindrance(state, instance, hold).is_none())?;
    let (node, is_job) = (hold.node, hold.revision.spec.job.is_some());
    let overlay = routing::overlay_addresses_for(state, hold);
    let serves_names = state.members.get(node).is_some_and(|it| it.profile.serves_names);
    let zone = (serves_names && !overlay.is_empty()).then(|| hold.revision.namespace.clone());
    let (hold, migrated) = (hold.clone(), super::migration_target(state, instance).is_some());
    volume::lead_on(state, &hold, changes);
    if is_job {
        job::begin_run(state, &hold, changes);
    }
    edit_instance(state, key, changes, |instance| {
        instance.edit(epoch).phase = Phase::Granted(Condition::default());
        instance.edit(epoch).overlay = overlay;
        instance.edit(epoch).migrated = migrated;
        instance.hint = None;
        instance.last_start = Some(node);
        instance.ordered &= !is_job;
    });
    zone.iter().for_each(|namespace| routing::open_zone(state, namespace, changes));
    Ok(())
}
