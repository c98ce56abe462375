//! The limits that the rules enforce and that a refusal quotes.

/// The most that one volume's request may take, encoded.
pub(crate) const MAX_VOLUME_BYTES: usize = 16 * 1024;
/// A volume's source names a directory, and this is the longest name that one can have.
pub(crate) const MAX_SOURCE_BYTES: usize = 255;
/// Only tokens that have not expired count.
pub(crate) const MAX_API_TOKENS: usize = 10_000;
pub(crate) const MAX_RECORDS: usize = 1000;
/// Every token that has not expired counts, used or not.
pub(crate) const MAX_JOIN_TOKENS: usize = 20_000;
pub(crate) const MAX_QUEUED_GROUPS: usize = 1000;
pub(crate) const MAX_IP_LEASES: usize = 1000;
/// This is Linux's limit on the name of a network interface.
pub(crate) const MAX_INTERFACE_BYTES: usize = 15;
pub(crate) const MAX_SECRETS: usize = 10_000;
/// The limit on the names under which images have been pushed.
pub(crate) const MAX_IMAGES: usize = 10_000;
/// Each mirror has a port of its own.
pub(crate) const MAX_MIRRORS: u16 = 1000;
/// The limit on the volumes that are moved, saved or restored at once.
pub(crate) const MAX_TRANSFERS: usize = 64;
/// A smaller mirror would have no room for a file system with a journal.
pub const MIN_MIRROR_SIZE: super::ByteCount = super::ByteCount(16 << 20);
