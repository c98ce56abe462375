//! A recording as a file: one line that names the build, and then blocks. Each has its length, a
//! checksum of that, its bytes and a checksum of those. So a wrong length is not taken for the end.

use std::io::{self, Read, Seek};

use twox_hash::XxHash3_64;

const KIND: &str = "Berth recording of ";
pub const HEAD: &str =
    concat!("Berth recording of ", env!("CARGO_PKG_VERSION"), " (", env!("BERTH_SOURCE"), ")\n");
const WORD_BYTES: u64 = 8;

#[derive(Debug, thiserror::Error)]
pub enum Unplayable {
    #[error("it is not a recording")]
    NotARecording,
    #[error(
        "it is of the build {0}, and this is {own}: play it with the source that the node was built from",
        own = HEAD[KIND.len()..].trim_end()
    )]
    OtherBuild(String),
    #[error("it is garbled in the block at byte {0}")]
    Garbled(u64),
    #[error(transparent)]
    Unreadable(#[from] io::Error),
}

pub(crate) struct Blocks<R> {
    file: R,
    /// Where the last block that was asked for begins.
    pub offset: u64,
    /// Where the last whole block ends.
    end: u64,
    pub is_cut_short: bool,
}

/// The bytes to append to a recording, for what a [`Tape`](crate::Tape) has given.
pub fn block(bytes: &[u8]) -> Vec<u8> {
    let length = (bytes.len() as u64).to_le_bytes();
    [&length[..], &checksum(&length), bytes, &checksum(bytes)].concat()
}

/// How long a recording is without a last block that was cut short. It reads only the blocks' heads.
pub fn whole_length(mut file: impl Read + Seek, size: u64) -> Result<u64, Unplayable> {
    let mut blocks = Blocks::open(&mut file)?;
    while let Some(length) = blocks.next_length()?
        && let Some(end) =
            length.checked_add(blocks.end + 3 * WORD_BYTES).filter(|&end| end <= size)
    {
        blocks.end = blocks.file.seek(io::SeekFrom::Start(end))?;
    }
    Ok(blocks.end)
}

impl<R: Read> Blocks<R> {
    pub fn open(file: R) -> Result<Self, Unplayable> {
        let mut blocks = Self { file, offset: 0, end: 0, is_cut_short: false };
        let head = blocks.read(HEAD.len() as u64)?;
        if !HEAD.as_bytes().starts_with(&head) {
            let line = String::from_utf8_lossy(&head);
            let build = line.strip_prefix(KIND).ok_or(Unplayable::NotARecording)?;
            return Err(Unplayable::OtherBuild(build.trim_end().escape_debug().to_string()));
        }
        blocks.is_cut_short = head.len() < HEAD.len();
        blocks.end = if blocks.is_cut_short { 0 } else { head.len() as u64 };
        Ok(blocks)
    }

    pub fn next(&mut self) -> Result<Option<Vec<u8>>, Unplayable> {
        let Some(length) = self.next_length()? else { return Ok(None) };
        let bytes = self.checked(length)?;
        self.is_cut_short = bytes.is_none();
        self.end += bytes.as_ref().map_or(0, |_| length + 3 * WORD_BYTES);
        Ok(bytes)
    }

    fn next_length(&mut self) -> Result<Option<u64>, Unplayable> {
        self.offset = self.end;
        Ok(self
            .checked(WORD_BYTES)?
            .map(|it| u64::from_le_bytes(it.try_into().expect("it is a word"))))
    }

    /// Reads so many bytes and their checksum. Returns `None` if the file ends first.
    fn checked(&mut self, length: u64) -> Result<Option<Vec<u8>>, Unplayable> {
        let (bytes, sum) = (self.read(length)?, self.read(WORD_BYTES)?);
        if sum.len() < WORD_BYTES as usize {
            self.is_cut_short |= !bytes.is_empty();
            return Ok(None);
        }
        if sum == checksum(&bytes) {
            Ok(Some(bytes))
        } else {
            Err(Unplayable::Garbled(self.offset))
        }
    }

    fn read(&mut self, most: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file.by_ref().take(most).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

fn checksum(bytes: &[u8]) -> [u8; 8] {
    XxHash3_64::oneshot(bytes).to_le_bytes()
}
