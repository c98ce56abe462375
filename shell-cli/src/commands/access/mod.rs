//! The commands for secrets, tokens and the audit trail.

pub(super) mod api_token;
pub(super) mod audit;
pub(super) mod secret;
pub(super) mod token;
