//! The keeper's messages, records and hand-over, and the streams of logs and execs.

use super::*;

pub(super) static ORDER: Shape = Enum(&[
    ("Hold", &HELD_LEASE), ("Lapse", &U64),
    ("Start", &Struct(&[("lease", &U64), ("launch", &LAUNCH)])),
    ("Stop", &Struct(&[("tree", &TREE_ID), ("grace", &DURATION)])),
    ("Fence", &Struct(&[("tree", &TREE_ID), ("lease", &U64)])), ("Unfence", &TREE_ID),
    ("Limit", &Struct(&[("epoch", &U64), ("limits", &LIMITS)])), ("Forget", &U64),
    ("LetGo", &TREE_ID),
]);
pub(super) static HELD_LEASE: Shape = Struct(&[
    ("id", &U64), ("terms", &U64), ("deadline", &Maybe(&U64)),
]);
pub(super) static LAUNCH: Shape = Struct(&[
    ("tree", &TREE_ID), ("workload", &FULL_NAME), ("slot", &U32), ("resource", &Maybe(&Str)),
    ("fenced", &Bool), ("promotable", &Bool), ("until", &Maybe(&U64)), ("driver", &DRIVER),
    ("found", &Maybe(&FOUND)), ("status", &Maybe(&Tuple(&[&List(&Str), &DURATION]))),
    ("env", &List(&Tuple(&[&Str, &Str]))), ("secrets", &List(&Tuple(&[&Str, &Bytes]))),
    ("user", &Maybe(&Str)), ("working_dir", &Maybe(&Str)), ("place", &KEEPER_PLACE),
    ("binds", &List(&BIND)), ("forwards", &List(&FORWARD)), ("overlay", &Maybe(&Tuple(&[&U8; 4]))),
    ("gpus", &List(&U32)), ("stop_signal", &I32), ("stop_timeout", &DURATION), ("has_files", &Bool),
    ("limits", &LIMITS), ("logged", &Bool),
]);
pub(super) static TREE_ID: Shape = Struct(&[("epoch", &U64), ("part", &PART)]);
pub(super) static PART: Shape = Enum(&[
    ("Resource", &U8), ("Check", &U8), ("Hook", &Tuple(&[&U8, &HOOK])), ("PreMonitorAction", &Unit),
    ("MachineAction", &Unit), ("Errand", &Unit),
]);
pub(super) static KEEPER_PLACE: Shape = Enum(&[
    ("Apart", &Unit), ("Machine", &Unit), ("Container", &TREE_ID),
]);
pub(super) static BIND: Shape = Struct(&[
    ("root", &Str), ("subpath", &Maybe(&Str)), ("path", &Str), ("read_only", &Bool),
]);
pub(super) static FORWARD: Shape = Struct(&[("outside", &U16), ("inside", &U16), ("udp", &Bool)]);
pub(super) static LIMITS: Shape = Struct(&[
    ("cpu_weight", &U64), ("cpu", &Maybe(&U64)), ("memory", &Maybe(&U64)),
]);
pub(super) static NOTICE: Shape = Enum(&[
    ("Attached", &Struct(&[
        ("born", &U64), ("lease", &Maybe(&HELD_LEASE)), ("trees", &List(&TREE_STATUS)),
    ])),
    ("Holding", &HELD_LEASE), ("Lapsed", &U64),
    ("Started", &Struct(&[("tree", &TREE_ID), ("pid", &U32)])),
    ("Exited", &Struct(&[("tree", &TREE_ID), ("exit", &EXIT)])),
    ("StopFailed", &Struct(&[("tree", &TREE_ID), ("reason", &Str)])),
]);
pub(super) static TREE_STATUS: Shape = Struct(&[
    ("tree", &TREE_ID), ("fenced", &Bool), ("pid", &Maybe(&U32)), ("adopted", &Bool),
    ("stopping", &Bool), ("exit", &Maybe(&EXIT)),
]);
pub(super) static CHANNEL_TERMS: Shape = Struct(&[
    ("until", &Maybe(&U64)), ("limits", &LIMITS), ("let_go", &Bool),
]);
pub(super) static CHANNEL_REPORT: Shape = Enum(&[
    ("Ready", &Unit), ("Forked", &Unit), ("Started", &Unit), ("Ended", &EXIT), ("Up", &Maybe(&U32)),
    ("StopFailed", &Str),
]);
pub(super) static REQUEST: Shape = Struct(&[
    ("target", &TARGET), ("command", &List(&Str)), ("terminal", &Maybe(&TERMINAL)),
]);
pub(super) static TARGET: Shape = Struct(&[("tree", &TREE_ID)]);
pub(super) static TERMINAL: Shape = Struct(&[("kind", &Str), ("size", &SIZE)]);
pub(super) static SIZE: Shape = Struct(&[("rows", &U16), ("columns", &U16)]);
pub(super) static INPUT: Shape = Enum(&[
    ("Stdin", &Bytes), ("EndOfStdin", &Unit), ("Resize", &SIZE),
]);
pub(super) static OUTPUT: Shape = Enum(&[
    ("Started", &Unit), ("Stdout", &Bytes), ("Stderr", &Bytes), ("Ended", &END),
]);
pub(super) static END: Shape = Enum(&[
    ("Code", &I32), ("Signal", &I32), ("WithTree", &Unit), ("NotStarted", &Str),
]);
pub(super) static KNOCK: Shape = Enum(&[("Exec", &TARGET), ("Upgrade", &List(&U8))]);
pub(super) static OPENING: Shape = Enum(&[("Logs", &QUERY), ("Exec", &REQUEST)]);
pub(super) static QUERY: Shape = Struct(&[
    ("workload", &FULL_NAME), ("filter", &FILTER), ("tail", &Maybe(&U64)), ("follow", &Bool),
]);
pub(super) static FILTER: Shape = Struct(&[
    ("slot", &Maybe(&U32)), ("epoch", &Maybe(&U64)), ("resource", &Maybe(&Str)),
]);
pub(super) static ITEM: Shape = Enum(&[("Accepted", &Unit), ("Line", &LINE), ("End", &Unit)]);
pub(super) static LINE: Shape = Struct(&[
    ("time", &I64), ("slot", &U32), ("epoch", &U64), ("resource", &Maybe(&Str)),
    ("stream", &STREAM), ("text", &Str),
]);
pub(super) static STREAM: Shape = Enum(&[("Stdout", &Unit), ("Stderr", &Unit)]);
pub(super) static SUCCESSION_ESTATE: Shape = Struct(&[
    ("keeper", &KEEPER), ("trees", &TREES_ESTATE), ("watchdog", &Maybe(&I32)), ("home", &HOME),
    ("sentry", &I32),
]);
pub(super) static KEEPER: Shape = Struct(&[
    ("born", &U64), ("lease", &Maybe(&HELD_LEASE)), ("lapsed", &U64),
    ("trees", &List(&Tuple(&[&TREE_ID, &KEEPER_TREE]))),
    ("exits", &List(&Tuple(&[&TREE_ID, &EXIT]))), ("detached_since", &Maybe(&U64)),
    ("shutting_down", &Bool), ("next_feed", &Maybe(&U64)),
]);
pub(super) static KEEPER_TREE: Shape = Struct(&[
    ("fenced", &Bool), ("pid", &Maybe(&U32)), ("adopted", &Bool), ("fate", &FATE),
    ("doomed", &Bool), ("fades", &Bool), ("host", &Maybe(&TREE_ID)), ("stranded", &Maybe(&Str)),
]);
pub(super) static FATE: Shape = Enum(&[("Runs", &Unit), ("KillAt", &U64), ("Killed", &Unit)]);
pub(super) static TREES_ESTATE: Shape = Struct(&[
    ("file_limit", &Maybe(&U64)), ("pipes", &List(&PIPE)), ("cgroups", &CGROUP_ESTATE),
    ("trees", &List(&Tuple(&[&TREE_ID, &TREES_TREE]))),
    ("abandoned", &List(&Tuple(&[&TREE_ID, &LAUNCH]))),
]);
pub(super) static PIPE: Shape = Struct(&[
    ("source", &SOURCE), ("resource", &Maybe(&Str)), ("stream", &STREAM), ("file", &I32),
    ("partial", &List(&U8)),
]);
pub(super) static SOURCE: Shape = Struct(&[
    ("workload", &FULL_NAME), ("epoch", &U64), ("slot", &U32),
]);
pub(super) static CGROUP_ESTATE: Shape = Struct(&[
    ("home", &Maybe(&CLAIM)), ("limits", &List(&Tuple(&[&U64, &LIMITS]))),
]);
pub(super) static CLAIM: Shape = Struct(&[("name", &Str), ("locks", &List(&I32))]);
pub(super) static TREES_TREE: Shape = Struct(&[
    ("isolation", &ISOLATION), ("channel", &I32), ("launch", &Maybe(&LAUNCH)),
    ("cleans", &Maybe(&EXIT)), ("init", &I32), ("workload", &I32), ("starting", &Bool),
    ("exit", &Maybe(&EXIT)), ("stop_failure", &Maybe(&Str)),
]);
pub(super) static ISOLATION: Shape = Enum(&[
    ("Namespaces", &Unit), ("UserNamespaces", &Unit), ("Session", &Unit),
]);
pub(super) static HOME: Shape = Struct(&[
    ("dir", &Str), ("listener", &I32), ("door", &I32), ("_lock", &I32),
]);
