//! No two nodes share a name or a slice, no id is used twice, and only an operator lowers the number
//! of voters.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::model::{NodeId, PublicKey};
use berth_core::rules::membership;
use berth_core::state::{Mode, State};

use super::require;
use crate::rule::Judgement;
use crate::world::{Checker, World, voters};

#[derive(Default)]
pub(super) struct Members(BTreeMap<NodeId, PublicKey>);

/// How many failures this many voters outlast.
fn tolerance(voters: usize) -> usize {
    voters.saturating_sub(1) / 2
}

impl Checker for Members {
    fn applied(&mut self, _: &World, _: usize, state: &State) -> Judgement {
        let (mut names, mut slices) = (BTreeSet::new(), BTreeSet::new());
        for member in state.members.remaining() {
            let name = &member.name;
            require!(names.insert(name), "two members are named {name}");
            require!(
                slices.insert(membership::overlay_address(state, member)),
                "{name} has the slice of another"
            );
            let first = *self.0.entry(member.id).or_insert(member.keys.sealing);
            require!(
                first == member.keys.sealing,
                "{name} has the id {}, which another node had",
                member.id
            );
            let votes = voters(state).contains(&member.id);
            require!(!votes || member.mode == Mode::Full, "{name} votes, and is only to replicate");
        }
        Ok(())
    }

    fn committed(&mut self, world: &World, before: &State) -> Judgement {
        let [old, new] = [before, &world.committed].map(|state| voters(state).len());
        let asked = world.departures > 0 || before.incarnation() != world.committed.incarnation();
        require!(
            asked || tolerance(new) >= tolerance(old),
            "the voters have gone from {old} to {new}"
        );
        Ok(())
    }
}
