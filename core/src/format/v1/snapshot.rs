//! The state's records.

use super::*;

pub(super) static SNAPSHOT: Shape = Struct(&[
    ("revisions", &List(&REVISION)), ("records", &List(&SNAPSHOT_RECORD)),
]);
pub(super) static REVISION: Shape = Struct(&[
    ("workload", &U64), ("version", &U64), ("number", &U32), ("namespace", &Str), ("spec", &SPEC),
    ("written_at", &I64), ("cause", &CAUSE), ("standby", &Bool),
]);
pub(super) static SNAPSHOT_RECORD: Shape = Enum(&[
    ("Head", &HEAD), ("ApiToken", &Tuple(&[&Tuple(&[&U8; 32]), &API_TOKEN])),
    ("JoinToken", &Tuple(&[&Tuple(&[&U8; 32]), &JOIN_JOIN_TOKEN])), ("Member", &MEMBER),
    ("AssignmentVersion", &Tuple(&[&U64, &U64])), ("Workload", &WORKLOAD),
    ("Instance", &Tuple(&[&INSTANCE_KEY, &INSTANCE])), ("Reservation", &RESERVATION),
    ("Request", &REMEMBERED), ("Mix", &MIX), ("Queued", &QUEUED),
    ("Quota", &Tuple(&[&Str, &List(&Tuple(&[&QUOTA_KIND, &U64]))])),
    ("SharedPool", &Tuple(&[&Str, &POOL])), ("Volume", &VOLUME),
    ("Changed", &Tuple(&[&U64, &List(&SUBJECT)])), ("Errand", &ERRAND), ("Ending", &ENDING),
    ("Event", &EVENT), ("Erasure", &Tuple(&[&U64, &U64, &LOCATION])), ("Keyring", &KEYRING),
    ("Secret", &SECRET), ("Audit", &AUDIT_RECORD), ("Backfill", &BACKFILL), ("Routing", &ROUTING),
]);
pub(super) static HEAD: Shape = Struct(&[
    ("version", &U64), ("term", &U64), ("time", &U64), ("wall", &I64), ("settings", &SETTINGS),
    ("overlay", &OVERLAY), ("root_key", &Tuple(&[&U8; 32])), ("floor", &U32), ("incarnation", &U64),
    ("no_lease_before", &U64), ("rotation_asked", &Bool), ("directory_version", &U64),
    ("directory_last_node", &U64), ("journal_floor", &U64), ("last_node", &U64),
    ("last_slice", &Maybe(&U32)), ("last_workload", &U64), ("last_reservation", &U64),
    ("last_epoch", &U64), ("last_orchestration", &U64),
]);
pub(super) static OVERLAY: Shape = Struct(&[("network", &Tuple(&[&U8; 4])), ("prefix", &U8)]);
pub(super) static API_TOKEN: Shape = Struct(&[
    ("name", &Str), ("rights", &RIGHTS), ("created_at", &I64), ("expires_at", &Maybe(&I64)),
]);
pub(super) static JOIN_JOIN_TOKEN: Shape = Struct(&[
    ("expires_at", &I64), ("for_server", &Bool), ("used_by", &Maybe(&U64)),
]);
pub(super) static MEMBER: Shape = Struct(&[
    ("id", &U64), ("name", &Str), ("roles", &ROLES), ("mode", &MODE),
    ("raft_role", &Maybe(&RAFT_ROLE)), ("keys", &NODE_KEYS), ("slice", &U32), ("profile", &PROFILE),
    ("joined_at", &I64), ("lease", &Maybe(&LEASE)), ("maintenance", &Maybe(&MAINTENANCE)),
    ("drained", &Bool), ("frozen", &Bool), ("removed", &Bool),
    ("fence_agent", &Maybe(&FENCE_AGENT)), ("fence_failure", &Maybe(&Str)),
]);
pub(super) static LEASE: Shape = Struct(&[
    ("id", &U64), ("nonce", &U64), ("length", &LENGTH), ("terms", &U64), ("longest", &LENGTH),
    ("awaits_keeper", &Bool), ("expired_at", &Maybe(&U64)),
]);
pub(super) static LENGTH: Shape = Enum(&[("Bounded", &DURATION), ("Unbounded", &Unit)]);
pub(super) static MAINTENANCE: Shape = Struct(&[
    ("lease", &DURATION), ("until", &U64), ("for_all", &Bool),
]);
pub(super) static WORKLOAD: Shape = Struct(&[
    ("id", &U64), ("revision", &U32), ("standby", &Maybe(&U32)), ("history", &List(&U32)),
    ("deleted", &Bool), ("life", &LIFE), ("monitor", &MONITOR),
]);
pub(super) static LIFE: Shape = Struct(&[
    ("since", &U64), ("extended_by", &DURATION), ("active_at", &U64),
    ("stopped", &Maybe(&Tuple(&[&U64, &STOP_CAUSE]))),
]);
pub(super) static STOP_CAUSE: Shape = Enum(&[("Asked", &Unit), ("MaxAge", &Unit), ("Idle", &Unit)]);
pub(super) static MONITOR: Shape = Struct(&[
    ("orchestration", &Maybe(&ORCHESTRATION)), ("unclaimed", &Maybe(&UNCLAIMED)),
    ("home", &Maybe(&List(&Str))), ("frozen", &Bool), ("halted", &Bool), ("awaits_parents", &Bool),
    ("dismantled", &Bool), ("good", &Maybe(&U32)), ("failed", &List(&U32)), ("listed", &List(&U64)),
    ("provisioned", &List(&Tuple(&[&Str, &Maybe(&U64)]))), ("due_through", &I64),
    ("due", &Maybe(&I64)), ("runs", &List(&RUN)),
    ("results", &List(&Tuple(&[&Str, &Tuple(&[&I64, &EXIT])]))),
    ("copies", &List(&Tuple(&[&Tuple(&[&Str, &U64]), &SYNC_COPY]))),
]);
pub(super) static ORCHESTRATION: Shape = Struct(&[
    ("id", &U64), ("goal", &GOAL), ("revision", &U32), ("began_at", &I64), ("deadline", &U64),
    ("after", &U64), ("stage", &U32), ("done", &U32),
]);
pub(super) static GOAL: Shape = Enum(&[
    ("Started", &Unit), ("Stopped", &Struct(&[("interrupt", &Bool)])),
    ("Restarted", &Struct(&[("force", &Bool)])),
    ("Placed", &Struct(&[("moves", &List(&MOVE)), ("live", &Bool)])), ("Frozen", &Unit),
    ("Unfrozen", &Unit), ("Provisioned", &Unit), ("Unprovisioned", &Unit), ("Deleted", &Unit),
    ("Purged", &Unit), ("Scaled", &Struct(&[("from", &U32)])), ("Capped", &Unit),
    ("Resized", &Struct(&[("size", &U64)])), ("RolledOut", &Unit), ("RolledBack", &Unit),
]);
pub(super) static UNCLAIMED: Shape = Struct(&[("acquired", &U64), ("absent", &Bool)]);
pub(super) static RUN: Shape = Struct(&[
    ("epoch", &U64), ("node", &U64), ("revision", &U32), ("due", &Maybe(&I64)),
    ("started_at", &I64), ("ended", &Maybe(&Tuple(&[&I64, &RUN_RESULT]))),
]);
pub(super) static RUN_RESULT: Shape = Enum(&[
    ("Succeeded", &Unit), ("Failed", &FAILURE), ("Interrupted", &Unit),
]);
pub(super) static SYNC_COPY: Shape = Struct(&[("as_of", &U64), ("rpo_breached_at", &Maybe(&I64))]);
pub(super) static INSTANCE: Shape = Struct(&[
    ("placements", &List(&PLACEMENT)), ("hint", &Maybe(&HINT)), ("last_start", &Maybe(&U64)),
    ("ordered", &Bool), ("frozen", &Bool), ("trouble", &Maybe(&TROUBLE)),
]);
pub(super) static PLACEMENT: Shape = Struct(&[
    ("epoch", &U64), ("slot", &U32), ("node", &U64), ("gpus", &U16), ("ports", &List(&U16)),
    ("overlay", &List(&Tuple(&[&U8, &Tuple(&[&U8; 4])]))), ("revision", &U32),
    ("most_memory", &U64), ("found", &Maybe(&List(&Tuple(&[&U8, &FOUND])))), ("orders", &ORDERS),
    ("up_since", &Maybe(&U64)), ("phase", &INSTANCE_PHASE),
]);
pub(super) static ORDERS: Shape = Struct(&[
    ("serial", &U32), ("retry", &U32), ("frozen", &Bool), ("withdrawing", &Bool),
]);
pub(super) static INSTANCE_PHASE: Shape = Enum(&[
    ("Reserved", &Struct(&[("lifetime", &LIFETIME), ("prepared", &Bool)])), ("Granted", &CONDITION),
    ("Revoked", &Struct(&[("failure", &Maybe(&Str))])),
]);
pub(super) static LIFETIME: Shape = Struct(&[("version", &U64), ("expires_at", &U64)]);
pub(super) static HINT: Shape = Enum(&[("Return", &U64), ("Sent", &Unit)]);
pub(super) static TROUBLE: Shape = Struct(&[
    ("last", &BLAME), ("at", &U64), ("count", &U32), ("nodes", &List(&U64)), ("exhausted", &Bool),
]);
pub(super) static BLAME: Shape = Struct(&[
    ("slot", &U32), ("node", &U64), ("epoch", &U64), ("revision", &U32), ("failure", &FAILURE),
]);
pub(super) static RESERVATION: Shape = Struct(&[
    ("id", &U64), ("name", &FULL_NAME), ("group", &GROUP), ("nodes", &List(&Str)),
    ("places", &List(&PLACEMENT_PLACE)), ("ttl", &DURATION), ("lifetime", &LIFETIME),
]);
pub(super) static REMEMBERED: Shape = Struct(&[
    ("origin", &ORIGIN), ("version", &U64), ("time", &U64), ("result", &REQUEST_RESULT),
]);
pub(super) static REQUEST_RESULT: Shape = Enum(&[("Ok", &OUTCOME), ("Err", &Verbatim(&REFUSAL))]);
pub(super) static OUTCOME: Shape = Enum(&[
    ("Done", &Unit), ("Admitted", &List(&ADMITTED)),
    ("Reserved", &Struct(&[("id", &U64), ("expires_at", &U64)])),
    ("JoinTokenCreated", &Struct(&[("expires_at", &I64)])), ("Joined", &U64), ("Queued", &U64),
    ("Moving", &Struct(&[("moves", &List(&MOVE)), ("orchestration", &U64)])),
    ("Orchestrating", &List(&U64)), ("Volume", &Struct(&[("id", &U64), ("created", &Bool)])),
    ("VolumeDeleted", &Struct(&[("reclaimable", &Maybe(&Str))])), ("Departed", &U64),
    ("SecretSet", &U32), ("Rotating", &U32),
]);
pub(super) static ADMITTED: Shape = Struct(&[
    ("id", &U64), ("name", &Str), ("revision", &U32), ("verdict", &ADMIT_VERDICT),
    ("orchestration", &Maybe(&U64)),
]);
pub(super) static ADMIT_VERDICT: Shape = Enum(&[
    ("Created", &Unit), ("Updated", &Unit), ("Unchanged", &Unit), ("Deleted", &Unit),
]);
pub(super) static MIX: Shape = Struct(&[
    ("seen", &List(&Tuple(&[&SHAPE, &U64]))), ("until_refresh", &U64),
    ("typical", &List(&Tuple(&[&SHAPE, &U64]))),
]);
pub(super) static SHAPE: Shape = Struct(&[("amounts", &AMOUNTS), ("gpu", &Maybe(&GPU_DEMAND))]);
pub(super) static QUEUED: Shape = Struct(&[("id", &U64), ("group", &GROUP), ("since", &U64)]);
pub(super) static VOLUME: Shape = Struct(&[
    ("id", &U64), ("request", &NEW_VOLUME), ("pool", &Str), ("source", &Str),
    ("nodes", &List(&U64)), ("charges", &List(&Tuple(&[&POOL_KEY, &U64]))), ("created_at", &I64),
]);
pub(super) static POOL_KEY: Shape = Struct(&[("name", &Str), ("node", &Maybe(&U64))]);
pub(super) static SUBJECT: Shape = Enum(&[
    ("Workload", &Tuple(&[&U64, &FULL_NAME])), ("Node", &U64),
    ("Reservation", &Tuple(&[&U64, &FULL_NAME])), ("Volume", &Tuple(&[&U64, &FULL_NAME])),
    ("Queued", &Tuple(&[&U64, &Str])), ("Namespace", &Str),
    ("Hostname", &Tuple(&[&U64, &Str, &Str])), ("IpLease", &Tuple(&[&U64, &FULL_NAME])),
]);
pub(super) static ERRAND: Shape = Struct(&[
    ("epoch", &U64), ("node", &U64), ("slot", &U32), ("revision", &U32), ("resource", &U8),
    ("purpose", &PURPOSE), ("env", &List(&Tuple(&[&Str, &Str]))), ("instance", &Maybe(&U64)),
    ("orchestration", &Maybe(&U64)), ("since", &U64), ("called_off", &Bool),
]);
pub(super) static PURPOSE: Shape = Enum(&[("Task", &Unit), ("Sync", &U64), ("Hook", &HOOK)]);
pub(super) static ENDING: Shape = Struct(&[
    ("workload", &FULL_NAME), ("orchestration", &ORCHESTRATION), ("at", &I64),
    ("verdict", &ORCHESTRATION_VERDICT), ("reason", &Maybe(&Str)), ("blame", &Maybe(&BLAME)),
    ("followed_by", &Maybe(&U64)),
]);
pub(super) static ORCHESTRATION_VERDICT: Shape = Enum(&[
    ("Succeeded", &Unit), ("Failed", &Unit), ("Aborted", &Unit),
]);
pub(super) static EVENT: Shape = Struct(&[
    ("id", &U64), ("at", &I64), ("reason", &REASON), ("note", &Str), ("object", &OBJECT),
    ("reporter", &Maybe(&U64)),
]);
pub(super) static REASON: Shape = Enum(&[
    ("OrchestrationBegan", &Unit), ("OrchestrationSucceeded", &Unit),
    ("OrchestrationFailed", &Unit), ("OrchestrationAborted", &Unit), ("InstanceUp", &Unit),
    ("InstanceDegraded", &Unit), ("InstanceFailed", &Unit), ("InstanceStopped", &Unit),
    ("StopFailed", &Unit), ("RunSucceeded", &Unit), ("RunFailed", &Unit), ("RunSkipped", &Unit),
    ("RpoBreached", &Unit), ("Expired", &Unit), ("NodeReady", &Unit), ("NodeLost", &Unit),
    ("NodeFenced", &Unit), ("FenceFailed", &Unit), ("NodeJoined", &Unit), ("NodeRemoved", &Unit),
]);
pub(super) static OBJECT: Shape = Enum(&[("Workload", &FULL_NAME), ("Node", &U64)]);
pub(super) static LOCATION: Shape = Struct(&[
    ("pool", &Str), ("pool_path", &Maybe(&Str)), ("source", &Str),
]);
pub(super) static SECRET: Shape = Struct(&[
    ("name", &FULL_NAME), ("versions", &List(&SECRET_VERSION)),
]);
pub(super) static SECRET_VERSION: Shape = Struct(&[
    ("number", &U32), ("set_at", &I64), ("generation", &U32), ("sealed", &Bytes), ("after", &U64),
]);
pub(super) static AUDIT_RECORD: Shape = Struct(&[
    ("version", &U64), ("at", &I64), ("actor", &Str), ("action", &Str), ("namespace", &Maybe(&Str)),
    ("object", &Str), ("outcome", &Str),
]);
pub(super) static BACKFILL: Shape = Struct(&[
    ("revision", &U64), ("last_step", &Maybe(&SIGNED_STATEMENT)), ("roster", &Maybe(&ROSTER)),
    ("plan", &Maybe(&PLAN)),
]);
pub(super) static ROSTER: Shape = Struct(&[
    ("revision", &U64), ("home_region", &Str), ("floor_digest", &Tuple(&[&U8; 32])),
    ("nodes", &List(&ROSTER_NODE)),
]);
pub(super) static ROSTER_NODE: Shape = Struct(&[
    ("id", &U64), ("name", &Str), ("region", &Str), ("census_key", &Tuple(&[&U8; 32])),
]);
pub(super) static PLAN: Shape = Struct(&[
    ("id", &Str), ("opened", &U64), ("phase", &BACKFILL_PHASE), ("roster", &ROSTER),
    ("records", &List(&RECORDS_RECORD)), ("searches", &List(&SEARCH)),
    ("reports", &List(&Tuple(&[&U64, &SIGNED_CENSUS]))), ("missed", &List(&U64)),
    ("owners", &Maybe(&List(&Tuple(&[&FULL_NAME, &List(&U64)])))),
    ("awaited", &List(&Tuple(&[&U64, &U64]))), ("returned", &List(&FULL_NAME)),
]);
pub(super) static BACKFILL_PHASE: Shape = Enum(&[
    ("Collecting", &Unit), ("Adopting", &Unit), ("Done", &Unit), ("Aborted", &Unit),
]);
pub(super) static RECORDS_RECORD: Shape = Struct(&[
    ("name", &FULL_NAME), ("revision", &U32), ("acquisition", &Maybe(&U64)),
]);
pub(super) static SEARCH: Shape = Struct(&[
    ("record", &FULL_NAME), ("resource", &U8), ("method", &METHOD),
]);
pub(super) static METHOD: Shape = Enum(&[
    ("Pidfile", &Struct(&[("path", &Str), ("words", &List(&Str))])), ("ContainerName", &Str),
    ("Status", &Struct(&[
        ("command", &List(&Str)), ("env", &List(&Tuple(&[&Str, &Str]))), ("user", &Maybe(&Str)),
        ("working_dir", &Maybe(&Str)), ("timeout", &DURATION),
    ])),
]);
pub(super) static ROUTING: Shape = Struct(&[
    ("claims", &List(&Tuple(&[&FULL_NAME, &CLAIMS]))),
    ("hostnames", &List(&Tuple(&[&U64, &HELD_HOSTNAME]))),
    ("hostname_ids", &List(&Tuple(&[&Str, &U64]))), ("blocklist", &List(&BLOCKED)),
    ("host_ports", &List(&Tuple(&[&U16, &FULL_NAME]))), ("last_host_port", &U16),
    ("pools", &List(&Tuple(&[&Str, &IP_POOL]))), ("leases", &List(&Tuple(&[&U64, &IP_LEASE]))),
    ("addresses", &List(&Tuple(&[&IP_ADDR, &LEASED_ADDRESS]))), ("last_id", &U64),
    ("shards", &List(&Tuple(&[&U8, &SHARD]))), ("proxies", &List(&Tuple(&[&U64, &LISTENERS]))),
    ("owners", &List(&Tuple(&[&U64, &U64]))), ("layout", &U64),
    ("mesh", &Maybe(&List(&Tuple(&[&U64, &MESH_PEER])))), ("mesh_version", &U64),
    ("receipts", &List(&Tuple(&[&U64, &RECEIPT]))), ("withdrawals", &List(&WITHDRAWAL)),
]);
pub(super) static CLAIMS: Shape = Struct(&[
    ("hostnames", &List(&Str)), ("host_ports", &List(&Tuple(&[&Str, &U16]))),
    ("leases", &List(&Tuple(&[&Str, &U64]))),
]);
pub(super) static HELD_HOSTNAME: Shape = Struct(&[
    ("id", &U64), ("hostname", &Str), ("owner", &FULL_NAME), ("withheld_from", &List(&Str)),
]);
pub(super) static IP_LEASE: Shape = Struct(&[
    ("id", &U64), ("workload", &FULL_NAME), ("port", &Str), ("ip", &IP_ADDR),
    ("external_port", &U16), ("udp", &Bool), ("sharing_key", &Maybe(&Str)),
]);
pub(super) static LEASED_ADDRESS: Shape = Struct(&[
    ("pool", &Str), ("tenant", &TENANT), ("leases", &List(&U64)), ("holder", &Maybe(&HOLDER)),
    ("failed_under", &List(&U64)),
]);
pub(super) static TENANT: Shape = Enum(&[
    ("Sharing", &Tuple(&[&Str, &Str])), ("Alone", &Tuple(&[&FULL_NAME, &Str])),
]);
pub(super) static HOLDER: Shape = Struct(&[
    ("node", &U64), ("epoch", &U64), ("lease", &U64), ("up", &Bool), ("revoked", &Bool),
    ("failure", &Maybe(&Str)),
]);
pub(super) static SHARD: Shape = Struct(&[
    ("versions", &Tuple(&[&U64, &U64, &U64])),
    ("services", &List(&Tuple(&[&FULL_NAME, &Tuple(&[&Tuple(&[&U64, &U64, &U64]), &SERVICE])]))),
]);
pub(super) static SERVICE: Shape = Struct(&[
    ("workload", &FULL_NAME), ("routes", &List(&SERVED)), ("idle_timeout", &Maybe(&DURATION)),
]);
pub(super) static SERVED: Shape = Struct(&[
    ("port", &Str), ("protocol", &PROTOCOL), ("hostnames", &List(&Str)),
    ("certificate", &Maybe(&Tuple(&[&Str, &U64]))), ("sockets", &List(&SOCKET)),
    ("terms", &PROXY_TERMS), ("backends", &List(&BACKEND)),
]);
pub(super) static SOCKET: Shape = Struct(&[
    ("ip", &Maybe(&IP_ADDR)), ("port", &U16), ("udp", &Bool),
]);
pub(super) static BACKEND: Shape = Struct(&[
    ("epoch", &U64), ("node", &U64), ("address", &SOCKET_ADDR),
]);
pub(super) static MESH_PEER: Shape = Struct(&[
    ("key", &Tuple(&[&U8; 32])), ("endpoint", &SOCKET_ADDR), ("ip", &Tuple(&[&U8; 4])),
]);
pub(super) static WITHDRAWAL: Shape = Struct(&[
    ("grants", &List(&Tuple(&[&U64, &U64]))), ("shard", &U8),
    ("versions", &Tuple(&[&U64, &U64, &U64])), ("deadline", &U64),
]);
