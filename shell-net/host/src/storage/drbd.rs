//! The kernel's DRBD 8.4 and its tools.
//!
//! The kernel has one helper for the machine, `drbdadm`, which finds a device's handlers in the file that
//! it was registered with. Each of Berth's has a file of its own, so others' work as before.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use berth_base::identity::{hex, random};
use berth_core::model::{ByteCount, VolumeId};
use berth_core::wire::{MirrorDisk, MirrorLink, MirrorSetup, MirrorSight};

use crate::os::directories::make_directories;
use crate::os::process::has_program;
use crate::os::program::run;

/// Like the kernel's own state, this does not outlast a boot.
const RUN: &str = "/run/berth-drbd";
const FIRST_MINOR: u32 = 600_000;
/// This is above the ports that the kernel hands out.
const FIRST_PORT: u16 = 61_000;
const TOOLS: [&str; 6] = ["drbdadm", "drbdsetup", "drbdmeta", "losetup", "mke2fs", "resize2fs"];
/// A resync takes what the link can give, but keeps only 0.1 s of that on its way, since leases share the
/// link. It slows to 4MiB a second while programs write.
const DISK_OPTIONS: &str = "--fencing=resource-and-stonith --c-plan-ahead=10 --c-fill-target=0 --c-delay-target=1 \
    --c-min-rate=4M --c-max-rate=1G --resync-rate=2M";
/// A copy that is silent for 4 s at most is given up.
const LINK_OPTIONS: &str = "--protocol=C --ping-int=2 --ping-timeout=20 --timeout=30 --connect-int=2 --max-buffers=8000 --cram-hmac-alg=sha256";

/// One volume's resource. A tool that an earlier run of the node started may still be at work on it, so
/// each inherits its lock.
pub(super) struct Drbd {
    name: String,
    lock: File,
}

pub fn check_drbd() -> anyhow::Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "this user is not root");
    for tool in TOOLS {
        ensure!(has_program(|name| name == tool), "{tool} is not on the PATH");
    }
    let version = fs::read_to_string("/sys/module/drbd/version")
        .or_else(|_| run(Command::new("modinfo").args(["-F", "version", "drbd"])));
    ensure!(version.is_ok_and(|it| it.starts_with("8.4")), "the kernel has no DRBD 8.4");
    Ok(())
}

pub(super) fn minor(setup: &MirrorSetup) -> u32 {
    FIRST_MINOR + u32::from(setup.number)
}

impl Drbd {
    pub fn lock(id: VolumeId) -> anyhow::Result<Self> {
        let name = name_of(id);
        make_directories(RUN.as_ref(), 0o700)?;
        let lock =
            File::options().create(true).append(true).mode(0o600).open(file_of(&name, "lock"))?;
        lock.lock()?;
        // A promotion has the lock, so a permit that is here now is of one that was killed.
        fs::remove_file(file_of(&name, "permit")).ok();
        Ok(Self { name, lock })
    }

    /// The device with which the volume was last attached since the boot.
    pub fn minor_of(id: VolumeId) -> Option<u32> {
        fs::read_to_string(file_of(&name_of(id), "minor")).ok()?.parse().ok()
    }

    /// A small file about the resource.
    pub fn note(&self, what: &str) -> PathBuf {
        file_of(&self.name, what)
    }

    /// Writes new metadata, for a copy that is blank unless it `is_first`.
    pub fn format(&self, minor: u32, meta: &Path, is_first: bool) -> anyhow::Result<()> {
        self.meta(minor, meta, &["create-md"])?;
        // The current generation and three earlier ones, and then that it is consistent and up to date.
        let generation = format!("{:016X}:0:0:0:1:1", u64::from_le_bytes(random()) & !1);
        if is_first { self.meta(minor, meta, &["set-gi", &generation]) } else { Ok(()) }
    }

