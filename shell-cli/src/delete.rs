//! `berth delete`: forget a workload, and wait until its instances have stopped.

use std::collections::BTreeSet;

use berth_net::api::status::{Status, StatusQuery, Workload};
use serde_json::json;

use crate::global::{GivenName, short_name};
use crate::wait::{Progress, Wait};
use crate::{Failure, Global, output};

/// Stop a workload's instances and forget it, and take its group out of the queue
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth delete db\n  berth delete shop/db --detach")]
pub(crate) struct Args {
    /// NAME or NAMESPACE/NAME
    name: GivenName,
    #[command(flatten)]
    wait: Wait,
}

pub(crate) async fn run(args: Args, global: &Global) -> Result<(), Failure> {
    let workload = global.resolve(args.name)?;
    let mut client = global.client()?;
    let deleted = client.delete(&workload).await?;
    let name = short_name(&deleted.namespace, &deleted.name);
    let others = deleted.dequeued.iter().filter(|other| **other != deleted.name);
    let others: Vec<_> = others.map(|other| short_name(&deleted.namespace, other)).collect();
    if !others.is_empty() {
        output::warn(&format!("its whole group left the queue, with {}", others.join(", ")));
    }
    let mut stopped = false;
    if !args.wait.detach {
        let query = StatusQuery::of(&workload);
        let judge = |status: &Status| {
            Ok(match nodes_with(status, |state| !is_out_of_touch(state)) {
                Some(nodes) => Progress::waiting(format!("waiting for {name} to stop on {nodes}")),
                None => Progress::Done,
            })
        };
        let status = args.wait.until(&mut client, &query, judge).await?;
        match nodes_with(&status, is_out_of_touch) {
            Some(nodes) => output::warn(&format!(
                "{name} may still be running on {nodes}, out of touch with the cluster. It shows \
                 as deleting until that stop is confirmed."
            )),
            None => stopped = true,
        }
    }
    match global.json {
        true => {
            let mut answer = json!(deleted);
            answer["stopped"] = stopped.into();
            output::json(&answer)
        }
        false => {
            output::print(format_args!("{name}: {}", if stopped { "deleted" } else { "deleting" }))
        }
    }
}

/// Whether an instance in this state is on a lost node.
pub(crate) fn is_out_of_touch(state: &str) -> bool {
    matches!(state, "lost" | "orphaned")
}

/// The nodes, if any, where the workloads have an instance in such a state.
pub(crate) fn nodes_of<'a>(
    workloads: impl IntoIterator<Item = &'a Workload>,
    state: impl Fn(&str) -> bool,
) -> Option<String> {
    let instances = workloads.into_iter().flat_map(|workload| &workload.instances);
    let left = instances.filter(|instance| state(&instance.state));
    let nodes: BTreeSet<_> = left.filter_map(|instance| instance.node.as_deref()).collect();
    (!nodes.is_empty()).then(|| Vec::from_iter(nodes).join(", "))
}

fn nodes_with(status: &Status, state: impl Fn(&str) -> bool) -> Option<String> {
    nodes_of(status.workloads.iter().filter(|workload| workload.status == "deleting"), state)
}
