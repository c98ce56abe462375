//! What a keeper tells its node of the trees on its machine is true, whatever has become of their
//! drivers and of earlier keepers.

use berth_core::keeper::Notice;

use super::require;
use crate::rule::Judgement;
use crate::world::{Checker, Sighting, SimulatedTree, World};

pub(super) struct Remains;

impl Checker for Remains {
    fn sighted(&mut self, world: &World, machine: usize, sighting: &Sighting) -> Judgement {
        let host = &world.machines[machine];
        // The rest die with their keeper, so a new keeper need not know of one that is dying.
        let lasts = |tree: &&SimulatedTree| tree.outlives_its_keeper() || tree.is_address();
        match sighting {
            Sighting::Notice(Notice::Exited { tree: id, exit }) => {
                let mut known =
                    host.trees.iter().filter(|tree| lasts(tree) || tree.is_kept_on(host));
                known.find(|tree| tree.launch.tree == *id).map_or(Ok(()), |tree| {
                    Err(format!(
                        "{} is still on {}, whose keeper says that it {exit}",
                        tree.label, host.name
                    ))
                })
            }
            Sighting::Notice(Notice::Attached { trees: listed, .. }) => {
                for SimulatedTree { label, launch, promoted, .. } in host.trees.iter().filter(lasts)
                {
                    let status =
                        listed.iter().find(|it| it.tree == launch.tree && it.exit.is_none());
                    require!(
                        status.is_some(),
                        "the keeper of {} does not know of {label}",
                        host.name
                    );
                    require!(
                        status.is_some_and(|it| it.fenced || it.anchored)
                            || !(label.fenced || *promoted),
                        "the keeper of {} does not take {label} to be fenced",
                        host.name
                    );
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }
}
