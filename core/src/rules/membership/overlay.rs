//! Each node's slice of the overlay range. Slices are handed out in turn, so that one that has been
//! given up is the last to be used again.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use super::removal::is_gone;
use crate::model::SLICE_PREFIX;
use crate::model::refusal::MembershipRefusal;
use crate::state::{Member, State};

/// The node's own overlay IP, which is the first of its slice, with that slice's prefix.
pub fn overlay_address(state: &State, member: &Member) -> Ipv4Net {
    let start = state.head.overlay.network.to_bits() + (member.slice << (32 - SLICE_PREFIX));
    Ipv4Net::new_assert(Ipv4Addr::from_bits(start + 1), SLICE_PREFIX)
}

pub(super) fn free_slice(state: &State) -> Result<u32, MembershipRefusal> {
    let (overlay, next) = (state.head.overlay, state.head.last_slice.map_or(0, |last| last + 1));
    let is_free =
        |slice: &u32| state.members.with_slice(*slice).is_none_or(|node| is_gone(state, node));
    let free = (next..overlay.slices()).chain(0..next).find(is_free);
    free.ok_or_else(|| MembershipRefusal::OverlayFull(overlay.range().to_string()))
}
