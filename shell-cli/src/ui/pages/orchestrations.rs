//! Rollouts and the other orchestrations: how far each has got, or how it ended.

use std::cmp::Reverse;

use berth_api::orchestrations::{Orchestration, OrchestrationsQuery};
use maud::{Markup, html};

use super::Page;
use crate::describe::orchestrations::task;
use crate::ui::listing::{Listing, ROWS_PER_PAGE};
use crate::ui::parts::{badge, bar, note, table, time, toned_badge, workload_link};
use crate::ui::source::Source;

pub(super) async fn page(mut source: Source, listing: Listing) -> Page {
    let (namespace, stale) = (source.namespace(), source.stale);
    let query = OrchestrationsQuery { namespace, stale, ..OrchestrationsQuery::default() };
    let mut all = source.client.orchestrations(query, None).await?.value.items;
    all.retain(|one| listing.finds(|| format!("{}/{} {}", one.namespace, one.workload, task(one))));
    let choices = ["running", "succeeded", "failed", "aborted"]
        .map(|state| (state, all.iter().filter(|one| one.state == state).count()));
    all.retain(|one| listing.shows(&one.state));
    all.sort_by_key(|one| Reverse((one.is_running(), one.id)));
    let (shown, pager) = listing.page(&all, ROWS_PER_PAGE);
    let body = html! {
        (listing.form("Filter by workload or task", &choices))
        section.card { (list(shown, listing.or("There has been none lately."))) }
        (pager)
    };
    super::page(&source, "Orchestrations", html! {}, body)
}

pub(super) fn list<'a>(all: impl IntoIterator<Item = &'a Orchestration>, empty: &str) -> Markup {
    table(&["Workload", "Task", "State", "Began", "Progress"], all.into_iter().map(row), empty)
}

fn row(one: &Orchestration) -> Markup {
    html! {
        tr data-key=(one.id) {
            td { (workload_link(&one.namespace, &one.workload)) }
            td.whole { (task(one).trim_start_matches("the ")) }
            td {
                @if one.is_running() { (toned_badge("busy", &one.state)) } @else {
                    (badge(&one.state))
                }
            }
            td { (time(&one.began_at)) }
            td.wide {
                @if let Some(so_far) = &one.progress {
                    div.progress {
                        @if so_far.total > 0 {
                            (bar("busy", so_far.done.into(), 0, so_far.total.into()))
                            (so_far.done) "/" (so_far.total)
                        }
                        (note(Some(&so_far.message)))
                    }
                }
                @if let Some(ended) = &one.ended_at {
                    span.note { "ended " (time(ended)) @if one.reason.is_some() { ": " } }
                }
                (note(one.reason.as_ref()))
            }
        }
    }
}
