//! The leader's commands, which move a placement through its phases.

use serde::{Deserialize, Serialize};

use super::{Condition, Epoch, InstanceKey, Need, Phase, Placement, Progress};
use crate::membership::NodeId;
use crate::placement::{Seat, Want};
use crate::reservation::DEFAULT_TTL;
use crate::state::{Changes, Refusal, State};
use crate::workload::WorkloadId;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum InstanceCommand {
    Reserve(InstanceKey, Seat),
    Promote(InstanceKey, Epoch),
    Revoke(InstanceKey, Epoch),
    Report(NodeId, Vec<(Epoch, Progress)>),
    /// Give up the slot's hold, for this reason.
    Abandon(InstanceKey, String),
    /// Run the next `provision` command that the slot's hold needs.
    Provision(InstanceKey),
    /// The slot has been up for long enough that its failures no longer count.
    Forgive(InstanceKey),
    /// Do what is due for the workload as a whole.
    Advance(WorkloadId),
    /// Launch what the workload's schedules call for by the entry's wall time.
    Launch(WorkloadId),
}

impl State {
    pub(crate) fn execute_instance(
        &mut self,
        command: &InstanceCommand,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        let now = self.head.time;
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
            InstanceCommand::Abandon(key, ref reason) => {
                Refusal::unless(self.abandon(key, reason.clone(), None, changes))
            }
            InstanceCommand::Provision(key) => self.provision_for_hold(key, changes),
            InstanceCommand::Forgive(key) => {
                Refusal::unless(
                    self.instance(key)
                        .and_then(|slot| slot.forgiven_at())
                        .is_some_and(|at| at <= now),
                )?;
                self.edit_instance(key, changes, |instance| instance.trouble = None);
                Ok(())
            }
            InstanceCommand::Advance(id) => self.advance(id, changes),
            InstanceCommand::Launch(id) => self.launch_due(id, changes),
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
            self.workload_by_id(key.workload).filter(|workload| self.wants(workload, key.slot));
        let revision = workload.and_then(|workload| workload.revision_for(key.slot));
        let instance = self.instance(key).filter(|instance| instance.hold().is_none());
        let (revision, instance) = revision.zip(instance).ok_or(Refusal::Overtaken)?;
        Refusal::unless(key.standby_node().is_none_or(|node| node == seat.node))?;
        self.check_seat(
            seat,
            Want { name: &revision.full_name(), spec: &revision.spec, instance },
        )?;

        let stranded =
            instance.current().filter(|grant| !self.is_live(grant.node)).map(|grant| grant.epoch);
        let epoch = Epoch(self.head.last_epoch + 1);
        let hold =
            Placement::hold(epoch, key.slot, seat, revision.clone(), self.lifetime(DEFAULT_TTL));
        self.head.last_epoch += 1;
        self.edit_instance(key, changes, |instance| {
            // A move that has begun is seen through, even if this hold is lost.
            instance.ordered |= instance.current().is_some();
            if let Some(trouble) = &mut instance.trouble {
                trouble.exhausted |= trouble.nodes.contains(&seat.node);
            }
            stranded.into_iter().for_each(|epoch| instance.revoke(epoch));
            instance.placements.reserve_exact(1);
            instance.placements.push(hold);
        });
        if key.standby_node().is_some() {
            self.rouse_slots(key.workload, changes);
        }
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
        Refusal::unless(self.rival(hold).is_none())?;
        let (node, is_job) = (hold.node, hold.revision.spec.job.is_some());
        let overlay = self.overlay_addresses_for(hold);
        if is_job {
            self.begin_run(&hold.clone(), changes);
        }
        self.edit_instance(key, changes, |instance| {
            instance.edit(epoch).phase = Phase::Granted(Condition::default());
            instance.edit(epoch).overlay = overlay;
            instance.hint = None;
            instance.last_start = Some(node);
            instance.ordered &= !is_job;
        });
        Ok(())
    }
}
