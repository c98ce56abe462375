//! Digests, sizes and checksums. Nodes of two levels compare them, so each is the same in every
//! release for a value that every release can express.

use std::hash::Hasher;

use bytes::Bytes;
use serde::{Serialize, Serializer};

use super::shape::{Shape, take};
use super::write::Writer;
use super::{Format, FormatError, Level, split_version};

/// The name of the newtype by which [`prose`] marks a field.
pub(super) const PROSE: &str = "$prose";
/// The most bytes that postcard takes for a 64-bit number.
const MAX_CHECKSUM_BYTES: usize = 10;

/// Returns the bytes that stand for a value in a hash. They are those of version 1 if that can
/// express the value.
pub fn canonical(value: &impl Serialize) -> Vec<u8> {
    let write = |writer: Writer| writer.write(value, &Shape::Any);
    let written = write(Writer::plain()).or_else(|_| write(Writer::of_version(2)));
    written.expect("version 2 can express every value")
}

/// Returns FNV-1a of the canonical bytes. It is the same on every platform, and is no defence
/// against forgery.
pub fn digest(value: &impl Serialize) -> u64 {
    fnv(&canonical(value))
}

/// Whether the canonical bytes are this many at most.
pub(crate) fn fits_within(value: &impl Serialize, bytes: usize) -> bool {
    // Plain postcard is measured much faster, and is shorter by only one byte for each struct, so a
    // value that is far below the limit needs no more.
    let plain = postcard::serialize_with_flavor(value, postcard::ser_flavors::Size::default());
    plain.is_ok_and(|plain| plain <= bytes / 8) || canonical(value).len() <= bytes
}

/// A digest that leaves out every field that is [`prose`].
pub(crate) fn digest_of_meaning(value: &impl Serialize) -> u64 {
    let written = Writer::of_version(2).without_prose().write(value, &Shape::Any);
    fnv(&written.expect("version 2 can express every value"))
}

/// Marks a field, through serde's `serialize_with`, as words for people, which a release may
/// change. The field is stored as it is, but [`digest_of_meaning`] leaves it out.
pub(crate) fn prose<S: Serializer>(words: &impl Serialize, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_newtype_struct(PROSE, words)
}

/// Ends an encoded value with a checksum of all that follows its version byte.
pub fn with_checksum(encoded: Bytes) -> Bytes {
    let checksum = fnv(&encoded[1..]);
    let whole = postcard::to_extend(&checksum, Vec::from(encoded));
    whole.expect("a Vec takes a number").into()
}

/// Decodes what [`with_checksum`] gave, as a node of this level would. The checksum is checked
/// first, so damage is never taken for the work of a later release.
pub fn checked<T: Format>(bytes: &[u8], level: Level) -> Result<T, FormatError> {
    let (_, rest) = split_version(T::NAME, bytes, level)?;
    // The checksum's length varies, so each place where it could start is tried.
    let first = rest.len().saturating_sub(MAX_CHECKSUM_BYTES);
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(&rest[..first]);
    for end in first..rest.len() {
        let mut checksum = &rest[end..];
        if take(&mut checksum) == Some(hasher.finish()) && checksum.is_empty() {
            return T::decode_at(&bytes[..=end], level);
        }
        hasher.write_u8(rest[end]);
    }
    Err(FormatError::Garbled { format: T::NAME })
}

fn fnv(bytes: &[u8]) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(bytes);
    hasher.finish()
}
