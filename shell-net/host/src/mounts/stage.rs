//! Paths for a container engine that no instance can change. The engine takes a mount's source by its
//! path, and any part of a `subpath` can be swapped for a link by whoever writes to the volume. So the
//! directory that was checked is mounted in `/run`, for as long as the container is there: the engine
//! goes by the path again for `docker cp`.
//!
//! That is done in the mount namespace of whoever serves the engine's socket, which the node's own
//! mounts may not reach. The mount points are on a tmpfs, so an engine that does not see them finds
//! nothing and refuses, and never takes an empty directory for the volume.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_bind_recursive, mount_change,
    unmount,
};
use rustix::process::geteuid;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::net::UnixStream;

use super::plan::Planned;
use crate::os::beneath::Pinned;
use crate::os::directories::make_directories;
use crate::os::sys;

pub(super) const STAGES: &str = "/run/berth-mounts";

/// Dropping this removes its mounts.
pub(crate) struct Stage {
    dir: PathBuf,
    namespace: File,
}

impl Stage {
    /// Returns `None` if this node may not mount where the engine looks, which takes root.
    pub async fn of(socket: &Path, container: &str) -> anyhow::Result<Option<Self>> {
        let socket = UnixStream::connect(socket).await;
        let peer = socket.context("cannot reach the container engine")?.peer_cred()?.pid();
        // The peer has no pid here if the node is itself in a container.
        let Some(peer) = peer.filter(|&pid| pid > 0 && geteuid().is_root()) else {
            return Ok(None);
        };
        let namespace = File::open(format!("/proc/{peer}/ns/mnt"))
            .context("cannot find the engine's mounts")?;
        Ok(Some(Self { dir: Path::new(STAGES).join(container), namespace }))
    }

    /// Removes what a driver that was killed has left.
    pub async fn clear(socket: &Path, container: &str) {
        if !matches!(Self::of(socket, container).await, Ok(Some(_))) {
            clear(&Path::new(STAGES).join(container));
        }
    }

    /// Makes the plan as the engine sees the machine, and mounts each of its sources that is a `subpath`.
    pub fn hold(
        &self,
        plan: impl FnOnce() -> anyhow::Result<Vec<Planned>> + Send,
    ) -> anyhow::Result<Vec<Planned>> {
        self.in_namespace(|dir| {
            let mut planned = plan()?;
            let mut hold = || -> io::Result<()> {
                clear(dir);
                make_directories(dir, 0o700)?;
                mount("berth", dir, "tmpfs", MountFlags::empty(), c"mode=700")?;
                // A copy of a mount shares its unmounts with the original, so the stage's removal would
                // unmount what is within the volume itself. A copy of a private copy shares nothing.
                let private = dir.join("private");
                fs::create_dir(&private)?;
                mount("berth", &private, "tmpfs", MountFlags::empty(), c"mode=700")?;
                mount_change(&private, MountPropagationFlags::PRIVATE)?;
                for (index, one) in planned.iter_mut().enumerate().filter(|(_, it)| it.is_subpath) {
                    let [first, at] = [&*private, dir].map(|it| it.join(index.to_string()));
                    let is_directory = one.source.metadata()?.is_dir();
                    for point in [&first, &at] {
                        if is_directory {
                            fs::create_dir(point)
                        } else {
                            File::create(point).map(drop)
                        }?;
                    }
                    mount_bind_recursive(one.source.handle(), &first)?;
                    mount_change(
                        &first,
                        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
                    )?;
                    mount_bind_recursive(&first, &at)?;
                    one.source = Pinned::open(&at)?;
                }
                unmount(&private, UnmountFlags::DETACH)?;
                Ok(())
            };
            hold().with_context(|| format!("cannot mount in {}", dir.display()))?;
            Ok(planned)
        })
    }

    /// A thread has a mount namespace of its own only once it shares its working directory with none.
    fn in_namespace<T: Send>(
        &self,
        work: impl FnOnce(&Path) -> anyhow::Result<T> + Send,
    ) -> anyhow::Result<T> {
        let enter = || -> io::Result<()> {
            sys::unshare(libc::CLONE_FS)?;
            Ok(move_into_link_name_space(self.namespace.as_fd(), Some(LinkNameSpaceType::Mount))?)
        };
        std::thread::scope(|scope| {
            let thread = scope.spawn(|| enter().map_err(Into::into).and_then(|()| work(&self.dir)));
            thread.join().expect("it does not panic")
        })
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        let cleared = self.in_namespace(|dir| {
            clear(dir);
            Ok(())
        });
        drop(cleared);
    }
}

fn clear(dir: &Path) {
    while unmount(dir, UnmountFlags::DETACH).is_ok() {}
    fs::remove_dir(dir).ok();
}
