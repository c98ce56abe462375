//! The files of a process sandbox. Its root is in memory and read-only, and has nothing of the machine
//! but what is listed here.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::Context;
use berth_core::keeper::Launch;
use berth_core::model::spec::Sandbox;
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use rustix::mount::{
    MountFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount, mount_remount, move_mount,
    open_tree, unmount,
};

use super::USER;
use super::disk::Disk;
use crate::mounts::files::{FILES_INSIDE, Files};
use crate::mounts::plan::plan;
use crate::os::directories::make_directories;

/// `/usr/local` may be a mount of its own, and a copy of a mount has none that lie within it.
const PROGRAMS: [&str; 6] = ["/usr", "/usr/local", "/bin", "/sbin", "/lib", "/lib64"];
/// The parts of `/etc` that belong to the programs, and say nothing of this machine.
const SETTINGS: [&str; 15] = [
    "alternatives",
    "ca-certificates/extracted",
    "crypto-policies",
    "fonts",
    "ld.so.cache",
    "localtime",
    "mime.types",
    "os-release",
    "pki/ca-trust/extracted",
    "pki/tls/cert.pem",
    "protocols",
    "services",
    "ssl/certs",
    "ssl/openssl.cnf",
    "terminfo",
];
/// So do those whose names begin with this, and end with a version.
const JAVA: &str = "java";
/// Each with its major and minor number.
const DEVICES: [(&str, u32, u32); 6] = [
    ("null", 1, 3),
    ("zero", 1, 5),
    ("full", 1, 7),
    ("random", 1, 8),
    ("urandom", 1, 9),
    ("tty", 5, 0),
];
const LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "fd/0"),
    ("stdout", "fd/1"),
    ("stderr", "fd/2"),
    ("ptmx", "pts/ptmx"),
];
const PLAIN: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

enum Lent {
    Link(PathBuf),
    Mount(OwnedFd),
}

/// Leaves the machine's files. The caller must be alone in its mount namespace.
pub(super) fn enter(
    launch: &Launch,
    sandbox: &Sandbox,
    node_dir: &Path,
    disk: &Disk,
) -> anyhow::Result<()> {
    let (lent, node_dir) = (borrow(launch, node_dir)?, node_dir.canonicalize()?);
    mount("berth", &node_dir, "tmpfs", MountFlags::NOSUID, c"mode=755")?;
    std::env::set_current_dir(&node_dir)?;
    rustix::process::pivot_root(".", ".")?;
    unmount(".", UnmountFlags::DETACH)?;
    std::env::set_current_dir("/")?;

    furnish(launch, sandbox)?;
    attach(&disk.mount, Sandbox::WORK.as_ref())?;
    let in_memory = std::ffi::CString::new(super::in_memory(launch))?;
    for (path, kind, flags, options) in [
        ("/proc", "proc", PLAIN | MountFlags::NOEXEC, c"hidepid=2"),
        ("/dev/pts", "devpts", MountFlags::NOSUID, c"newinstance,ptmxmode=666,max=16"),
        ("/dev/shm", "tmpfs", PLAIN, &in_memory),
        ("/tmp", "tmpfs", PLAIN, &in_memory),
    ] {
        make_directories(path.as_ref(), 0o755)?;
        mount("berth", path, kind, flags, options)?;
    }
    for (path, one) in lent {
        let lend = || -> io::Result<()> {
            make_directories(path.parent().expect("it is not the root"), 0o755)?;
            match &one {
                Lent::Link(target) => symlink(target, &path),
                Lent::Mount(copy) => attach(copy, &path).and_then(|()| seal(&path, PLAIN)),
            }
        };
        lend().with_context(|| format!("cannot mount {}", path.display()))?;
    }
    if PROGRAMS.iter().any(|it| node_dir.starts_with(it)) && node_dir.exists() {
        mount("berth", &node_dir, "tmpfs", PLAIN | MountFlags::RDONLY, c"mode=755")?;
    }
    Ok(seal("/".as_ref(), MountFlags::NOSUID)?)
}

/// Takes a copy of each mount that the sandbox gets, and of the instance's own files.
fn borrow(launch: &Launch, node_dir: &Path) -> anyhow::Result<Vec<(PathBuf, Lent)>> {
    let copy = |path: &Path| -> io::Result<Lent> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        Ok(Lent::Mount(open_tree(CWD, path, flags)?))
    };
    let mut lent = Vec::new();
    let settings = SETTINGS.iter().map(|name| Path::new("/etc").join(name));
    let java = fs::read_dir("/etc")?.flatten();
    let java = java.filter(|it| it.file_name().to_string_lossy().starts_with(JAVA));
    let java = java.map(|it| it.path());
    for path in PROGRAMS.iter().map(PathBuf::from).chain(settings).chain(java) {
        let one = match fs::read_link(&path) {
            Ok(_) if path.starts_with("/usr") => continue,
            Ok(target) => Ok(Lent::Link(target)),
            Err(_) => copy(&path),
        };
        match one {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            one => lent.push((path, one?)),
        }
    }
    let own = launch.has_files.then(|| Files::of(node_dir, launch.tree.epoch));
    for file in plan(&[], own.as_ref().map(|files| (files, Path::new(FILES_INSIDE))))? {
        lent.push((file.target, copy(&file.source.handle())?));
    }
    Ok(lent)
}

fn furnish(launch: &Launch, sandbox: &Sandbox) -> io::Result<()> {
    ["/dev", "/etc"].iter().try_for_each(|path| make_directories(path.as_ref(), 0o755))?;
    for (name, major, minor) in DEVICES {
        let path = Path::new("/dev").join(name);
        mknodat(CWD, &path, FileType::CharacterDevice, Mode::empty(), makedev(major, minor))?;
        fs::set_permissions(path, Permissions::from_mode(0o666))?;
    }
    LINKS.iter().try_for_each(|(name, target)| symlink(target, Path::new("/dev").join(name)))?;
    let (id, name) = (Sandbox::user(&launch.workload), &launch.workload.name);
    let names = String::from_iter(sandbox.names().map(|(name, ip)| format!("{ip} {name}\n")));
    let home = Sandbox::WORK;
    for (path, text) in [
        ("/etc/passwd", format!("root:x:0:0::/:/bin/sh\n{USER}:x:{id}:{id}::{home}:/bin/sh\n")),
        ("/etc/group", format!("root:x:0:\n{USER}:x:{id}:\n")),
        ("/etc/hosts", format!("127.0.0.1 localhost {name}\n::1 localhost\n{names}")),
        ("/etc/nsswitch.conf", "hosts: files\n".to_owned()),
    ] {
        fs::write(path, text)?;
        fs::set_permissions(path, Permissions::from_mode(0o644))?;
    }
    Ok(())
}

fn attach(detached: &OwnedFd, at: &Path) -> io::Result<()> {
    match FileType::from_raw_mode(rustix::fs::fstat(detached)?.st_mode) {
        _ if at.symlink_metadata().is_ok() => {}
        FileType::Directory => make_directories(at, 0o755)?,
        _ => drop(File::create_new(at)?),
    }
    Ok(move_mount(detached, "", CWD, at, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

fn seal(path: &Path, flags: MountFlags) -> io::Result<()> {
    Ok(mount_remount(path, flags | MountFlags::BIND | MountFlags::RDONLY, "")?)
}
