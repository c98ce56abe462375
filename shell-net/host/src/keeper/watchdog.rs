//! A hardware watchdog, by Linux's API for them: opening the device arms it, each write puts off the
//! reset, and a `V` before the close disarms it. A keeper that dies or hangs does neither.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::Context;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(super) struct Watchdog(#[serde(with = "crate::os::sys::carried")] File);

impl Watchdog {
    pub fn arm(path: &Path) -> anyhow::Result<Self> {
        let device = File::options().append(true).custom_flags(libc::O_NONBLOCK).open(path);
        device.map(Self).with_context(|| format!("cannot open the watchdog {}", path.display()))
    }

    pub fn feed(&mut self) {
        self.0.write_all(b".").ok();
    }

    pub fn disarm(mut self) {
        self.0.write_all(b"V").ok();
    }
}
