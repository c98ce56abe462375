//! A command at a real pseudo-terminal, and the person who sits at it.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::process::{Child, Command};

use rustix::pty::{self, OpenptFlags};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::waiting::{wait_for, wait_until};

/// The command is killed when this is dropped.
pub struct Terminal {
    master: File,
    device: OwnedFd,
    child: Child,
    screen: Vec<u8>,
}

impl Terminal {
    /// The words to put before a command, so that the terminal is its controlling one.
    pub const WRAPPER: [&str; 2] = ["setsid", "--ctty"];

    pub fn run(command: &mut Command, rows: u16, columns: u16) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags).unwrap();
        pty::unlockpt(&master).unwrap();
        let device = pty::ioctl_tiocgptpeer(&master, flags).unwrap();
        rustix::io::ioctl_fionbio(&master, true).unwrap();
        resize(&device, rows, columns);
        let stream = || device.try_clone().unwrap();
        let child = command.stdin(stream()).stdout(stream()).stderr(stream()).spawn().unwrap();
        Self { master: master.into(), device, child, screen: Vec::new() }
    }

    pub fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        resize(&self.device, rows, columns);
    }

    pub fn is_raw(&self) -> bool {
        !tcgetattr(&self.device).unwrap().local_modes.contains(LocalModes::ICANON)
    }

    #[track_caller]
    pub fn wait_to_show(&mut self, text: &str) {
        let look = || {
            // It ends with an error when there is no more for now.
            self.master.read_to_end(&mut self.screen).ok();
            String::from_utf8_lossy(&self.screen).into_owned()
        };
        wait_until(&format!("{text:?} on the screen"), look, |screen| screen.contains(text));
    }

    /// `None` if a signal ended it.
    #[track_caller]
    pub fn wait(&mut self) -> Option<i32> {
        wait_for("it to end", || self.child.try_wait().unwrap(), |status| *status).code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

fn resize(device: &OwnedFd, ws_row: u16, ws_col: u16) {
    tcsetwinsize(device, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}
