//! A saved snapshot. All of it is sealed to the operator's recovery key, so the file alone gives
//! nothing away.
//!
//! ```text
//! "berth-snapshot\n" | level | SHA-256 of the recovery key | sealed box | SHA-256 of all before
//! ```

use std::fs::File;
use std::io::Read;
use std::path::Path;

use berth_base::identity::{Boxes, RootKey, sha256};
use berth_core::format::Level;
use berth_core::model::{Cipher, Plain, Sealed};
use berth_core::rules::snapshot;
use berth_core::state::State;
use bytes::Bytes;

const MAGIC: &[u8] = b"berth-snapshot\n";

/// A saved snapshot whose checksum has been verified.
pub struct Backup {
    key_digest: [u8; 32],
    sealed: Sealed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidBackup {
    #[error("it is not a snapshot: `berth snapshot save` writes one")]
    NotASnapshot,
    #[error("the snapshot is of level {0}, and this berth has level {own}: use a later release", own = Level::CURRENT.number())]
    LaterLevel(u8),
    #[error("the snapshot is damaged or cut short")]
    Damaged,
    #[error("the snapshot and the root key are of different clusters")]
    WrongKey,
}

pub(crate) fn save(state: &State) -> Vec<u8> {
    let key = state.keyring().recovery_key;
    let Sealed(sealed) = Boxes.seal(key, &snapshot::encode(state));
    let mut file = [MAGIC, &[state.level() as u8], &sha256(&key.0), &sealed].concat();
    file.extend(sha256(&file));
    file
}

impl Backup {
    /// Whether the file at `path` is a saved snapshot, to judge by its first bytes.
    pub fn is_at(path: &Path) -> bool {
        let mut first = [0; MAGIC.len()];
        path.is_file()
            && File::open(path).and_then(|mut file| file.read_exact(&mut first)).is_ok()
            && first == MAGIC
    }

    pub fn read(file: &Bytes) -> Result<Self, InvalidBackup> {
        use crate::backup::InvalidBackup::{Damaged, LaterLevel, NotASnapshot};
        let (&level, rest) =
            file.strip_prefix(MAGIC).ok_or(NotASnapshot)?.split_first().ok_or(Damaged)?;
        if level > Level::CURRENT as u8 {
            return Err(LaterLevel(level));
        }
        let (&key_digest, rest) = rest.split_first_chunk().ok_or(Damaged)?;
        let (sealed, digest) = rest.split_last_chunk::<32>().ok_or(Damaged)?;
        let whole = sha256(&file[..file.len() - digest.len()]) == *digest;
        whole.then(|| Self { key_digest, sealed: Sealed(file.slice_ref(sealed)) }).ok_or(Damaged)
    }

    /// A snapshot of the state.
    pub(crate) fn open(&self, root: &RootKey) -> Result<Plain, InvalidBackup> {
        if self.key_digest != sha256(&root.recovery_key().0) {
            return Err(InvalidBackup::WrongKey);
        }
        Boxes.open(&root.recovery, &self.sealed).ok_or(InvalidBackup::Damaged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cut_and_every_changed_byte_is_refused() {
        let mut file = [MAGIC, &[1], &[7; 80]].concat();
        file.extend(sha256(&file));
        let read = |bytes: &[u8]| Backup::read(&Bytes::copy_from_slice(bytes)).err();
        assert_eq!(read(&file), None);
        for at in 0..file.len() {
            let mut changed = file.clone();
            changed[at] ^= 2;
            let expected = match at.cmp(&MAGIC.len()) {
                std::cmp::Ordering::Less => InvalidBackup::NotASnapshot,
                std::cmp::Ordering::Equal => InvalidBackup::LaterLevel(3),
                std::cmp::Ordering::Greater => InvalidBackup::Damaged,
            };
            assert_eq!(read(&changed), Some(expected));
            assert!(read(&file[..at]).is_some());
        }
    }
}
