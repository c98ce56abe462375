//! Refusals, which version 1 stored as the values of enums.

use super::*;
use crate::format::RefusalKind::{Conflict, Forbidden, Invalid, NotFound, Unauthorized};

pub(super) static REFUSAL: Shape = Enum(&[
    ("Overtaken", &Unit), ("Request", &REQUEST_REFUSAL), ("Membership", &MEMBERSHIP_REFUSAL),
    ("Workload", &WORKLOAD_REFUSAL), ("Placement", &PLACEMENT_REFUSAL),
    ("Reservation", &RESERVATION_REFUSAL), ("Namespace", &NAMESPACE_REFUSAL),
    ("Volume", &VOLUME_REFUSAL), ("Orchestration", &ORCHESTRATION_REFUSAL),
    ("Secret", &SECRET_REFUSAL), ("Access", &ACCESS_REFUSAL), ("Backfill", &BACKFILL_REFUSAL),
    ("Routing", &ROUTING_REFUSAL),
]);
pub(super) static REQUEST_REFUSAL: Shape = Enum(&[("RequestIdReused", &Unit)]);
pub(super) static MEMBERSHIP_REFUSAL: Shape = Enum(&[
    ("JoinTokenInvalid", &Unit), ("JoinTokenExpired", &Unit), ("JoinTokenUsed", &Unit),
    ("JoinTokenNotForServer", &Unit), ("JoinTokenNotFound", &Str),
    ("JoinTokenTtlOutOfRange", &Unit), ("TooManyJoinTokens", &Unit), ("NodeNameTaken", &Str),
    ("NotAMember", &Str), ("OverlayFull", &Str), ("ProfileTooLarge", &Unit),
    ("InvalidCapacity", &Str), ("FounderNotAServer", &Unit), ("ReplicaNotAServer", &Unit),
    ("BelowFloor", &Struct(&[("level", &U32), ("floor", &U32)])),
    ("TooFarAboveFloor", &Struct(&[("level", &U32), ("floor", &U32)])), ("NodeNotUpgraded", &Str),
    ("LeaseOutOfRange", &DURATION), ("InvalidMaxVoters", &U8),
    ("CertificateLifetimeOutOfRange", &Unit), ("MaintenanceOutOfRange", &Unit),
    ("NodeNotFound", &Str), ("NodeIsLive", &Str), ("NodeIsLost", &Str), ("NodeAnswers", &Str),
    ("QuorumAtStake", &Str), ("InvalidLabel", &INVALID_LABEL), ("InvalidFenceAgent", &Str),
]);
pub(super) static INVALID_LABEL: Shape = Enum(&[
    ("Key", &Str), ("Value", &Str), ("TooMany", &Unit),
]);
pub(super) static WORKLOAD_REFUSAL: Shape = Enum(&[
    ("WorkloadNotFound", &FULL_NAME),
    ("InvalidWorkload", &Struct(&[("workload", &Str), ("cause", &INVALID_SPEC)])),
    ("RepeatedWorkload", &Str), ("EmptyGroup", &Unit), ("GroupTooLarge", &Unit),
    ("WorkloadExists", &FULL_NAME),
    ("AddressTaken", &Struct(&[("ip", &IP_ADDR), ("owner", &FULL_NAME)])),
    ("UnknownAffinity", &Struct(&[("workload", &FULL_NAME), ("other", &Str)])),
    ("AffinityCycle", &Str), ("WorkloadStopped", &FULL_NAME), ("NoMaxAge", &FULL_NAME),
    ("InvalidExtension", &DURATION),
    ("SlotNotFound", &Struct(&[("workload", &FULL_NAME), ("slot", &U32), ("slots", &U32)])),
    ("SlotNeeded", &FULL_NAME), ("NodeNeeded", &FULL_NAME), ("ParentCycle", &Str),
    ("UnknownParent", &Struct(&[("workload", &FULL_NAME), ("parent", &Str)])),
    ("NotScalable", &FULL_NAME),
    ("ReplicasOutOfRange", &Struct(&[("workload", &FULL_NAME), ("min", &U32), ("max", &U32)])),
    ("RevisionNotFound", &Struct(&[("workload", &FULL_NAME), ("number", &U32)])),
    ("NoEarlierRevision", &FULL_NAME),
    ("RevisionChanged", &Struct(&[("workload", &FULL_NAME), ("expected", &U32), ("actual", &U32)])),
    ("NothingToReserve", &FULL_NAME),
]);
pub(super) static INVALID_SPEC: Shape = Enum(&[
    ("NoResource", &Unit), ("TooManyResources", &Unit), ("RepeatedResource", &Str),
    ("Resource", &Struct(&[("id", &Str), ("cause", &INVALID_RESOURCE)])),
    ("Value", &INVALID_RESOURCE), ("Variable", &Str),
    ("UnknownPort", &Struct(&[("id", &Str), ("port", &Str)])),
    ("UnknownContainer", &Struct(&[("id", &Str), ("container", &Str)])),
    ("UnlistedVolume", &Struct(&[("id", &Str), ("volume", &Str)])), ("RepeatedAddress", &IP_ADDR),
    ("Port", &U16), ("FilePath", &Str), ("FileUnseen", &Str), ("FileMode", &Str), ("Batch", &Unit),
    ("Deadline", &Unit), ("Schedule", &INVALID_SCHEDULE), ("Contradiction", &CONTRADICTION),
    ("Amount", &INVALID_AMOUNT), ("Replicas", &Unit), ("RepeatedNode", &Str),
    ("ReplaceAfter", &Unit), ("TooLarge", &Unit), ("Labels", &INVALID_LABEL),
    ("NodeLabels", &INVALID_LABEL), ("SpreadOver", &INVALID_LABEL), ("FencedWithoutHa", &Unit),
    ("OrderWithoutNodes", &Unit), ("Affinity", &Str), ("RepeatedVolume", &Str), ("MaxAge", &Unit),
    ("IdleTimeout", &Unit), ("ListTooLong", &Str), ("TooManySecrets", &Unit), ("SecretInEnv", &Str),
    ("Route", &Struct(&[("port", &Str), ("cause", &INVALID_ROUTE)])),
]);
pub(super) static INVALID_RESOURCE: Shape = Enum(&[
    ("Command", &Str), ("Text", &Str), ("Variable", &Str), ("Duration", &Str), ("Restarts", &Unit),
    ("Signal", &Unit), ("Health", &Unit), ("Path", &Unit), ("NotStandby", &HOOK),
    ("HalfPromoted", &Unit), ("NothingShared", &Unit), ("Scheduled", &Unit), ("Inside", &Unit),
    ("Image", &Unit), ("Agent", &Unit), ("OcfRoot", &Unit), ("Param", &Str), ("Mounts", &Unit),
    ("TooManyMounts", &Unit), ("MountPath", &U64), ("MountHost", &U64), ("Subpath", &U64),
    ("PromotedInside", &Unit), ("StandbyAddress", &Unit),
    ("Prefix", &Struct(&[("ip", &IP_ADDR), ("prefix", &U8)])), ("Pidfile", &Unit),
    ("ContainerName", &Unit), ("Schedule", &INVALID_SCHEDULE), ("Amount", &INVALID_AMOUNT),
]);
pub(super) static INVALID_SCHEDULE: Shape = Enum(&[
    ("Syntax", &Struct(&[("cron", &Str), ("cause", &Str)])), ("TooLong", &Unit), ("NeverDue", &Str),
    ("TimeZone", &Str),
]);
pub(super) static INVALID_AMOUNT: Shape = Enum(&[
    ("Cpu", &U64), ("Memory", &U64), ("Disk", &U64), ("Gpus", &Unit), ("Storage", &U64),
]);
pub(super) static CONTRADICTION: Shape = Enum(&[
    ("SwitchWithoutHa", &Unit), ("Fallback", &Unit), ("StonithNotFenced", &Unit),
    ("PromoteNotFenced", &Unit), ("Standby", &Unit), ("SyncWithoutNodes", &Unit),
    ("DrpNodeListed", &Unit), ("JobShape", &Unit), ("JobAction", &Unit), ("JobPolicy", &Unit),
    ("Canaries", &Unit), ("Address", &Unit),
]);
pub(super) static INVALID_ROUTE: Shape = Enum(&[
    ("Idle", &Unit), ("HostnamesNeedProtocol", &Unit), ("RepeatedHostname", &Str),
    ("TooManyHostnames", &Unit), ("CertificateWithoutHostnames", &Unit), ("Expose", &Unit),
    ("IpPort", &Unit), ("Timeout", &Str), ("Tries", &Unit), ("RetryStatus", &Unit),
    ("ProxyProtocol", &Unit),
]);
pub(super) static PLACEMENT_REFUSAL: Shape = Enum(&[
    ("UnknownNode", &Struct(&[("workload", &FULL_NAME), ("node", &Str)])),
    ("NoWorker", &Struct(&[("workload", &FULL_NAME)])),
    ("NeverFits", &Struct(&[
        ("workload", &FULL_NAME), ("node", &Str), ("objections", &List(&OBJECTION)),
    ])),
    ("Full", &Struct(&[
        ("workload", &FULL_NAME), ("slot", &U32), ("node", &Str), ("objections", &List(&OBJECTION)),
    ])),
    ("TooManyReplicas", &Struct(&[("workload", &FULL_NAME), ("replicas", &U64), ("most", &U64)])),
    ("GroupNeverFits", &Struct(&[("shortage", &Maybe(&SHORTAGE))])),
    ("UnknownGpuModel", &Struct(&[
        ("workload", &FULL_NAME), ("model", &Str), ("known", &List(&Str)),
    ])),
    ("NameQueued", &Struct(&[("workload", &FULL_NAME)])), ("QueueFull", &Unit),
]);
pub(super) static OBJECTION: Shape = Enum(&[
    ("NotAWorker", &Unit), ("NotListed", &Unit), ("Os", &Struct(&[("has", &Str)])),
    ("Arch", &Struct(&[("has", &Str)])),
    ("Label", &Struct(&[("key", &Str), ("wanted", &Str), ("has", &Maybe(&Str))])), ("Stage", &Unit),
    ("NoDriver", &RESOURCE_KIND), ("NoMachineAction", &MONITOR_ACTION), ("NoFenceAgent", &Unit),
    ("Drp", &Unit), ("NoSuchGpu", &Unit), ("VolumeElsewhere", &Str), ("Lost", &Unit),
    ("Drained", &Unit), ("Frozen", &Unit), ("Affinity", &Str), ("AntiAffinity", &Str),
    ("Shunned", &Unit), ("Short", &SHORTAGE), ("Maintenance", &Unit), ("NotHosted", &Unit),
]);
pub(super) static SHORTAGE: Shape = Struct(&[
    ("amounts", &AMOUNTS), ("gpu_thousandths", &U64), ("instances", &Bool),
]);
pub(super) static RESERVATION_REFUSAL: Shape = Enum(&[
    ("ReservationNotFound", &FULL_NAME), ("ReservationDiffers", &FULL_NAME),
    ("NameReserved", &Struct(&[("workload", &FULL_NAME), ("reservation", &FULL_NAME)])),
    ("InvalidTtl", &DURATION),
]);
pub(super) static NAMESPACE_REFUSAL: Shape = Enum(&[
    ("NamespaceNotFound", &Str), ("NamespaceNotEmpty", &Str),
    ("QuotaExceeded", &Struct(&[
        ("namespace", &Str), ("kind", &QUOTA_KIND), ("limit", &U64), ("wanted", &U128),
    ])),
    ("UncappedUnderQuota", &Struct(&[("workload", &FULL_NAME), ("kind", &QUOTA_KIND)])),
    ("QuotaTooLarge", &Unit),
]);
pub(super) static VOLUME_REFUSAL: Shape = Enum(&[
    ("VolumeNotFound", &FULL_NAME),
    ("UnknownVolume", &Struct(&[("workload", &FULL_NAME), ("volume", &FULL_NAME)])),
    ("VolumeDiffers", &FULL_NAME),
    ("VolumeAttached", &Struct(&[("volume", &FULL_NAME), ("count", &U64)])),
    ("VolumeInUse", &Struct(&[("volume", &FULL_NAME), ("workload", &Str)])),
    ("WriterNotFenced", &Struct(&[("workload", &FULL_NAME), ("volume", &FULL_NAME)])),
    ("SeveralWriters", &Struct(&[("workload", &FULL_NAME), ("volume", &FULL_NAME)])),
    ("StandbyWriter", &Struct(&[("workload", &FULL_NAME), ("volume", &FULL_NAME)])),
    ("VolumeHasWriter", &Struct(&[("volume", &FULL_NAME), ("writer", &Str)])),
    ("SourceTaken", &Struct(&[("volume", &FULL_NAME)])), ("UnknownPool", &Str),
    ("UnknownClass", &Str), ("PoolNotOnNode", &Struct(&[("pool", &Str), ("node", &Str)])),
    ("PoolHasNoReadyNode", &Str),
    ("PoolFull", &Struct(&[("pool", &Str), ("node", &Maybe(&Str)), ("short", &U64)])),
    ("PoolInUse", &Struct(&[("pool", &Str), ("used", &U64)])),
    ("PoolIsLocal", &Struct(&[("pool", &Str), ("node", &Str)])), ("TooManyPools", &Unit),
    ("NodesOfSharedPool", &Str), ("SingleWriterOfLocalPool", &Str),
    ("InvalidSize", &INVALID_AMOUNT), ("InvalidLabel", &INVALID_LABEL), ("InvalidSource", &Unit),
    ("SourceBeingErased", &Str), ("InvalidPoolPath", &Unit),
    ("PoolsOverlap", &Tuple(&[&Str, &Str])), ("PoolCannotMove", &Str),
    ("VolumeCannotShrink", &Struct(&[("volume", &FULL_NAME), ("size", &U64)])),
    ("VolumeTooLarge", &Unit), ("VolumeLost", &FULL_NAME),
]);
pub(super) static ORCHESTRATION_REFUSAL: Shape = Enum(&[
    ("Busy", &Struct(&[("workload", &FULL_NAME), ("id", &U64), ("goal", &Str)])),
    ("NothingToAbort", &FULL_NAME), ("WorkloadDisabled", &FULL_NAME), ("NotForJob", &FULL_NAME),
    ("NoHook", &Struct(&[("workload", &FULL_NAME), ("hook", &HOOK)])), ("NotLive", &FULL_NAME),
]);
pub(super) static SECRET_REFUSAL: Shape = Enum(&[
    ("SecretNotFound", &FULL_NAME),
    ("SecretMissing", &Struct(&[("workload", &FULL_NAME), ("secret", &Str)])),
    ("SecretInUse", &Struct(&[("secret", &FULL_NAME), ("workload", &Str)])),
    ("TooManySecrets", &Unit), ("KeyRotating", &Unit),
]);
pub(super) static ACCESS_REFUSAL: Shape = Enum(&[
    ("Unauthorized", &Unit), ("RoleNeeded", &Struct(&[("needed", &ROLE), ("has", &ROLE)])),
    ("OutsideNamespace", &Str), ("HostNeeded", &Unit), ("ApiTokenExists", &Str),
    ("ApiTokenNotFound", &Str), ("TooManyApiTokens", &Unit), ("LastAdminToken", &Str),
]);
pub(super) static BACKFILL_REFUSAL: Shape = Enum(&[
    ("InvalidPlanId", &Unit), ("InvalidRegion", &Unit), ("WrongRootKey", &Unit),
    ("PlanChanged", &Unit), ("RosterUnpublished", &Unit), ("RosterChanged", &Unit),
    ("FloorChanged", &Unit), ("NodeBelowFloor", &Str), ("PlanOpen", &Str), ("PlanNotFound", &Str),
    ("WrongPhase", &Struct(&[("id", &Str), ("phase", &BACKFILL_PHASE)])),
    ("NoAcquisition", &FULL_NAME), ("RecordsChanged", &Unit), ("ReportsChanged", &Unit),
    ("Unreported", &List(&Str)),
    ("FoundTwice", &Struct(&[("workload", &FULL_NAME), ("wanted", &U32), ("nodes", &List(&Str))])),
    ("FoundForTwo", &Struct(&[("workload", &FULL_NAME), ("other", &FULL_NAME), ("node", &Str)])),
    ("CapacityExceeded", &Struct(&[
        ("workload", &FULL_NAME), ("node", &Str), ("objection", &OBJECTION),
    ])),
    ("NodeUnsuitable", &Struct(&[
        ("workload", &FULL_NAME), ("node", &Str), ("objection", &OBJECTION),
    ])),
    ("Installed", &Struct(&[("workload", &FULL_NAME), ("node", &Str)])),
    ("RecordClaimed", &FULL_NAME),
    ("RecordFrozen", &Struct(&[("workload", &FULL_NAME), ("plan", &Str)])),
    ("WorkloadUnclaimed", &FULL_NAME), ("WorkloadClaimed", &FULL_NAME),
    ("MayBeRunning", &FULL_NAME),
    ("NotAdoptable", &Struct(&[("workload", &FULL_NAME), ("cause", &UNADOPTABLE)])),
    ("TooManyRecords", &Unit), ("NotAsAdopted", &FULL_NAME), ("ReportForged", &Unit),
    ("ReportOfOtherPlan", &Unit), ("ReportOfOtherRecord", &Unit),
]);
pub(super) static UNADOPTABLE: Shape = Enum(&[
    ("Job", &Unit), ("Lifetime", &Unit), ("Resource", &Unit), ("FreePort", &Unit),
]);
pub(super) static ROUTING_REFUSAL: Shape = Enum(&[
    ("HostnameTaken", &Str), ("HostnameBlocked", &Str), ("HostnameNotFound", &Str),
    ("HostnameNotAsked", &Struct(&[("workload", &FULL_NAME), ("hostname", &Str)])),
    ("BlocklistFull", &Unit),
    ("HostPortTaken", &Struct(&[("workload", &FULL_NAME), ("port", &U16)])),
    ("HostPortsExhausted", &FULL_NAME), ("IpPoolNotFound", &Str),
    ("IpPoolNeeded", &Struct(&[("workload", &FULL_NAME), ("pools", &U64)])),
    ("IpPoolExhausted", &Struct(&[("workload", &FULL_NAME), ("pool", &Str)])),
    ("IpPortTaken", &Struct(&[("workload", &FULL_NAME), ("ip", &IP_ADDR), ("port", &U16)])),
    ("TooManyIpLeases", &Unit),
    ("IpLeaseNotFound", &Struct(&[("workload", &FULL_NAME), ("port", &Str)])),
    ("InvalidIpPool", &Unit), ("IpPoolOverlaps", &IP_ADDR),
    ("IpPoolInUse", &Struct(&[("pool", &Str), ("ip", &IP_ADDR)])),
    ("AddressInIpPool", &Struct(&[("ip", &IP_ADDR), ("pool", &Str)])),
]);

