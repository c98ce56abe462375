//! The leader's half of the instance monitor: when to look at each slot, and when a schedule is
//! due.

mod alarms;
mod steps;
mod timetable;

pub use steps::overdue_step;
pub(crate) use steps::{SAME_FAILURE, SlotWatch};
pub(crate) use timetable::Timetable;
