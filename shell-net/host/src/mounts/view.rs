//! What a process sees of the machine: its mounts, and nothing else of a node's directory or of
//! other instances' secrets.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use berth_base::identity::keys::NODE_KEY_FILE;
use berth_core::keeper::Launch;
use rustix::mount::{MountFlags, mount, mount_bind_recursive, mount_remount};

use super::files::{self, Files};
use super::placeholder;
use super::plan::{Planned, plan};
use super::stage::STAGES;
use crate::os::beneath::Pinned;
use crate::os::directories::make_directories;
use crate::os::sys;

/// Sets up the calling init's own mount namespace. The caller must keep the returned locks.
pub(crate) fn arrange(launch: &Launch, node_dir: &Path) -> anyhow::Result<Vec<File>> {
    let own = launch.has_files.then(|| Files::of(node_dir, launch.tree.epoch));
    let own = own.as_ref().map(|files| (files, files.own_directory()));
    // Every source is opened before anything is covered.
    let planned = plan(&launch.binds, own.as_ref().map(|(files, at)| (*files, at.as_path())))?;
    let mut hidden = with_neighbours(&node_dir.canonicalize()?);
    hidden.extend(files::memories());
    // Only root can make that directory, or enter it.
    let is_root =
        rustix::process::geteuid().is_root() && make_directories(STAGES.as_ref(), 0o700).is_ok();
    hidden.extend(is_root.then(|| STAGES.into()));
    if std::env::current_dir().is_ok_and(|it| hidden.iter().any(|dir| it.starts_with(dir))) {
        std::env::set_current_dir("/")?;
    }
    let plain = MountFlags::NOSUID | MountFlags::NODEV;
    let mut covers = Vec::new();
    for dir in &hidden {
        let covered = mount("berth", dir, "tmpfs", plain, c"mode=755").map_err(io::Error::from);
        match covered.and_then(|()| Pinned::open(dir)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            cover => covers.push(cover.with_context(|| format!("cannot hide {}", dir.display()))?),
        }
    }
    let locks = planned.iter().filter_map(|one| {
        bind(one).with_context(|| format!("cannot mount {}", one.target.display())).transpose()
    });
    let locks = locks.collect::<anyhow::Result<_>>()?;
    // What is written to a cover would be lost with it.
    for cover in &covers {
        mount_remount(cover.handle(), plain | MountFlags::BIND | MountFlags::RDONLY, "")?;
    }
    Ok(locks)
}

/// A node's directory, and those of other nodes beside it, as `berth dev` has.
fn with_neighbours(node_dir: &Path) -> Vec<PathBuf> {
    let beside = node_dir.parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
    let beside =
        beside.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path());
    let nodes = beside.filter(|dir| dir != node_dir && dir.join(NODE_KEY_FILE).exists());
    nodes.chain([node_dir.to_owned()]).collect()
}

fn bind(
    Planned { source, target, read_only, is_nested, .. }: &Planned,
) -> anyhow::Result<Option<File>> {
    let lock = match (is_nested, source.metadata()?.is_dir()) {
        (true, _) => None,
        (false, true) => make_directories(target, 0o755).map(|()| None)?,
        (false, false) => placeholder::claim(target)?,
    };
    mount_bind_recursive(source.handle(), target).map_err(io::Error::from)?;
    if *read_only {
        // In a user namespace, a remount must repeat the flags that the mount came with.
        let had = MountFlags::from_bits_retain(rustix::fs::statvfs(target)?.f_flag.bits() as u32);
        let kept = had & (MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC);
        mount_remount(target, kept | MountFlags::BIND | MountFlags::RDONLY, "")?;
        sys::make_mounts_read_only(target)?;
    }
    Ok(lock)
}
