//! A node's directory. One process holds it at a time, every file is replaced whole, and it is a
//! member's only once `member.toml` is there, which is written last.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use berth_api::client::write_private;
use berth_base::identity::keys::{NODE_KEY_FILE, load, spell};
use berth_base::identity::{Lineage, OwnKeys, hex, sha256};
use berth_core::model::{Directory, Name, NodeId, NodeName, Plain, Release, Roles, Trust, Version};
use berth_core::state::Mode;
use rustix::fs::{FsWord, statfs};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::bad_options::BadOptions;

pub const ADMIN_FILE: &str = "admin.toml";
pub const ROOT_KEY_FILE: &str = "root.key";
pub(super) const STORE_FILE: &str = "store.redb";
const CA_FILE: &str = "ca.pem";
const LOCK_FILE: &str = "node.lock";
const MACHINE_FILE: &str = "machine";
const MACHINE_ID: &str = "/etc/machine-id";
const TMPFS_MAGIC: FsWord = 0x0102_1994;
const MEMBER_FILE: &str = "member.toml";
/// This file has the keys of a node that is not yet a member. It also marks the files beside it as
/// half-made.
const PENDING_KEY_FILE: &str = "pending.key";
const PID_FILE: &str = "node.pid";
/// This file has the pid of the last node that became ready.
const READY_FILE: &str = "node.ready";
const SERVERS_FILE: &str = "servers.toml";

/// The lock is waited for this long, since a node that was killed a moment ago may not have let go
/// yet.
const LOCK_PATIENCE: Duration = Duration::from_millis(500);

pub(super) struct DataDir {
    pub path: PathBuf,
    _lock: File,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct MemberFile {
    pub id: NodeId,
    pub name: NodeName,
    pub roles: Roles,
    pub addresses: Addresses,
    pub mode: Mode,
    /// The node's certificate is PEM, and so is that of the CA under which it joined.
    pub certificate: String,
    pub ca: String,
    /// The digest of the cluster's first root key, which its state has too.
    pub cluster: String,
    /// The id of the last join token that the node used.
    pub token: Option<Name>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Addresses {
    pub listen: SocketAddr,
    pub advertise: SocketAddr,
}

#[derive(Serialize, Deserialize)]
struct ServersFile {
    version: Version,
    servers: Vec<(NodeId, SocketAddr)>,
    last_node: NodeId,
    floor: u32,
    certificate_seconds: u64,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    witnesses: BTreeSet<NodeId>,
    trust: Option<Trust>,
}

impl MemberFile {
    /// The text of the [`Lineage`] that the node believes.
    pub fn lineage<'a>(&'a self, directory: &'a Directory) -> &'a str {
        directory.trust.as_ref().map_or(&self.ca, |trust| &trust.lineage)
    }
}

/// Says what to do about a file without which the node is not who it was.
pub(super) fn with_remedy(error: anyhow::Error) -> anyhow::Error {
    anyhow!(
        "{error:#}. Put the file back, or keep only `pools` in its directory: then remove the node \
         and join again under its name, or if it was the only server, restore a backup"
    )
}

pub fn is_member(dir: &Path) -> bool {
    dir.join(MEMBER_FILE).exists()
}

/// Fails if a directory that is no member's has a member's files or one of `outputs`, unless an
/// unfinished enrolment left them.
pub(super) fn check_unused(dir: &Path, outputs: &[&str]) -> anyhow::Result<()> {
    for file in [STORE_FILE, CA_FILE, SERVERS_FILE, NODE_KEY_FILE].iter().chain(outputs) {
        ensure!(
            !has(dir, file)? || has(dir, PENDING_KEY_FILE)?,
            "{} has a {file} but no {MEMBER_FILE}: put that back, or use a directory that has nothing but `pools`",
            dir.display()
        );
    }
    Ok(())
}

fn has(dir: &Path, file: &str) -> anyhow::Result<bool> {
    let path = dir.join(file);
    path.try_exists().with_context(|| format!("cannot look for {}", path.display()))
}

pub(super) fn cluster_of(root_key: [u8; 32]) -> String {
    BASE64_STANDARD.encode(sha256(&root_key))
}

/// Returns the pid of the node that is running in `dir`, if one is.
pub fn running_pid(dir: &Path) -> Option<u32> {
    let lock = File::open(dir.join(LOCK_FILE)).ok()?;
    matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)).then_some(())?;
    fs::read_to_string(dir.join(PID_FILE)).ok()?.trim().parse().ok()
}

