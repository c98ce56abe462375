//! A small file system in memory, which a test can fill. It needs root.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::process::output_of;
use crate::waiting::wait_until;

const SIZE: &str = "size=256m";

/// Its sandbox unmounts it.
#[derive(Clone)]
pub struct Disk(PathBuf);

impl Disk {
    pub(crate) fn mount(path: PathBuf) -> Self {
        fs::create_dir(&path).unwrap();
        output_of(Command::new("mount").args(["-t", "tmpfs", "-o", SIZE, "tmpfs"]).arg(&path));
        Self(path)
    }

    /// It shrinks to what it holds, which is refused if that has grown meanwhile.
    pub fn fill(&self) {
        let shrink = || {
            let usage = rustix::fs::statvfs(&self.0).unwrap();
            // A size of 0 would mean no limit.
            let blocks = (usage.f_blocks - usage.f_bfree).max(1);
            self.remount(&format!("nr_blocks={blocks}")).output().unwrap()
        };
        wait_until("the disk to be full", shrink, |output| output.status.success());
    }

    pub fn make_room(&self) {
        output_of(&mut self.remount(SIZE));
    }

    pub(crate) fn unmount(&self) {
        Command::new("umount").arg("--lazy").arg(&self.0).status().ok();
    }

    fn remount(&self, size: &str) -> Command {
        let mut command = Command::new("mount");
        command.args(["-o", &format!("remount,{size}")]).arg(&self.0);
        command
    }
}
