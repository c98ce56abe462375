//! The HTTPS API.

mod error;

pub use error::{ApiError, ErrorBody, Problem};
