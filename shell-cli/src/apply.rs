//! `berth apply`: check a file, commit it, and wait through the queue and until it runs.

use std::path::PathBuf;

use berth_net::api::plan::{PlannedWorkload, Question};
use berth_net::api::status::{Status, StatusQuery};
use berth_net::api::workloads::{Applied, AppliedWorkload};
use berth_net::client::{Client, ClientError};
use berth_net::file::WorkloadFile;

use crate::global::short_name;
use crate::wait::{Progress, Wait};
use crate::workload_file::Reader;
use crate::{Failure, Global, output, rollout};

/// Create or update the workloads of a file, all or none, and wait until they run
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  berth apply shop.toml\n  berth apply - --detach < shop.toml\n  \
    berth apply batch.toml --queue --timeout 2h"
)]
pub(crate) struct Args {
    /// A workload file, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    reader: Reader,
    /// If there is no room now, wait in the queue for it
    #[arg(long)]
    queue: bool,
    #[command(flatten)]
    wait: Wait,
}

pub(crate) async fn run(args: Args, global: &Global) -> Result<(), Failure> {
    let file = args.reader.read(&args.file, global)?;
    let mut client = global.client()?;
    let answer = match args.queue {
        true => client.apply_or_queue(&file.document).await,
        false => client.apply(&file.document).await,
    };
    let mut applied = answer.map_err(refused)?;
    if let Some(id) = applied.queue_id.filter(|_| !args.wait.detach) {
        rollout::announce(&applied, global)?;
        applied = through_queue(&mut client, &file, id, &args.wait).await?;
    }
    rollout::follow(&mut client, &applied, &args.wait, global).await
}

/// What to try after a file's refusal with this code.
pub(crate) fn advice(code: &str) -> Option<&'static str> {
    match code {
        "full" | "no_worker" => Some(
            "`berth apply --queue` waits for room, and `berth explain --file` shows what each \
             node lacks.",
        ),
        "never_fits" => Some("`berth explain --file` shows what each node lacks."),
        _ => None,
    }
}

fn refused(error: ClientError) -> Failure {
    let advice = match &error {
        ClientError::Refused(refusal) => advice(&refusal.problem.code),
        ClientError::NoAnswer(_) => None,
    };
    advice.into_iter().fold(error.into(), Failure::advise)
}

async fn through_queue(
    client: &mut Client,
    file: &WorkloadFile,
    id: u64,
    wait: &Wait,
) -> Result<Applied, Failure> {
    let name = short_name(file.group.namespace.as_str(), file.first.as_str());
    let (namespace, first) = (file.group.namespace.clone(), file.first.clone());
    let query = StatusQuery { namespace: Some(namespace), name: Some(first), ..Default::default() };
    let mut told = false;
    let judge = |status: &Status| {
        let Some(group) = status.queue.iter().find(|group| group.id == id) else {
            return Ok(Progress::Done);
        };
        if !std::mem::replace(&mut told, true) {
            output::note(format_args!(
                "It stays queued after Ctrl-C: `berth delete {name}` ends that."
            ));
        }
        let reason = crate::status::queue_reason(group);
        Ok(Progress::waiting(format!("number {} in the queue: {reason}", group.position)))
    };
    wait.until(client, &query, judge).await?;

    // It was admitted, and not withdrawn or replaced, if the file would now change nothing.
    let question = Question { file: Some(file.document.clone()), without: Vec::new() };
    let plan = client.plan(&question).await.map_err(|error| Failure::from(error).after_commit())?;
    if plan.refusal.is_some() || plan.workloads.iter().any(|one| one.verdict != "unchanged") {
        let message = format!("another command replaced {name} or took it out of the queue");
        return Err(Failure::failed("superseded", message).after_commit());
    }
    let admitted = |PlannedWorkload { name, revision, .. }| AppliedWorkload {
        name,
        revision,
        verdict: "admitted".to_owned(),
    };
    let workloads = plan.workloads.into_iter().map(admitted).collect();
    Ok(Applied { namespace: file.group.namespace.to_string(), workloads, queue_id: None })
}
