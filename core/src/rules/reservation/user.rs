//! Reservations that users hold: room and names for a group of new workloads.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{MAX_TTL, MIN_TTL};
use crate::model::refusal::{MembershipRefusal, Refusal, ReservationRefusal, WorkloadRefusal};
use crate::model::spec::{Group, Spec, Topology};
use crate::model::{FullName, Name, NodeId, NodeName, Place, Policy, ReservationId};
use crate::rules::placement::Want;
use crate::rules::{monitor, placement, routing, volume, workload};
use crate::state::{Changes, Claim, Hold, Instance, InstanceKey, Outcome, Reservation, State};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reserve {
    /// The user's name for the reservation, in the group's namespace. Reserving it again renews it.
    pub name: Name,
    pub group: Group,
    pub ttl: Duration,
    /// If this list is not empty, room is held only on these nodes.
    pub nodes: Vec<NodeName>,
}

impl Reserve {
    pub(crate) fn full_name(&self) -> FullName {
        FullName { namespace: self.group.namespace.clone(), name: self.name.clone() }
    }
}

pub(crate) fn check_name_not_reserved(
    state: &State,
    workload: &FullName,
) -> Result<(), ReservationRefusal> {
    state.reservations.of_workload(workload).map_or(Ok(()), |held| {
        Err(ReservationRefusal::NameReserved {
            workload: workload.clone(),
            reservation: held.name.clone(),
        })
    })
}

pub(crate) fn restore_reservation(state: &mut State, reservation: Arc<Reservation>) {
    reservation
        .places
        .iter()
        .for_each(|place| set_claimed(state, &reservation, place, true, &mut Changes::default()));
    count_group(state, &reservation.group, true);
    state.reservations.insert(reservation);
}

pub(super) fn reserve(
    state: &mut State,
    reserve: &Reserve,
    places: &[Place],
    changes: &mut Changes,
) -> Result<Outcome, Refusal> {
    let (name, group) = (reserve.full_name(), &reserve.group);
    let only = match state.reservations.named(&name) {
        Some(held) if (&held.group, &held.nodes) == (group, &reserve.nodes) => {
            return renew_reservation(state, &name, Some(reserve.ttl), changes);
        }
        Some(_) => return Err(ReservationRefusal::ReservationDiffers(name).into()),
        None => check_reserve(state, reserve)?,
    };
    let before = state.namespaces.usage(&group.namespace);
    volume::make_declared(state, group, &only, changes)?;
    count_group(state, group, true);
    workload::check_counted(state, &group.namespace, group.specs.iter(), &before)?;
    routing::claim_routes(state, group, changes)?;

    let mut slots: Vec<_> = places.iter().map(|place| (place.spec, place.slot)).collect();
    slots.sort_unstable();
    let specs = (0..).zip(&group.specs);
    let wanted =
        specs.flat_map(|(index, spec)| (0..spec.topology.target()).map(move |slot| (index, slot)));
    Refusal::unless(wanted.eq(slots))?;

    state.head.last_reservation += 1;
    let reservation = Reservation {
        id: ReservationId(state.head.last_reservation),
        name,
        group: group.clone(),
        nodes: reserve.nodes.clone(),
        places: places.to_vec(),
        ttl: reserve.ttl,
        lifetime: state.lifetime(reserve.ttl),
    };
    for place in places {
        let spec = &group.specs[place.spec as usize];
        Refusal::unless(only.is_empty() || only.contains(&place.seat.node))?;
        placement::check_seat(
            state,
            place.seat,
            Want { name: &spec.full_name(&group.namespace), spec, instance: &Instance::default() },
        )?;
        set_claimed(state, &reservation, place, true, changes);
    }
    workload::learn_shapes(state, group, places);
    Ok(put_reservation(state, reservation, changes))
}

pub(super) fn renew_reservation(
    state: &mut State,
    name: &FullName,
    ttl: Option<Duration>,
    changes: &mut Changes,
) -> Result<Outcome, Refusal> {
    let old = held(state, name)?;
    let ttl = check_ttl(ttl.unwrap_or(old.ttl))?;
    state.reservations.unschedule(Hold::User(old.id), old.lifetime);
    Ok(put_reservation(state, Reservation { ttl, lifetime: state.lifetime(ttl), ..old }, changes))
}

