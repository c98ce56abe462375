//! Every table of a workload file, with what an editor says of each key.

use berth_core::model::Policy;
use berth_core::model::spec::{MAX_INSTANCES_PER_GROUP, MAX_RESTARTS, MonitorAction, Protocol};
use strum::VariantNames;

use super::Shape::{
    self, Amount, Any, Duration, Either, Flag, List, Local, Name, Named, NodeName, Size, Text,
    Whole, Words,
};
use super::{Key, Table};

const COMMAND: Shape = List(&Text);
const COUNT: Shape = Whole(0, u32::MAX as i64);
const INSTANCES: Shape = Whole(0, MAX_INSTANCES_PER_GROUP as i64);
const PORT_NUMBER: Shape = Whole(0, u16::MAX as i64);
const TEXT_OR_NUMBER: Shape = Either(&[Text, COUNT]);
const ACTION: Shape = Words(MonitorAction::VARIANTS);
const RETRY_CASE: Shape = Either(&[Words(&["error", "timeout"]), PORT_NUMBER]);

pub(super) const DOCUMENT: Table = Table {
    name: "WorkloadFile",
    required: &["workload"],
    one_of: &[],
    keys: &[&[
        ("namespace", Name, "The namespace of all its workloads. Default: \"default\"."),
        ("workload", Named(&Shape::Table(&WORKLOAD)), "The workloads, each as [workload.NAME]."),
    ]],
};

pub(super) const WORKLOAD: Table = Table {
    name: "WorkloadTable",
    required: &[],
    one_of: &["command", "image", "resource"],
    keys: &[
        SHORT_KEYS,
        &[
            (
                "resource",
                Named(&Shape::Table(&RESOURCE)),
                "Further resources, or the only ones, by id.",
            ),
            (
                "cpu",
                Amount,
                "Cores for each instance: 0.5 or \"500m\". If given, a limit too. Default: \"100m\".",
            ),
            ("memory", Size, "For each instance. If given, a limit too. Default: \"64MiB\"."),
            ("disk", Size, "Scratch space that is counted for each instance, and not enforced."),
            ("gpus", Either(&[Amount, Shape::Table(&GPUS)]), "Whole GPUs, or a share of one."),
            ("env", Any(&Text), "Variables. A name cannot start with BERTH_."),
            (
                "secrets",
                Any(&Name),
                "Variables, each with the name of the secret that is its value.",
            ),
            ("ports", Named(&Shape::Table(&PORT)), "Its ports by name. {} is any free port."),
            ("files", List(&Shape::Table(&FILE)), "Files that are put in place before it starts."),
            ("volumes", List(&Either(&[Name, Shape::Table(&VOLUME)])), "The volumes that it uses."),
            (
                "replicas",
                Either(&[INSTANCES, Shape::Table(&REPLICAS)]),
                "Without it: one fenced instance that fails over.",
            ),
            (
                "nodes",
                List(&NodeName),
                "The nodes that it may run on, in order of preference. Default: any.",
            ),
            (
                "drp_nodes",
                List(&NodeName),
                "Nodes that get its syncs, and its instance only by a switch.",
            ),
            ("stage", Name, "Any but \"production\" keeps it off nodes labelled stage=production."),
            ("node_labels", Any(&Text), "Labels that its nodes must have."),
            ("os", Text, "That its nodes must have, such as \"linux\"."),
            ("arch", Text, "That its nodes must have, such as \"amd64\" or \"arm64\"."),
            ("affinity", List(&Name), "Workloads that each of its nodes must have an instance of."),
            (
                "anti_affinity",
                List(&Name),
                "Workloads that it never shares a node with. It may name itself.",
            ),
            (
                "policy",
                Words(Policy::VARIANTS),
                "How a node is chosen. Default: \"spread\"; with `nodes`, \"nodes-order\".",
            ),
            (
                "spread_over",
                Text,
                "The node label that \"spread\" spreads over. Default: \"zone\".",
            ),
            (
                "priority",
                Whole(i32::MIN as i64, i32::MAX as i64),
                "The higher, the sooner it gets room when several wait. Default: 0.",
            ),
            (
                "orchestrate",
                Words(&["ha", "start", "no"]),
                "Only with \"ha\", the default, does it move when its node is lost.",
            ),
            ("parents", List(&Name), "Workloads that start before it and stop after it."),
            ("children", List(&Name), "Workloads that start after it and stop before it."),
            ("disabled", Flag, "It keeps its record and runs nothing."),
            ("job", Flag, "It runs to completion, once for each revision."),
            (
                "schedule",
                Text,
                "It is a job that runs at these times: cron's fields, or such as \"@daily\".",
            ),
            ("time_zone", Text, "Of the schedule, such as \"Europe/Paris\". Default: \"UTC\"."),
            ("max_age", Duration, "It expires after this long."),
            ("idle_timeout", Duration, "It expires after this long with no activity."),
            (
                "on_expiry",
                Words(&["stop", "delete"]),
                "What is done when it expires. Default: \"stop\".",
            ),
            ("labels", Any(&Text), "Its own labels, by which lists are filtered."),
            ("app", Text, "Short for labels.app."),
            (
                "on_disconnect",
                Words(&["stop", "keep"]),
                "What a node that is cut off does. Default: \"stop\"; with `replicas`, \"keep\".",
            ),
            (
                "replace_after",
                Duration,
                "How long a \"keep\" instance stays with a lost node. Default: \"30s\".",
            ),
            (
                "trust_lease",
                Flag,
                "Fail over on the lease alone, even from a node that is weakly fenced.",
            ),
            (
                "stonith",
                Flag,
                "A takeover waits until the lost node's fence agent says that it is off.",
            ),
            (
                "monitor_action",
                Either(&[ACTION, List(&ACTION)]),
                "What follows when a resource has spent its restarts, and maybe a fallback.",
            ),
            ("pre_monitor_action", COMMAND, "A command that runs before the `monitor_action`."),
            ("update", Shape::Table(&UPDATE), "How a new revision is rolled out."),
        ],
    ],
};

