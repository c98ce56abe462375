//! Who uses a volume. A spec *names* it from the moment that it is written; a grant has it
//! *attached*, in the same entry that makes or ends the grant.

use super::{Volume, VolumeRefusal};
use crate::catalog::Subject;
use crate::monitor::{Epoch, InstanceKey, Placement};
use crate::name::{FullName, Name};
use crate::state::{Changes, State};
use crate::workload::{MountSource, OnDisconnect, Orchestrate, Spec, Template, Topology};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attachment {
    pub instance: InstanceKey,
    pub epoch: Epoch,
    pub read_only: bool,
}

impl State {
    pub fn attachments(&self, volume: &FullName) -> impl Iterator<Item = Attachment> {
        let range = (volume.clone(), Epoch(0))..=(volume.clone(), Epoch(u64::MAX));
        self.volumes.attachments.range(range).map(|(_, attachment)| *attachment)
    }

    /// The workloads, running or reserved, whose specs name the volume, and whether each writes.
    pub(super) fn users(&self, volume: &FullName) -> impl Iterator<Item = (&Name, bool)> {
        self.volumes.users.get(volume).into_iter().flatten().map(|(name, writes)| (name, *writes))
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
            changes.subjects.extend(
                self.volume(&key.0).map(|volume| Subject::Volume(volume.id, key.0.clone())),
            );
            match attached {
                true => self.volumes.attachments.insert(
                    key,
                    Attachment { instance, epoch: grant.epoch, read_only: used.read_only },
                ),
                false => self.volumes.attachments.remove(&key),
            };
        }
    }

    pub(crate) fn set_named(&mut self, namespace: &Name, spec: &Spec, named: bool) {
        for used in &spec.template.volumes {
            let volume = spec.full_name(namespace).sibling(&used.name);
            crate::state::recount(&mut self.volumes.users, volume, |users| {
                match named {
                    true => users.insert(spec.name.clone(), !used.read_only),
                    false => users.remove(&spec.name),
                };
            });
        }
    }

    /// Checks a spec that has been counted among its volumes' users.
    pub(crate) fn check_volumes(&self, namespace: &Name, spec: &Spec) -> Result<(), VolumeRefusal> {
        let workload = spec.full_name(namespace);
        if let Some(missing) = spec
            .template
            .volumes
            .iter()
            .find(|used| self.volume(&workload.sibling(&used.name)).is_none())
        {
            return Err(VolumeRefusal::UnknownVolume {
                volume: workload.sibling(&missing.name),
                workload,
            });
        }
        let mounts = spec.template.standby_resources().flat_map(|one| &one.context.mounts);
        for mount in mounts {
            let MountSource::Volume { name, .. } = &mount.source else { continue };
            let volume = workload.sibling(name);
            if self.written_alone(&workload, &spec.template).any(|one| *one.name() == volume) {
                return Err(VolumeRefusal::StandbyWriter { workload, volume });
            }
        }
        for written in self.written_alone(&workload, &spec.template) {
            let (workload, volume) = (workload.clone(), written.name().clone());
            let may_move = spec.orchestrate == Orchestrate::Ha && spec.nodes.len() != 1;
            if may_move && spec.template.on_disconnect == OnDisconnect::Keep {
                return Err(VolumeRefusal::WriterNotFenced { workload, volume });
            }
            if matches!(spec.topology, Topology::Flex { max: 2.., .. }) {
                return Err(VolumeRefusal::SeveralWriters { workload, volume });
            }
            if let Some((other, _)) =
                self.users(written.name()).find(|&(other, writes)| writes && *other != spec.name)
            {
                return Err(VolumeRefusal::VolumeHasWriter { writer: other.clone(), volume });
            }
        }
        Ok(())
    }

    /// The single-writer volumes that the template writes to.
    pub(crate) fn written_alone<'a>(
        &'a self,
        workload: &'a FullName,
        template: &'a Template,
    ) -> impl Iterator<Item = &'a Volume> {
        let written = template.volumes.iter().filter(|used| !used.read_only);
        written
            .filter_map(|used| self.volume(&workload.sibling(&used.name)))
            .filter(|volume| volume.request.single_writer)
    }

    /// A single-writer volume that the hold needs, and the grant that still has it.
    pub(crate) fn volume_holder(&self, hold: &Placement) -> Option<(Name, Attachment)> {
        self.written_alone(&hold.revision.full_name(), hold.template()).find_map(|volume| {
            let writer =
                self.attachments(volume.name()).find(|attachment| !attachment.read_only)?;
            Some((volume.name().name.clone(), writer))
        })
    }
}
