//! A workload's spec, which most formats embed.

use super::*;

pub(super) static SPEC: Shape = Struct(&[
    ("name", &Str), ("labels", &List(&Tuple(&[&Str, &Str]))), ("topology", &TOPOLOGY),
    ("orchestrate", &ORCHESTRATE), ("priority", &I32), ("nodes", &List(&Str)),
    ("drp_nodes", &List(&Str)), ("stage", &Maybe(&Str)),
    ("node_labels", &List(&Tuple(&[&Str, &Str]))), ("os", &Maybe(&Str)), ("arch", &Maybe(&Str)),
    ("policy", &Maybe(&POLICY)), ("spread_over", &Str), ("replace_after", &DURATION),
    ("expiry", &EXPIRY), ("disabled", &Bool), ("parents", &List(&Str)), ("children", &List(&Str)),
    ("job", &Maybe(&JOB)), ("update", &CONDUCT_UPDATE), ("recovery", &RECOVERY),
    ("adoption", &ADOPTION), ("routes", &List(&Tuple(&[&Str, &ROUTE]))), ("template", &TEMPLATE),
]);
pub(super) static TOPOLOGY: Shape = Enum(&[
    ("Failover", &Unit), ("Flex", &Struct(&[("min", &U32), ("target", &U32), ("max", &U32)])),
]);
pub(super) static ORCHESTRATE: Shape = Enum(&[("Ha", &Unit), ("Start", &Unit), ("No", &Unit)]);
pub(super) static POLICY: Shape = Enum(&[
    ("spread", &Unit), ("pack", &Unit), ("nodes-order", &Unit), ("last-start", &Unit),
    ("load", &Unit), ("hash", &Unit), ("shift", &Unit), ("none", &Unit),
]);
pub(super) static DURATION: Shape = Struct(&[("secs", &U64), ("nanos", &U32)]);
pub(super) static EXPIRY: Shape = Struct(&[
    ("max_age", &Maybe(&DURATION)), ("idle_timeout", &Maybe(&DURATION)), ("then", &ON_EXPIRY),
]);
pub(super) static ON_EXPIRY: Shape = Enum(&[("Stop", &Unit), ("Delete", &Unit)]);
pub(super) static JOB: Shape = Struct(&[("schedule", &Maybe(&SCHEDULE))]);
pub(super) static SCHEDULE: Shape = Struct(&[("cron", &Str), ("time_zone", &Str)]);
pub(super) static CONDUCT_UPDATE: Shape = Struct(&[
    ("batch", &U32), ("canaries", &U32), ("canary_for", &DURATION), ("healthy_after", &DURATION),
    ("deadline", &DURATION), ("auto_rollback", &Bool),
]);
pub(super) static RECOVERY: Shape = Struct(&[
    ("pre_monitor_action", &Maybe(&List(&Str))), ("monitor_action", &Maybe(&MONITOR_ACTION)),
    ("fallback", &Maybe(&MONITOR_ACTION)), ("stonith", &Bool),
]);
pub(super) static MONITOR_ACTION: Shape = Enum(&[
    ("switch", &Unit), ("none", &Unit), ("freezestop", &Unit), ("reboot", &Unit), ("crash", &Unit),
]);
pub(super) static ADOPTION: Shape = Struct(&[
    ("finders", &List(&Tuple(&[&Str, &FINDER]))), ("disconnect_given", &Bool),
]);
pub(super) static FINDER: Shape = Enum(&[
    ("Pidfile", &Struct(&[("path", &Str), ("program", &Maybe(&Str))])), ("ContainerName", &Str),
]);
pub(super) static ROUTE: Shape = Struct(&[
    ("protocol", &PROTOCOL), ("hostnames", &List(&Str)), ("certificate", &Maybe(&Str)),
    ("expose", &Maybe(&EXPOSE)), ("ip", &Maybe(&IP_REQUEST)), ("terms", &PROXY_TERMS),
]);
pub(super) static PROTOCOL: Shape = Enum(&[
    ("Http", &Unit), ("Tcp", &Unit), ("Tls", &Unit), ("Udp", &Unit),
]);
pub(super) static EXPOSE: Shape = Enum(&[("AnyPort", &Unit), ("Port", &U16)]);
pub(super) static IP_REQUEST: Shape = Struct(&[
    ("pool", &Maybe(&Str)), ("port", &U16), ("sharing_key", &Maybe(&Str)),
]);
pub(super) static PROXY_TERMS: Shape = Struct(&[
    ("read_timeout", &DURATION), ("send_timeout", &DURATION), ("max_body", &U64), ("tries", &U32),
    ("retry_for", &Maybe(&DURATION)), ("retry_on", &List(&RETRY_CASE)), ("proxy_protocol", &Bool),
]);
pub(super) static RETRY_CASE: Shape = Enum(&[
    ("Error", &Unit), ("Timeout", &Unit), ("Status", &U16),
]);
pub(super) static TEMPLATE: Shape = Struct(&[
    ("resources", &List(&RESOURCE)), ("env", &List(&Tuple(&[&Str, &Str]))),
    ("secrets", &List(&Tuple(&[&Str, &Str]))), ("ports", &List(&Tuple(&[&Str, &Maybe(&U16)]))),
    ("files", &List(&FILE)), ("demand", &AMOUNTS), ("capped", &CAPPED),
    ("gpu", &Maybe(&GPU_DEMAND)), ("volumes", &List(&VOLUME_USE)), ("affinity", &List(&Str)),
    ("anti_affinity", &List(&Str)), ("on_disconnect", &ON_DISCONNECT), ("trust_lease", &Bool),
]);
pub(super) static RESOURCE: Shape = Struct(&[
    ("id", &Str), ("driver", &DRIVER), ("context", &CONTEXT), ("parallel", &Maybe(&Str)),
    ("optional", &Bool), ("disabled", &Bool), ("monitored", &Bool), ("shared", &Bool),
    ("standby", &Maybe(&STANDBY)), ("health", &Maybe(&HEALTH)),
    ("hooks", &List(&Tuple(&[&HOOK, &List(&Str)]))), ("restarts", &U32),
    ("restart_delay", &DURATION), ("start_timeout", &DURATION), ("stop_timeout", &DURATION),
    ("stop_signal", &I32),
]);
pub(super) static DRIVER: Shape = Enum(&[
    ("Address", &Struct(&[("ip", &IP_ADDR), ("prefix", &U8), ("interface", &Str)])),
    ("Volume", &Struct(&[("name", &Str)])),
    ("Script", &Struct(&[("start", &List(&Str)), ("stop", &List(&Str)), ("ocf", &Maybe(&OCF))])),
    ("Container", &CONTAINER), ("Process", &Struct(&[("command", &List(&Str))])),
    ("Sync", &Struct(&[("job", &RECURRING), ("max_delay", &Maybe(&DURATION))])),
    ("Task", &Struct(&[("job", &RECURRING)])),
]);
pub(super) static IP_ADDR: Shape = Enum(&[("V4", &Tuple(&[&U8; 4])), ("V6", &Tuple(&[&U8; 16]))]);
pub(super) static OCF: Shape = Struct(&[
    ("root", &Str), ("provider", &Str), ("agent", &Str), ("params", &List(&Tuple(&[&Str, &Str]))),
    ("promotable", &Bool),
]);
pub(super) static CONTAINER: Shape = Struct(&[
    ("image", &Str), ("entrypoint", &List(&Str)), ("command", &List(&Str)),
    ("network", &Maybe(&Str)), ("runtime", &Maybe(&Str)), ("guard", &Bool),
    ("ports", &List(&Tuple(&[&Str, &PUBLISHED]))),
]);
pub(super) static PUBLISHED: Shape = Struct(&[("port", &Maybe(&U16)), ("udp", &Bool)]);
pub(super) static RECURRING: Shape = Struct(&[
    ("command", &List(&Str)), ("schedule", &SCHEDULE), ("timeout", &DURATION),
]);
pub(super) static CONTEXT: Shape = Struct(&[
    ("user", &Maybe(&Str)), ("working_dir", &Maybe(&Str)), ("env", &List(&Tuple(&[&Str, &Str]))),
    ("inside", &Maybe(&Str)), ("mounts", &List(&MOUNT)),
]);
pub(super) static MOUNT: Shape = Struct(&[
    ("source", &MOUNT_SOURCE), ("path", &Str), ("read_only", &Bool),
]);
pub(super) static MOUNT_SOURCE: Shape = Enum(&[
    ("Volume", &Struct(&[("name", &Str), ("subpath", &Maybe(&Str))])), ("Host", &Str),
]);
pub(super) static STANDBY: Shape = Struct(&[("demand", &AMOUNTS), ("capped", &CAPPED)]);
pub(super) static AMOUNTS: Shape = Struct(&[("cpu", &U64), ("memory", &U64), ("disk", &U64)]);
pub(super) static CAPPED: Shape = Struct(&[("cpu", &Bool), ("memory", &Bool)]);
pub(super) static HEALTH: Shape = Struct(&[
    ("check", &CHECK), ("interval", &DURATION), ("timeout", &DURATION), ("failures", &U32),
]);
pub(super) static CHECK: Shape = Enum(&[
    ("Http", &Struct(&[("port", &Str), ("path", &Str)])), ("Tcp", &Struct(&[("port", &Str)])),
    ("Command", &List(&Str)),
]);
pub(super) static HOOK: Shape = Enum(&[
    ("Eligible", &Unit), ("Promote", &Unit), ("Demote", &Unit), ("Provision", &Unit),
    ("Unprovision", &Unit), ("Resize", &Unit), ("Migrate", &Unit),
]);
pub(super) static FILE: Shape = Struct(&[
    ("path", &Str), ("content", &Bytes), ("secret", &Maybe(&Str)), ("mode", &U32),
    ("owner", &Maybe(&Str)),
]);
pub(super) static GPU_DEMAND: Shape = Struct(&[
    ("thousandths", &U32), ("models", &List(&Str)), ("vendor", &Maybe(&Str)), ("min_memory", &U64),
]);
pub(super) static VOLUME_USE: Shape = Struct(&[("name", &Str), ("read_only", &Bool)]);
pub(super) static ON_DISCONNECT: Shape = Enum(&[("Stop", &Unit), ("Keep", &Unit)]);