/// Turns a reservation into workloads. They inherit its names, quota, claims and volumes, so none
/// of those is checked again.
pub(super) fn promote_reservation(
    state: &mut State,
    name: &FullName,
    changes: &mut Changes,
) -> Result<Outcome, Refusal> {
    let held = self::held(state, name)?;
    forget_reservation(state, held.id, changes);
    let admitted =
        workload::write_specs(state, &held.group, &|_| Default::default(), changes).admitted;
    for place in &held.places {
        let key = InstanceKey { workload: admitted[place.spec as usize].id, slot: place.slot };
        // An instance whose node has been lost or drained since waits for another.
        let _ = monitor::reserve_slot(state, key, place.seat, changes);
    }
    Ok(Outcome::Admitted(admitted))
}

pub(super) fn remove_reservation(state: &mut State, id: ReservationId, changes: &mut Changes) {
    let held = state.reservations.get(id).expect("the command checked it");
    Vec::from_iter(held.group.names())
        .into_iter()
        .for_each(|workload| routing::drop_claims(state, &workload, changes));
    forget_reservation(state, id, changes);
}

fn forget_reservation(state: &mut State, id: ReservationId, changes: &mut Changes) {
    let held = state.reservations.remove(id).expect("the command checked it");

    held.places.iter().for_each(|place| set_claimed(state, &held, place, false, changes));
    count_group(state, &held.group, false);
    changes.touch(held.subject());
    changes.room_freed = true;
}

fn held(state: &State, name: &FullName) -> Result<Reservation, ReservationRefusal> {
    let held = state.reservations.named(name).cloned();
    held.ok_or_else(|| ReservationRefusal::ReservationNotFound(name.clone()))
}

/// Checks a request for a new reservation. Returns the ids of the nodes that it names.
pub(crate) fn check_reserve(state: &State, reserve: &Reserve) -> Result<Vec<NodeId>, Refusal> {
    check_ttl(reserve.ttl)?;
    workload::check_group(state, &reserve.group)?;
    workload::check_names_free(state, &reserve.group)?;
    if let Some(spec) = reserve.group.specs.iter().find(|it| it.topology == Topology::EveryNode) {
        return Err(WorkloadRefusal::OnEveryNode(spec.full_name(&reserve.group.namespace)).into());
    }
    let idle = |spec: &&Spec| spec.disabled || spec.is_scheduled();
    if let Some(spec) = reserve.group.specs.iter().find(idle) {
        return Err(
            WorkloadRefusal::NothingToReserve(spec.full_name(&reserve.group.namespace)).into()
        );
    }
    if let Some(spec) = reserve
        .group
        .specs
        .iter()
        .find(|spec| spec.policy() == Policy::None && reserve.nodes.is_empty())
    {
        return Err(WorkloadRefusal::NodeNeeded(spec.full_name(&reserve.group.namespace)).into());
    }
    let id = |name| {
        state
            .members
            .named(name)
            .map(|member| member.id)
            .ok_or_else(|| MembershipRefusal::NodeNotFound(name.clone()))
    };
    let nodes: std::collections::BTreeSet<_> =
        reserve.nodes.iter().map(id).collect::<Result<_, _>>()?;
    Ok(nodes.into_iter().collect())
}

fn count_group(state: &mut State, group: &Group, counted: bool) {
    group.specs.iter().for_each(|spec| {
        workload::count_spec(state, &group.namespace, (spec, spec.topology.target()), counted)
    });
}

fn set_claimed(
    state: &mut State,
    reservation: &Reservation,
    place: &Place,
    claimed: bool,
    changes: &mut Changes,
) {
    let (workload, claim) = reservation.claim(place);
    let nothing = Claim { node: claim.node, ..Claim::default() };
    let (old, new) = if claimed { (&nothing, &claim) } else { (&claim, &nothing) };
    state.ledger.exchange_claim(&workload, old, new, changes);
}

fn put_reservation(state: &mut State, reservation: Reservation, changes: &mut Changes) -> Outcome {
    let outcome = reservation.outcome();
    changes.touch(reservation.subject());
    state.reservations.insert(Arc::new(reservation));
    outcome
}

fn check_ttl(ttl: Duration) -> Result<Duration, ReservationRefusal> {
    match (MIN_TTL..=MAX_TTL).contains(&ttl) {
        true => Ok(ttl),
        false => Err(ReservationRefusal::InvalidTtl(ttl)),
    }
}
