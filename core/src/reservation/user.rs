//! Reservations that users hold: room and names for a group of new workloads.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Hold, Lifetime, MAX_TTL, MIN_TTL, ReservationRefusal};
use crate::monitor::InstanceKey;
use crate::name::{FullName, Name};
use crate::placement::{Account, Place};
use crate::state::{Changes, Outcome, Refusal, State};
use crate::workload::Group;

crate::number! {
    ReservationId(u64)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reserve {
    /// The holder's name for it, in the group's namespace. Reserving it again renews.
    pub name: Name,
    pub group: Group,
    pub ttl: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reservation {
    pub id: ReservationId,
    pub name: FullName,
    pub group: Group,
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
    fn charge(&self, place: &Place) -> Account {
        Account::reserving(self.group.specs[place.spec as usize].template.demand)
    }

    fn workloads(&self) -> impl Iterator<Item = FullName> {
        self.group.specs.iter().map(|spec| spec.full_name(&self.group.namespace))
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
        let id = self.reservations.by_name.get(name)?;
        self.reservations.by_id.get(id).map(Arc::as_ref)
    }

    pub(crate) fn plan_reservation(&self, reserve: &Reserve) -> Result<Vec<Place>, Refusal> {
        if self.reservation(&reserve.full_name()).is_some() {
            return Ok(Vec::new());
        }
        self.check_reserve(reserve)?;
        let mut planner = crate::placement::Planner::new(self);
        let mut places = Vec::new();
        for (index, spec) in (0..).zip(&reserve.group.specs) {
            for slot in 0..spec.topology.target() {
                let node =
                    planner.place(&reserve.group.namespace, spec, slot, &Default::default())?;
                places.push(Place { spec: index, slot, node });
            }
        }
        Ok(places)
    }

    pub(crate) fn check_name_not_reserved(
        &self,
        workload: &FullName,
    ) -> Result<(), ReservationRefusal> {
        match self.reservations.by_workload.get(workload) {
            Some(id) => Err(ReservationRefusal::NameReserved {
                workload: workload.clone(),
                reservation: self.reservations.by_id[id].name.clone(),
            }),
            None => Ok(()),
        }
    }

    pub(crate) fn insert_reservation(&mut self, reservation: Arc<Reservation>) {
        for place in &reservation.places {
            self.ledger.charge(place.node, &reservation.charge(place));
        }
        self.index_reservation(reservation);
    }

    pub(super) fn reserve(
        &mut self,
        reserve: &Reserve,
        places: &[Place],
    ) -> Result<Outcome, Refusal> {
        let name = reserve.full_name();
        match self.reservation(&name) {
            Some(held) if held.group == reserve.group => {
                return self.renew_reservation(&name, Some(reserve.ttl));
            }
            Some(_) => return Err(ReservationRefusal::ReservationDiffers(name).into()),
            None => self.check_reserve(reserve)?,
        }
        let mut slots: Vec<_> = places.iter().map(|place| (place.spec, place.slot)).collect();
        slots.sort_unstable();
        let specs = (0..).zip(&reserve.group.specs);
        let wanted = specs
            .flat_map(|(index, spec)| (0..spec.topology.target()).map(move |slot| (index, slot)));
        Refusal::unless(wanted.eq(slots))?;

        self.head.last_reservation += 1;
        let reservation = Reservation {
            id: ReservationId(self.head.last_reservation),
            name,
            group: reserve.group.clone(),
            places: places.to_vec(),
            ttl: reserve.ttl,
            lifetime: self.lifetime(reserve.ttl),
        };
        for place in places {
            let charge = reservation.charge(place);
            self.check_place(place.node, &reserve.group.specs[place.spec as usize], &charge)?;
            self.ledger.charge(place.node, &charge);
        }
        let outcome = reservation.outcome();
        self.index_reservation(Arc::new(reservation));
        Ok(outcome)
    }

    pub(super) fn renew_reservation(
        &mut self,
        name: &FullName,
        ttl: Option<Duration>,
    ) -> Result<Outcome, Refusal> {
        let old = self.held(name)?;
        let ttl = check_ttl(ttl.unwrap_or(old.ttl))?;
        let renewed = Reservation { ttl, lifetime: self.lifetime(ttl), ..old.clone() };
        self.reservations.unschedule(Hold::User(old.id), old.lifetime);
        let outcome = renewed.outcome();
        self.index_reservation(Arc::new(renewed));
        Ok(outcome)
    }

    pub(super) fn promote_reservation(
        &mut self,
        name: &FullName,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        let held = self.held(name)?;
        self.remove_reservation(held.id, changes);
        let admitted = self.declare(&held.group, changes)?;
        for place in &held.places {
            let key = InstanceKey { workload: admitted[place.spec as usize].id, slot: place.slot };
            // An instance whose node has been lost since waits for another, like any other.
            let _ = self.reserve_slot(key, place.node, changes);
        }
        Ok(Outcome::Admitted(admitted))
    }

    pub(super) fn remove_reservation(&mut self, id: ReservationId, changes: &mut Changes) {
        let held = self.reservations.by_id.remove(&id).expect("the command checked it");
        self.reservations.by_name.remove(&held.name);
        self.reservations.unschedule(Hold::User(id), held.lifetime);
        for workload in held.workloads() {
            self.reservations.by_workload.remove(&workload);
        }
        for place in &held.places {
            self.ledger.refund(place.node, &held.charge(place));
        }
        changes.room_freed = true;
    }

    fn held(&self, name: &FullName) -> Result<Reservation, ReservationRefusal> {
        let held = self.reservation(name).cloned();
        held.ok_or_else(|| ReservationRefusal::ReservationNotFound(name.clone()))
    }

    fn check_reserve(&self, reserve: &Reserve) -> Result<(), Refusal> {
        check_ttl(reserve.ttl)?;
        self.check_group(&reserve.group)?;
        let mut names =
            reserve.group.specs.iter().map(|spec| spec.full_name(&reserve.group.namespace));
        match names.find(|name| self.workload(name).is_some_and(|workload| !workload.deleted)) {
            Some(name) => Err(ReservationRefusal::WorkloadExists(name).into()),
            None => Ok(()),
        }
    }

    fn index_reservation(&mut self, reservation: Arc<Reservation>) {
        let (id, reservations) = (reservation.id, &mut self.reservations);
        reservations.by_name.insert(reservation.name.clone(), id);
        reservations.by_workload.extend(reservation.workloads().map(|name| (name, id)));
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
