//! A volume's part in a move, a backup or a restore.

use serde::{Deserialize, Serialize};

use crate::model::{ByteCount, ClusterTime, Version, VolumeId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transfer {
    /// The entry that began it. Volumes that move together have the same.
    pub id: Version,
    pub part: TransferPart,
    pub stage: TransferStage,
    /// The entry that called for the present attempt at this stage. A report names it.
    pub attempt: Version,
    /// The target has done the copying that this stage calls for.
    pub is_copied: bool,
    /// How far the furthest attempt has come, and of how much.
    pub progress: (ByteCount, ByteCount),
    /// How many attempts have failed since one came further, and why the last did.
    pub failures: (u32, String),
    /// When it is given up, if it waits for a client or for instances to stop.
    pub until: Option<ClusterTime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TransferPart {
    /// The other volume takes this one's name and place once it has all its data.
    MovesTo(VolumeId),
    FilledFrom(VolumeId),
    /// A client reads it as an archive.
    Saved,
    /// A client fills it from an archive.
    Loaded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum TransferStage {
    /// Its instances run meanwhile.
    Copying,
    Stopping,
    /// Nothing has it attached, and nothing may.
    Still,
}

impl TransferPart {
    pub(crate) fn is_of_a_move(self) -> bool {
        matches!(self, Self::MovesTo(_) | Self::FilledFrom(_))
    }
}
