//! The overlay range, and how it is cut into a slice for each node.

use std::net::Ipv4Addr;
use std::str::FromStr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

pub(crate) const SLICE_PREFIX: u8 = 24;
const WIDEST_PREFIX: u8 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overlay {
    pub(crate) network: Ipv4Addr,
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

    pub(crate) fn slices(self) -> u32 {
        1 << (SLICE_PREFIX - self.prefix)
    }
}

pub fn slice_of(ip: Ipv4Addr) -> Ipv4Net {
    Ipv4Net::new_assert(ip, SLICE_PREFIX).trunc()
}
