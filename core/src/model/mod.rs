//! The words that every other layer uses: ids, names, time, amounts, the spec and its checks, and
//! the reasons for which a change is refused. Nothing here knows of the cluster's state.

pub mod refusal;
pub mod spec;

mod amounts;
mod backfill;
mod gpu;
mod hostname;
mod id;
mod issuer;
mod keys;
mod labels;
mod lease;
mod limits;
mod name;
mod node;
mod pool;
mod quota;
mod rights;
mod seat;
mod settings;
mod signed;
mod site;
mod time;
mod timing;
mod trace;
mod tree;

pub use amounts::{Amounts, ByteCount, InvalidAmount, MAX_BYTES, MAX_CPU, MilliCpu, Shortage};
pub use backfill::{Found, Founds, PlanPhase, Seen};
pub(crate) use gpu::names_model;
pub use gpu::{Gpu, GpuDemand, GpuSet, GpuShares, MAX_GPUS, WHOLE_GPU};
pub(crate) use hostname::MAX_BLOCKED;
pub use hostname::{Blocked, Hostname, InvalidHostname};
pub(crate) use id::ReadTicket;
pub use id::{
    CallId, Epoch, EventId, FOUNDER, Generation, LeaseId, NodeId, OrchestrationId, QueueId,
    RequestId, ReservationId, Version, VolumeId, WallTime, WorkloadId,
};
pub use issuer::{Issuer, IssuerEdit, LOCAL_AUTHORITY};
pub use keys::{Cipher, Entrusted, Locked, Plain, PublicKey, Sealed, SecretKey};
pub use labels::{InvalidLabel, Labels, MAX_LABELS};
pub(crate) use labels::{check_label_key, check_labels};
pub(crate) use lease::{Acquire, MAX_LEASE, MIN_LEASE, Renewal, Renewed, with_drift};
pub use lease::{DEFAULT_LEASE, Lease, Length, MAX_DRIFT_PERCENT, RENEW_INTERVAL};
pub use limits::MIN_MIRROR_SIZE;
pub(crate) use limits::{
    MAX_API_TOKENS, MAX_IMAGES, MAX_INTERFACE_BYTES, MAX_IP_LEASES, MAX_JOIN_TOKENS, MAX_MIRRORS,
    MAX_QUEUED_GROUPS, MAX_RECORDS, MAX_SECRETS, MAX_SOURCE_BYTES, MAX_TRANSFERS, MAX_VOLUME_BYTES,
};
pub(crate) use name::first_free;
pub use name::{FullName, InvalidName, MAX_NAME_BYTES, Name, NodeName};
pub use node::{
    Certification, Directory, FenceAgent, InvalidOverlay, Listeners, Load, MAX_OVERCOMMIT_PERCENT,
    MAX_PROFILE_BYTES, MemberAddresses, Overcommit, Overlay, Peer, Profile, RaftRole, Release,
    Roles, Trust, Validity, Vitals, slice_of,
};
pub(crate) use node::{FENCE_TIMEOUT, SLICE_PREFIX};
pub(crate) use pool::MAX_SHARED_POOLS;
pub use pool::{LOCAL_POOL, Pool, PoolEdit, PoolKey};
pub(crate) use quota::MAX_QUOTA_ENTRIES;
pub use quota::{Quota, QuotaKind, Usage};
pub use rights::{Rights, Role, TokenHash};
pub use seat::{Place, Policy, Seat};
pub use settings::{Settings, SettingsEdit};
pub(crate) use signed::hash;
pub use signed::{Hash, Signable, Signed, verifying_key};
pub use site::{InvalidSite, PathPrefix, Site};
pub(crate) use time::{ClusterClock, backoff, earliest};
pub use time::{ClusterTime, Instant, Now};
pub use timing::MAX_ELECTION;
pub(crate) use timing::{ADDRESS_LINGER, ELECTION_TICKS, SELF_KILL_DELAY, TICK_MILLIS, span};
pub use trace::{LogEvent, Mark};
pub(crate) use tree::cut;
pub use tree::{Exit, Part, TreeId};
