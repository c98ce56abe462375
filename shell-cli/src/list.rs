//! `berth list`: workloads in brief. The flags that narrow a list or a watch are here too.

use std::collections::BTreeMap;

use berth_core::catalog::LabelTest;
use berth_net::api::list::{List, ListQuery, NamespaceQuery, parse_shards};
use berth_net::api::summaries::Summary;
use berth_net::client::ClientError;
use serde::Serialize;

use crate::global::short_name;
use crate::output::{coloured, printable, table};
use crate::{Failure, Global};

/// List workloads, one a line
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth list\n  berth list -n shop -l 'tier=web,!canary'")]
pub(crate) struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    freshness: Freshness,
}

#[derive(clap::Args)]
pub(crate) struct Selection {
    /// Only those that pass every test: KEY=VALUE, KEY!=VALUE, KEY or !KEY
    #[arg(short, long, value_name = "TESTS", value_delimiter = ',')]
    #[arg(value_parser = |text: &str| text.trim().parse::<LabelTest>().map(|_| text.to_owned()))]
    label: Vec<String>,
    /// Only those whose id hashes to this shard or range, of 0-16383
    #[arg(long, value_name = "N|A-B")]
    #[arg(value_parser = |text: &str| parse_shards(text).map(|_| text.to_owned()))]
    shard: Option<String>,
}

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Freshness {
    /// Show one server's own view, which needs no quorum and may be behind
    #[arg(long)]
    pub stale: bool,
}

pub(crate) async fn run(args: Args, global: &Global) -> Result<(), Failure> {
    let query = args.selection.query(global, args.freshness.stale);
    let mut list = global.client()?.workloads(&query).await.map_err(unread)?;
    if !global.json {
        list.items.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    }
    let row = |workload: &Summary| {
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

impl Selection {
    pub fn query(self, global: &Global, stale: bool) -> ListQuery {
        ListQuery {
            namespace: global.namespace.clone(),
            label: (!self.label.is_empty()).then(|| self.label.join(",")),
            shard: self.shard,
            stale,
            ..ListQuery::default()
        }
    }
}

impl Freshness {
    pub fn query(self, global: &Global) -> NamespaceQuery {
        NamespaceQuery { namespace: global.namespace.clone(), stale: self.stale }
    }
}

/// For a read that has `--stale`.
pub(crate) fn unread(error: ClientError) -> Failure {
    Failure::from(error).offer_stale()
}

/// As JSON, or as a table with a row for each item.
pub(crate) fn show_list<T: Serialize, const COLUMNS: usize>(
    global: &Global,
    list: &List<T>,
    header: [&str; COLUMNS],
    row: impl Fn(&T) -> [String; COLUMNS],
    otherwise: &str,
) -> Result<(), Failure> {
    global.show_or(list, |list| table(header, list.items.iter().map(row)), otherwise)
}

pub(crate) fn labels(labels: &BTreeMap<String, String>) -> String {
    let pairs: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    printable(&pairs.join(","))
}
