//! The keeper's claim to be the only one of its node on this machine. The lock in the node's directory
//! goes with that directory when it is copied or moved. An abstract socket is in no directory, and
//! ends only with its process.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use berth_base::identity::{OwnKeys, hex, sha256};
use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;

pub(super) struct Claim {
    listeners: Vec<UnixListener>,
    of_key: Option<[u8; 32]>,
    dir: PathBuf,
    /// The directory that the keeper began in. While it is open, no other can get its inode.
    place: File,
}

/// What the coming of another keeper means for this one.
pub(super) enum Rival {
    /// The directory is this keeper's own, and the node may have failed to find the keeper in it.
    SameDirectory,
    /// The directory has been moved or replaced, or is another node's now. Instances may be writing to
    /// files that are gone, and no node will come for them.
    DirectoryGone,
}

impl Claim {
    /// Claims the directory's path, and the node's key if that can be read. A moved directory keeps
    /// the one, and an emptied directory the other.
    pub fn stake(dir: &Path) -> anyhow::Result<Self> {
        let place = File::open(dir).with_context(|| format!("cannot find {}", dir.display()))?;
        let of_key = name_by_key(dir);
        let of_path = sha256(dir.canonicalize()?.as_os_str().as_encoded_bytes());
        let names = of_key.into_iter().chain([of_path]);
        let listeners = names.filter_map(|name| listen(dir, &name).transpose());
        Ok(Self {
            listeners: listeners.collect::<Result<_, _>>()?,
            of_key,
            dir: dir.to_owned(),
            place,
        })
    }

    pub fn listeners(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.listeners.iter().map(AsFd::as_fd)
    }

    /// Call this when a listener can be read.
    pub fn meet_rival(&self) -> Option<Rival> {
        let (rival, _) = self.listeners.iter().find_map(|it| it.accept().ok())?;
        socket_peercred(rival).ok().filter(|it| it.uid == geteuid())?;
        if name_by_key(&self.dir).zip(self.of_key).is_some_and(|(now, then)| now != then) {
            return Some(Rival::DirectoryGone);
        }
        let own = self.place.metadata().ok()?;
        match fs::metadata(&self.dir) {
            Ok(it) if (it.dev(), it.ino()) == (own.dev(), own.ino()) => Some(Rival::SameDirectory),
            Err(error) if error.kind() != ErrorKind::NotFound => None,
            _ => Some(Rival::DirectoryGone),
        }
    }
}

/// Returns `None` if another user has the name, and so cannot be a keeper of this node.
fn listen(dir: &Path, identity: &[u8]) -> anyhow::Result<Option<UnixListener>> {
    let name = SocketAddr::from_abstract_name(format!("berth-keeper-{}", hex(identity)))?;
    let listener = match UnixListener::bind_addr(&name) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            let holder = socket_peercred(UnixStream::connect_addr(&name)?)?;
            let (dir, pid) = (dir.display(), holder.pid);
            ensure!(
                holder.uid != geteuid(),
                "{dir} already has a keeper, which is process {pid}. If that runs in another copy of \
                 this directory, stop one of the two"
            );
            return Ok(None);
        }
        bound => bound?,
    };
    listener.set_nonblocking(true)?;
    Ok(Some(listener))
}

fn name_by_key(dir: &Path) -> Option<[u8; 32]> {
    OwnKeys::of(dir).ok().map(|keys| sha256(&[b"keeper", &keys.sealing.0[..]].concat()))
}
