//! The steps of one copy of a mirrored volume. Its directory has a file of the volume's size with an ext4
//! file system, a file of DRBD's metadata, and while it is open the place where that is mounted.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use berth_core::model::VolumeId;
use berth_core::state::{MIRROR_DATA, MIRROR_MOUNT, VolumeDirectory};
use berth_core::wire::{MirrorDisk, MirrorLink, MirrorSetup, MirrorSight, MirrorStep};
use rustix::fs::{FallocateFlags, IFlags, fallocate, ioctl_getflags, ioctl_setflags, makedev};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

use super::disk::check_room;
use super::drbd::{self, Drbd};
use crate::os::directories::make_directories;
use crate::os::process::kill_users;
use crate::os::program::run;
use crate::prepare::volumes;

const DISK: &str = "disk";
const META: &str = "meta";
const DRBD_MAJOR: u32 = 147;
const BLOCK: u64 = 4096;
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long the programs whose writes have failed are given to end.
const RELEASE_TIME: Duration = Duration::from_secs(5);

pub(super) struct MirrorCopy<'a> {
    node_dir: &'a Path,
    id: VolumeId,
    directory: &'a VolumeDirectory,
    home: PathBuf,
    setup: MirrorSetup,
    minor: u32,
}

/// Ends all that the kernel has of a copy that is to be erased.
pub(super) fn take_down(id: VolumeId, directory: &VolumeDirectory) -> anyhow::Result<()> {
    let home = PathBuf::from(directory.path());
    let Some(minor) = Drbd::minor_of(id).filter(|_| home.join(META).exists()) else {
        return Ok(());
    };
    let drbd = Drbd::lock(id)?;
    drop_copy(&drbd, minor, &home)?;
    drbd.forget();
    Ok(())
}

impl<'a> MirrorCopy<'a> {
    pub fn new(
        node_dir: &'a Path,
        id: VolumeId,
        directory: &'a VolumeDirectory,
        setup: MirrorSetup,
    ) -> Self {
        Self {
            node_dir,
            id,
            directory,
            home: directory.path().into(),
            setup,
            minor: drbd::minor(&setup),
        }
    }

    pub fn take(&self, step: MirrorStep) -> anyhow::Result<()> {
        let (drbd, minor, at) = (Drbd::lock(self.id)?, self.minor, self.home.join(MIRROR_MOUNT));
        match step {
            MirrorStep::Look => {
                self.refill();
                drbd::sight(minor).map(drop)
            }
            MirrorStep::Make { is_first } => self.make(&drbd, is_first),
            MirrorStep::Attach => {
                volumes::identify_pool(self.node_dir, self.directory, true)?;
                drbd.attach(minor, &self.home.join(DISK), &self.home.join(META))
            }
            MirrorStep::Connect { discards } => drbd.connect(&self.setup, discards),
            MirrorStep::Disconnect => drbd.disconnect(minor),
            MirrorStep::Open { alone, forced } => {
                if !drbd::sight(minor)?.is_writable {
                    drbd.promote(minor, alone, forced)?;
                }
                make_directories(&at, 0o755)?;
                let open = move || {
                    mount(format!("/dev/drbd{minor}"), &at, "ext4", MountFlags::empty(), None)
                };
                unless_held(minor, move || open().context("cannot mount it"))
            }
            MirrorStep::Resume => drbd.setup(&format!("resume-io {minor}")),
            MirrorStep::Close => {
                unless_held(minor, move || leave(&at, minor, UnmountFlags::empty()))?;
                drbd.setup(&format!("secondary {minor}"))
            }
            MirrorStep::Drop => drop_copy(&drbd, minor, &self.home),
            MirrorStep::Grow { leads } => self.grow(&drbd, leads),
        }
    }

