//! The limits that the rules enforce and that a refusal quotes.

/// One volume's request, encoded.
pub(crate) const MAX_VOLUME_BYTES: usize = 16 * 1024;
/// The longest name that a directory can have.
pub(crate) const MAX_SOURCE_BYTES: usize = 255;
/// That have not expired.
pub(crate) const MAX_API_TOKENS: usize = 10_000;
pub(crate) const MAX_RECORDS: usize = 1000;
/// Tokens that have not expired, used or not.
pub(crate) const MAX_JOIN_TOKENS: usize = 20_000;
pub(crate) const MAX_QUEUED_GROUPS: usize = 1000;
pub(crate) const MAX_IP_LEASES: usize = 1000;
/// Linux's limit.
pub(crate) const MAX_INTERFACE_BYTES: usize = 15;
pub(crate) const MAX_SECRETS: usize = 10_000;
