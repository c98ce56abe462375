//! Gets an epoch ready to start, and undoes that. Every call may block, and those for one epoch
//! must come one after another.

mod checks;
mod ports;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use anyhow::ensure;
use berth_core::monitor::Epoch;
use berth_core::workload::Spec;

use super::journal;
use crate::keeper::{self, Files};
use ports::Ports;

pub(super) struct Preparer {
    dir: PathBuf,
    ports: Ports,
}

impl Preparer {
    /// With the epochs that an earlier run of the node prepared and did not release.
    pub fn resume(dir: &Path) -> (Self, Vec<Epoch>) {
        let epochs = Files::epochs(dir);
        (Self { dir: dir.to_owned(), ports: Ports::resume(dir, &epochs) }, epochs)
    }

    /// Returns a number for each of the template's ports.
    pub fn prepare(&self, epoch: Epoch, spec: &Spec) -> anyhow::Result<Vec<u16>> {
        let (template, files) = (&spec.template, Files::of(&self.dir, epoch));
        if let Some(file) = template.files.iter().find(|file| file.path.starts_with('/')) {
            ensure!(
                keeper::has_namespaces(),
                "this node has no mount namespaces, so it cannot put a file at {}: give a relative \
                 path",
                file.path
            );
        }
        let own = (!template.files.is_empty()).then_some(&files);
        own.map(|own| own.write(&template.files)).transpose()?;
        checks::check(spec, own)?;
        self.ports.assign(epoch, Vec::from_iter(template.ports.values().copied()), &files)
    }

    pub fn release(&self, epoch: Epoch) {
        self.ports.release(epoch);
        let files = Files::of(&self.dir, epoch);
        if let Err(error) = files.remove() {
            journal::warn(format!("cannot remove {}: {error}", files.root().display()));
        }
    }
}
