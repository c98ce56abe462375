//! `berth volume backup` and `restore`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use berth_api::client::Client;
use berth_api::volumes::RestoreQuery;
use berth_core::model::{ByteCount, MIN_MIRROR_SIZE, Name, NodeName};
use berth_file::units::{format_size, parse_size};
use berth_host::storage::{HEAD_BYTES, size_in_head};
use tempfile::NamedTempFile;

use super::moves::whereabouts;
use crate::consent::{self, ConsentFlags};
use crate::failure::Failure;
use crate::global::{GivenName, Global};
use crate::output::{self, bytes};
use crate::signals::stop_signal;
use crate::wait::Meter;

const COMPRESSED: [&str; 6] = ["gz", "tgz", "bz2", "xz", "zst", "zip"];

#[derive(clap::Args)]
pub(super) struct Backup {
    /// NAME or NAMESPACE/NAME
    name: GivenName,
    /// Where to write it. Only an earlier backup is replaced, once the new one is whole
    file: PathBuf,
    #[command(flatten)]
    consent: ConsentFlags,
}

#[derive(clap::Args)]
pub(super) struct Restore {
    /// NAME or NAMESPACE/NAME, which no volume may have yet
    name: GivenName,
    /// A backup, or any tar archive that is not compressed
    file: PathBuf,
    /// Such as 10GiB [default: that of the volume that was backed up, or else enough for the file]
    #[arg(long, value_parser = parse_size, allow_hyphen_values = true)]
    size: Option<ByteCount>,
    /// The pool to take it from [default: local]
    #[arg(long)]
    pool: Option<Name>,
    /// Its node [default: the one with most room]
    #[arg(long)]
    node: Option<NodeName>,
    /// Make it mirrored
    #[arg(long)]
    mirror: bool,
}

impl Backup {
    pub async fn run(self, client: &mut Client, global: &Global) -> Result<(), Failure> {
        let (name, shown) = (global.resolve(self.name)?, self.file.display());
        if self.file.exists()
            && !(self.file.is_file() && size_of_volume(&self.file).is_ok_and(|it| it.is_some()))
        {
            return Err(Failure::usage(format!("{shown} exists, and is not a backup of a volume")));
        }
        let suffix = self.file.extension().and_then(|it| it.to_str()).unwrap_or_default();
        if self.file == Path::new("-") || COMPRESSED.contains(&suffix) {
            return Err(Failure::usage(
                "a backup is a file, and is not compressed: give a name such as data.tar",
            ));
        }
        let path = std::path::absolute(&self.file).map_err(Failure::usage)?;
        let directory = path.parent().unwrap_or(&path);
        if !directory.is_dir() {
            return Err(Failure::usage(format!("there is no directory {}", directory.display())));
        }
        let mut draft = NamedTempFile::new_in(directory)
            .map_err(|error| Failure::usage(format!("cannot write {shown}: {}", error.kind())))?;
        let mut users = Vec::from_iter(
            client.volume(&name, false).await?.attachments.into_iter().map(|it| it.workload),
        );
        users.sort_unstable();
        users.dedup();
        if !users.is_empty() {
            output::note(format_args!(
                "A backup is of one moment, so this stops {} until it is written.",
                users.join(", ")
            ));
            self.consent.is_needed().then(|| consent::confirm("Go on")).transpose()?;
        }
        let (mut meter, mut length) = (Meter::new(None), 0);
        let writing = || format!("cannot write {shown}");
        let copy = async {
            let mut download = client.back_up_volume(&name).await?;
            loop {
                let piece = match download.next().await {
                    Ok(Some(piece)) => piece,
                    Ok(None) => return Ok(()),
                    Err(error) => {
                        return Err(Failure::from(error)
                            .advise("No backup was written. `berth events` may say why."));
                    }
                };
                draft.write_all(&piece).with_context(writing)?;
                length += piece.len() as u64;
                meter.show(&format!("{} written", bytes(length)), (0, 0))?;
            }
        };
        // The draft is removed only if this process ends in order.
        tokio::select! {
            copied = copy => copied?,
            () = stop_signal()? => return Err(Failure::failed("interrupted", "interrupted by a signal, so no backup was written")),
        }
        let keep = || {
            draft.as_file().sync_all()?;
            draft.persist(&path)?;
            File::open(directory)?.sync_all()
        };
        keep().with_context(writing)?;
        drop(meter);
        let answer = serde_json::json!({ "file": self.file.to_string_lossy(), "bytes": length });
        global.show(&answer, |_| format!("{shown}: saved, {}", bytes(length)))
    }
}

impl Restore {
    pub async fn run(self, client: &mut Client, global: &Global) -> Result<(), Failure> {
        let (name, shown) = (global.resolve(self.name)?, self.file.display());
        let unreadable = |error: io::Error| Failure::usage(format!("cannot read {shown}: {error}"));
        let found = self.file.metadata().map_err(unreadable)?;
        if !found.is_file() {
            return Err(Failure::usage(format!("{shown} is not a regular file")));
        }
        let saved = size_of_volume(&self.file).map_err(unreadable)?.filter(|&size| size > 0);
        // A mirror's size is that of its file system, which needs room of its own.
        let least =
            if self.mirror { MIN_MIRROR_SIZE.0 + 2 * found.len() } else { found.len().max(1) };
        let saved = saved.filter(|&size| !self.mirror || size >= MIN_MIRROR_SIZE.0);
        let size = format_size(self.size.unwrap_or(ByteCount(saved.unwrap_or(least))));
        let terms = RestoreQuery { size, pool: self.pool, node: self.node, mirror: self.mirror };
        let mut meter = Meter::new(None);
        meter.show(&format!("sending {}", bytes(found.len())), (0, 0))?;
        let volume = client.restore_volume(&name, &terms, &self.file).await?;
        drop(meter);
        global.show(&volume, |it| {
            format!("{}; its size is {}", whereabouts(it), bytes(it.size_bytes))
        })
    }
}

fn size_of_volume(archive: &Path) -> io::Result<Option<u64>> {
    let mut head = Vec::new();
    File::open(archive)?.take(HEAD_BYTES as u64).read_to_end(&mut head)?;
    Ok(size_in_head(&head))
}
