//! `berth delete`: forget a workload, and wait until its instances have stopped.

use serde_json::json;

use crate::failure::Failure;
use crate::global::{GivenName, Global, short_name};
use crate::output;
use crate::wait::WaitFlags;
use crate::wait::follow::follow;

/// Stop a workload's instances and forget it, and take its group out of the queue
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth delete db\n  berth delete shop/db --detach")]
pub(crate) struct Args {
    /// NAME or NAMESPACE/NAME
    name: GivenName,
    #[command(flatten)]
    wait: WaitFlags,
}

pub(crate) async fn run(args: Args, global: &Global) -> Result<(), Failure> {
    let workload = global.resolve(args.name)?;
    let mut client = global.client()?;
    // One that is only queued is not found, and has no volume.
    let image_volume = client.workload(&workload, false).await.ok().and_then(|it| it.image_volume);
    let deleted = client.delete(&workload).await?;
    let name = short_name(&deleted.namespace, &deleted.name);
    let others = deleted.dequeued.iter().filter(|other| **other != deleted.name);
    let others: Vec<_> = others.map(|other| short_name(&deleted.namespace, other)).collect();
    if !others.is_empty() {
        output::warn(&format!("its whole group left the queue, with {}", others.join(", ")));
    }
    let mut outcomes = Vec::new();
    if !args.wait.detach {
        outcomes = follow(&mut client, deleted.orchestration_id.as_slice(), &args.wait).await?;
    }
    if let Some(volume) = image_volume {
        let volume = short_name(&deleted.namespace, &volume.name);
        output::note(format!(
            "its data stays in a volume: `berth volume delete {volume}` erases it"
        ));
    }
    // A deletion that succeeded gives a reason only if a lost node may still run the workload.
    let stopped = !args.wait.detach && outcomes.iter().all(|one| one.reason.is_none());
    match global.json {
        true => {
            let mut answer = json!(deleted);
            answer["stopped"] = stopped.into();
            answer["outcomes"] = json!(outcomes);
            output::json(&answer)
        }
        false => {
            output::print(format_args!("{name}: {}", if stopped { "deleted" } else { "deleting" }))
        }
    }
}
