//! Work in a directory that an instance can write to. It may swap any part of a path for a link at
//! any moment, so each step opens what it found and goes on from the open file.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use procfs::process::Process;
use rustix::fs::{AtFlags, Mode, OFlags, chownat, mkdirat, open, openat};
use rustix::io::Errno;
use rustix::process::{Gid, Uid};

/// Directories that nest more deeply than this are not given away or copied.
pub(crate) const MAX_DEPTH: usize = 256;

pub(crate) type Owner = (Uid, Gid);

/// A file or a directory that stays the same one, whatever becomes of its path.
pub(crate) struct Pinned(File);

impl AsFd for Pinned {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Pinned {
    /// `path` must be one that no instance can change.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?.into()))
    }

    /// A path that leads to it for as long as it is open, in this process alone.
    pub fn handle(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// Where it is just now.
    pub fn path(&self) -> io::Result<PathBuf> {
        fs::read_link(self.handle())
    }

    pub fn metadata(&self) -> io::Result<fs::Metadata> {
        self.0.metadata()
    }

    /// Goes down a relative path. What is missing is made, and belongs to the owner of its parent:
    /// directories, and an empty file for the last part unless `is_directory`. A link is followed
    /// only if it stays within this directory.
    pub fn reach(&self, relative: &Path, is_directory: bool) -> anyhow::Result<Self> {
        let (top, mut reached) = (self.path()?, Self(self.0.try_clone()?));
        let mut parts = relative.iter().peekable();
        while let Some(part) = parts.next() {
            let made = reached.make(part, is_directory || parts.peek().is_some())?;
            let flags = OFlags::PATH | OFlags::CLOEXEC;
            reached = match made {
                Some(made) => made,
                None => Self(
                    openat(&reached.0, part, flags, Mode::empty()).map_err(io::Error::from)?.into(),
                ),
            };
            ensure!(reached.path()?.starts_with(&top), "a link leads out of its volume");
        }
        Ok(reached)
    }

    /// Returns the directory of this name, which takes the place of any link or other file there.
    pub fn own_directory(&self, name: &OsStr) -> io::Result<Self> {
        if self.entry(name).is_ok_and(|found| found.metadata().is_ok_and(|it| it.is_symlink())) {
            fs::remove_file(self.handle().join(name))?;
        }
        let found = self.make(name, true)?.map_or_else(|| self.entry(name), Ok)?;
        found.metadata()?.is_dir().then_some(found).ok_or(ErrorKind::NotADirectory.into())
    }

    pub fn give(&self, (user, group): Owner) -> io::Result<()> {
        Ok(chownat(&self.0, "", Some(user), Some(group), AtFlags::EMPTY_PATH)?)
    }

    /// Gives away all that these users own here, on this file system. A file keeps its group unless
    /// that is its user's. The directory itself comes last.
    pub fn give_all(&self, from: &[(u32, u32)], to: Owner) -> anyhow::Result<()> {
        self.give_within(from, to, self.metadata()?.dev(), MAX_DEPTH)
    }

    fn give_within(
        &self,
        from: &[(u32, u32)],
        to: Owner,
        device: u64,
        depth: usize,
    ) -> anyhow::Result<()> {
        let found = self.metadata()?;
        // A file of root's with another name may be one from outside, which an instance has linked.
        if found.dev() != device || (found.uid() == 0 && found.nlink() > 1 && !found.is_dir()) {
            return Ok(());
        }
        if found.is_dir() {
            let depth = depth.checked_sub(1).context("its directories nest too deeply")?;
            for entry in fs::read_dir(self.handle())? {
                match self.entry(&entry?.file_name()) {
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    entry => entry?.give_within(from, to, device, depth)?,
                }
            }
        }
        if from.iter().any(|&(user, _)| user == found.uid()) {
            let is_users = from.contains(&(found.uid(), found.gid()));
            self.give((to.0, if is_users { to.1 } else { Gid::from_raw(found.gid()) }))?;
        }
        Ok(())
    }

    /// Opens an entry of this directory, and follows no link.
    pub fn entry(&self, name: &OsStr) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(Self(openat(&self.0, name, flags, Mode::empty())?.into()))
    }

