//! Users' reservations, and the time at which each hold expires, be it a user's or a start's.

use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::list::resolve;
use super::{
    Account, Claim, Filter, Instance, InstanceKey, Outcome, Page, Paged, Placement, Revision,
    Subject,
};
use crate::model::spec::Group;
use crate::model::{ClusterTime, FullName, NodeName, Place, ReservationId, Version};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reservation {
    pub id: ReservationId,
    pub name: FullName,
    pub group: Group,
    /// The nodes that the user named, if any.
    pub nodes: Vec<NodeName>,
    pub places: Vec<Place>,
    pub ttl: Duration,
    pub lifetime: Lifetime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lifetime {
    /// The entry that made or last renewed the hold.
    pub version: Version,
    pub expires_at: ClusterTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Hold {
    Start(InstanceKey),
    User(ReservationId),
}

#[derive(Clone, Debug, Default)]
pub struct Reservations {
    by_id: OrdMap<ReservationId, Arc<Reservation>>,
    by_name: OrdMap<FullName, ReservationId>,
    by_workload: OrdMap<FullName, ReservationId>,
    /// When each hold expires, be it a start's or a user's.
    expiries: OrdMap<(ClusterTime, Hold), Version>,
}

impl Reservation {
    /// The room that the reservation holds for one of its places.
    pub fn account(&self, place: &Place) -> Account {
        self.claim(place).1.account
    }

    /// One of the reservation's places as a slot's record, so that `explain` does not count the
    /// place's room against the place itself.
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

    pub(crate) fn claim(&self, place: &Place) -> (FullName, Claim) {
        let spec = &self.group.specs[place.spec as usize];
        let mut claim = Claim { node: place.seat.node, ..Claim::default() };
        claim.add(&spec.template, place.seat.gpus, true, true);
        (spec.full_name(&self.group.namespace), claim)
    }

    pub(crate) fn subject(&self) -> Subject {
        Subject::Reservation(self.id, self.name.clone())
    }

    pub(crate) fn outcome(&self) -> Outcome {
        Outcome::Reserved { id: self.id, expires_at: self.lifetime.expires_at }
    }
}

impl Reservations {
    /// The reservations, in the order of their ids.
    pub fn iter(&self) -> impl Iterator<Item = &Reservation> {
        self.records().map(Arc::as_ref)
    }

    pub fn named(&self, name: &FullName) -> Option<&Reservation> {
        self.get(*self.by_name.get(name)?)
    }

    pub fn get(&self, id: ReservationId) -> Option<&Reservation> {
        self.by_id.get(&id).map(Arc::as_ref)
    }

    /// The reservation that holds this workload's name.
    pub fn of_workload(&self, workload: &FullName) -> Option<&Reservation> {
        self.get(*self.by_workload.get(workload)?)
    }

    pub(crate) fn insert(&mut self, reservation: Arc<Reservation>) {
        let id = reservation.id;
        self.by_name.insert(reservation.name.clone(), id);
        self.by_workload.extend(reservation.group.names().map(|name| (name, id)));
        self.schedule(Hold::User(id), reservation.lifetime);
        self.by_id.insert(id, reservation);
    }

    pub fn list(&self, filter: &Filter, page: Page) -> Paged<'_, Reservation> {
        let reservations = self.by_id.range((page.start(ReservationId), Bound::Unbounded));
        filter.page(reservations.map(|(_, reservation)| reservation.as_ref()), page)
    }

    pub fn resolve(&self, given: &FullName) -> FullName {
        let taken = self.named(given).is_some();
        resolve(given, taken, |id| Some(self.get(ReservationId(id))?.name.clone()))
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = &Arc<Reservation>> {
        self.by_id.values()
    }

    pub(crate) fn schedule(&mut self, hold: Hold, lifetime: Lifetime) {
        self.expiries.insert((lifetime.expires_at, hold), lifetime.version);
    }

    pub(crate) fn unschedule(&mut self, hold: Hold, lifetime: Lifetime) {
        self.expiries.remove(&(lifetime.expires_at, hold));
    }

    /// The hold that expires next, with when, and the entry that last renewed it.
    pub(crate) fn next_expiry(&self) -> Option<(ClusterTime, Hold, Version)> {
        self.expiries.get_min().map(|&((at, hold), version)| (at, hold, version))
    }

    pub(crate) fn remove(&mut self, id: ReservationId) -> Option<Arc<Reservation>> {
        let old = self.by_id.remove(&id)?;
        self.by_name.remove(&old.name);
        self.unschedule(Hold::User(id), old.lifetime);
        old.group.names().for_each(|workload| _ = self.by_workload.remove(&workload));
        Some(old)
    }
}
