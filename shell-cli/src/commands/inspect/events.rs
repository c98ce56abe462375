//! `berth events`: what has happened lately, oldest first.

use std::io::{self, Write};
use std::time::Duration;

use berth_api::events::{Event, EventsQuery};
use console::style;

use crate::failure::{Failure, unread};
use crate::flags::Freshness;
use crate::global::{GivenName, Global, short_name};
use crate::output::{self, printable, to_the_second};
use crate::wait::POLL;

/// Show what has happened lately to the workloads and the nodes, or to one workload
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth events\n  berth events shop/db -f --after 120")]
pub(crate) struct Args {
    /// NAME or NAMESPACE/NAME [default: everything, or the workloads of --namespace]
    name: Option<GivenName>,
    /// Go on showing new events
    #[arg(short, long)]
    follow: bool,
    /// Only those after the event with this id
    #[arg(long, value_name = "ID")]
    after: Option<u64>,
    #[command(flatten)]
    freshness: Freshness,
}

pub(crate) async fn run(args: Args, global: &Global) -> Result<(), Failure> {
    let named = args.name.map(|name| global.resolve(name)).transpose()?;
    let (namespace, name) = named.map(|named| (named.namespace, named.name)).unzip();
    let namespace = namespace.or(global.namespace.clone());
    let (after, stale) = (args.after, args.freshness.stale);
    let mut query = EventsQuery { namespace, name, after, stale, ..EventsQuery::default() };
    let mut client = global.client()?;
    let mut page = client.events(&query, Duration::ZERO).await.map_err(unread)?;
    loop {
        if page.missed > 0 {
            output::warn(&format!("{} events are no longer kept", page.missed));
        }
        for event in &page.items {
            let text = if global.json { crate::output::json_text(event)? } else { line(event) };
            if let closed @ Err(_) = writeln!(io::stdout(), "{text}") {
                return output::unless_closed(closed);
            }
        }
        if !page.more && !args.follow {
            return Ok(());
        }
        query.after = Some(page.next);
        let resume = format!("To go on, add --after {}.", page.next);
        let next = client.events(&query, POLL).await;
        page = next.map_err(|error| Failure::from(error).advise(resume))?;
    }
}

fn line(event: &Event) -> String {
    let Event { id, at, kind, reason, note, object, reporter } = event;
    let object = match &object.namespace {
        Some(namespace) => short_name(namespace, &object.name),
        None => format!("{} {}", object.kind, object.name),
    };
    let padded = style(format!("{kind:<7}"));
    let kind = if kind == "warning" { padded.yellow() } else { padded };
    let reporter = reporter.as_ref().map(|node| format!(" (from {node})")).unwrap_or_default();
    let (at, note) = (to_the_second(at), printable(note));
    format!("{id:>4}  {at}  {kind}  {reason:<23}  {object}: {note}{reporter}")
}
