//! What a node must know again of a prepared epoch after it has restarted.

use std::fs;

use anyhow::Context;
use berth_core::format::{self, Format, Level};
use berth_core::model::spec::Declarations;
use serde::{Deserialize, Serialize};

use crate::firewall::PrivatePort;
use crate::mounts::files::Files;

const FILE: &str = "declared";

#[derive(Serialize, Deserialize)]
pub(super) struct Memo {
    pub declared: Declarations,
    pub private_ports: Vec<PrivatePort>,
}

impl Format for Memo {
    const NAME: &'static str = "memo of a prepared epoch";
}

impl Memo {
    /// Returns `None` if it is missing or damaged. The epoch is then prepared again before anything
    /// more of it starts.
    pub fn read(files: &Files) -> Option<Self> {
        format::checked(&fs::read(files.root().join(FILE)).ok()?, Level::CURRENT).ok()
    }

    pub fn write(&self, files: &Files) -> anyhow::Result<()> {
        let (bytes, path) = (format::with_checksum(self.encode()), files.root().join(FILE));
        let written = files.make_root().and_then(|()| fs::write(&path, bytes));
        written.with_context(|| format!("cannot write {}", path.display()))
    }
}
