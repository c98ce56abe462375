//! Gets an epoch ready to start, and undoes that. Every call may block, and those for one epoch
//! must come one after another.

mod checks;
mod ports;
#[cfg(test)]
mod tests;
mod volumes;

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use berth_base::identity::OwnKeys;
use berth_base::warnings;
use berth_core::model::spec::{Driver, DriverKind, Resource, Spec, Template};
use berth_core::model::{Epoch, Name, Plain, Sealed};
use berth_core::state::VolumeDirectory;

pub use volumes::erase;

use crate::engine::EngineSite;
use crate::mounts::files::Files;
use crate::os::isolation;
use crate::secrets;
use ports::GivenPorts;

pub struct Preparer {
    site: EngineSite,
    ports: GivenPorts,
}

impl Preparer {
    /// Returns a preparer, and the epochs that an earlier run of the node prepared and did not
    /// release.
    pub fn resume(site: EngineSite) -> (Self, Vec<Epoch>) {
        let epochs = Files::epochs(&site.node_dir);
        (Self { ports: GivenPorts::resume(&site.node_dir, &epochs), site }, epochs)
    }

    /// Returns a number for each of the template's ports.
    pub fn prepare(
        &self,
        epoch: Epoch,
        spec: &Spec,
        volumes: &BTreeMap<Name, VolumeDirectory>,
        secrets: &BTreeMap<Name, Sealed>,
    ) -> anyhow::Result<Vec<u16>> {
        let (template, files) = (&spec.template, Files::of(&self.site.node_dir, epoch));
        let mounts = template
            .resources
            .iter()
            .any(|one| is_on_node(one) && one.kind() >= DriverKind::Process);
        if let Some(file) = template.files.iter().find(|file| mounts && file.path.starts_with('/'))
        {
            ensure!(
                isolation::has_namespaces(),
                "this node has no mount namespaces, so it cannot put a file at {}: give a relative \
                 path",
                file.path
            );
        }
        let own = (!template.files.is_empty()).then_some(&files);
        let secrets = self.open(template, secrets)?;
        own.map(|own| own.write(&template.files, &secrets)).transpose()?;
        own.filter(|_| mounts).map(Files::make_mount_points).transpose()?;
        checks::check(spec, own)?;
        volumes::make(template, volumes)?;
        self.pull(template)?;
        self.ports.assign(epoch, Vec::from_iter(template.ports.values().copied()), &files)
    }

    pub fn release(&self, epoch: Epoch) {
        self.ports.release(epoch);
        let files = Files::of(&self.site.node_dir, epoch);
        if let Err(error) = files.remove() {
            warnings::warn(format!("cannot remove {}: {error}", files.root().display()));
        }
    }

    /// Opens the template's secrets. One that cannot be a variable is found now, before anything is
    /// stopped to make room.
    fn open(
        &self,
        template: &Template,
        secrets: &BTreeMap<Name, Sealed>,
    ) -> anyhow::Result<BTreeMap<Name, Plain>> {
        let mut opened = BTreeMap::new();
        for name in template.secret_names() {
            let sealed = secrets.get(name).with_context(|| format!("there is no secret {name}"))?;
            let mut open = || {
                let value = OwnKeys::of(&self.site.node_dir)?.open(sealed)?;
                if template.secrets.values().any(|used| used == name) {
                    secrets::as_variable(&value)?;
                }
                anyhow::Ok(opened.insert(name.clone(), value))
            };
            open().with_context(|| format!("cannot use the secret {name}"))?;
        }
        Ok(opened)
    }

    fn pull(&self, template: &Template) -> anyhow::Result<()> {
        for resource in template.resources.iter().filter(|resource| !resource.disabled) {
            let Driver::Container(container) = &resource.driver else { continue };
            let pulled = tokio::runtime::Handle::current().block_on(async {
                let engine = self.site.connect().await?;
                if container.is_guarded() {
                    engine.make_guard_image().await?;
                }
                engine.pull(&container.image).await
            });
            pulled.or_else(|cause| if resource.optional { Ok(()) } else { Err(cause) })?;
        }
        Ok(())
    }
}

/// Whether the resource's own commands run on the node, and not in a container.
fn is_on_node(resource: &Resource) -> bool {
    resource.kind() != DriverKind::Container && resource.context.inside.is_none()
}
