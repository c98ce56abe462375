//! `berth list`: workloads in brief.

use berth_api::summaries::WorkloadSummary;

use crate::failure::{Failure, unread};
use crate::flags::{Freshness, Selection};
use crate::global::{Global, short_name, show_list};
use crate::output::{coloured, labels};

/// List workloads, one a line
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth list\n  berth list -n shop -l 'tier=web,!canary'")]
pub(crate) struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    freshness: Freshness,
}

pub(crate) async fn run(args: Args, global: &Global) -> Result<(), Failure> {
    let query = args.selection.query(global, args.freshness.stale);
    let mut list = global.client()?.workloads(&query).await.map_err(unread)?;
    if !global.json {
        list.items.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    }
    let row = |workload: &WorkloadSummary| {
        [
            short_name(&workload.namespace, &workload.name),
            workload.id.to_string(),
            coloured(&workload.status),
            format!("{}/{}", workload.running, workload.target),
            workload.revision.to_string(),
            labels(&workload.labels),
        ]
    };
    let header = ["WORKLOAD", "ID", "STATUS", "RUNNING", "REVISION", "LABELS"];
    show_list(global, &list, header, row, "No workloads match.")
}
