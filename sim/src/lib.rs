//! Berth's core under simulated faults.
//!
//! A [`Scenario`] comes from a file or is [`generate`]d from a seed. [`run`] plays it on madsim
//! with the real node and keeper, while checkers judge what happens in the simulated world. The
//! same scenario and seed always give the same [`Trace`].

#[cfg(not(madsim))]
compile_error!(
    "berth-sim needs `--cfg madsim`, or it would run in real time. `.cargo/config.toml` sets it: \
     build inside the repository with RUSTFLAGS unset, or add `--cfg madsim` to RUSTFLAGS."
);

pub mod scenario;

mod check;
mod excuse;
mod fleet;
mod generate;
mod hunt;
mod pack;
mod playback;
mod recount;
mod report;
mod rule;
mod run;
mod scale;
mod shrink;
mod sweep;
mod timeline;
mod trace;
mod usage;
mod world;

pub use fleet::{Endurance, Fleet};
pub use generate::{Sabotage, generate};
pub use hunt::{Hunt, hunt};
pub use pack::{Lists, Packing, Trial, pack};
pub use playback::{Playback, playback};
pub use recount::{Recount, recount};
pub use rule::{Rule, Violation};
pub use run::{Run, run};
pub use scale::{Scaling, scale, scale_with_tenth};
pub use scenario::Scenario;
pub use shrink::shrink;
pub use sweep::{Sweep, sweep};
pub use trace::Trace;
