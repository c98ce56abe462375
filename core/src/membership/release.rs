//! The version floor. Every member is at the floor's level or the next, and nothing that only the
//! next knows is proposed, so a node can go back until an operator raises the floor.

use serde::{Deserialize, Serialize};

use super::MembershipRefusal;
use crate::state::State;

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

impl State {
    pub fn floor(&self) -> u32 {
        self.head.floor
    }

    pub(crate) fn check_release(&self, release: &Release) -> Result<(), MembershipRefusal> {
        release.check(self.head.floor)
    }

    /// With every member at the floor already, there is nothing to do.
    pub(super) fn raise_floor(&mut self) -> Result<(), MembershipRefusal> {
        let floor = self.head.floor;
        let at_floor = |member: &&super::Member| member.profile.release.level <= floor;
        let behind = self.remaining_members().find(at_floor);
        if self.remaining_members().all(|member| at_floor(&member)) {
            return Ok(());
        }
        behind.map_or(Ok(()), |it| Err(MembershipRefusal::NodeNotUpgraded(it.name.clone())))?;
        self.head.floor += 1;
        self.revise_directory();
        Ok(())
    }
}
