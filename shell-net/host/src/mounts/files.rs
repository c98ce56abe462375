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
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Context;
use berth_core::format::digest;
use berth_core::model::{Epoch, Name, Plain, spec};
use tempfile::NamedTempFile;

use super::placeholder;
use crate::os::beneath::{Owner, Pinned, remove_tree};
use crate::os::directories::make_directories;

/// Where a container or a sandbox finds the files that have a relative path.
pub(crate) const FILES_INSIDE: &str = "/berth/files";
const INSTANCES: &str = "instances";
const OWN: &str = "files";
const MOUNTS: &str = "mounts";
const MEMORY: &str = "memory";
const TMPFS: &str = "/dev/shm";
const MEMORY_PREFIX: &str = "berth-";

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
    /// again after a power cut. `user` gets the instance's own directory, and `owner_of` says who gets
    /// each file.
    pub fn write(
        &self,
        files: &[spec::File],
        secrets: &BTreeMap<Name, Plain>,
        user: Option<Owner>,
        owner_of: impl Fn(&str) -> anyhow::Result<Owner>,
    ) -> anyhow::Result<()> {
        let make = |part, mode| {
            let is_in_it = |file: &&spec::File| file.path.starts_with('/') == (part == MOUNTS);
            // A reboot empties the memory, and a script's `stop` must still have a directory to run in.
            self.make_root().and_then(|()| make_directories(&self.root.join(part), mode))?;
            let top = match files
                .iter()
                .filter(is_in_it)
                .any(|file| file.secret.is_some() || file.quotes)
            {
                true => self.make_memory()?.join(part),
                false => self.root.join(part),
            };
            make_directories(&top, mode)?;
            Pinned::open(&top)
        };
        let make_both = || {
            let (own, mounts) = (make(OWN, 0o755)?, make(MOUNTS, 0o700)?);
            user.map(|user| own.give(user)).transpose()?;
            io::Result::Ok((own, mounts))
        };
        let (own, mounts) =
            make_both().with_context(|| format!("cannot make {}", self.root.display()))?;
        files.iter().try_for_each(|file| {
            let content = file.secret.as_ref().map_or(&file.content[..], |name| &secrets[name]);
            let top = if file.path.starts_with('/') { &mounts } else { &own };
            let write = || {
                let owner = file.owner.as_deref().map(&owner_of).transpose()?;
                let filled = file.quotes.then(|| fill_in(content, secrets)).transpose()?;
                write_one(
                    top,
                    file,
                    filled.as_deref().map_or(content, str::as_bytes),
                    owner.or(user),
                )
            };
            write().with_context(|| format!("cannot write the file {}", file.path))
        })
    }

    /// Finds out now whether a process will have a file to cover at each path for which
    /// `is_on_machine` holds.
    pub fn make_mount_points(&self, is_on_machine: impl Fn(&Path) -> bool) -> anyhow::Result<()> {
        self.absolute_paths()?.iter().filter(|path| is_on_machine(path)).try_for_each(|path| {
            let claimed = placeholder::claim(path).map(drop);
            claimed.with_context(|| format!("cannot write the file {}", path.display()))
        })
    }

    /// Removes the epoch's files, and their placeholders.
    pub fn remove(&self) -> anyhow::Result<()> {
        self.absolute_paths().iter().flatten().for_each(|path| placeholder::release(path));
        self.remove_secrets()?;
        remove_tree(&self.root)
    }

    fn mounts(&self) -> PathBuf {
        self.part(MOUNTS)
    }

    fn part(&self, name: &str) -> PathBuf {
        let in_memory = self.memory().map(|memory| memory.join(name)).filter(|part| part.exists());
        in_memory.unwrap_or_else(|| self.root.join(name))
    }

    fn memory(&self) -> Option<PathBuf> {
        self.recorded_memory()
            .or_else(|| self.usual_memory().ok().filter(|it| is_own_directory(it)))
    }

    /// Its name follows from the epoch's directory, so it is found even if the record is damaged.
    fn usual_memory(&self) -> io::Result<PathBuf> {
        let root = self.root.metadata()?;
        let name = digest(&(root.dev(), root.ino(), root.created().ok()));
        Ok(memory_root().join(format!("{MEMORY_PREFIX}{name:016x}")))
    }

    /// The record may be damaged, and after a reboot anyone may have made a directory of that name, so
    /// both are checked.
    fn recorded_memory(&self) -> Option<PathBuf> {
        let path = PathBuf::from(fs::read_to_string(self.root.join(MEMORY)).ok()?);
        let name = path.strip_prefix(TMPFS).ok()?.file_name()?.to_str()?;
        (name.starts_with(MEMORY_PREFIX) && is_own_directory(&path)).then_some(path)
    }

    fn make_memory(&self) -> io::Result<PathBuf> {
        if let Some(memory) = self.memory() {
            return Ok(memory);
        }
        let memory = make_memory_root().and_then(|_| self.usual_memory())?;
        make_directories(&memory, 0o711)?;
        fs::write(self.root.join(MEMORY), memory.as_os_str().as_encoded_bytes())?;
        Ok(memory)
    }

    pub fn remove_secrets(&self) -> anyhow::Result<()> {
        self.memory().map_or(Ok(()), |memory| remove_tree(&memory))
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

/// Every directory that has secrets of this user's nodes. Level 1 made one for each epoch, whose name
/// ends in six random characters.
pub(super) fn memories() -> impl Iterator<Item = PathBuf> {
    let is_an_epochs = |entry: &fs::DirEntry| {
        entry
            .file_name()
            .to_str()
            .and_then(|it| it.strip_prefix(MEMORY_PREFIX))
            .is_some_and(|it| it.len() == 6)
    };
    let entries = fs::read_dir(TMPFS).into_iter().flatten().flatten().filter(is_an_epochs);
    // Where the root cannot be made, no secret can be either.
    entries
        .map(|entry| entry.path())
        .filter(|it| is_own_directory(it))
        .chain(make_memory_root().ok())
}

/// Makes the directory that has the secrets of all this user's nodes, so that one mount hides them.
fn make_memory_root() -> io::Result<PathBuf> {
    let root = memory_root();
    make_directories(&root, 0o711)?;
    let taken = || io::Error::other(format!("{} is another user's: remove it", root.display()));
    if is_own_directory(&root) { Ok(root) } else { Err(taken()) }
}

fn memory_root() -> PathBuf {
    format!("{TMPFS}/berth.{}", rustix::process::geteuid().as_raw()).into()
}

fn is_own_directory(path: &Path) -> bool {
    let me = rustix::process::geteuid().as_raw();
    path.symlink_metadata().is_ok_and(|found| found.is_dir() && found.uid() == me)
}

fn fill_in(text: &[u8], secrets: &BTreeMap<Name, Plain>) -> anyhow::Result<String> {
    spec::fill_in_secrets(str::from_utf8(text)?, |name| {
        let value = secrets.get(&name).with_context(|| format!("there is no secret {name}"))?;
        Ok(crate::secrets::as_variable(value)?.to_owned())
    })
}

fn write_one(
    top: &Pinned,
    file: &spec::File,
    content: &[u8],
    owner: Option<Owner>,
) -> anyhow::Result<()> {
    let path = Path::new(file.path.trim_start_matches('/'));
    let (mut parents, name) = (path.iter(), path.file_name().context("it has no name")?);
    parents.next_back();
    let directory =
        parents.try_fold(Pinned::open(&top.handle())?, |it, part| it.own_directory(part))?;
    let draft = draft(&directory.handle(), content)?;
    if let Some((user, group)) = owner {
        let given = rustix::fs::fchown(&draft, Some(user), Some(group)).map_err(io::Error::from);
        given.with_context(|| format!("cannot give it to user {}", user.as_raw()))?;
    }
    // The mode is set only after the owner, so that the node's own group never has the rights that
    // are meant for another.
    draft.as_file().set_permissions(Permissions::from_mode(file.mode))?;
    draft.persist(directory.handle().join(name)).map_err(io::Error::from)?;
    Ok(())
}

/// Writes a temporary file, which only its owner can read.
pub(super) fn draft(directory: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    // Only the error's kind is kept, since its message names a random path.
    let mut draft = NamedTempFile::new_in(directory).map_err(|error| error.kind())?;
    draft.as_file_mut().write_all(content)?;
    Ok(draft)
}
