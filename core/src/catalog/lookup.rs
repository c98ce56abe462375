//! An id in the place of a name. It counts only within its own namespace, and only where nothing
//! has that number as its name. What stands for nothing is given back as it is, to be refused.

use crate::name::FullName;
use crate::reservation::ReservationId;
use crate::state::State;
use crate::workload::WorkloadId;

impl State {
    pub fn workload_name(&self, given: &FullName) -> FullName {
        let taken = self.workload(given).is_some()
            || self.queued(given).is_some()
            || self.reservation_of(given).is_some();
        resolve(given, taken, |id| Some(self.workload_by_id(WorkloadId(id))?.revision.full_name()))
    }

    pub fn reservation_name(&self, given: &FullName) -> FullName {
        let taken = self.reservation(given).is_some();
        resolve(given, taken, |id| Some(self.reservation_by_id(ReservationId(id))?.name.clone()))
    }
}

fn resolve(given: &FullName, taken: bool, name_of: impl Fn(u64) -> Option<FullName>) -> FullName {
    let text = given.name.as_str();
    let id = text.parse().ok().filter(|_| !taken && !text.starts_with('0'));
    let found = id.and_then(name_of).filter(|found| found.namespace == given.namespace);
    found.unwrap_or_else(|| given.clone())
}
