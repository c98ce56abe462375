//! Which release of Berth a node runs, and the level of that release.

use serde::{Deserialize, Serialize};

use crate::model::refusal::MembershipRefusal;

/// It goes up with each release that adds to the log's or the wire's vocabulary.
const LEVEL: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    pub level: u32,
    /// For people.
    pub version: String,
}

impl Release {
    pub(super) fn of_this_binary() -> Self {
        Self { level: LEVEL, version: env!("CARGO_PKG_VERSION").to_owned() }
    }

    pub fn check(&self, floor: u32) -> Result<(), MembershipRefusal> {
        match self.level {
            level if level < floor => Err(MembershipRefusal::BelowFloor { level, floor }),
            level if level > floor + 1 => Err(MembershipRefusal::TooFarAboveFloor { level, floor }),
            _ => Ok(()),
        }
    }
}
