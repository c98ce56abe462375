//! From a client's change to the entry that the leader proposes. Ids are looked up and places are
//! chosen here, once; every server checks them again when it applies the entry.

use super::Change;
use crate::access::AccessCommand;
use crate::membership::MembershipCommand;
use crate::monitor::{Moves, Switch};
use crate::namespace::NamespaceCommand;
use crate::placement::{Planner, QueueCommand};
use crate::reservation::ReservationCommand;
use crate::secret::SecretCommand;
use crate::state::{Command, Refusal, State};
use crate::volume::VolumeCommand;
use crate::workload::{Cause, Group, Terms, WorkloadCommand};

impl Change {
    /// The entry that the leader proposes for it, when it is to follow `state`.
    pub(crate) fn into_command(self, state: &State, planner: &mut Planner) -> Command {
        let change = match self {
            Self::Apply(group) => Self::Apply(state.as_adopted(group)),
            Self::ApplyOrQueue(group) => Self::ApplyOrQueue(state.as_adopted(group)),
            Self::ApplyIf(group, terms) => Self::ApplyIf(state.as_adopted(group), terms),
            other => other,
        };
        change.plan(state, planner).unwrap_or_else(Command::Refuse)
    }

    #[expect(clippy::too_many_lines, reason = "it is a table, with a row for each change")]
    fn plan(self, state: &State, planner: &mut Planner) -> Result<Command, Refusal> {
        let membership = Command::Membership;
        Ok(match self {
            Self::Apply(group) => {
                let places = state.plan_group(planner, &group)?;
                Command::Workload(WorkloadCommand::Admit { group, places })
            }
            Self::Delete(name) => {
                Command::Workload(WorkloadCommand::Delete(state.workload_name(&name)))
            }
            Self::Reserve(reserve) => {
                let places = state.plan_reservation(planner, &reserve)?;
                Command::Reservation(ReservationCommand::Reserve(reserve, places))
            }
            Self::RenewReservation { name, ttl } => {
                let name = state.reservation_name(&name);
                Command::Reservation(ReservationCommand::Renew { name, ttl })
            }
            Self::PromoteReservation(name) => {
                Command::Reservation(ReservationCommand::Promote(state.reservation_name(&name)))
            }
            Self::CancelReservation(name) => {
                Command::Reservation(ReservationCommand::Cancel(state.reservation_name(&name)))
            }
            Self::CreateJoinToken(new) => membership(MembershipCommand::CreateJoinToken(new)),
            Self::Join(join) => membership(MembershipCommand::Join(join)),
            Self::ApplyOrQueue(group) => match state.plan_group(planner, &group) {
                Err(Refusal::Placement(refusal)) if refusal.is_for_now() => {
                    Command::Queue(QueueCommand::Enqueue(group))
                }
                places => Command::Workload(WorkloadCommand::Admit { places: places?, group }),
            },
            Self::Create(group) => {
                state.check_names_free(&group)?;
                Command::Workload(WorkloadCommand::Create {
                    places: state.plan_group(planner, &group)?,
                    group,
                })
            }
            Self::Life(name, change) => {
                Command::Workload(WorkloadCommand::Life(state.workload_name(&name), change))
            }
            Self::Switch(switch) => {
                let switch = Switch { workload: state.workload_name(&switch.workload), ..switch };
                let moves = state.plan_switch(planner, &switch)?;
                Command::Move(Moves {
                    workload: switch.workload,
                    moves,
                    sent: !switch.to.is_empty(),
                    live: switch.live,
                })
            }
            Self::Giveback(name) => {
                let workload = state.workload_name(&name);
                let moves = state.plan_giveback(planner, &workload)?;
                Command::Move(Moves { workload, moves, sent: false, live: false })
            }
            Self::ApplyIf(group, terms) => revise(state, planner, (group, Cause::Applied), terms)?,
            Self::Scale(name, target) => revise(
                state,
                planner,
                state.scaled(&state.workload_name(&name), target)?,
                Terms::default(),
            )?,
            Self::Rollback(name, to) => revise(
                state,
                planner,
                state.rolled_back(&state.workload_name(&name), to)?,
                Terms::default(),
            )?,
            Self::Orchestrate(name, intent) => {
                Command::Workload(WorkloadCommand::Orchestrate(state.workload_name(&name), intent))
            }
            Self::FreezeNode(node, frozen) => membership(MembershipCommand::Freeze(node, frozen)),
            Self::SetFenceAgent(node, agent) => {
                membership(MembershipCommand::SetFenceAgent(node, agent))
            }
            Self::Drain(node) => membership(MembershipCommand::Drain(node, true)),
            Self::Undrain(node) => membership(MembershipCommand::Drain(node, false)),
            Self::PutNamespace(name, limits) => {
                Command::Namespace(NamespaceCommand::Put(name, limits))
            }
            Self::DeleteNamespace(name) => Command::Namespace(NamespaceCommand::Delete(name)),
            Self::PutPool(name, edit) => {
                let pool = state.edited_pool(&name, edit);
                Command::Volume(VolumeCommand::PutPool(name, pool))
            }
            Self::DeletePool(name) => Command::Volume(VolumeCommand::DeletePool(name)),
            Self::CreateVolume(volume) => Command::Volume(VolumeCommand::Create(*volume)),
            Self::DeleteVolume(name) => Command::Volume(VolumeCommand::Delete(name)),
            Self::GrowVolume(name, size) => Command::Volume(VolumeCommand::Grow(name, size)),
            Self::Configure(edit) => {
                membership(MembershipCommand::Configure(edit.over(state.settings())))
            }
            Self::RevokeJoinToken(id) => membership(MembershipCommand::RevokeJoinToken(id)),
            Self::Depart(departure) => membership(MembershipCommand::Depart(departure)),
            Self::Maintain(node, Some(lease)) => {
                membership(MembershipCommand::Maintain(state.node_named(&node)?, lease))
            }
            Self::Maintain(node, None) => {
                membership(MembershipCommand::EndMaintenance(state.node_named(&node)?))
            }
            Self::RaiseFloor => membership(MembershipCommand::RaiseFloor),
            Self::SetSecret(new) => Command::Secret(SecretCommand::Set(*new)),
            Self::DeleteSecret(name) => Command::Secret(SecretCommand::Delete(name)),
            Self::RotateKey => Command::Secret(SecretCommand::AskRotation),
            Self::CreateApiToken(new) => Command::Access(AccessCommand::Create(*new)),
            Self::RevokeApiToken(name) => Command::Access(AccessCommand::Revoke(name)),
            Self::Backfill(change) => Command::Backfill(change),
            Self::Routing(change) => Command::Routing(change),
            Self::Use(_) => Command::Tick,
        })
    }
}

fn revise(
    state: &State,
    planner: &mut Planner,
    (group, cause): (Group, Cause),
    terms: Terms,
) -> Result<Command, Refusal> {
    let places = state.plan_revision(planner, &group, (cause, terms))?;
    Ok(Command::Workload(WorkloadCommand::Revise { group, places, cause, terms }))
}
