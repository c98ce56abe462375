//! A workload with `stonith` is taken over only from a machine that is known to be off, or is back.

use std::collections::BTreeMap;

use berth_core::model::{Epoch, FullName, LeaseId};

use super::require;
use crate::rule::Judgement;
use crate::scenario::Command;
use crate::trace::{Ending, Happening, TraceRecord};
use crate::world::{Checker, FENCE_AGENT, OPERATOR, World};

#[derive(Default)]
pub(super) struct Stonith {
    /// The epochs that have `stonith`, and the lease that each began under. That is noted at the
    /// start because an address lingers, so its node may have the next lease by the time that it
    /// goes.
    guarded: BTreeMap<Epoch, LeaseId>,
    /// Each slot that went down with no way to say so: on which machine, and under which lease and epoch.
    lost: BTreeMap<(FullName, u32), (usize, LeaseId, Epoch)>,
    /// The last lease of each machine under which its fence agent or an operator really turned it
    /// off.
    fenced: BTreeMap<usize, LeaseId>,
}

fn lease_of(world: &World, machine: usize) -> Option<LeaseId> {
    Some(world.member(&world.machines[machine])?.lease?.id)
}

impl Checker for Stonith {
    fn happened(&mut self, world: &World, record: &TraceRecord) -> Judgement {
        let Some((machine, lease)) = record.node.and_then(|at| Some((at, lease_of(world, at)?)))
        else {
            return Ok(());
        };
        let slot = record.what.tree().and_then(|tree| Some((tree.workload.clone(), tree.slot?)));
        match (&record.what, slot) {
            (Happening::TurnedOff(FENCE_AGENT | OPERATOR), _) => {
                _ = self.fenced.insert(machine, lease)
            }
            (Happening::TreeGone(tree, how), Some(slot)) if tree.command.is_none() => {
                use Ending::{ByNextKeeper, Lapsed, PowerCut, WithKeeper};
                let unheard = matches!(how, Lapsed | WithKeeper | ByNextKeeper | PowerCut);
                if unheard && let Some(&guarded_by) = self.guarded.get(&tree.epoch) {
                    self.lost.insert(slot, (machine, guarded_by, tree.epoch));
                }
            }
            (Happening::TreeStarted(tree), Some(slot))
                if matches!(tree.command, None | Some(Command::Promote)) =>
            {
                let mut trees = world.machines[machine].trees.iter();
                if trees.any(|one| one.label == *tree && one.written.table.stonith) {
                    self.guarded.insert(tree.epoch, lease);
                }
                // An anchored instance that starts again in place takes over from nobody.
                if let Some((old, guarded_by, _)) =
                    self.lost.remove(&slot).filter(|it| it.2 != tree.epoch)
                {
                    require!(
                        lease_of(world, old) != Some(guarded_by)
                            || self.fenced.get(&old) == Some(&guarded_by),
                        "{tree} takes over from {}, which no agent has turned off",
                        world.machines[old].name
                    );
                }
            }
            _ => {}
        }
        Ok(())
    }
}
