//! What has happened lately, newest first.

use std::sync::Arc;

use berth_api::events::Event;
use maud::{Markup, html};

use super::Page;
use crate::ui::listing::{Listing, ROWS_PER_PAGE};
use crate::ui::parts::{
    node_link, note, table, time, tone, toned_badge, volume_link, workload_link,
};
use crate::ui::source::Source;

pub(super) async fn page(mut source: Source, listing: Listing) -> Page {
    let mut events = source.events().await?;
    events.retain(|event| listing.finds(|| words(event)));
    let choices = ["warning", "normal"]
        .map(|kind| (kind, events.iter().filter(|event| event.kind == kind).count()));
    events.retain(|event| listing.shows(&event.kind));
    let (shown, pager) = listing.page(&events, ROWS_PER_PAGE);
    let body = html! {
        (listing.form("Filter by workload, node or text", &choices))
        section.card { (list(shown, listing.or("Nothing has happened yet."))) }
        (pager)
    };
    super::page(&source, "Events", html! {}, body)
}

pub(super) fn list<'a>(events: impl IntoIterator<Item = &'a Arc<Event>>, empty: &str) -> Markup {
    table(&["When", "Event", "About", "Note"], events.into_iter().map(|it| row(it)), empty)
}

fn row(event: &Event) -> Markup {
    html! {
        tr data-key=(event.id) {
            td { (time(&event.at)) }
            td { (toned_badge(tone(&event.kind), &event.reason)) }
            td {
                @match &event.object.namespace {
                    Some(namespace) if event.object.kind == "volume" => {
                        (volume_link(namespace, &event.object.name))
                    }
                    Some(namespace) => { (workload_link(namespace, &event.object.name)) }
                    None => { (node_link(&event.object.name)) }
                }
            }
            td.wide { (note(Some(&event.note))) }
        }
    }
}

fn words(Event { object, reason, note, .. }: &Event) -> String {
    let namespace = object.namespace.as_deref().unwrap_or_default();
    format!("{namespace}/{} {} {note}", object.name, reason.replace('_', " "))
}