    /// The handler that DRBD calls before it writes without the other copy says that this copy may, only
    /// while the permit is there. The file's addresses only tell `drbdadm` which end this is.
    pub fn attach(&self, minor: u32, disk: &Path, meta: &Path) -> anyhow::Result<()> {
        self.tool("modprobe", ["drbd"])?;
        let (name, permit, config) = (&self.name, self.note("permit"), self.note("res"));
        fs::write(self.note("minor"), minor.to_string())?;
        let (disk, meta) = (Loop::of(self, disk)?, Loop::of(self, meta)?);
        let end =
            format!("{{ device minor {minor}; disk {}; meta-disk {}; }}", disk.device, meta.device);
        let text = format!(
            "global {{ usage-count no; disable-ip-verification; }}
resource {name} {{
  handlers {{ fence-peer \"test -e {} && exit 7; exit 1\"; }}
  floating 127.0.0.1:{FIRST_PORT} {end}
  floating 127.0.0.2:{FIRST_PORT} {end}
}}
",
            permit.display()
        );
        fs::write(&config, text)?;
        for action in ["new-resource", "new-minor"] {
            self.tool("drbdadm", ["-c", &config.to_string_lossy(), action, name])?;
        }
        self.meta(minor, meta.device.as_ref(), &["apply-al"])?;
        self.setup(&format!(
            "attach {minor} {} {} flexible {DISK_OPTIONS}",
            disk.device, meta.device
        ))
    }

    pub fn connect(&self, setup: &MirrorSetup, discards: bool) -> anyhow::Result<()> {
        let ends = ends(setup).context("the other copy has no node")?;
        fs::write(self.note("link"), &ends)?;
        let discard = if discards { "--discard-my-data" } else { "" };
        self.setup(&format!(
            "connect {} {ends} {LINK_OPTIONS} --shared-secret={} {discard}",
            self.name,
            hex(&setup.secret)
        ))
    }

    pub fn disconnect(&self, minor: u32) -> anyhow::Result<()> {
        match sight(minor)?.link {
            MirrorLink::Off => Ok(()),
            _ => self
                .setup(&format!("disconnect {} --force", fs::read_to_string(self.note("link"))?)),
        }
    }

    pub fn has_other_ends(&self, setup: &MirrorSetup) -> bool {
        fs::read_to_string(self.note("link")).ok() != ends(setup)
    }

    pub fn promote(&self, minor: u32, alone: bool, forced: bool) -> anyhow::Result<()> {
        let permit = self.note("permit");
        if alone {
            self.disconnect(minor)?;
        }
        // The permit must not outlast the promotion, even if this process does not see its end.
        let script = format!(
            "{}drbdsetup primary {minor} $1; done=$?; rm -f $0; exit $done",
            if alone { ": > $0; " } else { "" }
        );
        self.tool(
            "sh",
            ["-c", &script, &permit.to_string_lossy(), if forced { "--force" } else { "" }],
        )
        .map(drop)
    }

    /// Frees the device, and with it the loop devices beneath.
    pub fn take_down(&self) -> anyhow::Result<()> {
        self.setup(&format!("down {}", self.name))
    }

    pub fn forget(self) {
        ["minor", "res", "link", "grown", "permit", "lock"]
            .iter()
            .for_each(|it| _ = fs::remove_file(self.note(it)));
    }

    pub fn setup(&self, words: &str) -> anyhow::Result<()> {
        self.tool("drbdsetup", words.split_whitespace()).map(drop)
    }

    /// Has the loop device of this file take the file's present size.
    pub fn measure_again(&self, file: &Path) -> anyhow::Result<()> {
        let devices = self.tool(
            "losetup",
            ["--noheadings", "--output=NAME", "--associated", &file.to_string_lossy()],
        )?;
        devices
            .lines()
            .try_for_each(|device| self.tool("losetup", ["--set-capacity", device]).map(drop))
    }

    fn meta(&self, minor: u32, meta: &Path, words: &[&str]) -> anyhow::Result<()> {
        let first =
            ["--force", &minor.to_string(), "v08", &meta.to_string_lossy(), "flex-external"];
        self.tool("drbdmeta", first.iter().chain(words).copied()).map(drop)
    }

    fn tool<'a>(
        &self,
        program: &str,
        words: impl IntoIterator<Item = &'a str>,
    ) -> anyhow::Result<String> {
        run(Command::new(program).args(words).stdin(Stdio::from(self.lock.try_clone()?)))
    }
}

/// A loop device. Once this is dropped, it goes as soon as nothing has it open.
struct Loop<'a> {
    drbd: &'a Drbd,
    device: String,
}

