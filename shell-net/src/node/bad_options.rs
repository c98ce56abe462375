//! The error after which a node is not worth starting again.

/// The node cannot start as it was asked to until an operator changes something, whatever the
/// cluster does.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadOptions(pub(super) String);
