//! One pass of a move. The source lists its files, the target says what it has of each by the sums of its
//! blocks, and only those that differ are sent. So a pass that was broken off is not begun again.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use berth_core::model::ByteCount;
use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek, syncfs};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};
use twox_hash::XxHash3_128;

use super::builder::Builder;
use super::disk::Disk;
use super::line::{BLOCK_BYTES, BlockId, Part, Sum, Talk};
use super::tree::{Entry, Kind, walk};
use crate::os::beneath::Pinned;

const FILES_AT_ONCE: usize = 128;
const SUMS_AT_ONCE: usize = 128;
const PAGE_BYTES: usize = 4096;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// What a pass that came to its end leaves for the next. A file that has not changed since it began, in
/// a directory that is still the same one, need not be read again.
pub(super) struct LastPass {
    stamp: i64,
    size: u64,
    paths: RandomState,
    /// The inode of each of the source's directories, by a hash of its path.
    directories: HashMap<u64, u64>,
}

/// A file of the target whose blocks are to be compared.
struct Compared {
    number: u32,
    entry: Entry,
    pinned: Pinned,
    file: File,
    size: u64,
    is_sparse: bool,
}

struct Target<'a, Progress> {
    talk: &'a mut Talk,
    disk: Disk,
    done: u64,
    of: u64,
    told_at: Instant,
    progress: Progress,
}

pub(super) fn send(root: Pinned, talk: &mut Talk) -> anyhow::Result<()> {
    let measure = match talk.hear()? {
        Part::Start { measure } => measure,
        other => return Err(other.out_of_turn()),
    };
    let stamp = clock_gettime(ClockId::RealtimeCoarse).tv_sec;
    // A write to mapped memory marks its file as changed only if the page was clean.
    syncfs(File::open(root.handle())?)?;
    let (size, allocated) = if measure { self::measure(&root)? } else { (0, 0) };
    talk.say(Part::Begin { stamp, size, allocated })?;
    let mut files = Vec::new();
    walk(&root, &mut |entry, pinned| {
        if let Kind::File { size, .. } = entry.kind {
            files.push((pinned, size));
        }
        talk.say(Part::Entry(Box::new(entry)))?;
        if files.len() < FILES_AT_ONCE {
            Ok(())
        } else {
            send_blocks(&std::mem::take(&mut files), talk)
        }
    })?;
    send_blocks(&files, talk)
}

pub(super) fn fill(
    root: Pinned,
    talk: &mut Talk,
    last_pass: &mut Option<LastPass>,
    progress: impl Fn(ByteCount, ByteCount),
) -> anyhow::Result<()> {
    let (last, disk) = (last_pass.take(), Disk::of(&root)?);
    talk.say(Part::Start { measure: last.is_none() })?;
    let (stamp, size) = match (talk.hear()?, &last) {
        (Part::Begin { stamp, .. }, Some(last)) => (stamp, last.size),
        (Part::Begin { stamp, size, allocated }, None) => {
            disk.check_room(allocated.saturating_sub(measure(&root)?.1))?;
            (stamp, size)
        }
        (other, _) => return Err(other.out_of_turn()),
    };
    let paths = last.as_ref().map(|it| it.paths.clone()).unwrap_or_default();
    let mut pass = LastPass { stamp, size, paths, directories: HashMap::new() };
    let mut target = Target { talk, disk, done: 0, of: size, told_at: Instant::now(), progress };
    let (mut builder, mut files, mut number) = (Builder::new(root, true)?, Vec::new(), 0);
    loop {
        match target.talk.hear()? {
            Part::Entry(entry) => {
                let writing = format!("cannot write ./{}", entry.path().display());
                if let Kind::Directory { inode } = entry.kind {
                    pass.directories.insert(pass.paths.hash_one(entry.path()), inode);
                }
                let Some(pinned) = builder.place(&entry).context(writing.clone())? else {
                    continue;
                };
                let since = last.as_ref().filter(|last| last.has_directory_of(entry.path(), &pass));
                match Compared::unless_same(number, *entry, pinned, since.map(|it| it.stamp))
                    .context(writing)?
                {
                    Ok(compared) => files.push(compared),
                    Err(size) => target.advance(size),
                }
                number += 1;
            }
            Part::Ask => {
                target.compare(&std::mem::take(&mut files))?;
                number = 0;
            }
            Part::End(Ok(())) => break,
            other => return Err(other.out_of_turn()),
        }
    }
    builder.finish()?;
    target.disk.finish().context("cannot make the copy durable")?;
    *last_pass = Some(pass);
    Ok(())
}

