//! The directories of volumes. One is made when an instance first needs it. A pool's own is never
//! made here: if that is missing, its storage is not mounted.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, ensure};
use berth_core::model::Name;
use berth_core::model::spec::{Driver, MountSource, Template};
use berth_core::state::VolumeDirectory;

use crate::mounts::{binds, files};

pub(super) fn make(
    template: &Template,
    volumes: &BTreeMap<Name, VolumeDirectory>,
) -> anyhow::Result<()> {
    for (name, directory) in volumes {
        check_pool(directory)?;
        let path = directory.path();
        if !Path::new(&path).exists() {
            files::make_owned_directory(Path::new(&path), owner(template, name))
                .with_context(|| format!("cannot make {path} for the volume {name}"))?;
        }
    }
    let resources = template.resources.iter().filter(|one| !one.disabled && !one.optional);
    for mount in resources.flat_map(|resource| &resource.context.mounts) {
        if let MountSource::Volume { name, subpath } = &mount.source
            && let Some(directory) = volumes.get(name)
        {
            binds::resolve(&directory.path(), subpath.as_deref())?;
        }
    }
    Ok(())
}

/// Erases a volume's directory, and follows no symbolic link.
pub fn erase(directory: &VolumeDirectory) -> anyhow::Result<()> {
    check_pool(directory)?;
    match fs::remove_dir_all(directory.path()) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other.with_context(|| format!("cannot erase {}", directory.path())),
    }
}

fn check_pool(VolumeDirectory { pool, .. }: &VolumeDirectory) -> anyhow::Result<()> {
    ensure!(Path::new(pool).is_dir(), "the pool's directory {pool} is missing on this node");
    Ok(())
}

/// Returns who is to own a new volume: the `user` of the volume's own resource, or else of the
/// first resource that has one. In a container a name is the image's, so only a numeric user counts
/// there.
fn owner<'a>(template: &'a Template, volume: &Name) -> Option<&'a str> {
    let own = Driver::Volume { name: volume.clone() };
    let mut resources = template.in_order();
    resources.sort_by_key(|(_, resource)| resource.driver != own);
    resources.into_iter().find_map(|(_, resource)| {
        let numeric = |user: &&str| user.bytes().all(|b| b.is_ascii_digit() || b == b':');
        resource.context.user.as_deref().filter(|user| super::is_on_node(resource) || numeric(user))
    })
}
