//! Which release of Berth a node runs, and the level of that release.

use serde::{Deserialize, Serialize};

use crate::format::Level;
use crate::model::refusal::MembershipRefusal;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    pub level: u32,
    /// The version is only shown to people. Decisions go by `level`.
    pub version: String,
}

impl Release {
    pub fn of_this_binary() -> Self {
        Self { level: Level::CURRENT.number(), version: env!("CARGO_PKG_VERSION").to_owned() }
    }

    /// Checks this release against a floor that was stored, and may have been raised since.
    pub fn check_reads(&self, floor: u32) -> Result<(), MembershipRefusal> {
        if self.level < floor { self.check(floor) } else { Ok(()) }
    }

    pub fn check(&self, floor: u32) -> Result<(), MembershipRefusal> {
        match self.level {
            level if level < floor => Err(MembershipRefusal::BelowFloor { level, floor }),
            level if level > floor + 1 => Err(MembershipRefusal::TooFarAboveFloor { level, floor }),
            _ => Ok(()),
        }
    }
}
