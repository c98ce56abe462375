//! What a process sees of the machine: its mounts, and nothing else of its node's directory or of
//! other instances' secrets.

use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::Context;
use berth_core::keeper::Launch;
use rustix::mount::{MountFlags, mount, mount_bind_recursive, mount_remount};

use super::files::{self, Files, make_directories};
use super::placeholder;
use super::plan::{Planned, plan};

/// Sets up the calling init's own mount namespace. The caller must keep the returned locks.
pub(crate) fn arrange(launch: &Launch, node_dir: &Path) -> anyhow::Result<Vec<File>> {
    let own = launch.has_files.then(|| Files::of(node_dir, launch.tree.epoch));
    let own = own.as_ref().map(|files| (files, files.own_directory()));
    // Every source is opened before anything is covered.
    let planned = plan(&launch.binds, own.as_ref().map(|(files, at)| (*files, at.as_path())))?;
    // Where that directory cannot be made, no secret can be either.
    let secrets = files::make_memory_root().ok();
    let hidden = Vec::from_iter([node_dir.canonicalize()?].into_iter().chain(secrets));
    if std::env::current_dir().is_ok_and(|it| hidden.iter().any(|dir| it.starts_with(dir))) {
        std::env::set_current_dir("/")?;
    }
    let plain = MountFlags::NOSUID | MountFlags::NODEV;
    for dir in &hidden {
        let covered = mount("berth", dir, "tmpfs", plain, c"mode=755").map_err(io::Error::from);
        covered.with_context(|| format!("cannot hide {}", dir.display()))?;
    }
    let covers = hidden.iter().map(File::open).collect::<io::Result<Vec<_>>>()?;
    let locks = planned.iter().filter_map(|one| {
        bind(one).with_context(|| format!("cannot mount {}", one.target.display())).transpose()
    });
    let locks = locks.collect::<anyhow::Result<_>>()?;
    // What is written to a cover would be lost with it.
    for cover in &covers {
        let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(cover));
        mount_remount(path, plain | MountFlags::BIND | MountFlags::RDONLY, "")?;
    }
    Ok(locks)
}

fn bind(
    Planned { source, target, read_only, is_nested }: &Planned,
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
    }
    Ok(lock)
}
