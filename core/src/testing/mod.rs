//! What only tests, benchmarks and the simulator use.

mod bench;
#[cfg(test)]
pub(crate) mod cluster;
mod pretend;
mod specimens;

pub use bench::Bench;
pub use pretend::Pretend;