/// Of a resource, and so of a workload that has its own `command` or `image`.
const SHORT_KEYS: &[Key] = &[
    (
        "command",
        COMMAND,
        "The program and its arguments, which no shell sees. With `image`, its CMD.",
    ),
    ("image", Text, "A container's image. It is pulled if the engine lacks it."),
    ("entrypoint", COMMAND, "In place of the image's ENTRYPOINT."),
    ("network", Text, "One of the container engine's networks, \"host\" or \"none\"."),
    ("runtime", Text, "The container's runtime, such as \"nvidia\"."),
    ("guard", Flag, "False for an image that must be process 1. Default: true."),
    (
        "mounts",
        List(&Shape::Table(&MOUNT)),
        "Volumes and directories that it sees at paths of its own.",
    ),
    ("user", TEXT_OR_NUMBER, "USER or USER:GROUP, by name or number."),
    ("working_dir", Text, "Where its commands start."),
    ("health", Shape::Table(&HEALTH), "Its health check."),
    ("restarts", Whole(0, MAX_RESTARTS as i64), "Restarts in place. Default: 3; in a job, 0."),
    (
        "restart_delay",
        Duration,
        "Before the first restart. It doubles with each. Default: \"500ms\".",
    ),
    ("start_timeout", Duration, "Until it is up and healthy. Default: \"30s\"."),
    ("stop_signal", TEXT_OR_NUMBER, "A signal's name or number. Default: \"SIGTERM\"."),
    ("stop_timeout", Duration, "From `stop_signal` to SIGKILL. Default: \"10s\"."),
    (
        "pidfile",
        Either(&[Text, Shape::Table(&PIDFILE)]),
        "By which a backfill finds a process that already runs.",
    ),
    ("container_name", Text, "By which a backfill finds a container that already runs."),
];