    /// What cannot be seen is taken for down, which no write is let go on.
    pub fn look(&self) -> MirrorSight {
        let (Ok(drbd), Ok(mut sight)) = (Drbd::lock(self.id), drbd::sight(self.minor)) else {
            return MirrorSight::default();
        };
        let lengths =
            self.files().map(|(path, length)| path.metadata().ok().map(|it| it.len() >= length));
        if sight.disk == MirrorDisk::Down && lengths.contains(&None) {
            sight.disk = MirrorDisk::Missing;
        }
        if sight.link != MirrorLink::Off && drbd.has_other_ends(&self.setup) {
            sight.link = MirrorLink::Astray;
        }
        sight.is_mounted = is_mounted(&self.home.join(MIRROR_MOUNT), self.minor);
        sight.has_room = !lengths.contains(&Some(false));
        let has_grown_files =
            || fs::read_to_string(drbd.note("grown")).is_ok_and(|it| it == self.size().to_string());
        sight.is_grown = self.has_grown_device() && (!sight.is_mounted || has_grown_files());
        sight
    }

    /// The metadata comes last, so a copy that has both files is whole.
    fn make(&self, drbd: &Drbd, is_first: bool) -> anyhow::Result<()> {
        volumes::identify_pool(self.node_dir, self.directory, self.home.try_exists()?)?;
        make_directories(&self.home, 0o755)?;
        let [(disk, size), (meta, meta_size)] = self.files();
        let draft = meta.with_extension("new");
        [&meta, &draft, &disk].iter().for_each(|old| _ = fs::remove_file(old));
        allocate(&disk, size).and_then(|()| allocate(&draft, meta_size))?;
        if is_first {
            let content = tempfile::tempdir()?;
            make_directories(&content.path().join(MIRROR_DATA), 0o755)?;
            let options = "-q -F -t ext4 -T default -b 4096 -m 0 -E nodiscard,lazy_itable_init=0,lazy_journal_init=0 -d";
            run(Command::new("mke2fs").args(options.split(' ')).arg(content.path()).arg(&disk))?;
            allocate(&disk, size)?;
        }
        write_through(&disk)
            .context("the file system of its pool cannot make a file synchronous")?;
        drbd.format(self.minor, &draft, is_first)?;
        File::open(&draft)?.sync_all()?;
        fs::rename(draft, meta)?;
        [&self.home, Path::new(&self.directory.pool)]
            .iter()
            .try_for_each(|it| Ok(File::open(it)?.sync_all()?))
    }

    /// The device grows only once both copies have the room, which each has filled with zeros.
    fn grow(&self, drbd: &Drbd, leads: bool) -> anyhow::Result<()> {
        let minor = self.minor;
        for (file, length) in self.files() {
            allocate(&file, length).and_then(|()| drbd.measure_again(&file))?;
        }
        let sight = drbd::sight(minor)?;
        if !self.has_grown_device()
            && sight.link == MirrorLink::InStep
            && (leads || sight.other_is_writable)
        {
            drbd.setup(&format!("resize {minor} --assume-clean"))?;
        }
        if leads && self.has_grown_device() && is_mounted(&self.home.join(MIRROR_MOUNT), minor) {
            unless_held(minor, move || {
                run(Command::new("resize2fs").arg(format!("/dev/drbd{minor}")).stdin(Stdio::null()))
                    .map(drop)
            })?;
            fs::write(drbd.note("grown"), self.size().to_string())?;
        }
        Ok(())
    }

    /// A trim of the file system makes holes in its file, whose room others could then take.
    fn refill(&self) {
        let path = self.home.join(DISK);
        if let Some(length) =
            path.metadata().ok().filter(|it| it.blocks() * 512 < it.len()).map(|it| it.len())
        {
            File::options()
                .write(true)
                .open(path)
                .map(|file| fallocate(file, FallocateFlags::empty(), 0, length))
                .ok();
        }
    }

    fn has_grown_device(&self) -> bool {
        let sectors = fs::read_to_string(format!("/sys/block/drbd{}/size", self.minor));
        sectors
            .ok()
            .and_then(|it| it.trim().parse::<u64>().ok())
            .is_some_and(|it| it * 512 >= self.size())
    }

