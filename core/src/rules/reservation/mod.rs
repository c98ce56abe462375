//! Holds: room that is set aside, and that ends by itself. Every start begins as a hold, which its
//! worker renews while it prepares. A user can also hold room and names for a group, and use them
//! later.
//!
//! An expiry names the version of the hold that the sweep saw, so it cannot remove one that was
//! renewed or promoted since.

#[cfg(test)]
mod tests;
mod user;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use user::Reserve;
pub(crate) use user::{check_name_not_reserved, check_reserve, restore_reservation};

use super::monitor;
use crate::model::refusal::Refusal;
use crate::model::{FullName, Place, Version};
use crate::state::{Changes, Hold, Outcome, State};
use user::{promote_reservation, remove_reservation, renew_reservation};

pub const DEFAULT_TTL: Duration = Duration::from_secs(120);
const MIN_TTL: Duration = Duration::from_secs(1);
const MAX_TTL: Duration = Duration::from_secs(7 * 24 * 60 * 60);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum ReservationCommand {
    Reserve(Reserve, Vec<Place>),
    Renew { name: FullName, ttl: Option<Duration> },
    Promote(FullName),
    Cancel(FullName),
    Expire(Hold, Version),
}

pub(super) fn execute(
    state: &mut State,
    command: &ReservationCommand,
    changes: &mut Changes,
) -> Result<Outcome, Refusal> {
    match command {
        ReservationCommand::Reserve(reserve, places) => state
            .atomically(changes, |state, changes| user::reserve(state, reserve, places, changes)),
        ReservationCommand::Renew { name, ttl } => renew_reservation(state, name, *ttl, changes),
        ReservationCommand::Promote(name) => {
            state.atomically(changes, |state, changes| promote_reservation(state, name, changes))
        }
        ReservationCommand::Cancel(name) => {
            if let Some(id) = state.reservations.named(name).map(|reservation| reservation.id) {
                remove_reservation(state, id, changes);
            }
            Ok(Outcome::Done)
        }
        ReservationCommand::Expire(hold, version) => expire_hold(state, *hold, *version, changes),
    }
}

fn expire_hold(
    state: &mut State,
    hold: Hold,
    seen: Version,
    changes: &mut Changes,
) -> Result<Outcome, Refusal> {
    let lifetime = match hold {
        Hold::Start(key) => {
            state.instances.get(key).and_then(|instance| instance.hold()?.lifetime())
        }
        Hold::User(id) => state.reservations.get(id).map(|held| held.lifetime),
    };
    Refusal::unless(
        lifetime.is_some_and(|l| l.version == seen && l.expires_at <= state.head.time),
    )?;
    match hold {
        Hold::Start(key) => {
            _ = monitor::abandon(state, key, "its reservation expired".to_owned(), None, changes)
        }
        Hold::User(id) => remove_reservation(state, id, changes),
    }
    Ok(Outcome::Done)
}
