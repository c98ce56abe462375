//! Holds on capacity that end by themselves. Every start begins as one, which its worker holds
//! while it prepares; a user can also hold room and names for a group, and use them later.
//!
//! An expiry names the version of the hold that the sweep saw, so it cannot remove one that was
//! renewed or promoted since.

#[cfg(test)]
mod tests;
mod user;

use std::sync::Arc;
use std::time::Duration;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

pub use user::{Reservation, ReservationId, Reserve};

use crate::monitor::InstanceKey;
use crate::name::FullName;
use crate::placement::Place;
use crate::state::{Changes, Outcome, Refusal, RefusalKind, State, Version};
use crate::time::ClusterTime;

pub const DEFAULT_TTL: Duration = Duration::from_secs(120);
const MIN_TTL: Duration = Duration::from_secs(1);
const MAX_TTL: Duration = Duration::from_secs(7 * 24 * 60 * 60);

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

#[derive(
    Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum ReservationRefusal {
    #[error("there is no reservation {0}: it has expired, or was promoted or cancelled")]
    ReservationNotFound(FullName),
    #[error("the reservation {0} already holds something else: cancel it, or choose another name")]
    ReservationDiffers(FullName),
    #[error("the name {workload} is held by the reservation {reservation}: promote or cancel that")]
    NameReserved { workload: FullName, reservation: FullName },
    #[error("a TTL must be from 1 second to 7 days, not {0:?}")]
    InvalidTtl(Duration),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum ReservationCommand {
    Reserve(Reserve, Vec<Place>),
    Renew { name: FullName, ttl: Option<Duration> },
    Promote(FullName),
    Cancel(FullName),
    Expire(Hold, Version),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Reservations {
    pub by_id: OrdMap<ReservationId, Arc<Reservation>>,
    by_name: OrdMap<FullName, ReservationId>,
    by_workload: OrdMap<FullName, ReservationId>,
    /// Of both kinds of hold.
    expiries: OrdMap<(ClusterTime, Hold), Version>,
}

impl ReservationRefusal {
    pub(crate) fn kind(&self) -> RefusalKind {
        match self {
            Self::ReservationNotFound(_) => RefusalKind::NotFound,
            Self::ReservationDiffers(_) | Self::NameReserved { .. } => RefusalKind::Conflict,
            Self::InvalidTtl(_) => RefusalKind::Invalid,
        }
    }
}

impl Reservations {
    pub fn records(&self) -> impl Iterator<Item = &Arc<Reservation>> {
        self.by_id.values()
    }

    pub fn schedule(&mut self, hold: Hold, lifetime: Lifetime) {
        self.expiries.insert((lifetime.expires_at, hold), lifetime.version);
    }

    pub fn unschedule(&mut self, hold: Hold, lifetime: Lifetime) {
        self.expiries.remove(&(lifetime.expires_at, hold));
    }

    /// When the next hold expires, and the command that the sweep then proposes.
    pub fn next_expiry(&self) -> Option<(ClusterTime, ReservationCommand)> {
        let &((at, hold), version) = self.expiries.get_min()?;
        Some((at, ReservationCommand::Expire(hold, version)))
    }
}

impl State {
    pub(crate) fn lifetime(&self, ttl: Duration) -> Lifetime {
        Lifetime { version: self.head.version, expires_at: self.head.time + ttl }
    }

    pub(crate) fn execute_reservation(
        &mut self,
        command: &ReservationCommand,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        match command {
            ReservationCommand::Reserve(reserve, places) => {
                self.atomically(changes, |state, changes| state.reserve(reserve, places, changes))
            }
            ReservationCommand::Renew { name, ttl } => self.renew_reservation(name, *ttl, changes),
            ReservationCommand::Promote(name) => {
                self.atomically(changes, |state, changes| state.promote_reservation(name, changes))
            }
            ReservationCommand::Cancel(name) => {
                if let Some(id) = self.reservation(name).map(|reservation| reservation.id) {
                    self.remove_reservation(id, changes);
                }
                Ok(Outcome::Done)
            }
            ReservationCommand::Expire(hold, version) => self.expire_hold(*hold, *version, changes),
        }
    }

    fn expire_hold(
        &mut self,
        hold: Hold,
        seen: Version,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        let lifetime = match hold {
            Hold::Start(key) => self.instance(key).and_then(|instance| instance.hold()?.lifetime()),
            Hold::User(id) => self.reservations.by_id.get(&id).map(|held| held.lifetime),
        };
        Refusal::unless(
            lifetime.is_some_and(|l| l.version == seen && l.expires_at <= self.head.time),
        )?;
        match hold {
            Hold::Start(key) => {
                _ = self.abandon(key, "its reservation expired".to_owned(), None, changes)
            }
            Hold::User(id) => self.remove_reservation(id, changes),
        }
        Ok(Outcome::Done)
    }
}
