//! An epoch's copy of its template's `files`. The node writes it, and each init mounts from it.
//!
//! ```text
//! DIR/instances/EPOCH/files/     those with a relative path: the instance's own directory
//!                    /mounts/    those with an absolute one, which only its trees see there
//! ```
//!
//! No file of the machine is changed, so two revisions can run side by side. If either directory
//! has a secret, it is in memory instead, under the path that `EPOCH/memory` gives.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use berth_core::model::{Epoch, Name, Plain, spec};
use tempfile::NamedTempFile;

use crate::os::account::UserAccount;

const INSTANCES: &str = "instances";
const OWN: &str = "files";
const MOUNTS: &str = "mounts";
const MEMORY: &str = "memory";
const TMPFS: &str = "/dev/shm";
/// A mount needs a file to cover. A placeholder that was made for the purpose is recognised by this
/// text.
const PLACEHOLDER: &[u8] = b"# Berth mounts a file here, which only its instance sees.\n";
/// Another node of this machine may remove a placeholder in the moment before it is locked.
const ATTEMPTS: usize = 5;

#[derive(Clone)]
pub(crate) struct Files {
    root: PathBuf,
}

impl Files {
    pub fn of(node_dir: &Path, epoch: Epoch) -> Self {
        Self { root: node_dir.join(INSTANCES).join(epoch.to_string()) }
    }

    /// Lists the epochs that have a directory on this node.
    pub fn epochs(node_dir: &Path) -> Vec<Epoch> {
        let entries = fs::read_dir(node_dir.join(INSTANCES)).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Epoch)).collect()
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn own_directory(&self) -> PathBuf {
        self.part(OWN)
    }

    /// Returns where the file that a template has at `path` is kept.
    pub fn copy_of(&self, path: &Path) -> PathBuf {
        match path.strip_prefix("/") {
            Ok(below) => self.mounts().join(below),
            Err(_) => self.own_directory().join(path),
        }
    }

    /// Makes the epoch's directory. Any user may pass through it, to reach what the files' own
    /// modes allow.
    pub fn make_root(&self) -> io::Result<()> {
        make_directories(&self.root, 0o711)
    }

    /// Writes the template's files, replacing each whole. None is synced, because all are written
    /// again after a power cut.
    pub fn write(
        &self,
        files: &[spec::File],
        secrets: &BTreeMap<Name, Plain>,
    ) -> anyhow::Result<()> {
        let make = |part, mode| {
            let is_in_it = |file: &&spec::File| file.path.starts_with('/') == (part == MOUNTS);
            self.make_root()?;
            match files.iter().filter(is_in_it).any(|file| file.secret.is_some()) {
                true => make_directories(&self.make_memory()?.join(part), mode),
                false => make_directories(&self.root.join(part), mode),
            }
        };
        make(OWN, 0o755)
            .and_then(|()| make(MOUNTS, 0o700))
            .with_context(|| format!("cannot make {}", self.root.display()))?;
        files.iter().try_for_each(|file| {
            let content = file.secret.as_ref().map_or(&file.content[..], |name| &secrets[name]);
            self.write_one(file, content)
                .with_context(|| format!("cannot write the file {}", file.path))
        })
    }

    /// Finds out now whether `mount` will have a file to cover at each path.
    pub fn make_mount_points(&self) -> anyhow::Result<()> {
        self.absolute_paths()?.iter().try_for_each(|path| {
            let claimed = claim_mount_point(path).map(drop);
            claimed.with_context(|| format!("cannot write the file {}", path.display()))
        })
    }

    /// Mounts each file that has an absolute path. The caller must be an init with a mount
    /// namespace of its own, and must keep the returned locks.
    pub fn mount(&self) -> anyhow::Result<Vec<File>> {
        let mount = |path: &Path| -> anyhow::Result<_> {
            let lock = claim_mount_point(path)?;
            rustix::mount::mount_bind(self.copy_of(path), path).map_err(io::Error::from)?;
            Ok(lock)
        };
        let paths = self.absolute_paths().context("cannot find its files")?;
        let locks = paths.iter().filter_map(|path| {
            mount(path).with_context(|| format!("cannot mount {}", path.display())).transpose()
        });
        locks.collect()
    }

    /// Removes the epoch's files, and each placeholder that no tree is using. Removing one that is
    /// in use would unmount it everywhere.
    pub fn remove(&self) -> io::Result<()> {
        for path in self.absolute_paths().unwrap_or_default() {
            if let Some(unused) = open_placeholder(&path).filter(|file| file.try_lock().is_ok())
                && is_linked(&unused)
            {
                fs::remove_file(path).ok();
            }
        }
        self.remove_secrets()?;
        match fs::remove_dir_all(&self.root) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }

    fn write_one(&self, file: &spec::File, content: &[u8]) -> anyhow::Result<()> {
        let copy = self.copy_of(Path::new(&file.path));
        let draft = draft(&copy, content)?;
        if let Some(owner) = &file.owner {
            let UserAccount { user, group, .. } = UserAccount::look_up(owner)?;
            rustix::fs::fchown(&draft, Some(user), Some(group))
                .map_err(io::Error::from)
                .with_context(|| format!("cannot give it to {owner}"))?;
        }
        // The mode is set only after the owner, so that the node's own group never has the rights
        // that are meant for another.
        draft.as_file().set_permissions(Permissions::from_mode(file.mode))?;
        draft.persist(copy).map_err(io::Error::from)?;
        Ok(())
    }

    fn mounts(&self) -> PathBuf {
        self.part(MOUNTS)
    }

    fn part(&self, name: &str) -> PathBuf {
        let in_memory = self.memory().map(|memory| memory.join(name)).filter(|part| part.exists());
        in_memory.unwrap_or_else(|| self.root.join(name))
    }

    /// Returns the epoch's directory in memory. Its owner is checked, since after a reboot anyone
    /// may have made one of the same name.
    fn memory(&self) -> Option<PathBuf> {
        let path = PathBuf::from(fs::read_to_string(self.root.join(MEMORY)).ok()?);
        let found = path.symlink_metadata().ok()?;
        (found.is_dir() && found.uid() == rustix::process::geteuid().as_raw()).then_some(path)
    }

    fn make_memory(&self) -> io::Result<PathBuf> {
        if let Some(memory) = self.memory() {
            return Ok(memory);
        }
        let memory = tempfile::Builder::new().prefix("berth-").tempdir_in(TMPFS)?;
        fs::set_permissions(&memory, Permissions::from_mode(0o711))?;
        fs::write(self.root.join(MEMORY), memory.path().as_os_str().as_encoded_bytes())?;
        Ok(memory.keep())
    }

    pub fn remove_secrets(&self) -> io::Result<()> {
        self.memory().map_or(Ok(()), fs::remove_dir_all)
    }

    pub fn absolute_paths(&self) -> io::Result<Vec<PathBuf>> {
        let (mut files, mut directories) = (Vec::new(), vec![PathBuf::from("/")]);
        while let Some(directory) = directories.pop() {
            for entry in fs::read_dir(self.copy_of(&directory))? {
                let entry = entry?;
                let found = if entry.file_type()?.is_dir() { &mut directories } else { &mut files };
                found.push(directory.join(entry.file_name()));
            }
        }
        Ok(files)
    }
}

