//! The overlay range, and each node's slice of it. Slices are handed out in turn, so that one that
//! has been given up is the last to be used again.

use std::net::Ipv4Addr;
use std::str::FromStr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::{Member, MembershipRefusal};
use crate::state::State;

const SLICE_PREFIX: u8 = 24;
const WIDEST_PREFIX: u8 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overlay {
    network: Ipv4Addr,
    prefix: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("write an IPv4 network from /{WIDEST_PREFIX} to /{SLICE_PREFIX}, as in 10.192.0.0/10")]
pub struct InvalidOverlay;

impl Default for Overlay {
    fn default() -> Self {
        Self { network: Ipv4Addr::new(10, 192, 0, 0), prefix: 10 }
    }
}

impl FromStr for Overlay {
    type Err = InvalidOverlay;

    fn from_str(text: &str) -> Result<Self, InvalidOverlay> {
        let range: Ipv4Net = text.trim().parse().map_err(|_| InvalidOverlay)?;
        let (network, prefix) = (range.network(), range.prefix_len());
        let valid = network == range.addr() && (WIDEST_PREFIX..=SLICE_PREFIX).contains(&prefix);
        valid.then_some(Self { network, prefix }).ok_or(InvalidOverlay)
    }
}

impl Overlay {
    pub fn range(self) -> Ipv4Net {
        Ipv4Net::new_assert(self.network, self.prefix)
    }

    fn slices(self) -> u32 {
        1 << (SLICE_PREFIX - self.prefix)
    }
}

pub fn slice_of(ip: Ipv4Addr) -> Ipv4Net {
    Ipv4Net::new_assert(ip, SLICE_PREFIX).trunc()
}

impl State {
    pub fn overlay(&self) -> Overlay {
        self.head.overlay
    }

    /// The node's own overlay IP, which is the first of its slice, with that slice's prefix.
    pub fn overlay_address(&self, member: &Member) -> Ipv4Net {
        let start = self.head.overlay.network.to_bits() + (member.slice << (32 - SLICE_PREFIX));
        Ipv4Net::new_assert(Ipv4Addr::from_bits(start + 1), SLICE_PREFIX)
    }

    pub(super) fn free_slice(&self) -> Result<u32, MembershipRefusal> {
        let (overlay, next) = (self.head.overlay, self.head.last_slice.map_or(0, |last| last + 1));
        let is_free =
            |slice: &u32| self.members.by_slice.get(slice).is_none_or(|&node| self.is_gone(node));
        let free = (next..overlay.slices()).chain(0..next).find(is_free);
        free.ok_or_else(|| MembershipRefusal::OverlayFull(overlay.range().to_string()))
    }
}
