//! Why a change to a user's reservation is refused.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::RefusalKind;
use crate::model::FullName;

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

impl ReservationRefusal {
    pub(super) fn kind(&self) -> RefusalKind {
        match self {
            Self::ReservationNotFound(_) => RefusalKind::NotFound,
            Self::ReservationDiffers(_) | Self::NameReserved { .. } => RefusalKind::Conflict,
            Self::InvalidTtl(_) => RefusalKind::Invalid,
        }
    }
}
