//! Why a change to a volume or a pool is refused, or a workload's use of one.

use serde::{Deserialize, Serialize};

use super::RefusalKind;
use super::objection::NO_DRBD;
use crate::model::pool::MAX_PATH_BYTES;
use crate::model::{
    ByteCount, FullName, InvalidAmount, InvalidLabel, MAX_MIRRORS, MAX_SHARED_POOLS,
    MAX_SOURCE_BYTES, MAX_TRANSFERS, MAX_VOLUME_BYTES, MIN_MIRROR_SIZE, Name, NodeName,
};

#[derive(
    Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum VolumeRefusal {
    #[error("there is no volume {0}: `berth volume list` lists them")]
    VolumeNotFound(FullName),
    #[error(
        "{workload} names the volume {volume}, which does not exist: make it with `berth volume create`"
    )]
    UnknownVolume { workload: FullName, volume: FullName },
    #[error(
        "the volume {0} already exists with other settings: ask for the same, or choose another name"
    )]
    VolumeDiffers(FullName),
    #[error(
        "the volume {volume} is attached to {count} instance(s): delete their workload, and wait until they have stopped"
    )]
    VolumeAttached { volume: FullName, count: usize },
    #[error("the volume {volume} is named by the workload {workload}: change or delete that first")]
    VolumeInUse { volume: FullName, workload: Name },
    #[error(
        "{workload} may move and is not fenced, so it cannot write to the single-writer volume {volume}: set on_disconnect = \"stop\", or pin it to one node"
    )]
    WriterNotFenced { workload: FullName, volume: FullName },
    #[error(
        "{workload} may have several instances, and {volume} takes one writer: make it read-only, or drop `replicas`"
    )]
    SeveralWriters { workload: FullName, volume: FullName },
    #[error(
        "a standby resource of {workload} runs on every node, so it cannot mount the single-writer volume {volume}"
    )]
    StandbyWriter { workload: FullName, volume: FullName },
    #[error(
        "the volume {volume} takes one writer, and {writer} writes to it: make one of them read-only"
    )]
    VolumeHasWriter { volume: FullName, writer: Name },
    #[error(
        "the volume {volume} has this source; volumes can share one only within a namespace, and if none is single-writer"
    )]
    SourceTaken { volume: FullName },
    #[error("there is no pool {0}: `berth pool list` lists them")]
    UnknownPool(Name),
    #[error("no pool has the class {0}: `berth pool list` lists them")]
    UnknownClass(Name),
    #[error("the node {node} has no pool {pool}: `berth pool list` shows which nodes do")]
    PoolNotOnNode { pool: Name, node: NodeName },
    #[error("no ready worker has the pool {0}: name a node, or wait for one")]
    PoolHasNoReadyNode(Name),
    #[error("the pool {pool}{} is short of {short}: ask for less, or delete a volume", node.as_ref().map_or(String::new(), |node| format!(" on {node}")))]
    PoolFull { pool: Name, node: Option<NodeName>, short: ByteCount },
    #[error("the pool {pool} has volumes, which take {used}: delete them first")]
    PoolInUse { pool: Name, used: ByteCount },
    #[error(
        "{pool} is a pool of the node {node}, and not shared: name another, or start {node} again without its --pool"
    )]
    PoolIsLocal { pool: Name, node: NodeName },
    #[error("there are already {MAX_SHARED_POOLS} shared pools: delete one")]
    TooManyPools,
    #[error("{0} is a shared pool, which every node reaches: name no nodes")]
    NodesOfSharedPool(Name),
    #[error("only a volume of a shared pool can be single-writer, and {0} is not shared")]
    SingleWriterOfLocalPool(Name),
    #[error(transparent)]
    InvalidSize(InvalidAmount),
    #[error(transparent)]
    InvalidLabel(InvalidLabel),
    #[error(
        "a source is the name of one directory in the pool, with no `/` and at most {MAX_SOURCE_BYTES} bytes, and cannot be `.` or `..`"
    )]
    InvalidSource,
    #[error(
        "the data of a deleted volume with this source is still to be erased by {0}: wait for that node, or choose another source"
    )]
    SourceBeingErased(String),
    #[error("a pool needs an absolute path of at most {MAX_PATH_BYTES} bytes, with no `.` or `..`")]
    InvalidPoolPath,
    #[error("the pools {0} and {1} would share a directory: give each its own")]
    PoolsOverlap(Name, Name),
    #[error("the pool {0} has volumes, so its path cannot change")]
    PoolCannotMove(Name),
    #[error("the volume {volume} has {size}, and a volume cannot shrink")]
    VolumeCannotShrink { volume: FullName, size: ByteCount },
    #[error("the volume's settings take more than {MAX_VOLUME_BYTES} bytes")]
    VolumeTooLarge,
    #[error("every node of the volume {0} has been removed: delete it, and make another")]
    VolumeLost(FullName),
    #[error("a mirror's copies reach each other over the overlay: run `berth overlay on`")]
    MirrorNeedsOverlay,
    #[error("{0} {NO_DRBD}")]
    NodeWithoutDrbd(NodeName),
    #[error(
        "a mirror needs two workers on separate machines that have the pool {0} and suit its workloads, and there are fewer"
    )]
    TooFewNodes(Name),
    #[error(
        "a mirror needs a size of at least {MIN_MIRROR_SIZE} and a node's own pool, and takes two nodes at most and no `source`"
    )]
    InvalidMirror,
    #[error("there are already {MAX_MIRRORS} mirrored volumes")]
    TooManyMirrors,
    #[error(
        "the mirrored volume {volume} is open on one node at a time, so {workload} must have on_disconnect = \"stop\", no standby, and not run on every node"
    )]
    MirrorUserNotFenced { workload: FullName, volume: FullName },
    #[error("the volume {0} is not mirrored: `berth volume move {0} --mirror` makes it so")]
    NotMirrored(FullName),
    #[error(
        "the volume {0} is in a move, a backup or a restore: wait for that, or end it with `berth volume move {0} --cancel`"
    )]
    VolumeBusy(FullName),
    #[error(
        "{0} is in no such move, backup or restore: `berth events` says how the last one ended"
    )]
    NoTransfer(FullName),
    #[error("{MAX_TRANSFERS} volumes are in moves, backups or restores already: wait for one")]
    TooManyTransfers,
    /// The string says why.
    #[error("the volume {0} cannot be moved or copied: {1}")]
    Unmovable(FullName, String),
    /// The string says why.
    #[error("no old copy of {0} is taken: {1}")]
    Unrecoverable(FullName, String),
    #[error(
        "the volume {0} exists, and a restore makes a new one: delete it, or choose another name"
    )]
    VolumeExists(FullName),
    #[error("the mirrored volume {0} needs the overlay")]
    OverlayCarriesMirror(FullName),
}

impl VolumeRefusal {
    pub(super) fn kind(&self) -> RefusalKind {
        match self {
            Self::VolumeNotFound(_) => RefusalKind::NotFound,
            Self::InvalidSize(_)
            | Self::InvalidLabel(_)
            | Self::InvalidSource
            | Self::InvalidMirror
            | Self::InvalidPoolPath
            | Self::VolumeTooLarge => RefusalKind::Invalid,
            _ => RefusalKind::Conflict,
        }
    }
}
