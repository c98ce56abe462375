//! How values are stored and sent: a version byte, then postcard. `docs/formats.md` has the rules.
//!
//! Version 1 is plain postcard in the frozen layout of level 1. Version 2 puts the count of its
//! fields before each struct, and leaves out the last ones while they are a single zero byte: `None`,
//! `false`, 0, an empty list. So a struct can take a new last field, and a value that does not use
//! the field keeps its bytes and its digest.

mod digest;
#[cfg(any(test, feature = "testing"))]
pub mod fixtures;
mod read;
mod refusal;
mod shape;
#[cfg(test)]
mod tests;
mod v1;
mod write;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use digest::{canonical, digest};
pub use digest::{checked, with_checksum};
pub(crate) use digest::{digest_of_meaning, fits_within, prose};
pub use read::collect;
pub(crate) use read::maybe_collect;
pub use refusal::{RefusalForm, RefusalKind, Told, Typed};

use read::Reader;
use shape::Shape;
use write::Writer;

/// The name of the newtype that marks a hostname with a wildcard or a path. It is text, as a plain
/// one is, but level 1 would take it for damage.
pub(crate) const PATTERN: &str = "*.HOSTNAME";

/// What a release can read. There is one level for each release.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// The level of Berth 0.1. Every release reads it, so a node that does not know the version
    /// floor also writes it.
    #[default]
    One = 1,
    /// The level of Berth 0.2.
    Two = 2,
}

/// Something that crosses a process boundary or reaches a disk.
pub trait Format: Serialize + DeserializeOwned {
    /// Errors use this name, and the frozen layout finds the format by it, so it never changes.
    const NAME: &'static str;

    /// Encodes the value for readers of this level, or fails if it uses something newer. Use it for
    /// all that the cluster's version floor governs.
    fn encode_at(&self, level: Level) -> Result<Bytes, BeyondFloor> {
        let shape = match level {
            Level::One => const { v1::format(Self::NAME) },
            Level::Two => Some(&Shape::Any),
        };
        let writer = Writer::of_version(level.version());
        let written = shape.ok_or(Self::NAME).and_then(|shape| writer.write(self, shape));
        written.map(Bytes::from).map_err(|part| BeyondFloor { part, floor: level })
    }

    /// Encodes the value at the oldest level that can express it. Use it for a reader that the
    /// version floor does not cover, such as a driver that an earlier release started, and for
    /// bytes that are signed.
    fn encode(&self) -> Bytes {
        self.encode_oldest().1
    }

    /// Does what [`Format::encode`] does, and also returns the level that a reader needs.
    fn encode_oldest(&self) -> (Level, Bytes) {
        let mut levels = Level::ALL.into_iter();
        let oldest = levels.find_map(|level| Some((level, self.encode_at(level).ok()?)));
        oldest.expect("the current level can express every value")
    }

    fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        Self::decode_at(bytes, Level::CURRENT)
    }

    /// Decodes as a node of this level would, refusing a later version.
    fn decode_at(bytes: &[u8], level: Level) -> Result<Self, FormatError> {
        let format = Self::NAME;
        let (reader, shape) = match split_version(format, bytes, level)? {
            (1, body) => (Reader::plain(body), const { v1::format(Self::NAME) }),
            (_, body) => (Reader::counted(body), Some(&Shape::Any)),
        };
        reader.read(format, shape.ok_or(FormatError::Garbled { format })?)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error(
        "the {format} has format version {found}, and this berth knows none after version {known}"
    )]
    UnknownVersion { format: &'static str, found: u8, known: u8 },
    #[error(
        "the {format} has a field or a variant of {within} that this berth does not know: a later \
         release wrote it, or it is damaged"
    )]
    UnknownPart { format: &'static str, within: &'static str },
    #[error("the {format} is garbled")]
    Garbled { format: &'static str },
}

/// A value uses something that came after the level of the floor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "`{part}` is too new for the cluster's version floor, which is level {}: upgrade every node, \
     and then run `berth node floor --raise`",
    floor.number()
)]
pub struct BeyondFloor {
    /// The name of the field or the variant that is too new.
    pub part: &'static str,
    pub floor: Level,
}

impl Level {
    /// Every level that this release knows, oldest first.
    pub const ALL: [Self; 2] = [Self::One, Self::Two];
    /// The level of this release.
    pub const CURRENT: Self = Self::Two;

    /// Returns the newest known level that is not above `number`, or else the first level.
    pub fn at_most(number: u32) -> Self {
        Self::ALL.into_iter().rfind(|level| level.number() <= number).unwrap_or_default()
    }

    /// Whether the value may be stored and sent while this is the floor.
    pub fn admit(self, value: &impl Format) -> Result<(), BeyondFloor> {
        if self == Self::CURRENT { Ok(()) } else { value.encode_at(self).map(drop) }
    }

    pub const fn number(self) -> u32 {
        self as u32
    }

    /// Returns the version byte of this level. Version 2 can take new fields, so later levels keep
    /// it.
    pub fn version(self) -> u8 {
        if self == Self::One { 1 } else { 2 }
    }
}

/// Splits the version byte from the rest, and fails unless a node of this level knows that version.
fn split_version<'a>(
    format: &'static str,
    bytes: &'a [u8],
    level: Level,
) -> Result<(u8, &'a [u8]), FormatError> {
    let known = level.version();
    match bytes.split_first() {
        None | Some((0, _)) => Err(FormatError::Garbled { format }),
        Some((&found, _)) if found > known => {
            Err(FormatError::UnknownVersion { format, found, known })
        }
        Some((&version, body)) => Ok((version, body)),
    }
}
