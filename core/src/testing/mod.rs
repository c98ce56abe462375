//! What only tests, benchmarks and the simulator use.

mod bench;
#[cfg(test)]
pub(crate) mod cluster;
mod digests;
mod garble;
mod pretend;
mod specimens;

pub use bench::Bench;
pub use digests::Digests;
pub use garble::{garble, is_garbled};
pub use pretend::Pretend;
