//! What a node must know again of a prepared epoch after it has restarted.

use std::fs;

use anyhow::Context;
use berth_base::identity::sha256;
use berth_core::format::Format;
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
        let bytes = fs::read(files.root().join(FILE)).ok()?;
        let (body, checksum) = bytes.split_last_chunk()?;
        Self::decode(body).ok().filter(|_| sha256(body) == *checksum)
    }

    pub fn exists(files: &Files) -> bool {
        files.root().join(FILE).exists()
    }

    pub fn write(&self, files: &Files) -> anyhow::Result<()> {
        let (body, path) = (self.encode(), files.root().join(FILE));
        let written =
            files.make_root().and_then(|()| fs::write(&path, [&body[..], &sha256(&body)].concat()));
        written.with_context(|| format!("cannot write {}", path.display()))
    }
}
