//! Whether a workload is stopped, and when it expires.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Workload;
use crate::model::spec::OnExpiry;
use crate::model::{ClusterTime, earliest};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Life {
    /// When it was created, or last started. Its age counts from here.
    pub since: ClusterTime,
    /// Added to its maximum age.
    pub extended_by: Duration,
    pub active_at: ClusterTime,
    /// Nothing starts it again but a start.
    pub stopped: Option<(ClusterTime, StopCause)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum StopCause {
    Asked,
    MaxAge,
    Idle,
}

impl Life {
    pub(crate) fn new(now: ClusterTime) -> Self {
        Self { since: now, extended_by: Duration::ZERO, active_at: now, stopped: None }
    }
}

impl Workload {
    /// When it will be stopped or deleted, and why.
    pub fn expires(&self) -> Option<(ClusterTime, StopCause)> {
        let (expiry, life) = (self.spec().expiry, self.life);
        let aged = expiry.max_age.map(|age| life.since + age + life.extended_by);
        let idle = expiry.idle_timeout.map(|timeout| life.active_at + timeout);
        // A stopped workload that is to be deleted still is, in its time.
        let over = self.deleted || (life.stopped.is_some() && expiry.then == OnExpiry::Stop);
        let at = earliest([aged, idle]).filter(|_| !over)?;
        Some((at, if aged == Some(at) { StopCause::MaxAge } else { StopCause::Idle }))
    }
}