/// The code and the kind of each refusal, indexed by the tag of its subject and then by its own.
pub(super) static CLASSES: &[&[(&str, RefusalKind)]] = &[
    &[("overtaken", Conflict)],
    &[("request_id_reused", Invalid)],
    &[
        ("join_token_invalid", Conflict), ("join_token_expired", Conflict),
        ("join_token_used", Conflict), ("join_token_not_for_server", Conflict),
        ("join_token_not_found", NotFound), ("join_token_ttl_out_of_range", Invalid),
        ("too_many_join_tokens", Conflict), ("node_name_taken", Conflict),
        ("not_a_member", Conflict), ("overlay_full", Conflict), ("profile_too_large", Invalid),
        ("invalid_capacity", Invalid), ("founder_not_a_server", Invalid),
        ("replica_not_a_server", Invalid), ("below_floor", Conflict),
        ("too_far_above_floor", Conflict), ("node_not_upgraded", Conflict),
        ("lease_out_of_range", Invalid), ("invalid_max_voters", Invalid),
        ("certificate_lifetime_out_of_range", Invalid), ("maintenance_out_of_range", Invalid),
        ("node_not_found", NotFound), ("node_is_live", Conflict), ("node_is_lost", Conflict),
        ("node_answers", Conflict), ("quorum_at_stake", Conflict), ("invalid_label", Invalid),
        ("invalid_fence_agent", Invalid),
    ],
    &[
        ("workload_not_found", NotFound), ("invalid_workload", Invalid),
        ("repeated_workload", Invalid), ("empty_group", Invalid), ("group_too_large", Invalid),
        ("workload_exists", Conflict), ("address_taken", Conflict), ("unknown_affinity", Conflict),
        ("affinity_cycle", Invalid), ("workload_stopped", Conflict), ("no_max_age", Conflict),
        ("invalid_extension", Invalid), ("slot_not_found", NotFound), ("slot_needed", Conflict),
        ("node_needed", Conflict), ("parent_cycle", Invalid), ("unknown_parent", Conflict),
        ("not_scalable", Conflict), ("replicas_out_of_range", Conflict),
        ("revision_not_found", NotFound), ("no_earlier_revision", Conflict),
        ("revision_changed", Conflict), ("nothing_to_reserve", Invalid),
    ],
    &[
        ("unknown_node", Conflict), ("no_worker", Conflict), ("never_fits", Conflict),
        ("full", Conflict), ("never_fits", Conflict), ("never_fits", Conflict),
        ("unknown_gpu_model", Conflict), ("name_queued", Conflict), ("queue_full", Conflict),
    ],
    &[
        ("reservation_not_found", NotFound), ("reservation_differs", Conflict),
        ("name_reserved", Conflict), ("invalid_ttl", Invalid),
    ],
    &[
        ("namespace_not_found", NotFound), ("namespace_not_empty", Conflict),
        ("quota_exceeded", Conflict), ("uncapped_under_quota", Conflict),
        ("quota_too_large", Invalid),
    ],
    &[
        ("volume_not_found", NotFound), ("unknown_volume", Conflict), ("volume_differs", Conflict),
        ("volume_attached", Conflict), ("volume_in_use", Conflict), ("writer_not_fenced", Conflict),
        ("several_writers", Conflict), ("standby_writer", Conflict),
        ("volume_has_writer", Conflict), ("source_taken", Conflict), ("unknown_pool", Conflict),
        ("unknown_class", Conflict), ("pool_not_on_node", Conflict),
        ("pool_has_no_ready_node", Conflict), ("pool_full", Conflict), ("pool_in_use", Conflict),
        ("pool_is_local", Conflict), ("too_many_pools", Conflict),
        ("nodes_of_shared_pool", Conflict), ("single_writer_of_local_pool", Conflict),
        ("invalid_size", Invalid), ("invalid_label", Invalid), ("invalid_source", Invalid),
        ("source_being_erased", Conflict), ("invalid_pool_path", Invalid),
        ("pools_overlap", Conflict), ("pool_cannot_move", Conflict),
        ("volume_cannot_shrink", Conflict), ("volume_too_large", Invalid),
        ("volume_lost", Conflict),
    ],
    &[
        ("busy", Conflict), ("nothing_to_abort", Conflict), ("workload_disabled", Conflict),
        ("not_for_job", Conflict), ("no_hook", Conflict), ("not_live", Conflict),
    ],
    &[
        ("secret_not_found", NotFound), ("secret_missing", Conflict), ("secret_in_use", Conflict),
        ("too_many_secrets", Conflict), ("key_rotating", Conflict),
    ],
    &[
        ("unauthorized", Unauthorized), ("role_needed", Forbidden),
        ("outside_namespace", Forbidden), ("host_needed", Forbidden),
        ("api_token_exists", Conflict), ("api_token_not_found", NotFound),
        ("too_many_api_tokens", Conflict), ("last_admin_token", Conflict),
    ],
    &[
        ("invalid_plan_id", Invalid), ("invalid_region", Invalid), ("wrong_root_key", Forbidden),
        ("plan_changed", Conflict), ("roster_unpublished", Conflict), ("roster_changed", Conflict),
        ("floor_changed", Conflict), ("node_below_floor", Conflict), ("plan_open", Conflict),
        ("plan_not_found", NotFound), ("wrong_phase", Conflict), ("no_acquisition", Conflict),
        ("records_changed", Conflict), ("reports_changed", Conflict), ("unreported", Conflict),
        ("found_twice", Conflict), ("found_for_two", Conflict), ("capacity_exceeded", Conflict),
        ("node_unsuitable", Conflict), ("installed", Conflict), ("record_claimed", Conflict),
        ("record_frozen", Conflict), ("workload_unclaimed", Conflict),
        ("workload_claimed", Conflict), ("may_be_running", Conflict), ("not_adoptable", Invalid),
        ("too_many_records", Conflict), ("not_as_adopted", Conflict), ("report_forged", Forbidden),
        ("report_of_other_plan", Conflict), ("report_of_other_record", Conflict),
    ],
    &[
        ("hostname_taken", Conflict), ("hostname_blocked", Conflict),
        ("hostname_not_found", NotFound), ("hostname_not_asked", Conflict),
        ("blocklist_full", Conflict), ("host_port_taken", Conflict),
        ("host_ports_exhausted", Conflict), ("ip_pool_not_found", NotFound),
        ("ip_pool_needed", Conflict), ("ip_pool_exhausted", Conflict), ("ip_port_taken", Conflict),
        ("too_many_ip_leases", Conflict), ("ip_lease_not_found", NotFound),
        ("invalid_ip_pool", Invalid), ("ip_pool_overlaps", Conflict), ("ip_pool_in_use", Conflict),
        ("address_in_ip_pool", Conflict),
    ],
];
