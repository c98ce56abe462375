//! Which namespaces this machine lets a tree have, and how its init sets them up.

use std::ffi::CStr;
use std::io;
use std::sync::LazyLock;

use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::process::{Signal, WaitOptions, getegid, geteuid, waitpid};

use super::sys;

/// A node tells its keeper the isolation that it found in this variable. A keeper that looked for
/// itself could fail by chance, and fence weakly what the cluster believes to be fenced.
pub(crate) const VARIABLE: &CStr = c"BERTH_KEEPER_ISOLATION";

/// Whether trees get a PID namespace here, so that the kernel ends them whole.
pub fn has_namespaces() -> bool {
    Isolation::best() != Isolation::Session
}

#[derive(
    serde::Serialize,
    serde::Deserialize,
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    strum::EnumString,
    strum::IntoStaticStr,
)]
pub(crate) enum Isolation {
    Namespaces,
    /// As `Namespaces`, but inside a user namespace in which the user keeps its own id.
    UserNamespaces,
    /// There is no namespace, so the init finds and kills its descendants itself.
    Session,
}

/// The id maps of a user namespace. They are made before the clone, after which the user has no id
/// and the child may not allocate.
pub(crate) struct IdMaps {
    user: String,
    group: String,
}

impl IdMaps {
    pub fn new() -> Self {
        let to_itself = |id: u32| format!("{id} {id} 1");
        Self { user: to_itself(geteuid().as_raw()), group: to_itself(getegid().as_raw()) }
    }
}

impl Isolation {
    pub fn best() -> Self {
        static BEST: LazyLock<Isolation> = LazyLock::new(|| {
            let choices = [Isolation::Namespaces, Isolation::UserNamespaces];
            choices.into_iter().find(|choice| choice.works()).unwrap_or(Isolation::Session)
        });
        *BEST
    }

    pub fn given() -> Option<Self> {
        std::env::var(&*VARIABLE.to_string_lossy()).ok()?.parse().ok()
    }

    pub fn clone_flags(self) -> libc::c_int {
        match self {
            Self::Namespaces => libc::CLONE_NEWPID | libc::CLONE_NEWNS,
            Self::UserNamespaces => libc::CLONE_NEWPID | libc::CLONE_NEWNS | libc::CLONE_NEWUSER,
            Self::Session => 0,
        }
    }

    /// Returns the signal that makes an init's whole tree die.
    pub fn fatal_signal(self) -> Signal {
        if self == Self::Session { Signal::HUP } else { Signal::KILL }
    }

    /// Sets up a process that was just cloned with these flags. It makes system calls only.
    pub fn enter(self, maps: &IdMaps) -> io::Result<()> {
        if self == Self::Session {
            return Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?);
        }
        if self == Self::UserNamespaces {
            write(c"/proc/self/setgroups", "deny")?;
            write(c"/proc/self/uid_map", &maps.user)?;
            write(c"/proc/self/gid_map", &maps.group)?;
        }
        // The host's later mounts still arrive, and the new /proc does not reach the host.
        mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        Ok(mount(c"proc", c"/proc", c"proc", flags, None)?)
    }

    /// Finds out by trying, since a security module or a container can refuse any one step.
    fn works(self) -> bool {
        let maps = IdMaps::new();
        let Ok(child) = sys::clone(self.clone_flags(), || self.enter(&maps).is_ok()) else {
            return false;
        };
        let ended = rustix::io::retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()));
        matches!(ended, Ok(Some((_, status))) if status.exit_status() == Some(0))
    }
}

fn write(path: &CStr, text: &str) -> io::Result<()> {
    let file = rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::write(file, text.as_bytes())?;
    Ok(())
}
