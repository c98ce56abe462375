//! Why a change is refused. Each subject has its own reasons, and each reason has a stable code.

mod access;
mod backfill;
mod membership;
mod namespace;
mod objection;
mod orchestration;
mod placement;
mod reservation;
mod routing;
mod secret;
mod stored;
mod volume;
mod workload;

use serde::{Deserialize, Serialize};

pub use access::AccessRefusal;
pub use backfill::{BackfillRefusal, Unadoptable};
pub use membership::MembershipRefusal;
pub use namespace::NamespaceRefusal;
pub use objection::Objection;
pub use orchestration::OrchestrationRefusal;
pub use placement::PlacementRefusal;
#[cfg(test)]
pub(crate) use placement::all_of;
pub use reservation::ReservationRefusal;
pub use routing::RoutingRefusal;
pub use secret::SecretRefusal;
pub use stored::StoredRefusal;
pub use volume::VolumeRefusal;
pub use workload::WorkloadRefusal;

use crate::format::BeyondFloor;
pub use crate::format::RefusalKind;

/// Why a change was refused. It is stored as a [`StoredRefusal`]. Its own serde form serves only
/// level 1, which finds each variant by name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    /// The state has moved on since a leader or a worker decided on this command.
    #[error("the cluster changed while this was under way: try again")]
    Overtaken,
    #[error(transparent)]
    Request(#[from] RequestRefusal),
    #[error(transparent)]
    Membership(#[from] MembershipRefusal),
    #[error(transparent)]
    Workload(#[from] WorkloadRefusal),
    #[error(transparent)]
    Placement(#[from] PlacementRefusal),
    #[error(transparent)]
    Reservation(#[from] ReservationRefusal),
    #[error(transparent)]
    Namespace(#[from] NamespaceRefusal),
    #[error(transparent)]
    Volume(#[from] VolumeRefusal),
    #[error(transparent)]
    Orchestration(#[from] OrchestrationRefusal),
    #[error(transparent)]
    Secret(#[from] SecretRefusal),
    #[error(transparent)]
    Access(#[from] AccessRefusal),
    #[error(transparent)]
    Backfill(#[from] BackfillRefusal),
    #[error(transparent)]
    Routing(#[from] RoutingRefusal),
    #[error(transparent)]
    #[serde(skip)]
    BeyondFloor(#[from] BeyondFloor),
    /// Any of the others, as the log or the state has kept it. Tell it by its code.
    #[error(transparent)]
    #[serde(skip)]
    Stored(StoredRefusal),
}

#[derive(
    Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum RequestRefusal {
    #[error("this request id was already used for a different request: choose a new one")]
    RequestIdReused,
}

impl Refusal {
    /// A stable snake_case word for scripts, and the kind of refusal.
    pub fn classify(&self) -> (&str, RefusalKind) {
        match self {
            Self::Overtaken => ("overtaken", RefusalKind::Conflict),
            Self::Request(refusal) => (refusal.into(), RefusalKind::Invalid),
            Self::Membership(refusal) => (refusal.into(), refusal.kind()),
            Self::Workload(refusal) => (refusal.into(), refusal.kind()),
            Self::Placement(refusal) => (refusal.into(), refusal.kind()),
            Self::Reservation(refusal) => (refusal.into(), refusal.kind()),
            Self::Namespace(refusal) => (refusal.into(), refusal.kind()),
            Self::Volume(refusal) => (refusal.into(), refusal.kind()),
            Self::Orchestration(refusal) => (refusal.into(), RefusalKind::Conflict),
            Self::Secret(refusal) => (refusal.into(), refusal.kind()),
            Self::Backfill(refusal) => (refusal.into(), refusal.kind()),
            Self::Routing(refusal) => (refusal.into(), refusal.kind()),
            Self::Access(refusal) => (refusal.into(), refusal.kind()),
            Self::BeyondFloor(_) => ("floor_too_low", RefusalKind::Conflict),
            Self::Stored(stored) => (&stored.told().code, stored.told().kind),
        }
    }

    pub(crate) fn unless(still_true: bool) -> Result<(), Refusal> {
        if still_true { Ok(()) } else { Err(Self::Overtaken) }
    }
}
