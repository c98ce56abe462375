//! `berth logs`: what a workload's instances printed, merged by time.

use std::io::{self, BufWriter, IsTerminal, Write};

use berth_api::logs::{LogItem, LogLine, LogsQuery, MAX_TAIL};
use berth_api::words::{format_time, plain_slot};
use berth_core::model::{Name, WallTime};
use clap::builder::RangedU64ValueParser;

use crate::describe::phrases::slot_cell;
use crate::failure::{Failure, unread};
use crate::global::{GivenName, Global};
use crate::output::{self, printable};

/// Show what a workload's instances printed
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth logs db\n  berth logs shop/web -f --tail 20")]
pub(crate) struct Args {
    /// NAME or NAMESPACE/NAME
    name: GivenName,
    /// Go on showing new lines, also after an instance moves, until the workload is deleted
    #[arg(short, long)]
    follow: bool,
    /// Only the last N of the lines already written
    #[arg(long, value_name = "N")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(0..=MAX_TAIL as u64))]
    tail: Option<usize>,
    /// Only this slot's instances
    #[arg(long, value_name = "N")]
    slot: Option<u32>,
    /// Only the instance or the run with this epoch
    #[arg(long, value_name = "N")]
    epoch: Option<u64>,
    /// Only this resource's lines
    #[arg(long, value_name = "ID")]
    resource: Option<Name>,
    /// Show when each line was written, in UTC
    #[arg(short, long)]
    timestamps: bool,
    /// Find the workload in one server's own view, which needs no quorum
    #[arg(long)]
    stale: bool,
}

pub(crate) async fn run(args: Args, global: &Global) -> Result<(), Failure> {
    let Args { name, follow, tail, slot, epoch, resource, timestamps, stale } = args;
    let workload = global.resolve(name)?;
    let query = LogsQuery { slot, epoch, resource, tail, follow, stale, resume: None };
    let mut client = global.client()?;
    let opened = client.logs(&workload, query).await;
    let mut logs = opened.map_err(unread)?;
    let (mut out, terminal) = (BufWriter::new(io::stdout()), io::stdout().is_terminal());
    while let Some(item) = logs.next().await? {
        let mut written = match &item {
            LogItem::Heartbeat { .. } | LogItem::End => Ok(()),
            _ if global.json => writeln!(out, "{}", output::json_text(&item)?),
            LogItem::Line(line) => writeln!(out, "{}", format(line, timestamps, terminal)),
            LogItem::Gap { message, .. } => out.flush().inspect(|()| output::warn(message)),
        };
        if !logs.has_more() {
            written = written.and_then(|()| out.flush());
        }
        if written.is_err() {
            return output::unless_closed(written);
        }
    }
    output::unless_closed(out.flush())
}

/// Formats a line. Control characters are escaped only for a terminal, so a pipe gets the text as
/// it was written.
fn format(line: &LogLine, timestamp: bool, terminal: bool) -> String {
    let time =
        if timestamp { format_time(WallTime(line.time_millis)) + " " } else { String::new() };
    // A workload that only gives a `command` has one resource, `main`, which is not worth naming.
    let resource = line.resource.iter().filter(|&name| name != "main");
    let resource: String = resource.map(|name| format!(" {name}")).collect();
    let slot = slot_cell(plain_slot(line.slot));
    let source = console::style(format!("{time}{}/{slot}{resource} |", line.node)).dim();
    format!("{source} {}", if terminal { printable(&line.text) } else { line.text.clone() })
}
