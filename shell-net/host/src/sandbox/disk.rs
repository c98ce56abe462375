//! A sandbox's working directory: an ext4 file system of a fixed size, in a sparse file. Its mount is
//! in no namespace but the sandbox's, and its loop device goes with that, so only the file is left.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use berth_core::keeper::{Confinement, Launch};
use berth_core::model::ByteCount;
use berth_core::model::spec::Sandbox;
use rustix::fs::{AtFlags, Gid, SeekFrom, Uid};
use rustix::io::Errno;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsconfig_set_flag,
    fsconfig_set_string, fsmount, fsopen,
};
use tempfile::NamedTempFile;

use crate::mounts::files::Files;
use crate::mounts::plan::resolve;
use crate::os::directories::make_directories;
use crate::os::sys;

pub(super) const MKFS: &str = "mke2fs";
pub(super) const LOOP_CONTROL: &str = "/dev/loop-control";
const IMAGE: &str = "disk";
/// An empty file system of the usual size, since a copy costs far less than a run of `mke2fs`.
const BLANK: &str = "blank";
/// With these, a new file system has next to nothing written.
const SPARSE: [&str; 2] = [
    "-O^resize_inode,sparse_super2",
    "-Elazy_itable_init=1,lazy_journal_init=1,num_backup_sb=0,nodiscard",
];

pub(crate) struct Disk {
    pub device: String,
    pub mount: OwnedFd,
}

impl Disk {
    /// Makes the file system unless an earlier run has left it, and mounts it nowhere yet.
    pub fn open(launch: &Launch, of: &Confinement, node_dir: &Path) -> anyhow::Result<Self> {
        let open = || {
            let kept = launch.binds.iter().find(|bind| bind.path == Sandbox::KEPT);
            let directory = match kept {
                Some(kept) => resolve(&kept.root, kept.subpath.as_deref())?.path()?,
                None => {
                    let files = Files::of(node_dir, launch.tree.epoch);
                    files.make_root().map(|()| files.root().to_owned())?
                }
            };
            let path = directory.join(IMAGE);
            if !path.try_exists()? {
                let draft = NamedTempFile::new_in(&directory)?;
                match of.disk {
                    Sandbox::DISK => copy_sparse(&blank(node_dir)?, draft.as_file())?,
                    size => format(&draft, size)?,
                }
                kept.map(|_| draft.as_file().sync_all()).transpose()?;
                draft.persist(&path)?;
                kept.map(|_| File::open(&directory)?.sync_all()).transpose()?;
            }
            Self::mount(&path, kept.is_some(), Sandbox::user(&launch.workload))
        };
        open().context("cannot make its working directory")
    }

    fn mount(path: &Path, is_kept: bool, user: u32) -> anyhow::Result<Self> {
        let image = File::options().read(true).write(true).open(path)?;
        // The loop device holds the lock, so this waits until the last run's has let go of the file.
        image.lock()?;
        let control = File::open(LOOP_CONTROL)?;
        let (device, _attached) = loop {
            let device = format!("/dev/loop{}", sys::free_loop_device(&control)?);
            let opened = File::options().read(true).write(true).open(&device);
            match opened
                .and_then(|opened| sys::attach_loop_device(&opened, &image).map(|()| opened))
            {
                // Another has taken it meanwhile.
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {}
                attached => break (device, attached?),
            }
        };
        let ext4 = fsopen("ext4", FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_set_string(&ext4, "source", &device)?;
        // What need not outlast a power cut never makes the machine's own disk sync.
        for flag in ["noinit_itable", if is_kept { "barrier" } else { "nobarrier" }] {
            fsconfig_set_flag(&ext4, flag)?;
        }
        fsconfig_create(&ext4)?;
        let plain = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
        let mount = fsmount(&ext4, FsMountFlags::FSMOUNT_CLOEXEC, plain)?;
        let (user, group) = (Uid::from_raw(user), Gid::from_raw(user));
        rustix::fs::chownat(&mount, "", Some(user), Some(group), AtFlags::EMPTY_PATH)?;
        // Many programs want an empty directory. It is gone already, unless this is the first run.
        rustix::fs::unlinkat(&mount, "lost+found", AtFlags::REMOVEDIR).ok();
        Ok(Self { device, mount })
    }
}

fn blank(node_dir: &Path) -> anyhow::Result<File> {
    let directory: PathBuf = node_dir.join(super::SHARED);
    let path = directory.join(BLANK);
    if !fs::exists(&path)? {
        make_directories(&directory, 0o700)?;
        let draft = NamedTempFile::new_in(&directory)?;
        format(&draft, Sandbox::DISK)?;
        draft.persist(&path)?;
    }
    Ok(File::open(path)?)
}

/// `mke2fs` syncs what it has written.
fn format(image: &NamedTempFile, size: ByteCount) -> anyhow::Result<()> {
    image.as_file().set_len(size.0)?;
    let mut command = Command::new(MKFS);
    command.args(["-qF", "-text4", "-b4096", "-m0", "-Jsize=4"]).args(SPARSE).arg(image.path());
    crate::os::program::run(&mut command).map(drop)
}

fn copy_sparse(mut from: &File, mut to: &File) -> io::Result<()> {
    let mut end = 0;
    loop {
        let start = match rustix::fs::seek(from, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => return to.set_len(from.metadata()?.len()),
            start => start?,
        };
        end = rustix::fs::seek(from, SeekFrom::Hole(start))?;
        from.seek(io::SeekFrom::Start(start)).and(to.seek(io::SeekFrom::Start(start)))?;
        io::copy(&mut from.take(end - start), &mut to)?;
    }
}
