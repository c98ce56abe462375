//! Directories of volumes that change hands. An epoch is prepared while the instance that it replaces
//! may still be writing, so the preparation only notes what is due, and the epoch's first start does it.

use std::fs;
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::Context;
use berth_core::format::{self, Format, Level};
use rustix::process::{Gid, Uid};
use serde::{Deserialize, Serialize};

use super::files::{Files, draft};
use super::plan::resolve;
use crate::os::directories::make_directories;

const FILE: &str = "handovers";

/// A user and a group.
pub(crate) type Ids = (u32, u32);

#[derive(Serialize, Deserialize)]
pub(crate) struct Handover {
    pub root: String,
    pub subpath: Option<String>,
    /// All that these own in the directory goes along.
    pub from: Vec<Ids>,
    pub to: Ids,
    /// The file that says whom Berth gave the directory to, and its text from then on.
    pub record: (PathBuf, String),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Handovers(pub Vec<Handover>);

impl Format for Handovers {
    const NAME: &'static str = "list of directories that change hands";
}

/// Who may own a directory's files, while a handover is under way or after one was cut short.
#[derive(Serialize, Deserialize)]
struct Split(Vec<Ids>);

impl Format for Split {
    const NAME: &'static str = "list of a directory's owners";
}

impl Handover {
    /// Everyone between whom a handover that was cut short has left the record's directory.
    pub fn left_between(record: &Path) -> anyhow::Result<Vec<Ids>> {
        Ok(read(&split_of(record))?.map_or(Vec::new(), |Split(owners)| owners))
    }

    pub fn carry_out(&self) -> anyhow::Result<()> {
        let Self { root, subpath, from, to, record: (record, text) } = self;
        let (directory, records) =
            (resolve(root, subpath.as_deref())?, record.parent().expect("it is in one"));
        let owner = (Uid::from_raw(to.0), Gid::from_raw(to.1));
        let give = || {
            make_directories(records, 0o700)?;
            if !from.is_empty() {
                let split = Split([from, &[*to][..]].concat());
                let draft = draft(records, &format::with_checksum(split.encode()))?;
                draft.as_file().sync_all()?;
                draft.persist(split_of(record))?;
                directory.give_all(from, owner)?;
            }
            directory.give(owner)?;
            fs::write(record, text)?;
            remove(&split_of(record))
        };
        give().with_context(|| format!("cannot give {root} to user {}", to.0))
    }
}

impl Handovers {
    /// The file is not synced, because an epoch is prepared again after a power cut.
    pub fn leave_for_start(&self, files: &Files) -> anyhow::Result<()> {
        if self.0.is_empty() {
            return remove(&files.root().join(FILE));
        }
        let (path, bytes) = (files.root().join(FILE), format::with_checksum(self.encode()));
        let written = files.make_root().and_then(|()| fs::write(&path, bytes));
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    /// Several of an epoch's resources may do this at once, and one may be killed half-way.
    pub fn carry_out(files: &Files, log: impl AsFd) -> anyhow::Result<()> {
        let path = files.root().join(FILE);
        let Some(Self(due)) = read(&path)? else { return Ok(()) };
        for handover in due {
            let Handover { root, to: (user, _), .. } = &handover;
            let line = format!(
                "berth: giving {root} to user {user}, which counts against start_timeout\n"
            );
            rustix::io::write(&log, line.as_bytes()).ok();
            handover.carry_out()?;
        }
        remove(&path)
    }
}

fn split_of(record: &Path) -> PathBuf {
    record.with_extension("split")
}

fn read<T: Format>(path: &Path) -> anyhow::Result<Option<T>> {
    let read = || match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => anyhow::Ok(None),
        bytes => Ok(Some(format::checked(&bytes?, Level::CURRENT)?)),
    };
    read().with_context(|| {
        format!("cannot read {}: remove it, and check who owns the volume's files", path.display())
    })
}

fn remove(path: &Path) -> anyhow::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}