/// Sees to it that there is a file at `path`. If that is a placeholder, it stays for as long as the
/// result is kept.
fn claim_mount_point(path: &Path) -> anyhow::Result<Option<File>> {
    for _ in 0..ATTEMPTS {
        if let Some(placeholder) = open_placeholder(path) {
            if placeholder.try_lock_shared().is_ok() && is_linked(&placeholder) {
                return Ok(Some(placeholder));
            }
            std::thread::sleep(std::time::Duration::from_millis(10));
        } else if path.symlink_metadata().is_ok() {
            ensure!(path.is_file(), "this machine has something other than a file there");
            return Ok(None);
        } else {
            let draft = draft(path, PLACEHOLDER)?;
            draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
            match draft.persist_noclobber(path).map_err(io::Error::from) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
                _ => {}
            }
        }
    }
    anyhow::bail!("another process keeps locking or removing it")
}

fn open_placeholder(path: &Path) -> Option<File> {
    let found = path.symlink_metadata().ok()?;
    (found.is_file() && found.len() == PLACEHOLDER.len() as u64).then_some(())?;
    let (mut file, mut text) = (File::open(path).ok()?, [0; PLACEHOLDER.len()]);
    file.read_exact(&mut text).ok()?;
    (text == PLACEHOLDER).then_some(file)
}

fn is_linked(file: &File) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.nlink() > 0)
}

/// Writes a temporary file beside `path`, which only its owner can read.
fn draft(path: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    let directory = path.parent().ok_or(ErrorKind::IsADirectory)?;
    make_directories(directory, 0o755)?;
    // Only the error's kind is kept, since its message names a random path.
    let mut draft = NamedTempFile::new_in(directory).map_err(|error| error.kind())?;
    draft.as_file_mut().write_all(content)?;
    Ok(draft)
}

/// Makes a directory that appears with its owner already set, or not at all.
pub(crate) fn make_owned_directory(path: &Path, owner: Option<&str>) -> anyhow::Result<()> {
    let parent = path.parent().context("it is the root")?;
    let mut draft = tempfile::tempdir_in(parent).map_err(|error| io::Error::from(error.kind()))?;
    fs::set_permissions(&draft, Permissions::from_mode(0o755))?;
    if let Some(owner) = owner {
        let UserAccount { user, group, .. } = UserAccount::look_up(owner)?;
        rustix::fs::chown(draft.path(), Some(user), Some(group))
            .map_err(io::Error::from)
            .with_context(|| format!("cannot give it to {owner}"))?;
    }
    match fs::rename(&draft, path) {
        Ok(()) => draft.disable_cleanup(true),
        // Another instance made the directory first, and has written to it.
        Err(_) if path.is_dir() => {}
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

/// Makes the missing directories of a path with exactly this mode, whatever the umask.
pub fn make_directories(path: &Path, mode: u32) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = Vec::from_iter(path.ancestors().take_while(|directory| !directory.exists()));
    missing.into_iter().rev().try_for_each(|directory| {
        match DirBuilder::new().mode(mode).create(directory) {
            Ok(()) => fs::set_permissions(directory, Permissions::from_mode(mode)),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            Err(error) => Err(error),
        }
    })
}
