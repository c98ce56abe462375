//! Reservations that users hold: room and names for a group of new workloads.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Hold, Lifetime, MAX_TTL, MIN_TTL, ReservationRefusal};
use crate::catalog::Subject;
use crate::membership::{MembershipRefusal, NodeId};
use crate::monitor::{Instance, InstanceKey, Placement};
use crate::name::{FullName, Name, NodeName};
use crate::placement::{Account, Claim, Place, Planner, Policy, Want};
use crate::state::{Changes, Outcome, Refusal, State};
use crate::workload::{Group, Revision, WorkloadRefusal};

crate::number! {
    ReservationId(u64)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reserve {
    /// The holder's name for it, in the group's namespace. Reserving it again renews.
    pub name: Name,
    pub group: Group,
    pub ttl: Duration,
    /// If not empty, room is held only on these.
    pub nodes: Vec<NodeName>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reservation {
    pub id: ReservationId,
    pub name: FullName,
    pub group: Group,
    /// Those that the holder named.
    pub nodes: Vec<NodeName>,
    pub places: Vec<Place>,
    pub ttl: Duration,
    pub lifetime: Lifetime,
}

impl Reserve {
    fn full_name(&self) -> FullName {
        FullName { namespace: self.group.namespace.clone(), name: self.name.clone() }
    }
}

impl Reservation {
    /// What it holds for one of its places.
    pub fn account(&self, place: &Place) -> Account {
        self.claim(place).1.account
    }

    /// One of its places as a slot's record, so that `explain` does not count it against itself.
    pub fn instance(&self, place: &Place) -> Instance {
        let revision = Arc::new(Revision {
            workload: Default::default(),
            version: self.lifetime.version,
            number: 1,
            namespace: self.group.namespace.clone(),
            spec: self.group.specs[place.spec as usize].clone(),
            written_at: Default::default(),
            cause: Default::default(),
            standby: false,
        });
        let hold =
            Placement::hold(Default::default(), place.slot, place.seat, revision, self.lifetime);
        Instance { placements: vec![hold], ..Instance::default() }
    }

    fn claim(&self, place: &Place) -> (FullName, Claim) {
        let spec = &self.group.specs[place.spec as usize];
        let mut claim = Claim { node: place.seat.node, ..Claim::default() };
        claim.add(&spec.template, place.seat.gpus, true, true);
        (spec.full_name(&self.group.namespace), claim)
    }

    fn subject(&self) -> Subject {
        Subject::Reservation(self.id, self.name.clone())
    }

    fn outcome(&self) -> Outcome {
        Outcome::Reserved { id: self.id, expires_at: self.lifetime.expires_at }
    }
}

impl State {
    /// In the order of their ids.
    pub fn reservations(&self) -> impl Iterator<Item = &Reservation> {
        self.reservations.records().map(Arc::as_ref)
    }

    pub fn reservation(&self, name: &FullName) -> Option<&Reservation> {
        self.reservation_by_id(*self.reservations.by_name.get(name)?)
    }

    pub fn reservation_by_id(&self, id: ReservationId) -> Option<&Reservation> {
        self.reservations.by_id.get(&id).map(Arc::as_ref)
    }

    /// The reservation that holds this workload's name.
    pub fn reservation_of(&self, workload: &FullName) -> Option<&Reservation> {
        self.reservation_by_id(*self.reservations.by_workload.get(workload)?)
    }

    pub(crate) fn plan_reservation(
        &self,
        planner: &mut Planner,
        reserve: &Reserve,
    ) -> Result<Vec<Place>, Refusal> {
        if self.reservation(&reserve.full_name()).is_some() {
            return Ok(Vec::new());
        }
        let mut trial = planner.trial(self);
        trial.only = self.check_reserve(reserve)?;
        // A reservation takes over no room from a tombstone of the same name.
        for tombstone in reserve.group.names().filter_map(|name| self.workload(&name)) {
            trial.state.detach_slots(tombstone.id);
        }
        let slots = trial
            .edit(|state, changes| state.declare(&reserve.group, Default::default(), changes))?
            .unplaced;
        Ok(trial.place_group(&reserve.group, slots)?)
    }

    pub(crate) fn check_name_not_reserved(
        &self,
        workload: &FullName,
    ) -> Result<(), ReservationRefusal> {
        self.reservation_of(workload).map_or(Ok(()), |held| {
            Err(ReservationRefusal::NameReserved {
                workload: workload.clone(),
                reservation: held.name.clone(),
            })
        })
    }

    pub(crate) fn restore_reservation(&mut self, reservation: Arc<Reservation>) {
        reservation
            .places
            .iter()
            .for_each(|place| self.set_claimed(&reservation, place, true, &mut Changes::default()));
        self.count_group(&reservation.group, true);
        self.index_reservation(reservation);
    }

    pub(super) fn reserve(
        &mut self,
        reserve: &Reserve,
        places: &[Place],
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        let (name, group) = (reserve.full_name(), &reserve.group);
        let only = match self.reservation(&name) {
            Some(held) if (&held.group, &held.nodes) == (group, &reserve.nodes) => {
                return self.renew_reservation(&name, Some(reserve.ttl), changes);
            }
            Some(_) => return Err(ReservationRefusal::ReservationDiffers(name).into()),
            None => self.check_reserve(reserve)?,
        };
        let before = self.usage(&group.namespace);
        self.count_group(group, true);
        self.check_counted(&group.namespace, group.specs.iter(), &before)?;
        self.claim_routes(group, changes)?;

        let mut slots: Vec<_> = places.iter().map(|place| (place.spec, place.slot)).collect();
        slots.sort_unstable();
        let specs = (0..).zip(&group.specs);
        let wanted = specs
            .flat_map(|(index, spec)| (0..spec.topology.target()).map(move |slot| (index, slot)));
        Refusal::unless(wanted.eq(slots))?;

        self.head.last_reservation += 1;
        let reservation = Reservation {
            id: ReservationId(self.head.last_reservation),
            name,
            group: group.clone(),
            nodes: reserve.nodes.clone(),
            places: places.to_vec(),
            ttl: reserve.ttl,
            lifetime: self.lifetime(reserve.ttl),
        };
        for place in places {
            let spec = &group.specs[place.spec as usize];
            Refusal::unless(only.is_empty() || only.contains(&place.seat.node))?;
            self.check_seat(
                place.seat,
                Want {
                    name: &spec.full_name(&group.namespace),
                    spec,
                    instance: &Instance::default(),
                },
            )?;
            self.set_claimed(&reservation, place, true, changes);
        }
        self.learn_shapes(group, places);
        Ok(self.put_reservation(reservation, changes))
    }

    pub(super) fn renew_reservation(
        &mut self,
        name: &FullName,
        ttl: Option<Duration>,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        let old = self.held(name)?;
        let ttl = check_ttl(ttl.unwrap_or(old.ttl))?;
        self.reservations.unschedule(Hold::User(old.id), old.lifetime);
        Ok(self.put_reservation(Reservation { ttl, lifetime: self.lifetime(ttl), ..old }, changes))
    }

    /// It inherits the names, the quota, the claims and the volumes, so none of them is checked again.
    pub(super) fn promote_reservation(
        &mut self,
        name: &FullName,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        let held = self.held(name)?;
        self.forget_reservation(held.id, changes);
        let admitted = self.write_specs(&held.group, Default::default(), changes).admitted;
        for place in &held.places {
            let key = InstanceKey { workload: admitted[place.spec as usize].id, slot: place.slot };
            // An instance whose node has been lost or drained since waits for another.
            let _ = self.reserve_slot(key, place.seat, changes);
        }
        Ok(Outcome::Admitted(admitted))
    }

    pub(super) fn remove_reservation(&mut self, id: ReservationId, changes: &mut Changes) {
        let held = self.reservations.by_id[&id].clone();
        held.group.names().for_each(|workload| self.drop_claims(&workload, changes));
        self.forget_reservation(id, changes);
    }

    fn forget_reservation(&mut self, id: ReservationId, changes: &mut Changes) {
        let held = self.reservations.by_id.remove(&id).expect("the command checked it");
        self.reservations.by_name.remove(&held.name);
        self.reservations.unschedule(Hold::User(id), held.lifetime);
        held.group.names().for_each(|workload| _ = self.reservations.by_workload.remove(&workload));
        held.places.iter().for_each(|place| self.set_claimed(&held, place, false, changes));
        self.count_group(&held.group, false);
        changes.touch(held.subject());
        changes.room_freed = true;
    }

    fn held(&self, name: &FullName) -> Result<Reservation, ReservationRefusal> {
        let held = self.reservation(name).cloned();
        held.ok_or_else(|| ReservationRefusal::ReservationNotFound(name.clone()))
    }

    /// Returns the nodes that it names.
    fn check_reserve(&self, reserve: &Reserve) -> Result<Vec<NodeId>, Refusal> {
        check_ttl(reserve.ttl)?;
        self.check_group(&reserve.group)?;
        self.check_names_free(&reserve.group)?;
        let idle = |spec: &&crate::workload::Spec| {
            spec.disabled || spec.job.as_ref().is_some_and(|job| job.schedule.is_some())
        };
        if let Some(spec) = reserve.group.specs.iter().find(idle) {
            return Err(WorkloadRefusal::NothingToReserve(
                spec.full_name(&reserve.group.namespace),
            )
            .into());
        }
        if let Some(spec) = reserve
            .group
            .specs
            .iter()
            .find(|spec| spec.policy() == Policy::None && reserve.nodes.is_empty())
        {
            return Err(
                WorkloadRefusal::NodeNeeded(spec.full_name(&reserve.group.namespace)).into()
            );
        }
        let id = |name| {
            self.member_named(name)
                .map(|member| member.id)
                .ok_or_else(|| MembershipRefusal::NodeNotFound(name.clone()))
        };
        let nodes: std::collections::BTreeSet<_> =
            reserve.nodes.iter().map(id).collect::<Result<_, _>>()?;
        Ok(nodes.into_iter().collect())
    }

    fn count_group(&mut self, group: &Group, counted: bool) {
        group.specs.iter().for_each(|spec| self.count_spec(&group.namespace, spec, counted));
    }

    fn set_claimed(
        &mut self,
        reservation: &Reservation,
        place: &Place,
        claimed: bool,
        changes: &mut Changes,
    ) {
        let (workload, claim) = reservation.claim(place);
        let nothing = Claim { node: claim.node, ..Claim::default() };
        let (old, new) = if claimed { (&nothing, &claim) } else { (&claim, &nothing) };
        self.exchange_claim(&workload, old, new, changes);
    }

    fn put_reservation(&mut self, reservation: Reservation, changes: &mut Changes) -> Outcome {
        let outcome = reservation.outcome();
        changes.touch(reservation.subject());
        self.index_reservation(Arc::new(reservation));
        outcome
    }

    fn index_reservation(&mut self, reservation: Arc<Reservation>) {
        let (id, reservations) = (reservation.id, &mut self.reservations);
        reservations.by_name.insert(reservation.name.clone(), id);
        reservations.by_workload.extend(reservation.group.names().map(|name| (name, id)));
        reservations.schedule(Hold::User(id), reservation.lifetime);
        reservations.by_id.insert(id, reservation);
    }
}

fn check_ttl(ttl: Duration) -> Result<Duration, ReservationRefusal> {
    match (MIN_TTL..=MAX_TTL).contains(&ttl) {
        true => Ok(ttl),
        false => Err(ReservationRefusal::InvalidTtl(ttl)),
    }
}