const RESOURCE: Table = Table {
    name: "ResourceTable",
    required: &[],
    one_of: &["command", "image", "start", "ocf", "address", "volume", "sync", "task"],
    keys: &[
        SHORT_KEYS,
        &[
            ("address", Text, "A floating IP with its prefix, such as \"192.0.2.10/24\"."),
            ("interface", Text, "The network interface that gets the `address`."),
            ("volume", Name, "One of the workload's `volumes`."),
            ("start", COMMAND, "A script's command to start the service."),
            ("stop", COMMAND, "A script's command to stop the service."),
            ("status", COMMAND, "A script's health check."),
            ("ocf", Text, "An OCF agent, as PROVIDER:AGENT."),
            (
                "params",
                Any(&Either(&[Text, Flag, Whole(i64::MIN, i64::MAX)])),
                "The agent's parameters.",
            ),
            (
                "promotable",
                Flag,
                "With `standby`: the agent's promote and demote actions are its hooks.",
            ),
            ("ocf_root", Text, "Where resource.d is. Default: \"/usr/lib/ocf\"."),
            ("sync", COMMAND, "A command that copies to each other node of the workload."),
            ("task", COMMAND, "A command that is run where the instance is up."),
            ("schedule", Text, "When a sync or a task runs: cron's fields, or such as \"@daily\"."),
            ("time_zone", Text, "Of the schedule, such as \"Europe/Paris\". Default: \"UTC\"."),
            ("timeout", Duration, "For one run of a sync or a task. Default: \"1h\"."),
            (
                "max_delay",
                Duration,
                "A node whose copy is older than this warns, and is chosen last.",
            ),
            ("env", Any(&Text), "Variables on top of the workload's."),
            ("inside", Name, "The id of the container that it runs in."),
            (
                "parallel",
                Name,
                "Resources of one kind that give the same name start and stop together.",
            ),
            ("optional", Flag, "Its failure only warns."),
            ("disabled", Flag, "It is not run."),
            ("monitored", Flag, "Its failure calls for the `monitor_action`. Default: true."),
            ("shared", Flag, "Its `provision` runs once, and not on each node."),
            (
                "standby",
                Either(&[Flag, Shape::Table(&STANDBY)]),
                "It runs on every node of `nodes`, wherever the instance is.",
            ),
            (
                "eligible",
                COMMAND,
                "Runs on a standby before it is promoted. By failing it vetoes that.",
            ),
            ("promote", COMMAND, "Runs on a standby when the instance comes to its node."),
            ("demote", COMMAND, "Runs on a standby when the instance leaves its node."),
            ("provision", COMMAND, "Makes what the resource needs."),
            ("unprovision", COMMAND, "Removes what `provision` made."),
            ("resize", COMMAND, "Grows its storage to BERTH_SIZE bytes."),
            ("migrate", COMMAND, "Moves it to BERTH_TARGET_NODE, in a live switch."),
        ],
    ],
};

const PORT: Table = Table {
    name: "PortTable",
    required: &[],
    one_of: &[],
    keys: &[&[
        ("port", PORT_NUMBER, "The number that it listens on. Default: a free one."),
        (
            "host_port",
            PORT_NUMBER,
            "The node's port that leads into a container. Default: a free one.",
        ),
        (
            "protocol",
            Words(Protocol::VARIANTS),
            "Default: \"http\" with `hostnames`, or else \"tcp\".",
        ),
        ("resource", Name, "Whose it is, if several resources could listen."),
        ("hostnames", List(&Text), "The hostnames that are routed to it."),
        (
            "certificate",
            Name,
            "A secret with a PEM chain and its key, with which the proxy ends TLS.",
        ),
        (
            "expose",
            Either(&[Flag, PORT_NUMBER]),
            "A port of every ingress node: true for any, or its number.",
        ),
        ("ip", Shape::Table(&IP), "An address that is leased from an IP pool."),
        ("read_timeout", Duration, "Between two reads of an answer. Default: \"60s\"."),
        ("send_timeout", Duration, "Between two writes of a request. Default: \"60s\"."),
        ("max_body", Size, "Of a request. Default: \"1MiB\"."),
        ("tries", COUNT, "At how many instances a request is tried. Default: 3."),
        ("retry_for", Duration, "For how long a new try may begin. Default: no limit."),
        (
            "retry_on",
            Either(&[Words(&["off"]), List(&RETRY_CASE)]),
            "What calls for a new try, such as 503. Default: [\"error\", \"timeout\"].",
        ),
        (
            "proxy_protocol",
            Flag,
            "Begin each \"tcp\" or \"tls\" connection with a PROXY version 1 line.",
        ),
    ]],
};

const IP: Table = Table {
    name: "IpTable",
    required: &["port"],
    one_of: &[],
    keys: &[&[
        ("port", PORT_NUMBER, "The port of the leased address."),
        ("pool", Name, "The IP pool, if the cluster has several."),
        ("sharing_key", Name, "Leases of a namespace with the same key share an address."),
    ]],
};

