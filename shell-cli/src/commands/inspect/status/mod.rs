//! `berth status`: the nodes and the workloads, or one workload with all its instances.

mod detail;

use std::collections::BTreeMap;

use berth_api::instances::Instance;
use berth_api::nodes::Node;
use berth_api::status::queue::QueuedGroup;
use berth_api::status::workload::Workload;
use berth_api::status::{Status, StatusQuery};
use berth_core::model::{ByteCount, MilliCpu};

use crate::describe::orchestrations;
use crate::describe::phrases::{self, joined, queue_reason};
use crate::failure::{Failure, unread};
use crate::global::{GivenName, Global, short_name};
use crate::output::{self, coloured, numbers, printable, table};
use detail::Evidence;

/// The overview shows at most this many of one workload's instances.
const MAX_ROWS: usize = 10;

/// Show the nodes and the workloads, or one workload
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth status\n  berth status shop/db --json")]
pub(crate) struct Args {
    /// NAME or NAMESPACE/NAME [default: every workload, or those of --namespace]
    name: Option<GivenName>,
    /// Show one server's own view, which needs no quorum and may be behind
    #[arg(long)]
    stale: bool,
}

pub(crate) async fn run(args: Args, global: &Global) -> Result<(), Failure> {
    let name = args.name.map(|name| global.resolve(name)).transpose()?;
    let all = || StatusQuery { namespace: global.namespace.clone(), ..StatusQuery::default() };
    let query =
        StatusQuery { stale: args.stale, ..name.as_ref().map_or_else(all, StatusQuery::of) };
    let mut client = global.client()?;
    let answer = client.status(&query).await;
    let mut status = answer.map_err(unread)?.value;
    if let Some(name) =
        name.clone().filter(|_| status.workloads.is_empty() && status.queue.is_empty())
    {
        // Asking for the workload itself gets a refusal that says why there is none.
        status.workloads.push(client.workload(&name, args.stale).await?);
    }
    let named = status.workloads.first().filter(|_| name.is_some());
    let evidence = match named {
        Some(workload) => Some(Evidence::gather(&mut client, workload, args.stale).await),
        None => None,
    };
    if global.json {
        let mut answer = serde_json::json!(status);
        if let Some(logs) = evidence.and_then(|evidence| evidence.logs) {
            answer["last_lines"] = serde_json::json!(logs.lines);
        }
        return output::json(&answer);
    }
    if status.stale {
        output::warn(match status.leader {
            Some(_) => "this is one server's own view, and may be behind",
            None => {
                "this server knows no leader, so this is only what it last knew. Without a \
                 quorum, fenced instances stop once their leases end."
            }
        });
    }
    let max_rows = if name.is_some() { usize::MAX } else { MAX_ROWS };
    let only_queued = status.workloads.is_empty() && !status.queue.is_empty();
    let routed = status.workloads.iter().flat_map(|it| &it.routing);
    let certificates =
        BTreeMap::from_iter(routed.flat_map(|it| &it.certificates).map(|it| (&it.hostname, it)));
    let sections = [
        name.is_none().then(|| nodes(&status)),
        (!only_queued).then(|| workloads(&status.workloads, max_rows)),
        (!status.queue.is_empty()).then(|| queue(&status.queue)),
        (!status.volumes.is_empty()).then(|| crate::describe::volumes::table(&status.volumes)),
        (!certificates.is_empty())
            .then(|| crate::describe::certificates::table(certificates.values().copied())),
    ];
    let details = named.zip(evidence).map(|(one, evidence)| detail::sections(one, &evidence));
    let details = details.into_iter().flatten();
    output::print(Vec::from_iter(sections.into_iter().flatten().chain(details)).join("\n\n"))
}

fn queue(groups: &[QueuedGroup]) -> String {
    let row = |group: &QueuedGroup| {
        let first = group.workloads.first().map(|name| short_name(&group.namespace, name));
        let more = match group.workloads.len() {
            0 | 1 => String::new(),
            count => format!(" and {} more", count - 1),
        };
        [
            first.unwrap_or_default() + &more,
            group.position.to_string(),
            group.priority.to_string(),
            group.since.clone(),
            printable(queue_reason(group)),
        ]
    };
    table(["QUEUED", "POSITION", "PRIORITY", "SINCE", "REASON"], groups.iter().map(row))
}

fn nodes(status: &Status) -> String {
    let row = |node: &Node| {
        let leads = status.leader.as_ref() == Some(&node.name);
        let (used, all) = (node.used, node.allocatable);
        [
            node.name.clone(),
            crate::describe::nodes::status(node),
            if leads { "leader".to_owned() } else { node.raft_role.clone().unwrap_or_default() },
            node.roles.join(","),
            node.address.to_string(),
            format!("{} / {}", MilliCpu(used.cpu_millis), MilliCpu(all.cpu_millis)),
            format!("{} / {}", ByteCount(used.memory_bytes), ByteCount(all.memory_bytes)),
            crate::describe::nodes::remarks(node),
        ]
    };
    let header = ["NODE", "STATUS", "RAFT", "+ROLES", "ADDRESS", "CPU", "MEMORY", "NOTE"];
    table(header, status.nodes.iter().map(row))
}

