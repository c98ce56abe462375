//! The next step of a slot. It is a pure function of the state, so a new leader needs no handover.

use super::provision::Provisioning;
use super::{Goal, Instance, InstanceCommand, InstanceKey, Need, Phase, Placement, Waiting};
use crate::state::State;
use crate::time::ClusterTime;
use crate::workload::{Kin, Topology, Workload};

pub(super) enum Step {
    Rest,
    Propose(InstanceCommand),
    Place,
    WaitUntil(ClusterTime),
    /// Once few enough other slots are being replaced.
    ProposeInTurn(InstanceCommand),
    WaitFor(Waiting),
}

impl State {
    pub(super) fn step(&self, key: InstanceKey, now: ClusterTime) -> Step {
        let (Some(workload), Some(instance)) =
            (self.workload_by_id(key.workload), self.instance(key))
        else {
            return Step::Rest;
        };
        let revoke = |grant: &Placement| Step::Propose(InstanceCommand::Revoke(key, grant.epoch));
        let at = |time, step| if time > now { Step::WaitUntil(time) } else { step };
        if !self.wants(workload, key.slot) {
            return match instance.current() {
                Some(grant) if self.is_kept_by_freeze(workload, grant) => Step::Rest,
                Some(grant) => {
                    self.user_of(workload, grant).map_or_else(|| revoke(grant), Step::WaitFor)
                }
                None => Step::Rest,
            };
        }
        let leaving = self.leaving(workload, instance);
        if let Some((grant, _)) = leaving.filter(|&(_, time)| time <= now) {
            return revoke(grant);
        }
        if let Some(hold) = instance.hold() {
            return self.step_towards_promotion(workload, instance, hold);
        }
        match (self.need(key), leaving, instance.forgiven_at()) {
            (Need::Now, ..) => Step::Place,
            (Need::At(time), ..) => at(time, Step::Place),
            (Need::Nothing, Some((_, time)), _) => Step::WaitUntil(time),
            (Need::Nothing, None, Some(time)) => {
                at(time, Step::Propose(InstanceCommand::Forgive(key)))
            }
            (Need::Nothing, None, None) => Step::Rest,
        }
    }

    /// When an older grant of the slot is to be revoked, whatever else the slot waits for.
    pub(super) fn leaves_at(&self, key: InstanceKey) -> Option<ClusterTime> {
        let instance = self.instance(key).filter(|instance| instance.placements.len() > 1)?;
        Some(self.leaving(self.workload_by_id(key.workload)?, instance)?.1)
    }

    /// A slot that is only surplus stays while it is frozen.
    pub(super) fn is_kept_by_freeze(&self, workload: &Workload, grant: &Placement) -> bool {
        grant.is_granted() && grant.orders.frozen && !grant.revision.standby && workload.is_active()
    }

