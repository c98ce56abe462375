//! A *recording* has all that one node's core was given, and a digest of each effect that it had. The
//! core is pure, so [`play`] can run it again and must get the same effects.
//!
//! Only the build that made a recording can play it, so its format has no versions.

mod blocks;
mod play;
mod tape;
#[cfg(test)]
mod tests;

pub use blocks::{HEAD, Unplayable, block, whole_length};
pub use play::{Fault, Played, Sight, play};
pub use tape::Tape;
