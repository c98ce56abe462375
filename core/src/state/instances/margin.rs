//! Kill margins: how long after a lease's deadline what ran under it may take to die.

use std::time::Duration;

use crate::model::{ADDRESS_LINGER, ByteCount, SELF_KILL_DELAY};
use crate::state::routing::AssignedAddress;
use crate::state::{Errand, Placement};

/// The time from SIGKILL until a tree is gone, apart from the time to free its memory.
const KILL_TIME: Duration = Duration::from_millis(150);
const KILL_TIME_PER_GIB: Duration = Duration::from_millis(100);
/// A node's trees die together, and share its cores to do so.
const KILL_TIME_PER_OTHER_TREE: Duration = Duration::from_millis(1);

/// How long it may take until all that may have been started on a node is dead.
pub(crate) fn kill_margin<'a>(
    placements: impl Iterator<Item = &'a Placement>,
    errands: impl Iterator<Item = &'a Errand>,
    holds_addresses: bool,
) -> Duration {
    let started = placements.filter(|placement| !placement.is_reserved());
    let errands = errands.map(|errand| time_to_kill(errand.revision.spec.template.demand.memory));
    let (count, longest) = started
        .map(Placement::kill_margin)
        .chain(errands)
        .fold((0u32, Duration::ZERO), |(count, longest), margin| (count + 1, longest.max(margin)));
    let trees = longest + KILL_TIME_PER_OTHER_TREE * count.saturating_sub(1);
    if holds_addresses { trees.max(AssignedAddress::KILL_MARGIN) } else { trees }
}

fn time_to_kill(memory: ByteCount) -> Duration {
    SELF_KILL_DELAY + KILL_TIME + KILL_TIME_PER_GIB * memory.0.div_ceil(1 << 20) as u32 / 1024
}

impl Placement {
    fn kill_margin(&self) -> Duration {
        let template = self.template();
        let stopped = template.resources.iter().filter(|one| one.can_outlive_keeper());
        let stops = stopped.filter(|_| template.trust_lease).map(|one| one.stop_timeout);
        let fades = template.addresses().map(|_| ADDRESS_LINGER);
        let lingers = stops.chain(fades).max().filter(|_| self.is_fenced());
        time_to_kill(ByteCount(self.most_memory.0 + template.standby_demand().memory.0))
            + lingers.unwrap_or_default()
    }
}