    /// A grant that is to be revoked with no hold waiting for it, and when. An older grant overlaps
    /// its successor only while it serves and the successor is not proven.
    fn leaving<'a>(
        &self,
        workload: &Workload,
        instance: &'a Instance,
    ) -> Option<(&'a Placement, ClusterTime)> {
        let current = instance.current()?;
        if workload.spec().job.is_some() {
            let lost_at = self.member(current.node)?.lease?.expired_at?;
            return Some((current, lost_at + workload.spec().replace_after));
        }
        let older =
            instance.placements.iter().filter(|one| one.is_granted() && one.epoch < current.epoch);
        let times = older.filter_map(|older| match self.is_serving(older) {
            true => Some((older, self.proven_at(workload, current)?)),
            false => Some((older, ClusterTime::ZERO)),
        });
        times.min_by_key(|&(_, time)| time)
    }

    fn step_towards_promotion(
        &self,
        workload: &Workload,
        instance: &Instance,
        hold: &Placement,
    ) -> Step {
        let key = hold.key();
        if !matches!(hold.phase, Phase::Reserved { prepared: true, .. }) {
            return Step::Rest;
        }
        let mut blockers = instance.placements.iter().filter(|earlier| earlier.blocks(hold));
        if blockers.clone().any(|blocker| !blocker.is_granted()) {
            return Step::Rest;
        }
        if workload.monitor.awaits_parents {
            return Step::Rest;
        }
        if let Some(reason) = self.standby_veto(workload, hold) {
            return Step::Propose(InstanceCommand::Abandon(key, reason));
        }
        match self.provisioning(workload, &hold.revision, hold.node) {
            Provisioning::Done => {}
            Provisioning::Next(_) => return Step::Propose(InstanceCommand::Provision(key)),
            Provisioning::Waiting => return Step::WaitFor(Waiting::Provisioning),
        }
        let holder = self.rival(hold);
        let own_writer = holder.as_ref().and_then(|&(_, epoch)| instance.placement(epoch));
        let own_writer = own_writer.filter(|writer| writer.is_granted());
        if let (Some((waiting, _)), None) = (holder, own_writer) {
            return Step::WaitFor(waiting);
        }
        let (command, waiting, in_turn) = match blockers.next().or(own_writer) {
            Some(blocker) => {
                let waiting = self.before_stop(workload, blocker, hold);
                (
                    InstanceCommand::Revoke(key, blocker.epoch),
                    waiting,
                    self.needs_turn(workload, instance, blocker),
                )
            }
            None => {
                let rolls =
                    |old: &Placement| self.is_serving(old) && self.is_outdated(old, workload);
                let waiting = self.before_start(workload, hold);
                (
                    InstanceCommand::Promote(key, hold.epoch),
                    waiting,
                    instance.current().is_some_and(rolls),
                )
            }
        };
        match waiting {
            Some(waiting) => Step::WaitFor(waiting),
            None if in_turn => Step::ProposeInTurn(command),
            None => Step::Propose(command),
        }
    }

    /// A grant that still has a single-writer volume or an address that the hold needs.
    pub(super) fn rival(&self, hold: &Placement) -> Option<(Waiting, super::Epoch)> {
        let writer = self.volume_holder(hold).map(|(name, it)| (Waiting::Volume(name), it.epoch));
        writer.or_else(|| {
            self.addresses.holder(hold).map(|(ip, epoch)| (Waiting::Address(ip), epoch))
        })
    }

    /// What a grant waits for before it makes way for the hold.
    fn before_stop(
        &self,
        workload: &Workload,
        grant: &Placement,
        hold: &Placement,
    ) -> Option<Waiting> {
        let migration = self.is_migrating(workload).then_some(Waiting::Migration);
        if !self.is_serving(grant) {
            return self.user_of(workload, grant).or(migration);
        }
        let stops_first = |child: &&Workload| {
            child.spec().topology == Topology::Failover
                && self.switching(child).any(|instance| {
                    instance.hold().is_some_and(|hold| {
                        instance
                            .placements
                            .iter()
                            .any(|old| old.blocks(hold) && self.is_live(old.node))
                    })
                })
        };
        let children = self.relatives_in_switch(workload, Kin::Child);
        let child = children
            .into_iter()
            .find(stops_first)
            .map(|child| Waiting::Child(child.spec().name.clone()));
        let standby = (hold.node != grant.node).then(|| self.awaited_standby(workload, hold));
        let standby = standby.flatten().or_else(|| self.standby_to_renew_before(workload, grant));
        self.user_of(workload, grant).or(child).or(standby).or(migration)
    }

    fn before_start(&self, workload: &Workload, hold: &Placement) -> Option<Waiting> {
        let starts_first = |parent: &&Workload| {
            self.switching(parent).any(|instance| {
                instance.hold().is_some()
                    || !instance.current().is_some_and(|grant| self.is_serving(grant))
            })
        };
        let parent = self.relatives_in_switch(workload, Kin::Parent).into_iter().find(starts_first);
        let migration = self.is_migrating(workload).then_some(Waiting::Migration);
        (parent.map(|parent| Waiting::Parent(parent.spec().name.clone())))
            .or_else(|| self.awaited_standby(workload, hold))
            .or(migration)
    }

    /// Relatives keep their order only when both are being switched.
    fn relatives_in_switch(&self, workload: &Workload, kin: Kin) -> Vec<&Workload> {
        match workload.goal() {
            Some(Goal::Placed { .. }) => self.relatives(workload, kin),
            _ => Vec::new(),
        }
    }

    fn switching<'a>(&'a self, workload: &'a Workload) -> impl Iterator<Item = &'a Instance> {
        let moves = match workload.goal() {
            Some(Goal::Placed { moves, .. }) => &moves[..],
            _ => &[],
        };
        moves.iter().filter_map(|one| self.instance(one.key))
    }

    pub(super) fn is_serving(&self, placement: &Placement) -> bool {
        placement.is_up() && self.is_live(placement.node)
    }
}
