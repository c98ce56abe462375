//! `berth start` and `berth stop`.

use berth_net::api::status::{Status, StatusQuery};
use berth_net::api::workloads::{Applied, AppliedWorkload};

use crate::delete::{is_out_of_touch, nodes_of};
use crate::global::{GivenName, short_name};
use crate::wait::{Progress, Wait};
use crate::{Failure, Global, output, rollout};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// NAME or NAMESPACE/NAME
    name: GivenName,
    #[command(flatten)]
    wait: Wait,
}

pub(crate) async fn start(args: Args, global: &Global) -> Result<(), Failure> {
    let mut client = global.client()?;
    let workload = client.start(&global.resolve(args.name)?).await?;
    let verdict = if workload.settled && workload.target > 0 { "unchanged" } else { "started" };
    let (name, revision) = (workload.name, Some(workload.revision));
    let workloads = vec![AppliedWorkload { name, revision, verdict: verdict.to_owned() }];
    let applied = Applied { namespace: workload.namespace, workloads, queue_id: None };
    rollout::follow(&mut client, &applied, &args.wait, global).await
}

pub(crate) async fn stop(args: Args, global: &Global) -> Result<(), Failure> {
    let (given, mut client) = (global.resolve(args.name)?, global.client()?);
    let mut workload = client.stop(&given).await?;
    let name = short_name(&workload.namespace, &workload.name);
    if !args.wait.detach {
        let judge = |status: &Status| {
            let Some(now) = status.workloads.first().filter(|now| now.stopped.is_some()) else {
                let message = format!("another command started or deleted {name}");
                return Err(Failure::failed("superseded", message).after_commit());
            };
            workload = now.clone();
            Ok(match nodes_of([now], |state| !is_out_of_touch(state)) {
                Some(nodes) => Progress::waiting(format!("waiting for {name} to stop on {nodes}")),
                None => Progress::Done,
            })
        };
        args.wait.until(&mut client, &StatusQuery::of(&given), judge).await?;
    }
    if let Some(nodes) = nodes_of([&workload], is_out_of_touch) {
        output::warn(&format!(
            "{name} may still be running on {nodes}, out of touch with the cluster"
        ));
    }
    if global.json {
        return output::json(&workload);
    }
    let state = if workload.instances.is_empty() { "stopped" } else { "stopping" };
    output::print(format_args!("{name}: {state}"))
}
