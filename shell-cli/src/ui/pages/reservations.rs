//! The room that is held, and for how much longer.

use berth_api::reservations::Reservation;
use berth_core::model::MilliCpu;
use berth_file::units::parse_duration;
use maud::{Markup, html};

use super::Page;
use crate::describe::phrases::some_of;
use crate::global::short_name;
use crate::output::bytes;
use crate::ui::listing::{Listing, ROWS_PER_PAGE};
use crate::ui::parts::{bar, table, workload_path};
use crate::ui::source::Source;

pub(super) async fn page(mut source: Source, listing: Listing) -> Page {
    let mut held = source.reservations().await?;
    held.retain(|one| {
        listing.finds(|| format!("{}/{} {}", one.namespace, one.name, one.workloads.join(" ")))
    });
    let (shown, pager) = listing.page(&held, ROWS_PER_PAGE);
    let body = html! {
        (listing.form("Filter by name or workload", &[]))
        section.card {
            (list(shown, listing.or("No reservations. `berth reserve FILE` makes one.")))
        }
        (pager)
    };
    super::page(&source, "Reservations", html! {}, body)
}

pub(super) fn list<'a>(all: impl IntoIterator<Item = &'a Reservation>, empty: &str) -> Markup {
    let headings = ["Reservation", "Expires in", "Workloads", "Nodes", "Holds"];
    table(&headings, all.into_iter().map(row), empty)
}

fn row(held: &Reservation) -> Markup {
    let (left, places) = (held.expires_in_millis, &held.places);
    let ttl = parse_duration(&held.ttl).map_or(left, |ttl| ttl.as_millis() as u64);
    let cpu = MilliCpu(places.iter().map(|place| place.cpu_millis).sum());
    let first = held.workloads.first().map_or("", String::as_str);
    html! {
        tr data-key=(held.id) {
            td {
                a.name href={ "#" (workload_path(&held.namespace, first)) "/placement" } {
                    (short_name(&held.namespace, &held.name))
                }
            }
            td {
                div.progress {
                    (bar(if left < ttl / 5 { "warn" } else { "busy" }, left, 0, ttl))
                    time.countdown data-left=(left) datetime=(held.expires_at) {}
                }
            }
            td { (some_of(held.workloads.iter().map(String::as_str).collect(), "workloads")) }
            td { (some_of(places.iter().map(|place| &*place.seat.node).collect(), "nodes")) }
            td.note {
                (places.len()) @if places.len() == 1 { " place, " } @else { " places, " }
                (cpu.to_string()) " cpu, " (bytes(places.iter().map(|it| it.memory_bytes).sum()))
            }
        }
    }
}