fn workloads(workloads: &[Workload], max_rows: usize) -> String {
    if workloads.is_empty() {
        return "No workloads. `berth apply FILE` adds some.".to_owned();
    }
    let mut rows = Vec::new();
    for workload in workloads {
        let name = short_name(&workload.namespace, &workload.name);
        let count = format!("{}/{}", workload.running, workload.target);
        let mut shown: Vec<_> = workload.instances.iter().chain(&workload.standbys).collect();
        let hidden = shown.len().saturating_sub(max_rows);
        if hidden > 0 {
            shown.sort_by_key(|instance| instance.state == "running");
            shown.truncate(max_rows);
        }
        let mut tails: Vec<_> =
            shown.into_iter().map(|one| instance_cells(workload, one)).collect();
        if hidden > 0 || tails.is_empty() {
            let mut last: [String; 7] = Default::default();
            if hidden > 0 {
                last[6] = format!("{hidden} more: `berth status {name}`");
            }
            tails.push(last);
        }
        if let Some(remarks) = remarks(workload) {
            let note = &mut tails[0][6];
            *note = if note.is_empty() { remarks } else { format!("{note}; {remarks}") };
        }
        rows.extend(tails.into_iter().map(|[slot, node, state, epoch, pid, restarts, note]| {
            let (id, status) = (workload.id.to_string(), coloured(&workload.status));
            [name.clone(), id, status, count.clone(), slot, node, state, epoch, pid, restarts, note]
        }));
    }
    let header = [
        "WORKLOAD", "+ID", "STATUS", "RUNNING", "SLOT", "NODE", "STATE", "+EPOCH", "PID",
        "RESTARTS", "NOTE",
    ];
    table(header, rows)
}

fn instance_cells(workload: &Workload, instance: &Instance) -> [String; 7] {
    let ports = instance.ports.iter().map(|(name, port)| Some(format!("{name} on port {port}")));
    let notes = [
        phrases::cause(instance),
        (instance.frozen && !workload.frozen).then(|| "frozen".to_owned()),
        joined(ports),
        (!instance.gpus.is_empty()).then(|| format!("GPU {}", numbers(&instance.gpus))),
        instance.outdated.then(|| "of an earlier revision".to_owned()),
        instance.weakly_fenced.then(|| "weakly fenced".to_owned()),
    ];
    [
        phrases::slot_cell(instance.slot),
        instance.node.clone().unwrap_or_default(),
        coloured(&instance.state),
        instance.epoch.map(|epoch| epoch.to_string()).unwrap_or_default(),
        instance.pid.map(|pid| pid.to_string()).unwrap_or_default(),
        instance.restarts.to_string(),
        printable(&joined(notes).unwrap_or_default()),
    ]
}

/// Describes what is true of a workload as a whole.
fn remarks(workload: &Workload) -> Option<String> {
    let flags = [
        (workload.frozen, "frozen"),
        (workload.disabled, "disabled"),
        (workload.halted, "its rollout is halted"),
        (workload.status == "up" && workload.overall == "warn", "with warnings"),
    ];
    let flags = flags.map(|(is, word)| is.then(|| word.to_owned()));
    let task =
        workload.orchestration.as_ref().map(|one| orchestrations::task(one) + " is under way");
    let rest = [task, workload.job.as_ref().and_then(phrases::job), phrases::life(workload)];
    joined(flags.into_iter().chain(rest)).map(|text| printable(&text))
}

#[cfg(test)]
mod tests {
    use berth_api::instances::Wait;

    use super::*;

    fn web(instances: Vec<Instance>) -> [Workload; 1] {
        [Workload {
            namespace: "shop".into(),
            name: "web".into(),
            status: "warn".into(),
            revision: 1,
            fenced: false,
            running: 0,
            target: instances.len() as u32,
            settled: false,
            instances,
            ..Workload::default()
        }]
    }

    #[test]
    fn a_workloads_text_can_neither_move_the_cursor_nor_forge_a_row() {
        let waiting = Some(Wait { reason: "retry".into(), message: "\x1b[2J\ndb up".into() });
        let text = workloads(&web(vec![Instance { waiting, ..Instance::default() }]), MAX_ROWS);
        assert!(!text.contains("\x1b[2J") && text.lines().count() == 2, "{text}");
    }

    #[test]
    fn a_long_list_is_cut_but_never_hides_trouble_behind_health() {
        let instance = |slot| {
            let state = if slot == 99 { "exited" } else { "running" }.into();
            Instance { slot: Some(slot), state, ..Instance::default() }
        };
        let text = workloads(&web((0..100).map(instance).collect()), MAX_ROWS);
        assert!(
            text.contains("exited") && text.contains("90 more: `berth status shop/web`"),
            "{text}"
        );
    }
}
