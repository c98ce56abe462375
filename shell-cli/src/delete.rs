//! `berth delete`: forget a workload, and wait until its instances have stopped.

use std::collections::BTreeSet;

use berth_net::api::status::{Status, StatusQuery};
use serde_json::json;

use crate::global::{GivenName, short_name};
use crate::wait::{Progress, Wait};
use crate::{Failure, Global, output};

/// Stop a workload's instances and forget it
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
    let mut stopped = false;
    if !args.wait.detach {
        let query = StatusQuery::of(&workload);
        let judge = |status: &Status| {
            Ok(match nodes_with(status, |state| state != "lost") {
                Some(nodes) => Progress::waiting(format!("waiting for {name} to stop on {nodes}")),
                None => Progress::Done,
            })
        };
        let status = args.wait.until(&mut client, &query, judge).await?;
        match nodes_with(&status, |state| state == "lost") {
            Some(nodes) => output::warn(&format!(
                "{name} may still be running on {nodes}, out of touch with the cluster. It shows \
                 as deleting until that stop is confirmed."
            )),
            None => stopped = true,
        }
    }
    match global.json {
        true => output::json(
            &json!({ "namespace": deleted.namespace, "name": deleted.name, "stopped": stopped }),
        ),
        false => {
            output::print(format_args!("{name}: {}", if stopped { "deleted" } else { "deleting" }))
        }
    }
}

/// The nodes, if any, where the deleted workload still has an instance in such a state.
fn nodes_with(status: &Status, state: impl Fn(&str) -> bool) -> Option<String> {
    let deleting = status.workloads.iter().filter(|workload| workload.status == "deleting");
    let left = deleting.flat_map(|workload| &workload.instances).filter(|one| state(&one.state));
    let nodes: BTreeSet<_> = left.filter_map(|instance| instance.node.as_deref()).collect();
    (!nodes.is_empty()).then(|| Vec::from_iter(nodes).join(", "))
}
