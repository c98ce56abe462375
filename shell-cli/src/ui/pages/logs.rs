//! The last lines that a workload printed.

use axum::extract::{Path, Query};
use berth_api::logs::{LogItem, LogLine, LogsQuery};
use berth_api::words::{format_time, plain_slot};
use berth_core::model::{FullName, WallTime};
use maud::{Markup, html};
use serde::Deserialize;

use super::{Page, workload};
use crate::describe::phrases::slot_cell;
use crate::output::printable;
use crate::ui::listing::Listing;
use crate::ui::parts::note;
use crate::ui::source::Source;

const MAX_LINES: usize = 500;
const MAX_LINE_CHARS: usize = 2000;

#[derive(Deserialize)]
pub(super) struct WhichLogs {
    slot: Option<u32>,
    epoch: Option<u64>,
}

pub(super) async fn page(
    mut source: Source,
    Path(name): Path<FullName>,
    Query(WhichLogs { slot, epoch }): Query<WhichLogs>,
    listing: Listing,
) -> Page {
    let status = source.status_of(&name).await?;
    let (tail, stale) = (Some(MAX_LINES), source.stale);
    let query = LogsQuery { slot, epoch, tail, stale, ..LogsQuery::default() };
    let mut logs = source.client.logs(&name, query).await?;
    let (mut lines, mut gaps) = (Vec::new(), Vec::new());
    while let Some(item) = logs.next().await? {
        match item {
            LogItem::Line(line) if listing.finds(|| line.text.clone()) => lines.push(line),
            LogItem::Gap { message, .. } => gaps.push(message),
            _ => {}
        }
    }
    let body = html! {
        form.filter role="search" data-key="filter" {
            (listing.field(&format!("Filter the last {MAX_LINES} lines")))
            @if let Some(one) = status.workloads.first() {
                (workload::slot_choice(one, Some("every slot"), slot))
            }
            @if let Some(epoch) = epoch {
                label {
                    input type="checkbox" name="epoch" value=(epoch) checked; " only epoch " (epoch)
                }
            }
        }
        @for gap in gaps { p.banner.warn { (note(Some(gap))) } }
        section.card.logs data-key="logs" tabindex="0" aria-label="Logs" {
            div {
                @for one in &lines { (line(one)) }
                @if lines.is_empty() { p.empty { (listing.or("It has printed nothing.")) } }
            }
        }
    };
    workload::tab(&source, &name, &status, "/logs", html! { (body) span hidden data-poll {} })
}

fn line(line: &LogLine) -> Markup {
    let text = console::strip_ansi_codes(&line.text);
    let cut = text.char_indices().nth(MAX_LINE_CHARS).map(|(at, _)| at);
    let slot = slot_cell(plain_slot(line.slot));
    html! {
        div.line.stderr[line.stream == "stderr"] data-key={ (line.time_millis) "-" (line.epoch) } {
            time.clock datetime=(format_time(WallTime(line.time_millis))) {}
            span.from {
                (line.node) "/" (slot)
                @if let Some(resource) = line.resource.as_ref().filter(|it| *it != "main") {
                    " " (resource)
                }
            }
            span.text { (printable(&text[..cut.unwrap_or(text.len())])) @if cut.is_some() { "…" } }
        }
    }
}
