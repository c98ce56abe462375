//! The limit on open files. A proxy needs more than the usual 1,024, and some workloads break with more.

use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Returns the limit that this process was started with.
pub fn original_limit() -> Rlimit {
    static ORIGINAL: OnceLock<Rlimit> = OnceLock::new();
    *ORIGINAL.get_or_init(|| getrlimit(Resource::Nofile))
}

/// Raises the limit as far as it goes, and returns the new one.
pub fn raise_limit() -> u64 {
    let maximum = original_limit().maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}
