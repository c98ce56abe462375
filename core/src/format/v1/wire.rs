//! What nodes say to each other, and what a store has beside the state.

use super::*;

pub(super) static BODY: Shape = Enum(&[
    ("Raft", &RAFT_MESSAGE), ("Chunk", &CHUNK), ("ChunkAck", &CHUNK_ACK), ("ToServer", &TO_SERVER),
    ("ToLeader", &TO_LEADER), ("FromLeader", &FROM_LEADER), ("ToAgent", &TO_AGENT),
    ("Vitals", &Tuple(&[&U64, &List(&Tuple(&[&U64, &VITALS]))])),
]);
pub(super) static RAFT_MESSAGE: Shape = Struct(&[
    ("kind", &RAFT_KIND), ("term", &U64), ("log_term", &U64), ("index", &U64),
    ("entries", &List(&LOG_ENTRY)), ("commit", &U64), ("commit_term", &U64), ("reject", &Bool),
    ("reject_hint", &U64), ("context", &Bytes),
]);
pub(super) static RAFT_KIND: Shape = Enum(&[
    ("Append", &Unit), ("AppendResponse", &Unit), ("Heartbeat", &Unit),
    ("HeartbeatResponse", &Unit), ("PreVote", &Unit), ("PreVoteResponse", &Unit), ("Vote", &Unit),
    ("VoteResponse", &Unit), ("TimeoutNow", &Unit),
]);
pub(super) static LOG_ENTRY: Shape = Struct(&[
    ("term", &U64), ("changes_voters", &Bool), ("command", &Bytes),
]);
pub(super) static CHUNK: Shape = Struct(&[
    ("id", &TRANSFER_ID), ("offset", &U64), ("last", &Bool), ("bytes", &Bytes),
]);
pub(super) static TRANSFER_ID: Shape = Struct(&[("term", &U64), ("index", &U64)]);
pub(super) static CHUNK_ACK: Shape = Enum(&[
    ("Received", &Tuple(&[&TRANSFER_ID, &U64])), ("Installed", &TRANSFER_ID),
]);
pub(super) static TO_SERVER: Shape = Enum(&[
    ("Heartbeat", &HEARTBEAT), ("Report", &MESSAGE_REPORT), ("Secrets", &List(&U64)),
    ("Certificate", &Unit), ("RouteSecrets", &List(&Tuple(&[&FULL_NAME, &FULL_NAME]))),
    ("Lookup", &FULL_NAME),
]);
pub(super) static HEARTBEAT: Shape = Struct(&[
    ("renewal", &Maybe(&RENEWAL)), ("assignments", &U64), ("directory", &U64), ("routes", &U64),
]);
pub(super) static RENEWAL: Shape = Struct(&[
    ("lease", &U64), ("sent", &U64), ("terms", &U64), ("load", &Maybe(&LOAD)),
]);
pub(super) static LOAD: Shape = Struct(&[("cpu", &U64), ("memory", &U64)]);
pub(super) static MESSAGE_REPORT: Shape = Enum(&[
    ("Acquire", &ACQUIRE), ("Describe", &PROFILE), ("Progress", &List(&Tuple(&[&U64, &PROGRESS]))),
    ("Erased", &U64), ("Census", &SIGNED_CENSUS), ("Installed", &RECEIPT),
    ("Used", &List(&FULL_NAME)),
]);
pub(super) static TO_LEADER: Shape = Enum(&[
    ("Renewals", &List(&Tuple(&[&U64, &RENEWAL]))), ("Report", &Tuple(&[&U64, &MESSAGE_REPORT])),
    ("Change", &Tuple(&[&ORIGIN, &Tuple(&[&U8; 32]), &CHANGE])), ("Read", &U64), ("Vitals", &U64),
]);
pub(super) static CHANGE: Shape = Enum(&[
    ("Apply", &GROUP), ("Delete", &FULL_NAME), ("Reserve", &RESERVE),
    ("RenewReservation", &Struct(&[("name", &FULL_NAME), ("ttl", &Maybe(&DURATION))])),
    ("PromoteReservation", &FULL_NAME), ("CancelReservation", &FULL_NAME),
    ("CreateJoinToken", &NEW_JOIN_TOKEN), ("Join", &JOIN), ("Configure", &SETTINGS_EDIT),
    ("ApplyOrQueue", &GROUP), ("Create", &GROUP), ("Life", &Tuple(&[&FULL_NAME, &LIFE_CHANGE])),
    ("Switch", &SWITCH), ("Giveback", &FULL_NAME), ("Drain", &Str), ("Undrain", &Str),
    ("PutNamespace", &Tuple(&[&Str, &List(&Tuple(&[&QUOTA_KIND, &Maybe(&U64)]))])),
    ("DeleteNamespace", &Str), ("PutPool", &Tuple(&[&Str, &POOL_EDIT])), ("DeletePool", &Str),
    ("CreateVolume", &NEW_VOLUME), ("DeleteVolume", &FULL_NAME),
    ("GrowVolume", &Tuple(&[&FULL_NAME, &U64])), ("ApplyIf", &Tuple(&[&GROUP, &TERMS_TERMS])),
    ("Orchestrate", &Tuple(&[&FULL_NAME, &INTENT])), ("Scale", &Tuple(&[&FULL_NAME, &U32])),
    ("Rollback", &Tuple(&[&FULL_NAME, &Maybe(&U32)])), ("FreezeNode", &Tuple(&[&Str, &Bool])),
    ("SetFenceAgent", &Tuple(&[&Str, &Maybe(&FENCE_AGENT)])), ("RevokeJoinToken", &Str),
    ("Depart", &DEPARTURE), ("Maintain", &Tuple(&[&Str, &Maybe(&DURATION)])), ("RaiseFloor", &Unit),
    ("SetSecret", &NEW_SECRET), ("DeleteSecret", &FULL_NAME), ("RotateKey", &Unit),
    ("CreateApiToken", &NEW_API_TOKEN), ("RevokeApiToken", &Str), ("Use", &USE),
    ("Backfill", &BACKFILL_CHANGE), ("Routing", &ROUTING_CHANGE),
]);
pub(super) static SETTINGS_EDIT: Shape = Struct(&[
    ("lease", &Maybe(&DURATION)), ("max_voters", &Maybe(&U8)),
    ("certificate_lifetime", &Maybe(&DURATION)),
]);
pub(super) static SWITCH: Shape = Struct(&[
    ("workload", &FULL_NAME), ("slot", &Maybe(&U32)), ("to", &List(&Str)), ("live", &Bool),
]);
pub(super) static POOL_EDIT: Shape = Struct(&[
    ("class", &Maybe(&Str)), ("size", &U64), ("path", &Maybe(&Str)),
]);
pub(super) static USE: Shape = Enum(&[
    ("Exec", &Struct(&[("workload", &FULL_NAME), ("on_host", &Bool)])), ("SaveSnapshot", &Unit),
]);
pub(super) static FROM_LEADER: Shape = Struct(&[
    ("renewed", &List(&Tuple(&[&U64, &RENEWED]))), ("index", &U64), ("reads", &List(&U64)),
]);
pub(super) static RENEWED: Shape = Struct(&[
    ("lease", &U64), ("sent", &U64), ("length", &LENGTH), ("terms", &U64), ("assignments", &U64),
]);
pub(super) static TO_AGENT: Shape = Enum(&[
    ("Assignments", &ASSIGNMENT_UPDATE), ("Renewed", &RENEWED), ("Directory", &DIRECTORY),
    ("Secrets", &Tuple(&[&U64, &List(&Tuple(&[&Str, &Bytes]))])), ("Certificate", &Bytes),
    ("Routes", &TABLE_UPDATE), ("RouteSecret", &Tuple(&[&FULL_NAME, &U64, &Bytes])),
    ("Endpoints", &Tuple(&[&FULL_NAME, &ENDPOINTS])),
]);
pub(super) static ASSIGNMENT_UPDATE: Shape = Struct(&[
    ("base", &Maybe(&U64)), ("version", &U64), ("lease", &Maybe(&LEASE)), ("profile_digest", &U64),
    ("revisions", &List(&REVISION)), ("placed", &List(&PLACEMENT)), ("errands", &List(&ERRAND)),
    ("ended", &List(&U64)), ("volumes", &List(&Tuple(&[&U64, &List(&Tuple(&[&Str, &LOCATION]))]))),
    ("erasures", &List(&Tuple(&[&U64, &LOCATION]))), ("summons", &Maybe(&SUMMONS)),
    ("addresses", &List(&Tuple(&[&U64, &HELD_ADDRESS]))), ("receipt", &Maybe(&RECEIPT)),
]);
pub(super) static SUMMONS: Shape = Struct(&[
    ("plan", &U64), ("searches", &List(&SEARCH)), ("reported", &Maybe(&Tuple(&[&U32, &U64]))),
]);
pub(super) static HELD_ADDRESS: Shape = Struct(&[("driver", &DRIVER), ("holder", &HOLDER)]);
pub(super) static DIRECTORY: Shape = Struct(&[
    ("version", &U64), ("servers", &List(&Tuple(&[&U64, &SOCKET_ADDR]))), ("last_node", &U64),
    ("floor", &U32), ("certificate_lifetime", &DURATION),
]);
pub(super) static TABLE_UPDATE: Shape = Struct(&[
    ("base", &U64), ("version", &U64), ("shards", &List(&Tuple(&[&U8, &SHARD_ROUTES]))),
    ("relay_key", &Maybe(&Tuple(&[&U8; 16]))), ("mesh", &Maybe(&Maybe(&MESH))),
]);
pub(super) static SHARD_ROUTES: Shape = Struct(&[
    ("owners", &List(&LISTENERS)), ("services", &List(&SERVICE)),
]);
pub(super) static MESH: Shape = Struct(&[
    ("ip", &Tuple(&[&U8; 4])), ("prefix", &U8), ("listen", &IP_ADDR), ("peers", &List(&MESH_PEER)),
]);
pub(super) static ENDPOINTS: Shape = Struct(&[
    ("version", &U64), ("healthy", &Maybe(&List(&ENDPOINT))),
]);
pub(super) static ENDPOINT: Shape = Struct(&[
    ("epoch", &U64), ("ip", &IP_ADDR), ("ports", &List(&Tuple(&[&Str, &U16]))),
]);
pub(super) static VITALS: Shape = Struct(&[("heard_at", &I64), ("load", &Maybe(&LOAD))]);
pub(super) static HARD_STATE: Shape = Struct(&[("term", &U64), ("vote", &U64), ("commit", &U64)]);
pub(super) static VAULT: Shape = Struct(&[
    ("authority", &List(&U8)), ("keys", &List(&Tuple(&[&U32, &Tuple(&[&U8; 32])]))),
]);
pub(super) static APPLICATION: Shape = Struct(&[
    ("node", &NEWCOMER), ("returning", &Maybe(&U64)), ("request", &List(&U8)),
]);
pub(super) static ADMISSION: Shape = Struct(&[
    ("id", &U64), ("certificate", &Str), ("ca", &Str), ("root_key", &Tuple(&[&U8; 32])),
    ("directory", &DIRECTORY),
]);
pub(super) static PRINTED_JOIN_TOKEN: Shape = Struct(&[
    ("servers", &List(&SOCKET_ADDR)), ("ca_fingerprint", &Tuple(&[&U8; 32])), ("secret", &Str),
]);
