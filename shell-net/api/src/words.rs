//! How the API spells times, nodes, slots and the core's enums.

use berth_core::model::{ClusterTime, NodeId, WallTime};
use berth_core::state::{FIRST_STANDBY_SLOT, State};

/// Writes a time as RFC 3339, in UTC.
pub fn format_time(time: WallTime) -> String {
    format!("{:.3}", jiff::Timestamp::from_millisecond(time.0).unwrap_or_default())
}

pub fn word(value: impl Into<&'static str>) -> String {
    value.into().to_owned()
}

pub fn node_name(state: &State, node: NodeId) -> Option<String> {
    state.members.get(node).map(|member| member.name.to_string())
}

/// Returns a slot's number, or `None` for a number under which the core keeps a standby.
pub fn plain_slot(slot: u32) -> Option<u32> {
    Some(slot).filter(|&slot| slot < FIRST_STANDBY_SLOT)
}

/// Writes a time as RFC 3339, to the second. A finer figure would differ with every entry, and so
/// end long polls.
pub(crate) fn format_second(state: &State, time: ClusterTime) -> String {
    let time = jiff::Timestamp::from_millisecond(state.wall_time_of(time).0);
    format!("{:.0}", time.unwrap_or_default())
}
