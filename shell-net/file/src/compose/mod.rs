//! Compose files. They are loaded and merged as Compose does it, and then become the same document
//! as a workload file. Each value keeps the place that it came from, so a fault that only the core
//! finds still has its line.

mod binds;
mod build;
mod conduct;
mod container;
mod contents;
mod dotenv;
mod interpolate;
mod load;
mod merge;
mod mounts;
mod node;
mod ports;
mod project;
mod resources;
mod table;
#[cfg(test)]
mod tests;
mod unused;
mod yaml;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use berth_core::model::Name;

use crate::{FileError, Variables, WorkloadFile};
pub use build::Build;

/// What Compose files are read with.
#[derive(Clone, Copy, Debug)]
pub struct Surroundings<'a> {
    /// The project's name, whatever its files say.
    pub namespace: Option<&'a Name>,
    /// The project's name, if its files give none.
    pub home: Option<&'a Name>,
    /// These come before those of `.env`.
    pub variables: &'a Variables,
    pub profiles: &'a [String],
}

/// What must be done, or told, before a project's document is applied.
#[derive(Debug, Default)]
pub struct Preparations {
    pub builds: Vec<Build>,
    /// The values of the secrets that come from this machine.
    pub secrets: BTreeMap<Name, Vec<u8>>,
    /// The files that it needs and that are not here. It is valid, and cannot be applied.
    pub missing: Vec<Fault>,
    /// Where it does not do as it would under Compose.
    pub notes: Vec<String>,
    /// Binds by the volumes that they would be if they were empty, or had other binds around them.
    pub not_data: BTreeMap<Name, String>,
}

#[derive(Debug)]
pub struct Fault {
    /// The file that has the fault, which may be one that another names.
    pub path: PathBuf,
    pub error: FileError,
}

impl Preparations {
    fn miss(&mut self, at: &node::At, cause: String) {
        if self.missing.len() < MAX_MISSING {
            self.missing.push(*at.refuse(cause));
        }
    }
}

/// Each has the text of its file, so only this many are told of.
const MAX_MISSING: usize = 32;

type Read<T> = Result<T, Box<Fault>>;

pub fn is_compose(path: &Path) -> bool {
    path.extension()
        .is_some_and(|it| it.eq_ignore_ascii_case("yaml") || it.eq_ignore_ascii_case("yml"))
}

/// Reads one project. Each of its files overrides those before it.
pub fn read(paths: &[PathBuf], with: Surroundings) -> Read<(WorkloadFile, Preparations)> {
    project::translate(load::load(paths, with)?)
}
