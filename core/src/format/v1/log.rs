//! Log entries and their commands.

use super::*;

pub(super) static ENTRY: Shape = Struct(&[
    ("time", &U64), ("wall", &I64), ("origin", &Maybe(&ORIGIN)), ("deed", &Maybe(&DEED)),
    ("command", &COMMAND),
]);
pub(super) static ORIGIN: Shape = Struct(&[("id", &U128), ("digest", &U64)]);
pub(super) static DEED: Shape = Struct(&[
    ("actor", &Str), ("action", &Str), ("namespace", &Maybe(&Str)), ("object", &Str),
]);
pub(super) static COMMAND: Shape = Enum(&[
    ("Tick", &Unit), ("Refuse", &Verbatim(&REFUSAL)), ("Membership", &MEMBERSHIP_COMMAND),
    ("Lease", &LEASE_COMMAND), ("Workload", &WORKLOAD_COMMAND), ("Instance", &INSTANCE_COMMAND),
    ("Reservation", &RESERVATION_COMMAND), ("Move", &MOVES), ("Queue", &QUEUE_COMMAND),
    ("Namespace", &NAMESPACE_COMMAND), ("Volume", &VOLUME_COMMAND), ("Secret", &SECRET_COMMAND),
    ("Access", &ACCESS_COMMAND), ("Backfill", &BACKFILL_CHANGE),
    ("Census", &Tuple(&[&U64, &SIGNED_CENSUS])), ("Routing", &ROUTING_CHANGE),
    ("Installed", &Tuple(&[&U64, &RECEIPT])), ("Used", &Tuple(&[&U64, &List(&FULL_NAME)])),
]);
pub(super) static MEMBERSHIP_COMMAND: Shape = Enum(&[
    ("CreateJoinToken", &NEW_JOIN_TOKEN), ("Join", &JOIN), ("Describe", &Tuple(&[&U64, &PROFILE])),
    ("SetRaftRole", &Tuple(&[&U64, &RAFT_ROLE])), ("Configure", &SETTINGS),
    ("Drain", &Tuple(&[&Str, &Bool])), ("Freeze", &Tuple(&[&Str, &Bool])),
    ("SetFenceAgent", &Tuple(&[&Str, &Maybe(&FENCE_AGENT)])),
    ("Fenced", &Tuple(&[&U64, &U64, &FENCE_RESULT])), ("RevokeJoinToken", &Str),
    ("Depart", &DEPARTURE), ("Maintain", &Tuple(&[&U64, &DURATION])), ("EndMaintenance", &U64),
    ("RaiseFloor", &Unit),
]);
pub(super) static NEW_JOIN_TOKEN: Shape = Struct(&[
    ("hash", &Tuple(&[&U8; 32])), ("ttl", &DURATION), ("for_server", &Bool),
]);
pub(super) static JOIN: Shape = Struct(&[
    ("token", &Tuple(&[&U8; 32])), ("node", &NEWCOMER), ("returning", &Maybe(&U64)),
]);
pub(super) static NEWCOMER: Shape = Struct(&[
    ("name", &Str), ("roles", &ROLES), ("mode", &MODE), ("keys", &NODE_KEYS), ("profile", &PROFILE),
]);
pub(super) static ROLES: Shape = Struct(&[
    ("server", &Bool), ("worker", &Bool), ("ingress", &Bool),
]);
pub(super) static MODE: Shape = Enum(&[("full", &Unit), ("replicate", &Unit)]);
pub(super) static NODE_KEYS: Shape = Struct(&[
    ("tls", &Bytes), ("sealing", &Tuple(&[&U8; 32])), ("wireguard", &Tuple(&[&U8; 32])),
    ("census", &Tuple(&[&U8; 32])),
]);
pub(super) static PROFILE: Shape = Struct(&[
    ("address", &SOCKET_ADDR), ("data_ip", &IP_ADDR), ("public_ip", &IP_ADDR),
    ("public_name", &Maybe(&Str)), ("ingress", &LISTENERS), ("release", &RELEASE),
    ("hosts", &List(&FULL_NAME)), ("os", &Str), ("arch", &Str), ("capacity", &AMOUNTS),
    ("overcommit", &OVERCOMMIT), ("gpus", &List(&GPU)), ("pools", &List(&Tuple(&[&Str, &POOL]))),
    ("labels", &List(&Tuple(&[&Str, &Str]))), ("weakly_fenced", &Bool),
    ("drivers", &List(&RESOURCE_KIND)),
    ("machine_actions", &List(&Tuple(&[&MONITOR_ACTION, &List(&Str)]))), ("limits_enforced", &Bool),
]);
pub(super) static SOCKET_ADDR: Shape = Enum(&[
    ("V4", &Tuple(&[&Tuple(&[&U8; 4]), &U16])), ("V6", &Tuple(&[&Tuple(&[&U8; 16]), &U16])),
]);
pub(super) static LISTENERS: Shape = Struct(&[
    ("http", &Maybe(&SOCKET_ADDR)), ("https", &Maybe(&SOCKET_ADDR)),
]);
pub(super) static RELEASE: Shape = Struct(&[("level", &U32), ("version", &Str)]);
pub(super) static FULL_NAME: Shape = Struct(&[("namespace", &Str), ("name", &Str)]);
pub(super) static OVERCOMMIT: Shape = Struct(&[("cpu_percent", &U32), ("memory_percent", &U32)]);
pub(super) static GPU: Shape = Struct(&[("vendor", &Str), ("model", &Str), ("memory", &U64)]);
pub(super) static POOL: Shape = Struct(&[("class", &Str), ("size", &U64), ("path", &Str)]);
pub(super) static RESOURCE_KIND: Shape = Enum(&[
    ("Address", &Unit), ("Volume", &Unit), ("Script", &Unit), ("Container", &Unit),
    ("Process", &Unit), ("Sync", &Unit), ("Task", &Unit),
]);
pub(super) static RAFT_ROLE: Shape = Enum(&[("Voter", &Unit), ("Learner", &Unit)]);
pub(super) static SETTINGS: Shape = Struct(&[
    ("lease", &DURATION), ("max_voters", &U8), ("certificate_lifetime", &DURATION),
]);
pub(super) static FENCE_AGENT: Shape = Struct(&[
    ("command", &List(&Str)), ("options", &List(&Tuple(&[&Str, &Str]))),
]);
pub(super) static FENCE_RESULT: Shape = Enum(&[("Ok", &Unit), ("Err", &Str)]);
pub(super) static DEPARTURE: Shape = Struct(&[
    ("node", &Str), ("remove", &Bool), ("force", &Bool), ("off", &Bool),
]);
pub(super) static LEASE_COMMAND: Shape = Enum(&[
    ("Acquire", &Tuple(&[&U64, &ACQUIRE])),
    ("Lower", &Struct(&[("node", &U64), ("lease", &U64), ("terms", &U64)])),
    ("Expire", &Struct(&[("node", &U64), ("lease", &U64), ("term", &U64), ("silence", &DURATION)])),
]);
pub(super) static ACQUIRE: Shape = Struct(&[
    ("after", &Maybe(&U64)), ("nonce", &U64), ("keeper_age", &DURATION), ("lingering", &List(&U64)),
]);
pub(super) static WORKLOAD_COMMAND: Shape = Enum(&[
    ("Admit", &Struct(&[("group", &GROUP), ("places", &List(&PLACEMENT_PLACE))])),
    ("Delete", &FULL_NAME),
    ("Create", &Struct(&[("group", &GROUP), ("places", &List(&PLACEMENT_PLACE))])),
    ("Life", &Tuple(&[&FULL_NAME, &LIFE_CHANGE])), ("Expire", &U64),
    ("Revise", &Struct(&[
        ("group", &GROUP), ("places", &List(&PLACEMENT_PLACE)), ("cause", &CAUSE),
        ("terms", &TERMS_TERMS),
    ])),
    ("Orchestrate", &Tuple(&[&FULL_NAME, &INTENT])),
]);
pub(super) static GROUP: Shape = Struct(&[("namespace", &Str), ("specs", &List(&SPEC))]);
pub(super) static PLACEMENT_PLACE: Shape = Struct(&[
    ("spec", &U32), ("slot", &U32), ("seat", &SEAT),
]);
pub(super) static SEAT: Shape = Struct(&[("node", &U64), ("gpus", &U16)]);
pub(super) static LIFE_CHANGE: Shape = Enum(&[("Extend", &DURATION), ("Touch", &Unit)]);
pub(super) static CAUSE: Shape = Enum(&[
    ("Applied", &Unit), ("Scaled", &Unit), ("RolledBack", &U32), ("Adopted", &Unit),
]);
pub(super) static TERMS_TERMS: Shape = Struct(&[("if_revision", &Maybe(&U32)), ("prune", &Bool)]);
pub(super) static INTENT: Shape = Enum(&[
    ("Start", &Struct(&[("recursive", &Bool)])),
    ("Stop", &Struct(&[("recursive", &Bool), ("interrupt", &Bool)])),
    ("Restart", &Struct(&[("force", &Bool)])), ("Freeze", &Struct(&[("slot", &Maybe(&U32))])),
    ("Unfreeze", &Struct(&[("slot", &Maybe(&U32))])), ("Provision", &Unit), ("Unprovision", &Unit),
    ("Purge", &Unit), ("Resize", &Struct(&[("size", &U64)])), ("Abort", &Unit), ("Clear", &Unit),
    ("ForceStart", &Unit),
]);
pub(super) static INSTANCE_COMMAND: Shape = Enum(&[
    ("Reserve", &Tuple(&[&INSTANCE_KEY, &SEAT])), ("Promote", &Tuple(&[&INSTANCE_KEY, &U64])),
    ("Revoke", &Tuple(&[&INSTANCE_KEY, &U64])),
    ("Report", &Tuple(&[&U64, &List(&Tuple(&[&U64, &PROGRESS]))])),
    ("Abandon", &Tuple(&[&INSTANCE_KEY, &Str])), ("Provision", &INSTANCE_KEY),
    ("Forgive", &INSTANCE_KEY), ("Advance", &U64), ("Launch", &U64),
]);
pub(super) static INSTANCE_KEY: Shape = Struct(&[("workload", &U64), ("slot", &U32)]);
pub(super) static PROGRESS: Shape = Enum(&[
    ("StillHolding", &U64), ("Prepared", &List(&U16)), ("Abandoned", &Str),
    ("Condition", &CONDITION), ("Stopped", &Unit),
    ("StopFailed", &Struct(&[("obeyed", &U32), ("reason", &Str)])), ("ErrandEnded", &EXIT),
]);
pub(super) static CONDITION: Shape = Struct(&[
    ("sequence", &U32), ("obeyed", &U32), ("activity", &ACTIVITY),
    ("resources", &List(&RESOURCE_CONDITION)),
]);
pub(super) static ACTIVITY: Shape = Enum(&[
    ("Starting", &Unit), ("Up", &Unit), ("Degraded", &Unit), ("Halted", &Unit),
    ("Completed", &Unit), ("Failed", &FAILURE),
]);
pub(super) static FAILURE: Shape = Struct(&[
    ("resource", &Maybe(&Str)), ("exit", &EXIT), ("stage", &FAILED_AT), ("action", &MONITOR_ACTION),
]);
pub(super) static EXIT: Shape = Enum(&[
    ("Code", &I32), ("Signal", &I32), ("NotStarted", &Str), ("Fenced", &Unit),
    ("OutOfMemory", &Unit), ("Unhealthy", &Str), ("TimedOut", &DURATION), ("Interrupted", &Unit),
    ("Vanished", &Str), ("Absent", &Unit), ("LetGo", &Unit),
]);
pub(super) static FAILED_AT: Shape = Enum(&[
    ("Preparing", &Unit), ("Starting", &Unit), ("Running", &Unit),
]);
pub(super) static RESOURCE_CONDITION: Shape = Struct(&[
    ("state", &RESOURCE_STATE), ("pid", &Maybe(&U32)), ("adopted", &Bool), ("restarts", &U32),
    ("spent", &U32), ("last_exit", &Maybe(&EXIT)),
]);
pub(super) static RESOURCE_STATE: Shape = Enum(&[
    ("Down", &Unit), ("Starting", &Unit), ("Up", &Unit), ("Unhealthy", &Unit),
    ("Restarting", &Unit), ("Halted", &Unit), ("Failed", &Unit), ("Completed", &Unit),
]);
pub(super) static RESERVATION_COMMAND: Shape = Enum(&[
    ("Reserve", &Tuple(&[&RESERVE, &List(&PLACEMENT_PLACE)])),
    ("Renew", &Struct(&[("name", &FULL_NAME), ("ttl", &Maybe(&DURATION))])),
    ("Promote", &FULL_NAME), ("Cancel", &FULL_NAME), ("Expire", &Tuple(&[&HOLD, &U64])),
]);
pub(super) static RESERVE: Shape = Struct(&[
    ("name", &Str), ("group", &GROUP), ("ttl", &DURATION), ("nodes", &List(&Str)),
]);
pub(super) static HOLD: Shape = Enum(&[("Start", &INSTANCE_KEY), ("User", &U64)]);
pub(super) static MOVES: Shape = Struct(&[
    ("workload", &FULL_NAME), ("moves", &List(&MOVE)), ("sent", &Bool), ("live", &Bool),
]);
pub(super) static MOVE: Shape = Struct(&[
    ("key", &INSTANCE_KEY), ("from", &Maybe(&U64)), ("to", &SEAT),
]);
pub(super) static QUEUE_COMMAND: Shape = Enum(&[
    ("Enqueue", &GROUP), ("Admit", &Tuple(&[&U64, &List(&PLACEMENT_PLACE)])),
]);
pub(super) static NAMESPACE_COMMAND: Shape = Enum(&[
    ("Put", &Tuple(&[&Str, &List(&Tuple(&[&QUOTA_KIND, &Maybe(&U64)]))])), ("Delete", &Str),
]);
pub(super) static QUOTA_KIND: Shape = Enum(&[
    ("Cpu", &Unit), ("Memory", &Unit), ("Gpus", &Unit), ("Workloads", &Unit), ("Volumes", &Unit),
    ("Pool", &Str), ("Addresses", &Unit),
]);
pub(super) static VOLUME_COMMAND: Shape = Enum(&[
    ("Create", &NEW_VOLUME), ("Delete", &FULL_NAME), ("PutPool", &Tuple(&[&Str, &POOL])),
    ("DeletePool", &Str), ("Grow", &Tuple(&[&FULL_NAME, &U64])), ("Erased", &Tuple(&[&U64, &U64])),
]);
pub(super) static NEW_VOLUME: Shape = Struct(&[
    ("name", &FULL_NAME), ("pool", &POOL_CHOICE), ("size", &U64),
    ("also_charges", &List(&Tuple(&[&Str, &U64]))), ("nodes", &List(&Str)),
    ("single_writer", &Bool), ("source", &Maybe(&Str)), ("labels", &List(&Tuple(&[&Str, &Str]))),
]);
pub(super) static POOL_CHOICE: Shape = Enum(&[("Named", &Str), ("Class", &Str)]);
pub(super) static SECRET_COMMAND: Shape = Enum(&[
    ("Set", &NEW_SECRET), ("Delete", &FULL_NAME), ("AskRotation", &Unit), ("Rotate", &KEYRING),
]);
pub(super) static NEW_SECRET: Shape = Struct(&[
    ("name", &FULL_NAME), ("generation", &U32), ("sealed", &Bytes), ("fingerprint", &U64),
]);
pub(super) static KEYRING: Shape = Struct(&[
    ("generation", &U32), ("public", &Tuple(&[&U8; 32])), ("recovery_key", &Tuple(&[&U8; 32])),
    ("holders", &List(&Tuple(&[&U64, &Bytes]))), ("recovery", &Bytes), ("vault", &Bytes),
]);
pub(super) static ACCESS_COMMAND: Shape = Enum(&[("Create", &NEW_API_TOKEN), ("Revoke", &Str)]);
pub(super) static NEW_API_TOKEN: Shape = Struct(&[
    ("hash", &Tuple(&[&U8; 32])), ("name", &Str), ("rights", &RIGHTS), ("ttl", &Maybe(&DURATION)),
    ("maker", &Tuple(&[&U8; 32])),
]);
pub(super) static RIGHTS: Shape = Struct(&[
    ("role", &ROLE), ("namespace", &Maybe(&Str)), ("host", &Bool),
]);
pub(super) static ROLE: Shape = Enum(&[("reader", &Unit), ("operator", &Unit), ("admin", &Unit)]);
pub(super) static BACKFILL_CHANGE: Shape = Enum(&[
    ("Record", &GROUP), ("Step", &SIGNED_STATEMENT), ("Release", &FULL_NAME),
]);
pub(super) static SIGNED_STATEMENT: Shape = Struct(&[("body", &STATEMENT), ("signature", &Bytes)]);
pub(super) static STATEMENT: Shape = Struct(&[
    ("action", &ACTION), ("incarnation", &U64), ("revision", &U64), ("basis", &Tuple(&[&U8; 32])),
]);
pub(super) static ACTION: Shape = Enum(&[
    ("Publish", &Struct(&[("home_region", &Str)])), ("Collect", &Str), ("Adopt", &Str),
    ("Done", &Str), ("Abort", &Str),
]);
pub(super) static SIGNED_CENSUS: Shape = Struct(&[("body", &CENSUS), ("signature", &Bytes)]);
pub(super) static CENSUS: Shape = Struct(&[
    ("plan", &U64), ("lease", &U64), ("serial", &U32), ("findings", &FINDINGS),
]);
pub(super) static FINDINGS: Shape = Enum(&[("Ok", &List(&FINDING)), ("Err", &Str)]);
pub(super) static FINDING: Shape = Struct(&[
    ("record", &FULL_NAME), ("resource", &U8), ("seen", &SEEN),
]);
pub(super) static SEEN: Shape = Struct(&[("found", &Maybe(&FOUND)), ("warning", &Maybe(&Str))]);
pub(super) static FOUND: Shape = Enum(&[
    ("Process", &Struct(&[("pid", &U32), ("started", &U64), ("boot", &U128)])), ("Container", &Str),
    ("Script", &Unit),
]);
pub(super) static ROUTING_CHANGE: Shape = Enum(&[
    ("Transfer", &Tuple(&[&FULL_NAME, &List(&Str)])), ("ReleaseHostname", &Tuple(&[&Str, &Str])),
    ("ReleaseIpLease", &Tuple(&[&FULL_NAME, &Str])),
    ("EditBlocklist", &Struct(&[("add", &List(&BLOCKED)), ("remove", &List(&BLOCKED))])),
    ("SetIpPool", &Tuple(&[&Str, &Maybe(&IP_POOL)])), ("SetOverlay", &Bool),
]);
pub(super) static BLOCKED: Shape = Struct(&[("name", &Str), ("subdomains", &Bool)]);
pub(super) static IP_POOL: Shape = Struct(&[
    ("first", &IP_ADDR), ("last", &IP_ADDR), ("prefix", &U8), ("interface", &Str),
]);
pub(super) static RECEIPT: Shape = Struct(&[("serial", &U64), ("installed", &INSTALLED)]);
pub(super) static INSTALLED: Shape = Struct(&[
    ("version", &U64), ("failures", &List(&Tuple(&[&FULL_NAME, &Str]))),
    ("overlay", &Maybe(&FENCE_RESULT)),
]);
