//! `berth watch`: a line for each change, from whichever server answers.

use std::io::{self, Write};
use std::time::Duration;

use berth_api::client::ClientError;
use berth_api::list::ListQuery;
use berth_api::watch::{Changed, KINDS, WatchQuery};
use clap::builder::PossibleValuesParser;
use serde_json::Value;

use crate::failure::Failure;
use crate::flags::Selection;
use crate::global::{Global, short_name};
use crate::output::{self, printable};
use crate::wait::POLL;

/// Print workloads, nodes, volumes and the rest as they change
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth watch\n  berth watch --kind workload -l tier=web \
    --from \"$(berth list --json | jq .version)\"")]
pub(crate) struct Args {
    /// Only these kinds [default: all]
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(KINDS))]
    kind: Vec<String>,
    #[command(flatten)]
    selection: Selection,
    /// Start after this version, of a list or of an earlier watch [default: now]
    #[arg(long, value_name = "VERSION")]
    from: Option<u64>,
}

pub(crate) async fn run(args: Args, global: &Global) -> Result<(), Failure> {
    let ListQuery { namespace, label, shard, .. } = args.selection.query(global, false);
    let kind = (!args.kind.is_empty()).then(|| args.kind.join(","));
    let version = args.from;
    let mut query = WatchQuery { version, kind, namespace, label, shard, ..WatchQuery::default() };
    let mut client = global.client()?;
    let mut batch = client.watch(&query, Duration::ZERO).await?;
    output::note(format_args!("watching from version {}", version.unwrap_or(batch.version)));
    loop {
        for change in &batch.changes {
            let text =
                if global.json { crate::output::json_text(change)? } else { describe(change) };
            if let closed @ Err(_) = writeln!(io::stdout(), "{text}") {
                return output::unless_closed(closed);
            }
        }
        query.version = Some(batch.version);
        batch = client.watch(&query, POLL).await.map_err(|error| match error {
            ClientError::Refused(_) => Failure::from(error),
            _ => Failure::from(error).advise(format!("To go on, add --from {}.", batch.version)),
        })?;
    }
}

fn describe(change: &Changed) -> String {
    let name = match (&change.namespace, &change.name, change.id) {
        (Some(namespace), Some(name), _) => short_name(namespace, name),
        (None, Some(name), _) | (Some(name), None, None) => name.clone(),
        (_, None, id) => id.unwrap_or_default().to_string(),
    };
    let news = match (change.event.as_str(), &change.object) {
        (_, Some(object)) => standing(&change.kind, object),
        ("unmatched", None) => "does not match".to_owned(),
        (event, None) => event.to_owned(),
    };
    printable(&format!("{}  {} {name}: {news}", change.version, change.kind))
}

fn standing(kind: &str, object: &Value) -> String {
    let status = object["status"].as_str().unwrap_or("changed");
    match kind {
        "workload" => format!(
            "{status}, {}/{} running, revision {}",
            object["running"], object["target"], object["revision"]
        ),
        "volume" => format!("{} attached", object["attachments"].as_array().map_or(0, Vec::len)),
        "hostname" => format!("owned by {}", object["workload"].as_str().unwrap_or_default()),
        "ip_lease" => format!(
            "{} on {}",
            object["address"].as_str().unwrap_or_default(),
            object["node"].as_str().unwrap_or("no node")
        ),
        "reservation" => "held".to_owned(),
        "queued" => format!("waiting, with {}", object["workloads"]),
        _ => status.to_owned(),
    }
}
