//! Who uses a volume. A spec *names* it from the moment that it is written; a grant has it
//! *attached*, in the same entry that makes or ends the grant.

use super::{Volume, Volumes};
use crate::model::spec::{Spec, Template};
use crate::model::{Epoch, FullName, Name};
use crate::state::{Changes, InstanceKey, Placement, Subject, recount};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attachment {
    pub instance: InstanceKey,
    pub epoch: Epoch,
    pub read_only: bool,
}

impl Volumes {
    pub fn attachments(&self, volume: &FullName) -> impl Iterator<Item = Attachment> {
        let range = (volume.clone(), Epoch(0))..=(volume.clone(), Epoch(u64::MAX));
        self.attachments.range(range).map(|(_, attachment)| *attachment)
    }

    /// The workloads, running or reserved, whose specs name the volume, and whether each writes.
    pub fn users(&self, volume: &FullName) -> impl Iterator<Item = (&Name, bool)> {
        self.users.get(volume).into_iter().flatten().map(|(name, writes)| (name, *writes))
    }

    pub(crate) fn set_attached(
        &mut self,
        instance: InstanceKey,
        grant: &Placement,
        attached: bool,
        changes: &mut Changes,
    ) {
        for used in &grant.template().volumes {
            let key = (grant.revision.full_name().sibling(&used.name), grant.epoch);
            changes
                .subjects
                .extend(self.named(&key.0).map(|volume| Subject::Volume(volume.id, key.0.clone())));
            match attached {
                true => self.attachments.insert(
                    key,
                    Attachment { instance, epoch: grant.epoch, read_only: used.read_only },
                ),
                false => self.attachments.remove(&key),
            };
        }
    }

    pub(crate) fn set_named(&mut self, namespace: &Name, spec: &Spec, named: bool) {
        for used in &spec.template.volumes {
            let volume = spec.full_name(namespace).sibling(&used.name);
            recount(&mut self.users, volume, |users| {
                match named {
                    true => users.insert(spec.name.clone(), !used.read_only),
                    false => users.remove(&spec.name),
                };
            });
        }
    }

    /// The single-writer volumes that the template writes to.
    pub(crate) fn written_alone<'a>(
        &'a self,
        workload: &'a FullName,
        template: &'a Template,
    ) -> impl Iterator<Item = &'a Volume> {
        let written = template.volumes.iter().filter(|used| !used.read_only);
        written
            .filter_map(|used| self.named(&workload.sibling(&used.name)))
            .filter(|volume| volume.request.single_writer)
    }

    /// A single-writer volume that the hold needs, and the grant that still has it.
    pub(crate) fn writer_in_the_way(&self, hold: &Placement) -> Option<(Name, Attachment)> {
        self.written_alone(&hold.revision.full_name(), hold.template()).find_map(|volume| {
            let writer =
                self.attachments(volume.name()).find(|attachment| !attachment.read_only)?;
            Some((volume.name().name.clone(), writer))
        })
    }
}