    fn size(&self) -> u64 {
        self.setup.size.0 / BLOCK * BLOCK
    }

    /// The metadata has a bit for each block, and a log of less than a mebibyte.
    fn files(&self) -> [(PathBuf, u64); 2] {
        let meta = (self.size() / BLOCK / 8 + (1 << 20)).next_multiple_of(BLOCK);
        [(self.home.join(DISK), self.size()), (self.home.join(META), meta)]
    }
}

/// DRBD calls a write good once it is let go, if this copy has it. So whatever could hear that is killed
/// first. With no link and no disk, all later ones fail.
fn drop_copy(drbd: &Drbd, minor: u32, home: &Path) -> anyhow::Result<()> {
    let sight = drbd::sight(minor)?;
    if sight.is_writable {
        if sight.disk != MirrorDisk::Failed && !sight.is_held {
            drbd.setup(&format!("suspend-io {minor}"))?;
        }
        kill_users(makedev(DRBD_MAJOR, minor))?;
        drbd.disconnect(minor)?;
        drbd.setup(&format!("detach {minor} --force")).ok();
        ensure!(drbd::sight(minor)?.disk == MirrorDisk::Failed, "its disk cannot be detached");
        drbd.setup(&format!("resume-io {minor}"))?;
    }
    leave(&home.join(MIRROR_MOUNT), minor, UnmountFlags::DETACH)?;
    let began = Instant::now();
    loop {
        match drbd.take_down() {
            Err(_) if drbd::sight(minor)?.disk == MirrorDisk::Down => return Ok(()),
            Err(_) if began.elapsed() < RELEASE_TIME => thread::sleep(POLL_INTERVAL),
            result => return result,
        }
    }
}

/// Unmounts the file system. Removing its place takes it out of instances' own namespaces too.
fn leave(at: &Path, minor: u32, flags: UnmountFlags) -> anyhow::Result<()> {
    if is_mounted(at, minor) {
        unmount(at, flags).context("cannot unmount it")?;
    }
    // An engine makes the missing source of a mount.
    fs::remove_dir(at.join(MIRROR_DATA)).ok();
    fs::remove_dir(at).ok();
    Ok(())
}

fn is_mounted(at: &Path, minor: u32) -> bool {
    at.metadata().is_ok_and(|it| it.dev() == makedev(DRBD_MAJOR, minor))
}

/// Work that writes to the device waits while writes are held, and only a later step can end that. So it
/// is then left to go on by itself.
fn unless_held(
    minor: u32,
    work: impl FnOnce() -> anyhow::Result<()> + Send + 'static,
) -> anyhow::Result<()> {
    let (done, result) = mpsc::channel();
    thread::spawn(move || done.send(work()));
    loop {
        match result.recv_timeout(POLL_INTERVAL) {
            Err(RecvTimeoutError::Timeout) if drbd::sight(minor)?.is_held => {
                bail!("its writes are held")
            }
            Err(RecvTimeoutError::Timeout) => {}
            result => return result?,
        }
    }
}

/// DRBD does not wait for the other copy's flush, and flushes no resync. So each write must be durable as
/// it is made, or a power cut could take what DRBD counts as there.
fn write_through(path: &Path) -> anyhow::Result<()> {
    let file = File::open(path)?;
    ioctl_setflags(&file, ioctl_getflags(&file)? | IFlags::SYNC)?;
    Ok(file.sync_all()?)
}

fn allocate(path: &Path, length: u64) -> anyhow::Result<()> {
    let file = File::options().create(true).truncate(false).write(true).mode(0o600).open(path)?;
    check_room(&file, length.saturating_sub(file.metadata()?.len()))?;
    fallocate(&file, FallocateFlags::empty(), 0, length)
        .with_context(|| format!("cannot allocate {}", path.display()))?;
    Ok(file.sync_all()?)
}