const HEALTH: Table = Table {
    name: "HealthTable",
    required: &[],
    one_of: &[],
    keys: &[&[
        ("http", Text, "A path. It passes when a GET answers with 200 to 399."),
        ("tcp", Flag, "It passes when the port accepts a connection."),
        ("command", COMMAND, "It passes when this exits with 0."),
        ("port", Name, "The port's name in `ports`, if there are several."),
        ("interval", Duration, "Between checks. Default: \"2s\"."),
        ("timeout", Duration, "For one check. Default: \"2s\"."),
        ("failures", COUNT, "This many in a row make it unhealthy. Default: 3."),
    ]],
};

const FILE: Table = Table {
    name: "FileTable",
    required: &["path"],
    one_of: &["content", "source", "base64", "secret"],
    keys: &[&[
        ("path", Text, "Where the instance finds it. A relative one is in its working directory."),
        ("content", Text, "Its text."),
        ("source", Local(&Text), "A file to upload, relative to the workload file."),
        ("base64", Text, "Its bytes, encoded."),
        ("secret", Name, "The secret that it holds."),
        ("mode", Text, "In octal and in quotes. Default: \"0644\"; for a secret, \"0400\"."),
        ("owner", TEXT_OR_NUMBER, "USER or USER:GROUP, by name or number."),
    ]],
};

const MOUNT: Table = Table {
    name: "MountTable",
    required: &["path"],
    one_of: &["volume", "host"],
    keys: &[&[
        ("volume", Name, "One of the workload's `volumes`."),
        ("subpath", Text, "A directory within the `volume`."),
        ("host", Text, "A path on the node."),
        ("path", Text, "Where the resource sees it."),
        ("read_only", Flag, "The resource cannot write to it."),
    ]],
};

const UPDATE: Table = Table {
    name: "UpdateTable",
    required: &[],
    one_of: &[],
    keys: &[&[
        ("batch", INSTANCES, "How many instances are replaced at once. Default: 1."),
        ("canaries", INSTANCES, "This many go first. It needs `replicas`. Default: 0."),
        ("canary_for", Duration, "How long the canaries must be healthy. Default: \"30s\"."),
        ("healthy_after", Duration, "How long a new instance must stay healthy. Default: \"3s\"."),
        ("deadline", Duration, "For an orchestration, and anew for each batch. Default: \"10m\"."),
        (
            "auto_rollback",
            Flag,
            "A revision that fails is replaced by the one before. Default: true.",
        ),
    ]],
};

const REPLICAS: Table = Table {
    name: "ReplicasTable",
    required: &["target"],
    one_of: &[],
    keys: &[&[
        ("min", INSTANCES, "It warns while fewer run. Default: `target`."),
        ("target", INSTANCES, "How many instances are run."),
        ("max", INSTANCES, "It warns while more run. Default: `target`."),
    ]],
};

const GPUS: Table = Table {
    name: "GpusTable",
    required: &[],
    one_of: &[],
    keys: &[&[
        ("count", Amount, "Whole GPUs, or a share of one. Default: 1."),
        ("models", List(&Text), "The models that will do. Default: any."),
        ("vendor", Text, "Such as \"nvidia\". Default: any."),
        ("memory", Size, "The least that a device must have."),
    ]],
};

const VOLUME: Table = Table {
    name: "VolumeTable",
    required: &["name"],
    one_of: &[],
    keys: &[&[
        ("name", Name, "The volume's name."),
        ("read_only", Flag, "The workload only reads it."),
    ]],
};

const STANDBY: Table = Table {
    name: "StandbyTable",
    required: &[],
    one_of: &[],
    keys: &[&[
        ("cpu", Amount, "Cores on each node. If given, a limit too. Default: \"100m\"."),
        ("memory", Size, "On each node. If given, a limit too. Default: \"64MiB\"."),
    ]],
};

const PIDFILE: Table = Table {
    name: "PidfileTable",
    required: &["path"],
    one_of: &[],
    keys: &[&[
        ("path", Text, "The file that has the process's id."),
        ("program", Text, "The program that runs, where `command` is a wrapper."),
    ]],
};