    /// Returns `None` if there is an entry of this name already.
    fn make(&self, name: &OsStr, is_directory: bool) -> io::Result<Option<Self>> {
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let made = match is_directory {
            true => mkdirat(&self.0, name, Mode::RWXU).and_then(|()| {
                let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                openat(&self.0, name, flags, Mode::empty())
            }),
            false => openat(&self.0, name, flags, Mode::RUSR),
        };
        let made = match made {
            Err(Errno::EXIST) => return Ok(None),
            made => Self(made?.into()),
        };
        made.0.set_permissions(Permissions::from_mode(if is_directory { 0o755 } else { 0o644 }))?;
        let parent = self.metadata()?;
        // Only root can give a file away, and any other user's own is what its instances need.
        made.give((Uid::from_raw(parent.uid()), Gid::from_raw(parent.gid()))).ok();
        Ok(Some(made))
    }
}

/// Fails if a file system is mounted at this real path or further in, since that is somebody else's data.
pub(crate) fn check_nothing_mounted(real: &Path) -> anyhow::Result<()> {
    match mounts()?.into_iter().find(|(at, _)| at.starts_with(real)) {
        Some((at, source)) => bail!("{source} is mounted at {}: unmount it first", at.display()),
        None => Ok(()),
    }
}

/// Removes a directory with all that is in it, and follows no link. It removes nothing if a file system
/// is mounted there or further in.
pub(crate) fn remove_tree(path: &Path) -> anyhow::Result<()> {
    let real = match path.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        Ok(found) if found.is_symlink() => return Ok(fs::remove_file(path)?),
        _ => path.canonicalize()?,
    };
    check_nothing_mounted(&real)?;
    Ok(remove_directory(&real)?)
}

/// Only root can empty a read-only directory, so any other user first makes its own writable.
pub(crate) fn remove_directory(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            let flags = OFlags::PATH | OFlags::CLOEXEC | OFlags::NOFOLLOW;
            make_writable(&Pinned(open(path, flags, Mode::empty())?.into()), MAX_DEPTH);
            fs::remove_dir_all(path)
        }
        removed => removed,
    }
}

fn make_writable(found: &Pinned, depth: usize) {
    if depth > 0 && found.metadata().is_ok_and(|it| it.is_dir()) {
        fs::set_permissions(found.handle(), Permissions::from_mode(0o700)).ok();
        for entry in fs::read_dir(found.handle()).into_iter().flatten().flatten() {
            found.entry(&entry.file_name()).iter().for_each(|it| make_writable(it, depth - 1));
        }
    }
}

/// Each mount point with what is mounted there, in the order of mounting.
pub(crate) fn mounts() -> anyhow::Result<Vec<(PathBuf, String)>> {
    let mounts =
        Process::myself().and_then(|it| it.mountinfo()).context("cannot list the mounts")?;
    // The kernel writes these four characters in octal.
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    let plain = |text: &str| escapes.iter().fold(text.to_owned(), |it, (a, b)| it.replace(a, b));
    let each = mounts.into_iter().map(|mount| {
        let source = mount.mount_source.unwrap_or(mount.fs_type);
        (plain(&mount.mount_point.to_string_lossy()).into(), plain(&source))
    });
    Ok(each.collect())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_is_followed_only_within_the_directory_and_nothing_is_made_beyond_it() {
        let (top, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        symlink(&outside, top.path().join("out")).unwrap();
        symlink("real", top.path().join("in")).unwrap();
        let pinned = Pinned::open(top.path()).unwrap();
        pinned.reach("real".as_ref(), true).unwrap();
        let file = pinned.reach("in/a/file".as_ref(), false).unwrap();
        assert!(
            file.path().unwrap().ends_with("real/a/file") && file.metadata().unwrap().is_file()
        );
        assert!(pinned.reach("out/a".as_ref(), true).is_err());
        let replaced = pinned.own_directory("out".as_ref()).unwrap();
        assert_eq!(replaced.path().unwrap(), top.path().canonicalize().unwrap().join("out"));
        assert_eq!(fs::read_dir(&outside).unwrap().count(), 0);
    }

    #[test]
    fn a_user_who_is_not_root_removes_a_tree_with_a_read_only_directory() {
        let remove = || {
            // Only this thread becomes nobody, and only if it is root.
            rustix::thread::set_thread_uid(Uid::from_raw(65534)).ok();
            let top = tempfile::tempdir_in("/tmp").unwrap();
            let (tree, cache) = (top.path().join("tree"), top.path().join("tree/cache"));
            fs::create_dir_all(cache.join("module")).unwrap();
            fs::set_permissions(&cache, Permissions::from_mode(0o555)).unwrap();
            assert!(fs::remove_dir_all(&tree).is_err());
            remove_directory(&tree).unwrap();
            assert!(!tree.exists());
        };
        std::thread::spawn(remove).join().unwrap();
    }
}