/// How many bytes the files have, and how many they take up.
fn measure(root: &Pinned) -> anyhow::Result<(u64, u64)> {
    let mut total = (0u64, 0u64);
    walk(root, &mut |entry, _| {
        if let Kind::File { size, allocated, .. } = entry.kind {
            total = (total.0.saturating_add(size), total.1.saturating_add(allocated));
        }
        Ok(())
    })?;
    Ok(total)
}

fn send_blocks(files: &[(Pinned, u64)], talk: &mut Talk) -> anyhow::Result<()> {
    talk.say(Part::Ask)?;
    loop {
        let sums = match talk.hear()? {
            Part::Sums(sums) if sums.is_empty() => return Ok(()),
            Part::Sums(sums) => sums,
            other => return Err(other.out_of_turn()),
        };
        for of_one in sums.chunk_by(|a, b| a.0.0 == b.0.0) {
            let (pinned, size) =
                files.get(of_one[0].0.0 as usize).context("no such file was listed")?;
            let reading = || format!("cannot read {:?}", pinned.path().unwrap_or_default());
            let file = File::open(pinned.handle()).with_context(reading)?;
            for &(id, theirs) in of_one {
                let block = read_block(&file, id.1, *size).with_context(reading)?;
                if let own = sum(&block)
                    && own != theirs
                {
                    talk.say(Part::Block(id, own, block.into()))?;
                }
            }
        }
        talk.say(Part::Sent)?;
    }
}

impl LastPass {
    fn has_directory_of(&self, file: &Path, now: &Self) -> bool {
        let key = self.paths.hash_one(file.parent().unwrap_or(file));
        self.directories.get(&key).is_some_and(|inode| now.directories.get(&key) == Some(inode))
    }
}

impl Compared {
    /// Returns the size of a file that is known to be the same.
    fn unless_same(
        number: u32,
        entry: Entry,
        pinned: Pinned,
        since: Option<i64>,
    ) -> anyhow::Result<Result<Self, u64>> {
        let Kind::File { size, allocated, changed_at } = entry.kind else {
            unreachable!("only a file is returned")
        };
        let old = pinned.metadata()?;
        let is_alike =
            (old.len(), (old.mtime(), old.mtime_nsec() as u32)) == (size, entry.meta.modified);
        if is_alike && since.is_some_and(|since| changed_at < since) {
            return entry.meta.give_to(&pinned).map(|()| Err(size));
        }
        fs::set_permissions(pinned.handle(), Permissions::from_mode(0o600))?;
        let file = File::options().read(true).write(true).open(pinned.handle())?;
        file.set_len(size)?;
        Ok(Ok(Self { number, entry, pinned, file, size, is_sparse: allocated < size }))
    }

