//! `berth status`: the nodes and the workloads, or one workload with all its instances.

use berth_core::placement::{ByteCount, MilliCpu};
use berth_core::state::Refusal;
use berth_core::workload::WorkloadRefusal;
use berth_net::api::ApiError;
use berth_net::api::status::{Instance, Node, Status, StatusQuery, Workload};
use berth_net::client::ClientError;
use console::style;

use crate::global::{GivenName, short_name};
use crate::output::{self, printable, table};
use crate::{Failure, Global};

/// Of one workload's instances in the overview.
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
    let answer = global.client()?.status(&query).await;
    let status = answer.map_err(|error| Failure::from(error).offer_stale())?.value;
    if let Some(name) = name.clone().filter(|_| status.workloads.is_empty()) {
        let missing = Refusal::from(WorkloadRefusal::WorkloadNotFound(name));
        return Err(ClientError::from(ApiError::from(missing)).into());
    }
    if global.json {
        return output::json(&status);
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
    match name {
        Some(_) => output::print(workloads(&status.workloads, usize::MAX)),
        None => {
            let workloads = workloads(&status.workloads, MAX_ROWS);
            output::print(format_args!("{}\n\n{workloads}", nodes(&status)))
        }
    }
}

/// One instance, as a phrase.
pub(crate) fn describe(instance: &Instance) -> String {
    let Instance { slot, state, .. } = instance;
    let node = instance.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
    match cause(instance) {
        Some(cause) => format!("slot {slot}{node}: {cause}"),
        None => format!("slot {slot} is {state}{node}"),
    }
}

fn nodes(status: &Status) -> String {
    let row = |node: &Node| {
        let leads = status.leader.as_ref() == Some(&node.name);
        let (used, all) = (node.used, node.capacity);
        [
            node.name.clone(),
            coloured(&node.status),
            if leads { "leader".to_owned() } else { node.raft_role.clone().unwrap_or_default() },
            node.roles.join(","),
            node.address.to_string(),
            format!("{} / {}", MilliCpu(used.cpu_millis), MilliCpu(all.cpu_millis)),
            format!("{} / {}", ByteCount(used.memory_bytes), ByteCount(all.memory_bytes)),
            if node.weakly_fenced { "weakly fenced" } else { "" }.to_owned(),
        ]
    };
    let header = ["NODE", "STATUS", "RAFT", "ROLES", "ADDRESS", "CPU", "MEMORY", "NOTE"];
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
        let mut shown: Vec<_> = workload.instances.iter().collect();
        let hidden = shown.len().saturating_sub(max_rows);
        if hidden > 0 {
            shown.sort_by_key(|instance| instance.state == "running");
            shown.truncate(max_rows);
        }
        let mut tails: Vec<_> = shown.into_iter().map(instance_cells).collect();
        if hidden > 0 || tails.is_empty() {
            let mut last: [String; 7] = Default::default();
            if hidden > 0 {
                last[6] = format!("{hidden} more: `berth status {name}`");
            }
            tails.push(last);
        }
        rows.extend(tails.into_iter().map(|[slot, node, state, epoch, pid, restarts, note]| {
            let status = coloured(&workload.status);
            [name.clone(), status, count.clone(), slot, node, state, epoch, pid, restarts, note]
        }));
    }
    let header = [
        "WORKLOAD", "STATUS", "RUNNING", "SLOT", "NODE", "STATE", "EPOCH", "PID", "RESTARTS",
        "NOTE",
    ];
    table(header, rows)
}

fn instance_cells(instance: &Instance) -> [String; 7] {
    let notes = [
        cause(instance),
        instance.outdated.then_some("of an earlier revision"),
        instance.weakly_fenced.then_some("weakly fenced"),
    ];
    [
        instance.slot.to_string(),
        instance.node.clone().unwrap_or_default(),
        coloured(&instance.state),
        instance.epoch.map(|epoch| epoch.to_string()).unwrap_or_default(),
        instance.pid.map(|pid| pid.to_string()).unwrap_or_default(),
        instance.restarts.to_string(),
        printable(&notes.into_iter().flatten().collect::<Vec<_>>().join("; ")),
    ]
}

fn cause(instance: &Instance) -> Option<&str> {
    let waiting = instance.waiting.as_ref().map(|wait| wait.message.as_str());
    waiting.or(instance.last_exit.as_ref().map(|exit| exit.message.as_str()))
}

fn coloured(word: &str) -> String {
    match word {
        "ready" | "up" | "running" => style(word).green(),
        "lost" | "down" | "exited" => style(word).red(),
        _ => style(word).yellow(),
    }
    .to_string()
}

#[cfg(test)]
mod tests {
    use berth_net::api::status::Wait;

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
            Instance { slot, state, ..Instance::default() }
        };
        let text = workloads(&web((0..100).map(instance).collect()), MAX_ROWS);
        assert!(
            text.contains("exited") && text.contains("90 more: `berth status shop/web`"),
            "{text}"
        );
    }
}