impl<'a> Loop<'a> {
    fn of(drbd: &'a Drbd, file: &Path) -> anyhow::Result<Self> {
        Ok(Self {
            drbd,
            device: drbd
                .tool("losetup", ["--find", "--show", "--nooverlap", &file.to_string_lossy()])?,
        })
    }
}

impl Drop for Loop<'_> {
    fn drop(&mut self) {
        self.drbd.tool("losetup", ["--detach", &self.device]).ok();
    }
}

/// What the kernel says of the device. One that it does not have is `Down`.
pub(super) fn sight(minor: u32) -> anyhow::Result<MirrorSight> {
    match fs::read_to_string("/proc/drbd") {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(MirrorSight::default()),
        text => Ok(parse(&text?, minor).unwrap_or_default()),
    }
}

fn parse(text: &str, minor: u32) -> Option<MirrorSight> {
    let mut lines =
        text.lines().skip_while(|line| !line.trim_start().starts_with(&format!("{minor}: ")));
    let (states, counters) = (lines.next()?, lines.next()?);
    let field =
        |key| states.split(' ').chain(counters.split(' ')).find_map(|it| it.strip_prefix(key));
    let (link, roles, disks) = (
        field("cs:").filter(|&it| it != "Unconfigured")?,
        field("ro:")?.split_once('/')?,
        field("ds:")?.split_once('/')?,
    );
    Some(MirrorSight {
        disk: match disks.0 {
            "UpToDate" | "Consistent" => MirrorDisk::Good,
            "Outdated" => MirrorDisk::Outdated,
            "Inconsistent" | "Negotiating" | "Attaching" => MirrorDisk::Partial,
            _ => MirrorDisk::Failed,
        },
        link: match link {
            "StandAlone" => MirrorLink::Off,
            "Connected" if disks == ("UpToDate", "UpToDate") => MirrorLink::InStep,
            _ if disks.1 == "DUnknown" || roles.1 == "Unknown" => MirrorLink::Seeking,
            _ => MirrorLink::Syncing,
        },
        is_writable: roles.0 == "Primary",
        other_is_writable: roles.1 == "Primary",
        is_held: states.rsplit(' ').next()?.starts_with('s'),
        left: ByteCount(field("oos:")?.parse::<u64>().ok()? << 10),
        ..MirrorSight::default()
    })
}

fn ends(setup: &MirrorSetup) -> Option<String> {
    let port = FIRST_PORT + setup.number;
    Some(format!("ipv4:{}:{port} ipv4:{}:{port}", setup.own, setup.other?))
}

fn name_of(id: VolumeId) -> String {
    format!("berth-{id}")
}

fn file_of(name: &str, what: &str) -> PathBuf {
    format!("{RUN}/{name}.{what}").into()
}

#[test]
fn each_device_is_read_from_its_own_two_lines() {
    let text = "version: 8.4.11 (api:1/proto:86-101)

 7: cs:Unconfigured
17: cs:WFConnection ro:Primary/Unknown ds:UpToDate/DUnknown C s---d-
    ns:4 nr:0 dw:4 dr:0 al:1 bm:0 lo:0 pe:0 ua:0 ap:1 ep:1 wo:f oos:8
18: cs:Connected ro:Secondary/Primary ds:UpToDate/UpToDate C r-----
    ns:0 nr:0 dw:0 dr:0 al:0 bm:0 lo:0 pe:0 ua:0 ap:0 ep:1 wo:f oos:0
";
    let good = MirrorSight { disk: MirrorDisk::Good, ..MirrorSight::default() };
    let held = MirrorSight {
        link: MirrorLink::Seeking,
        is_writable: true,
        is_held: true,
        left: ByteCount(8192),
        ..good
    };
    let second = MirrorSight { link: MirrorLink::InStep, other_is_writable: true, ..good };
    assert_eq!(
        [7, 8, 17, 18].map(|minor| parse(text, minor)),
        [None, None, Some(held), Some(second)]
    );
}