    /// Writes the block, and reads it back. In a sparse file, pages of zeros become holes.
    fn write(&self, offset: u64, bytes: &[u8], expected: Sum) -> anyhow::Result<()> {
        let length = block_length(offset, self.size);
        ensure!(bytes.len() <= length, "a block lies beyond its file");
        if self.is_sparse || bytes.is_empty() {
            let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            match fallocate(&self.file, flags, offset, BLOCK_BYTES as u64) {
                Err(Errno::NOTSUP) => self.file.write_all_at(&vec![0; length], offset)?,
                punched => punched?,
            }
            let pages = bytes.chunks(PAGE_BYTES).zip((offset..).step_by(PAGE_BYTES));
            pages
                .filter(|(page, _)| !is_zero(page))
                .try_for_each(|(page, at)| self.file.write_all_at(page, at))?;
        } else {
            self.file.write_all_at(bytes, offset)?;
        }
        let mut written = vec![0; bytes.len()];
        self.file.read_exact_at(&mut written, offset)?;
        ensure!(sum(&written) == expected, "what was written is not what was sent");
        Ok(())
    }
}

impl<Progress: Fn(ByteCount, ByteCount)> Target<'_, Progress> {
    /// The next sums are worked out while the source goes through the last.
    fn compare(&mut self, files: &[Compared]) -> anyhow::Result<()> {
        let mut blocks =
            files.iter().flat_map(|it| (0..it.size).step_by(BLOCK_BYTES).map(move |at| (it, at)));
        let mut awaited = None;
        loop {
            let (mut sums, mut bytes) = (Vec::new(), 0);
            for (it, at) in blocks.by_ref().take(SUMS_AT_ONCE) {
                let block = read_block(&it.file, at, it.size)
                    .with_context(|| format!("cannot read ./{}", it.entry.path().display()))?;
                sums.push(((it.number, at), sum(&block)));
                bytes += block_length(at, it.size) as u64;
            }
            let is_last = sums.is_empty();
            self.talk.say(Part::Sums(sums))?;
            if let Some(bytes) = awaited.replace(bytes) {
                self.take_blocks(files)?;
                self.advance(bytes);
            }
            if is_last {
                let give = |it: &Compared| {
                    it.entry
                        .meta
                        .give_to(&it.pinned)
                        .with_context(|| format!("cannot write ./{}", it.entry.path().display()))
                };
                return files.iter().try_for_each(give);
            }
        }
    }

    fn take_blocks(&mut self, files: &[Compared]) -> anyhow::Result<()> {
        loop {
            let ((number, offset), sum, bytes): (BlockId, _, _) = match self.talk.hear()? {
                Part::Block(id, sum, bytes) => (id, sum, bytes),
                Part::Sent => return Ok(()),
                other => return Err(other.out_of_turn()),
            };
            let file = files
                .iter()
                .find(|it| it.number == number)
                .context("no such file was asked for")?;
            file.write(offset, &bytes, sum)
                .with_context(|| format!("cannot write ./{}", file.entry.path().display()))?;
            self.disk.wrote(bytes.len())?;
        }
    }

    fn advance(&mut self, bytes: u64) {
        self.done = self.done.saturating_add(bytes);
        if self.told_at.elapsed() >= PROGRESS_INTERVAL {
            (self.progress)(ByteCount(self.done), ByteCount(self.of.max(self.done)));
            self.told_at = Instant::now();
        }
    }
}

fn block_length(offset: u64, size: u64) -> usize {
    size.saturating_sub(offset).min(BLOCK_BYTES as u64) as usize
}

/// A hole has no bytes. Neither has a block that has been cut off since its file was listed.
fn read_block(file: &File, offset: u64, size: u64) -> std::io::Result<Vec<u8>> {
    let length = block_length(offset, size);
    match seek(file, SeekFrom::Data(offset)) {
        Ok(data) if data < offset + length as u64 => {}
        Ok(_) | Err(Errno::NXIO) => return Ok(Vec::new()),
        Err(error) => return Err(error.into()),
    }
    let mut block = vec![0; length];
    match file.read_exact_at(&mut block, offset) {
        Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => Ok(Vec::new()),
        read => read.map(|()| block),
    }
}

fn sum(block: &[u8]) -> Sum {
    let hash = XxHash3_128::oneshot(block);
    [hash as u64, (hash >> 64) as u64]
}

fn is_zero(page: &[u8]) -> bool {
    *page == [0; PAGE_BYTES][..page.len()]
}
