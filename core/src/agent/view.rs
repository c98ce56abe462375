//! What a placement, and all else that its node has of the workload, ask of each resource just now.

use super::resource::Duty;
use super::role::Partner;
use crate::model::spec::Orchestrate;
use crate::state::Placement;

/// What else the node has of the same workload.
#[derive(Default)]
pub(super) struct Company {
    /// For each of the template's resources, its counterpart in this node's standby.
    pub partners: Vec<Option<Partner>>,
    pub errand_running: bool,
    pub migrating: bool,
    /// The machine is going down, and a child of the workload still runs on it.
    pub awaits_child: bool,
}

/// A placement, as one pass sees it.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub placement: &'a Placement,
    pub company: &'a Company,
}

impl<'a> View<'a> {
    pub fn duty(self, index: usize) -> Duty<'a> {
        let (revision, resource) =
            (&self.placement.revision, &self.placement.template().resources[index]);
        Duty {
            index: index as u8,
            resource,
            is_role: resource.standby.is_some() && !revision.standby,
            partner: self.company.partners.get(index).copied().flatten(),
            found: self.placement.found.as_ref().and_then(|found| found.get(&(index as u8))),
            frozen: self.placement.orders.frozen || self.company.migrating,
            starts_at_boot: revision.spec.orchestrate != Orchestrate::No,
            is_job: revision.spec.job.is_some(),
        }
    }

    /// The resources that start together, in order.
    pub fn batches(self) -> Vec<Vec<usize>> {
        let mut ordered = self.placement.template().in_order();
        ordered.retain(|(_, resource)| resource.is_started());
        let batches = ordered.chunk_by(|(_, a), (_, b)| a.rank() == b.rank());
        batches.map(|batch| batch.iter().map(|&(index, _)| index).collect()).collect()
    }
}
