//! Why a change to a volume or a pool is refused, or a workload's use of one.

use serde::{Deserialize, Serialize};

use super::RefusalKind;
use crate::model::pool::MAX_PATH_BYTES;
use crate::model::{
    ByteCount, FullName, InvalidAmount, InvalidLabel, MAX_SHARED_POOLS, MAX_SOURCE_BYTES,
    MAX_VOLUME_BYTES, Name, NodeName,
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
    #[error("volumes take {used} of the pool {pool}: delete them first")]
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
}

impl VolumeRefusal {
    pub(super) fn kind(&self) -> RefusalKind {
        match self {
            Self::VolumeNotFound(_) => RefusalKind::NotFound,
            Self::InvalidSize(_)
            | Self::InvalidLabel(_)
            | Self::InvalidSource
            | Self::InvalidPoolPath
            | Self::VolumeTooLarge => RefusalKind::Invalid,
            _ => RefusalKind::Conflict,
        }
    }
}
