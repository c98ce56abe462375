//! The directories that a resource mounts.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use berth_core::keeper::Bind;
use rustix::mount::{MountFlags, mount_bind_recursive, mount_remount};

use super::files::make_directories;

/// Returns the real path of `subpath` in `root`. Each missing directory is made, and given to the
/// owner of its parent. A symbolic link is followed only if it stays within `root`.
pub(crate) fn resolve(root: &str, subpath: Option<&str>) -> anyhow::Result<PathBuf> {
    let root = fs::canonicalize(root).with_context(|| format!("cannot mount {root}"))?;
    let mut reached = root.clone();
    for part in subpath.into_iter().flat_map(|subpath| subpath.split('/')) {
        let shown = subpath.unwrap_or_default();
        reached = descend(&reached, part).with_context(|| format!("cannot mount {shown}"))?;
        ensure!(reached.starts_with(&root), "the subpath {shown} leads out of its volume");
    }
    Ok(reached)
}

/// Mounts one directory. The caller must be an init with a mount namespace of its own.
pub(crate) fn mount(Bind { root, subpath, path, read_only }: &Bind) -> anyhow::Result<()> {
    let source = resolve(root, subpath.as_deref())?;
    let mount = || -> io::Result<()> {
        if source.is_dir() {
            make_directories(Path::new(path), 0o755)?;
        }
        mount_bind_recursive(&source, path)?;
        if *read_only {
            // In a user namespace, a remount must repeat the flags that the mount came with.
            let had = MountFlags::from_bits_retain(rustix::fs::statvfs(path)?.f_flag.bits() as u32);
            let kept = had & (MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC);
            mount_remount(path, kept | MountFlags::BIND | MountFlags::RDONLY, "")?;
        }
        Ok(())
    };
    mount().with_context(|| format!("cannot mount {} at {path}", source.display()))
}

fn descend(parent: &Path, part: &str) -> io::Result<PathBuf> {
    let next = parent.join(part);
    match fs::create_dir(&next) {
        Ok(()) => {
            let owner = parent.metadata()?;
            chown(&next, Some(owner.uid()), Some(owner.gid())).ok();
        }
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error),
    }
    next.canonicalize()
}
