//! The instance monitor: how each slot gets from what is declared to what runs.
//!
//! A slot's placement is reserved, then granted under its epoch, then revoked, and it ends only
//! when nothing of it can still be running. A fenced grant never coexists with another of its slot.
//!
//! There is one way for a slot to move, in `steps`. An orchestration moves nothing itself: it
//! changes what slots call for, and watches them until its goal is met or cannot be.

mod anchor;
mod commands;
mod edit;
mod migration;
mod moves;
mod need;
mod own_node;
mod reports;
mod slots;
mod standby;
mod steps;

pub(crate) use commands::{InstanceCommand, execute, hold_seat, reserve_slot};
pub(crate) use edit::{edit_instance, edit_placements_on, restore_instance};
pub(crate) use migration::migration_target;
pub use moves::Switch;
pub(crate) use moves::{
    Moves, clear_for_move, execute_moves, movable, ready_home, slots_to_switch,
};
pub use need::is_outdated;
pub(crate) use need::{Need, is_due_for_replacement, need, orphan, switches, wants};
pub(crate) use own_node::{hold_own_seats, own_seat};
pub(crate) use reports::{abandon, whereabouts};
pub(crate) use slots::{align_slots, edit_slots, rouse_slots};
pub(crate) use standby::{awaited_standby, last_choices, user_of};
pub(crate) use steps::{Step, is_kept_by_freeze, is_serving, leaves_at, step};
