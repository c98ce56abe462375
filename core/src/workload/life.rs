//! How long a workload lives: stopping and starting it, its maximum age and its idle time-out.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{MAX_SPEC_DURATION, Workload, WorkloadId, WorkloadRefusal};
use crate::event::Reason;
use crate::membership::NodeId;
use crate::name::FullName;
use crate::state::{Changes, Outcome, Refusal, State};
use crate::time::{ClusterTime, earliest};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expiry {
    pub max_age: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    pub then: OnExpiry,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnExpiry {
    /// It keeps its name, spec and quota, and can be started again.
    #[default]
    Stop,
    Delete,
}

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

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum LifeChange {
    /// Adds to its maximum age.
    Extend(Duration),
    /// It is in use, so its idle time-out starts again.
    Touch,
}

impl Life {
    pub(super) fn new(now: ClusterTime) -> Self {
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

impl State {
    pub(super) fn change_life(
        &mut self,
        name: &FullName,
        change: LifeChange,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        let (mut workload, now) = (self.live_workload(name)?.clone(), self.head.time);
        let life = &mut workload.life;
        match change {
            LifeChange::Extend(by) if by.is_zero() || by > MAX_SPEC_DURATION => {
                return Err(WorkloadRefusal::InvalidExtension(by).into());
            }
            LifeChange::Extend(_) if workload.revision.spec.expiry.max_age.is_none() => {
                return Err(WorkloadRefusal::NoMaxAge(name.clone()).into());
            }
            LifeChange::Extend(_) if life.stopped.is_some() => {
                return Err(WorkloadRefusal::WorkloadStopped(name.clone()).into());
            }
            LifeChange::Extend(by) => life.extended_by = life.extended_by.saturating_add(by),
            LifeChange::Touch => life.active_at = now,
        }
        self.put_workload(&workload, changes);
        Ok(Outcome::Done)
    }

    pub(crate) fn take_usage(
        &mut self,
        node: NodeId,
        names: &[FullName],
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        self.member(node).filter(|member| member.roles.ingress).ok_or(Refusal::Overtaken)?;
        for name in names {
            let idles = |it: &Workload| it.spec().expiry.idle_timeout.is_some();
            if self.live_workload(name).is_ok_and(idles) {
                self.change_life(name, LifeChange::Touch, changes)?;
            }
        }
        Ok(Outcome::Done)
    }

    /// It checks the time again, so an extension or a touch that commits first wins.
    pub(super) fn expire_workload(
        &mut self,
        id: WorkloadId,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        let workload = self.workload_by_id(id).ok_or(Refusal::Overtaken)?.clone();
        let (_, cause) =
            workload.expires().filter(|&(at, _)| at <= self.head.time).ok_or(Refusal::Overtaken)?;
        let limit = if cause == StopCause::Idle { "idle_timeout" } else { "max_age" };
        self.tell_of(id, None, Reason::Expired, format!("it has reached its {limit}"));
        if workload.spec().expiry.then == OnExpiry::Delete {
            return self.delete_workload(&workload.revision.full_name(), changes);
        }
        self.supersede(id, "its expiry", changes);
        self.stop_workload(id, cause, changes);
        Ok(Outcome::Done)
    }

    pub(crate) fn stop_workload(
        &mut self,
        id: WorkloadId,
        cause: StopCause,
        changes: &mut Changes,
    ) {
        self.edit_monitor(id, changes, |monitor| {
            (monitor.due, monitor.awaits_parents) = (None, false)
        });
        let mut workload = self.known(id).clone();
        workload.life.stopped.get_or_insert((self.head.time, cause));
        self.put_workload(&workload, changes);
        // Its standbys may have to go, even if it was stopped already.
        self.align_slots(id, changes);
    }

    /// Its age and the age of its copies count from now, if it was stopped.
    pub(crate) fn resume_workload(&mut self, id: WorkloadId, changes: &mut Changes) {
        let now = self.head.time;
        if self.known(id).life.stopped.is_some() {
            self.edit_monitor(id, changes, |monitor| {
                monitor.copies.values_mut().for_each(|copy| copy.as_of = now)
            });
            self.put_workload(
                &Workload { life: Life::new(now), ..self.known(id).clone() },
                changes,
            );
        }
    }
}
