//! The HTTP headers that are the API's own.

pub const IDEMPOTENCY_KEY: &str = "idempotency-key";