/// Whether a node runs in `dir`, and has had a lease since it started.
pub fn has_been_ready(dir: &Path) -> bool {
    let ready = fs::read_to_string(dir.join(READY_FILE)).ok();
    running_pid(dir).is_some_and(|pid| ready == Some(pid.to_string()))
}

impl DataDir {
    /// Locks the directory, and makes it if need be.
    pub fn lock(path: &Path) -> anyhow::Result<Self> {
        let name = path.display();
        let open = || {
            // An instance's user must reach its files. Whatever is private here has its own mode.
            berth_host::os::directories::make_directories(path, 0o711)?;
            let lock =
                File::options().create(true).append(true).mode(0o600).open(path.join(LOCK_FILE))?;
            io::Result::Ok((path.canonicalize()?, lock))
        };
        let (path, lock) = open().with_context(|| format!("cannot use the directory {name}"))?;
        let began = Instant::now();
        loop {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_PATIENCE => {
                    std::thread::sleep(Duration::from_millis(5))
                }
                Err(TryLockError::WouldBlock) => {
                    let pid = running_pid(&path).map(|pid| format!(", as process {pid}"));
                    bail!("another node is already running in {name}{}", pid.unwrap_or_default());
                }
                Err(TryLockError::Error(error)) => bail!("cannot lock {name}: {error}"),
            }
        }
        let dir = Self { path, _lock: lock };
        // The pid file is only for people, so a full disk is no reason to let the lease run out.
        dir.remove(PID_FILE).and(dir.remove(READY_FILE))?;
        dir.write(PID_FILE, &format!("{}\n", std::process::id())).ok();
        Ok(dir)
    }

    /// It refuses a directory of a later level before it reads or changes anything else there.
    pub fn membership(&self) -> anyhow::Result<Option<MemberFile>> {
        #[derive(Deserialize)]
        struct Floor {
            floor: u32,
        }

        if !self.has(MEMBER_FILE)? {
            return Ok(None);
        }
        // If the file is lost or damaged, a rejoin can still write it anew.
        if let Ok(Floor { floor }) = load(&self.path.join(SERVERS_FILE)) {
            let readable = Release::of_this_binary().check_reads(floor);
            readable
                .with_context(|| format!("cannot use the directory {}", self.path.display()))?;
        }
        let membership = self.load_and_mend(MEMBER_FILE).map_err(with_remedy)?;
        self.remove(PENDING_KEY_FILE)?;
        Ok(Some(membership))
    }

    /// Refuses a member's directory that has come from another machine. The original may still run
    /// there, and the two would take the lease from each other while both had the instances.
    pub fn bind_to_machine(&self, is_member: bool) -> anyhow::Result<()> {
        let id = fs::read_to_string(MACHINE_ID).unwrap_or_default();
        // A system whose `/etc` is read-only makes a new id at each boot, and keeps it in memory.
        let is_of_one_boot = statfs(MACHINE_ID).is_ok_and(|it| it.f_type == TMPFS_MAGIC);
        if id.trim().is_empty() || is_of_one_boot {
            return Ok(());
        }
        // The id itself is not to be shown to others.
        let own = hex(&sha256(format!("berth {}", id.trim()).as_bytes()));
        let path = self.path.join(MACHINE_FILE);
        if is_member && self.has(MACHINE_FILE)? {
            let found =
                fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            let refusal = format!(
                "{} is damaged, or its directory has come from a machine with another {MACHINE_ID}. Once \
                 you are sure that no other copy of the directory runs, or ever will, remove that file",
                path.display()
            );
            ensure!(found == own.as_bytes(), BadOptions(refusal));
            return Ok(());
        }
        // A full disk is no reason to let the lease run out.
        self.write(MACHINE_FILE, &own).or_else(|cause| if is_member { Ok(()) } else { Err(cause) })
    }

    /// Returns the keys to found or join with: those of an earlier try, if there was one. `outputs`
    /// are the files that the caller will write, which must not be anyone else's.
    pub fn begin_enrolment(&self, outputs: &[&str]) -> anyhow::Result<OwnKeys> {
        if self.has(PENDING_KEY_FILE)? {
            self.remove(STORE_FILE)?;
            return load(&self.path.join(PENDING_KEY_FILE));
        }
        check_unused(&self.path, outputs)?;
        let keys = OwnKeys::generate()?;
        self.save(PENDING_KEY_FILE, &keys)?;
        Ok(keys)
    }

    pub fn finish_enrolment(
        &self,
        member: &MemberFile,
        keys: &OwnKeys,
        servers: &Directory,
    ) -> anyhow::Result<()> {
        self.save(NODE_KEY_FILE, keys)?;
        self.write(CA_FILE, &member.ca)?;
        self.save_directory(servers)?;
        self.save_membership(member)?;
        self.remove(PENDING_KEY_FILE)
    }

    /// Moves all that makes this a member's directory into one within it, and returns that. The
    /// store goes first, so what a crash leaves can never start as the old server.
    pub fn set_aside(&self, id: NodeId) -> anyhow::Result<PathBuf> {
        let aside = self.path.join(format!("node-{id}"));
        berth_host::os::directories::make_directories(&aside, 0o700)?;
        let files = [STORE_FILE, CA_FILE, SERVERS_FILE, ADMIN_FILE, MEMBER_FILE, NODE_KEY_FILE];
        for file in files {
            if self.has(file)? {
                let moved = fs::rename(self.path.join(file), aside.join(file));
                moved.with_context(|| format!("cannot move {file} to {}", aside.display()))?;
            }
        }
        Ok(aside)
    }

    /// Writes the present authority's certificate, unless the file has it.
    pub fn mend_ca(&self, member: &MemberFile, directory: &Directory) -> anyhow::Result<()> {
        let ca = Lineage::parse(member.lineage(directory))?.ca();
        match fs::read(self.path.join(CA_FILE)) {
            Ok(found) if found == ca.as_bytes() => Ok(()),
            _ => self.write(CA_FILE, &ca),
        }
    }

    pub fn mark_ready(&self) -> io::Result<()> {
        fs::write(self.path.join(READY_FILE), std::process::id().to_string())
    }

    pub fn save_membership(&self, membership: &MemberFile) -> anyhow::Result<()> {
        self.save(MEMBER_FILE, membership)
    }

    pub fn directory(&self) -> anyhow::Result<Directory> {
        let ServersFile {
            version,
            servers,
            last_node,
            floor,
            certificate_seconds,
            witnesses,
            trust,
        } = self.load_and_mend(SERVERS_FILE)?;
        let servers = servers.into_iter().collect();
        let certificate_lifetime = Duration::from_secs(certificate_seconds);
        Ok(Directory { version, servers, last_node, floor, certificate_lifetime, witnesses, trust })
    }

    pub fn save_directory(&self, directory: &Directory) -> anyhow::Result<()> {
        let Directory {
            version,
            servers,
            last_node,
            floor,
            certificate_lifetime,
            witnesses,
            trust,
        } = directory.clone();
        let (servers, certificate_seconds) =
            (servers.into_iter().collect(), certificate_lifetime.as_secs());
        self.save(
            SERVERS_FILE,
            &ServersFile {
                version,
                servers,
                last_node,
                floor,
                certificate_seconds,
                witnesses,
                trust,
            },
        )
    }

    pub fn keys(&self) -> anyhow::Result<OwnKeys> {
        self.load_and_mend(NODE_KEY_FILE).map_err(with_remedy)
    }

    /// Loads a file, and writes it anew unless it is spelled as it would be saved. One that has no
    /// checksum, from level 1 or by damage to that line, would show no later damage.
    fn load_and_mend<T: Serialize + DeserializeOwned>(&self, file: &str) -> anyhow::Result<T> {
        let path = self.path.join(file);
        let value = load(&path)?;
        let text = spell(&value)?;
        if !fs::read(&path).is_ok_and(|found| *Plain::new(found) == text.as_bytes()) {
            // A full disk is no reason to let the lease run out.
            self.write(file, &text).ok();
        }
        Ok(value)
    }

    pub fn has(&self, file: &str) -> anyhow::Result<bool> {
        has(&self.path, file)
    }

    /// Replaces a file durably, and for its owner alone.
    pub fn write(&self, file: &str, text: &str) -> anyhow::Result<()> {
        let path = self.path.join(file);
        write_private(&path, text.as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn save(&self, file: &str, value: &impl Serialize) -> anyhow::Result<()> {
        self.write(file, &spell(value)?)
    }

    fn remove(&self, file: &str) -> anyhow::Result<()> {
        let path = self.path.join(file);
        if self.has(file)? {
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
        Ok(())
    }
}

impl Drop for DataDir {
    fn drop(&mut self) {
        let _ = self.remove(PID_FILE);
    }
}
