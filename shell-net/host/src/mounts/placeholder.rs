//! The files that Berth makes on the machine, so that a process can mount a file over them.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, ensure};

use super::files::draft;
use crate::os::directories::make_directories;

/// A mount needs a file to cover. A placeholder that was made for the purpose is recognised by this
/// text.
const PLACEHOLDER: &[u8] = b"# Berth mounts a file here, which only its instance sees.\n";
/// Another node of this machine may remove a placeholder in the moment before it is locked.
const ATTEMPTS: usize = 5;

/// Sees to it that there is a file at `path`. If that is a placeholder, it stays for as long as the
/// result is kept.
pub(super) fn claim(path: &Path) -> anyhow::Result<Option<File>> {
    for _ in 0..ATTEMPTS {
        if let Some(placeholder) = open(path) {
            if placeholder.try_lock_shared().is_ok() && is_linked(&placeholder) {
                return Ok(Some(placeholder));
            }
            std::thread::sleep(std::time::Duration::from_millis(10));
        } else if path.symlink_metadata().is_ok() {
            ensure!(
                path.exists() && !path.is_dir(),
                "this machine has something other than a file there"
            );
            return Ok(None);
        } else {
            let directory = path.parent().context("it is the root")?;
            make_directories(directory, 0o755)?;
            let draft = draft(directory, PLACEHOLDER)?;
            draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
            match draft.persist_noclobber(path).map_err(io::Error::from) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
                _ => {}
            }
        }
    }
    anyhow::bail!("another process keeps locking or removing it")
}

fn open(path: &Path) -> Option<File> {
    let found = path.symlink_metadata().ok()?;
    (found.is_file() && found.len() == PLACEHOLDER.len() as u64).then_some(())?;
    let (mut file, mut text) = (File::open(path).ok()?, [0; PLACEHOLDER.len()]);
    file.read_exact(&mut text).ok()?;
    (text == PLACEHOLDER).then_some(file)
}

fn is_linked(file: &File) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.nlink() > 0)
}

/// Removes a placeholder that no tree is using. Removing one that is in use would unmount it
/// everywhere.
pub(super) fn release(path: &Path) {
    if let Some(unused) = open(path).filter(|file| file.try_lock().is_ok())
        && is_linked(&unused)
    {
        fs::remove_file(path).ok();
    }
}
