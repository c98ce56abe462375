//! Directories of volumes that change hands. An epoch is prepared while the instance that it replaces
//! may still be writing, so the preparation only notes what is due, and the epoch's first start does it.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::Context;
use berth_core::format::{self, Format, Level};
use rustix::process::{Gid, Uid};
use serde::{Deserialize, Serialize};

use super::files::{Files, make_directories};
use super::plan::resolve;

const FILE: &str = "handovers";

#[derive(Serialize, Deserialize)]
pub(crate) struct Handover {
    pub root: String,
    pub subpath: Option<String>,
    /// All that this user owns in the directory goes along. With `None`, only the directory does.
    pub from: Option<u32>,
    /// A user and a group.
    pub to: (u32, u32),
    /// The file that says whom Berth gave the directory to, and its text from then on.
    pub record: (PathBuf, String),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Handovers(pub Vec<Handover>);

impl Format for Handovers {
    const NAME: &'static str = "list of directories that change hands";
}

impl Handover {
    pub fn carry_out(&self) -> anyhow::Result<()> {
        let Self { root, subpath, from, to: (user, group), record: (record, text) } = self;
        let directory = resolve(root, subpath.as_deref())?;
        let owner = (Uid::from_raw(*user), Gid::from_raw(*group));
        let given = match from {
            Some(from) => directory.give_all(*from, owner),
            None => directory.give(owner).map_err(Into::into),
        };
        given.with_context(|| format!("cannot give {root} to user {user}"))?;
        make_directories(record.parent().expect("it is in a directory"), 0o700)?;
        Ok(fs::write(record, text)?)
    }
}

impl Handovers {
    /// The file is not synced, because an epoch is prepared again after a power cut.
    pub fn leave_for_start(&self, files: &Files) -> anyhow::Result<()> {
        if self.0.is_empty() {
            return Self::forget(files);
        }
        let (path, bytes) = (files.root().join(FILE), format::with_checksum(self.encode()));
        let written = files.make_root().and_then(|()| fs::write(&path, bytes));
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    /// Several of an epoch's resources may do this at once, and one may be killed half-way.
    pub fn carry_out(files: &Files) -> anyhow::Result<()> {
        let path = files.root().join(FILE);
        let read = || match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => anyhow::Ok(None),
            bytes => Ok(Some(format::checked::<Self>(&bytes?, Level::CURRENT)?)),
        };
        let Some(due) = read().with_context(|| format!("cannot read {}", path.display()))? else {
            return Ok(());
        };
        due.0.iter().try_for_each(Handover::carry_out)?;
        Self::forget(files)
    }

    fn forget(files: &Files) -> anyhow::Result<()> {
        match fs::remove_file(files.root().join(FILE)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }
}
