//! How far the latest backfill has got. Its steps need the root key, so none is taken here.

use berth_api::backfill::{BackfillRecord, BackfillSummary};
use maud::{Markup, html};

use super::Page;
use crate::describe::phrases::some_of;
use crate::ui::listing::{Listing, ROWS_PER_PAGE};
use crate::ui::parts::{badge, bar, facts, node_link, note, optional, table, workload_link};
use crate::ui::source::Source;

pub(super) async fn page(mut source: Source, listing: Listing) -> Page {
    let backfill = source.client.backfill(None).await?.value;
    let roster = backfill.roster.as_ref();
    let names = |all: &[String], things| some_of(all.iter().map(String::as_str).collect(), things);
    let plan = backfill.summary.as_ref();
    let details = facts([
        ("Plan", optional(plan.map(|it| &it.id))),
        (
            "Roster",
            html! {
                @match roster {
                    Some(roster) => { "revision " (roster.revision) }
                    None => { "not published" }
                }
            },
        ),
        ("Home region", note(roster.map(|it| &it.home_region))),
        ("Unclaimed records", html! { (backfill.unclaimed.len()) }),
        ("Yet to report", optional(plan.map(|it| names(&it.unreported, "nodes")))),
        ("Yet to take over", optional(plan.map(|it| names(&it.awaited, "nodes")))),
    ]);
    let body = html! {
        @if let Some(plan) = plan { (progress(plan)) }
        section.card data-key="facts" { (details) }
        @match plan {
            Some(plan) => { (records(plan, &listing)) }
            None => {
                p.card.empty {
                    "There is no plan. `berth backfill` takes over services that are already \
                     running, without restarting them."
                }
            }
        }
    };
    super::page(&source, "Backfill", optional(plan.map(|it| badge(&it.phase))), body)
}

fn progress(plan: &BackfillSummary) -> Markup {
    let (reported, records) = (plan.report_hashes.len(), plan.records.len());
    let found = plan.records.iter().filter(|it| !it.installations.is_empty()).count();
    let adopted = plan.records.iter().filter(|it| it.state == "adopted").count();
    let steps = [
        ("nodes reported", reported, reported + plan.unreported.len()),
        ("records found", found, records),
        ("records adopted", adopted, found),
    ];
    html! {
        @for warning in &plan.warnings { p.banner.warn { (note(Some(warning))) } }
        div.tiles data-key="tiles" {
            @for (what, part, whole) in steps {
                div.tile {
                    span.what { (what) }
                    span.figures { (part) span { " / " (whole) } }
                    (bar(if part < whole { "busy" } else { "good" }, part as u64, 0, whole as u64))
                }
            }
        }
    }
}

fn records(plan: &BackfillSummary, listing: &Listing) -> Markup {
    let words = |it: &BackfillRecord| format!("{}/{} {}", it.namespace, it.name, it.state);
    let found: Vec<_> = plan.records.iter().filter(|it| listing.finds(|| words(it))).collect();
    let (shown, pager) = listing.page(&found, ROWS_PER_PAGE);
    let row = |record: &&BackfillRecord| {
        html! {
            tr {
                td { (workload_link(&record.namespace, &record.name)) }
                td { (badge(&record.state)) }
                td.wide {
                    @for place in &record.installations {
                        div {
                            (node_link(&place.node)) " in " (note(Some(&place.region)))
                            @if let Some(pid) = place.pid { ", pid " (pid) }
                            @if let Some(id) = &place.container {
                                ", container " (format!("{id:.12}"))
                            }
                        }
                    }
                }
            }
        }
    };
    let empty = listing.or("The plan has no records.");
    html! {
        (listing.form("Filter by name or state", &[]))
        section.card { (table(&["Record", "State", "Where"], shown.iter().map(row), empty)) }
        (pager)
    }
}
