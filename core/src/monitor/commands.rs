//! The commands that move a placement through its phases: the leader's, and the workers' reports.

use serde::{Deserialize, Serialize};

use super::{Condition, Epoch, InstanceKey, Need, Phase, Placement};
use crate::membership::NodeId;
use crate::placement::{Seat, Want};
use crate::reservation::DEFAULT_TTL;
use crate::state::{Changes, Refusal, State, Version};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum InstanceCommand {
    Reserve(InstanceKey, Seat),
    Promote(InstanceKey, Epoch),
    Revoke(InstanceKey, Epoch),
    Report(NodeId, Vec<(Epoch, Progress)>),
}

/// A worker's word on one of its placements. It repeats each until its assignments show it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Progress {
    /// Renew the hold, which the worker saw at this version.
    StillHolding(Version),
    Prepared,
    Abandoned(String),
    Condition(Condition),
    /// Nothing of this revoked grant runs, and nothing will.
    Stopped,
}

impl State {
    pub(crate) fn execute_instance(
        &mut self,
        command: &InstanceCommand,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        match *command {
            InstanceCommand::Reserve(key, seat) => self.reserve_slot(key, seat, changes),
            InstanceCommand::Promote(key, epoch) => self.promote(key, epoch, changes),
            InstanceCommand::Revoke(key, epoch) => {
                let placement = self.instance(key).and_then(|instance| instance.placement(epoch));
                Refusal::unless(placement.is_some_and(Placement::is_granted))?;
                self.edit_instance(key, changes, |instance| instance.revoke(epoch));
                Ok(())
            }
            InstanceCommand::Report(node, ref items) => {
                let news =
                    items.iter().filter(|(epoch, item)| self.record(node, *epoch, item, changes));
                Refusal::unless(news.count() > 0)
            }
        }
    }

    /// Holds the seat for a slot that needs one.
    pub(crate) fn reserve_slot(
        &mut self,
        key: InstanceKey,
        seat: Seat,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        Refusal::unless(match self.need(key) {
            Need::Nothing => false,
            Need::Now => true,
            Need::At(time) => time <= self.head.time,
        })?;
        self.hold_seat(key, seat, changes)
    }

    /// Holds the seat for the slot's next placement. A grant that is stranded on a lost node is
    /// revoked only here, once there is somewhere else to go.
    pub(crate) fn hold_seat(
        &mut self,
        key: InstanceKey,
        seat: Seat,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        let workload =
            self.workload_by_id(key.workload).filter(|workload| key.slot < workload.target());
        let instance = self.instance(key).filter(|instance| instance.hold().is_none());
        let (workload, instance) = workload.zip(instance).ok_or(Refusal::Overtaken)?;
        self.check_seat(
            seat,
            Want { name: &workload.revision.full_name(), spec: workload.spec(), instance },
        )?;

        let stranded =
            instance.current().filter(|grant| !self.is_live(grant.node)).map(|grant| grant.epoch);
        let hold = Placement {
            epoch: Epoch(self.head.last_epoch + 1),
            slot: key.slot,
            node: seat.node,
            gpus: seat.gpus,
            revision: workload.revision.clone(),
            phase: Phase::Reserved { lifetime: self.lifetime(DEFAULT_TTL), prepared: false },
        };
        self.head.last_epoch += 1;
        self.edit_instance(key, changes, |instance| {
            stranded.into_iter().for_each(|epoch| instance.revoke(epoch));
            instance.placements.push(hold);
        });
        Ok(())
    }

    fn promote(
        &mut self,
        key: InstanceKey,
        epoch: Epoch,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        let instance = self.instance(key).ok_or(Refusal::Overtaken)?;
        let hold = instance.hold().filter(|hold| hold.epoch == epoch).ok_or(Refusal::Overtaken)?;
        Refusal::unless(matches!(hold.phase, Phase::Reserved { prepared: true, .. }))?;
        Refusal::unless(self.is_live(hold.node))?;
        Refusal::unless(!instance.placements.iter().any(|earlier| earlier.blocks(hold)))?;
        Refusal::unless(self.volume_holder(hold).is_none())?;
        let node = hold.node;
        self.edit_instance(key, changes, |instance| {
            instance.set_phase(epoch, Phase::Granted(Condition::Starting));
            instance.hint = None;
            instance.last_start = Some(node);
        });
        Ok(())
    }

    /// False if the report is not news.
    fn record(
        &mut self,
        node: NodeId,
        epoch: Epoch,
        progress: &Progress,
        changes: &mut Changes,
    ) -> bool {
        let Some((key, placement)) = self.placement(node, epoch) else {
            return false;
        };
        let phase = match (progress, &placement.phase) {
            (Progress::StillHolding(seen), &Phase::Reserved { lifetime, prepared })
                if lifetime.version == *seen =>
            {
                Phase::Reserved { lifetime: self.lifetime(DEFAULT_TTL), prepared }
            }
            (Progress::Prepared, &Phase::Reserved { lifetime, prepared: false }) => {
                Phase::Reserved { lifetime, prepared: true }
            }
            (Progress::Condition(new), Phase::Granted(old)) if new != old => {
                Phase::Granted(new.clone())
            }
            (Progress::Abandoned(reason), Phase::Reserved { .. }) => {
                self.edit_instance(key, changes, |instance| instance.abandon_hold(reason.clone()));
                return true;
            }
            (Progress::Stopped, Phase::Revoked) => {
                self.edit_instance(key, changes, |instance| instance.end(epoch));
                return true;
            }
            _ => return false,
        };
        self.edit_instance(key, changes, |instance| instance.set_phase(epoch, phase));
        true
    }
}
