//! The first page: the totals, what needs an operator, the map, and what is going on.

use std::collections::BTreeMap;

use berth_api::inventory::Amounts;
use berth_api::nodes::Live;
use berth_api::status::Status;
use maud::{Markup, html};

use super::map::Map;
use super::workloads::{self, Standing};
use super::{Page, events, orchestrations, reservations};
use crate::describe::amounts::{CAPACITY_KINDS, CapacityKind};
use crate::output::bytes;
use crate::ui::parts::{bar, card, node_link, table};
use crate::ui::source::Source;

/// Each list shows this many rows. The rest are a link away.
const MAX_ROWS: usize = 6;
const MAX_NODES: usize = 9;

pub(super) async fn page(mut source: Source) -> Page {
    let status = source.status().await?;
    let (held, events) = (source.reservations().await?, source.events().await?);
    let loads = source.loads().await;
    let mut map = Map::new(&status, &held);
    if map.berths.len() > MAX_NODES {
        map.berths.sort_by_key(|berth| berth.node.status == "ready");
    }
    let workloads = status.workloads.iter();
    let troubled: Vec<_> =
        workloads.clone().filter(|one| Standing::of(one) == Standing::Troubled).collect();
    let running: Vec<_> = workloads.filter_map(|one| one.orchestration.as_ref()).collect();
    let all =
        |count: usize| if count > MAX_ROWS { format!("See all {count}") } else { "See all".into() };
    let body = html! {
        (totals(&status, &loads))
        div.map data-key="map" {
            @for berth in map.berths.iter().take(MAX_NODES) { (berth.card()) }
        }
        @if map.berths.len() > MAX_NODES {
            p { a href="#/map" { (all(map.berths.len())) " nodes" } }
        }
        @if !troubled.is_empty() {
            @let rows = troubled.iter().take(MAX_ROWS).map(|one| workloads::row(one));
            @let link = ("/workloads?show=troubled", &*all(troubled.len()));
            (card("Needs attention", Some(link), table(&workloads::HEADINGS, rows, "")))
        }
        @if !running.is_empty() {
            @let rows = orchestrations::list(running.iter().take(MAX_ROWS).copied(), "");
            (card("Under way", Some(("/orchestrations?show=running", &all(running.len()))), rows))
        }
        (workloads::queue(&status.queue, MAX_ROWS))
        @if !held.is_empty() {
            @let rows = reservations::list(held.iter().take(MAX_ROWS), "");
            (card("Reservations", Some(("/reservations", &all(held.len()))), rows))
        }
        @let latest = events::list(events.iter().take(MAX_ROWS), "Nothing has happened yet.");
        (card("Latest events", Some(("/events", "See all")), latest))
    };
    let leader = html! {
        span.note {
            @match &status.leader {
                Some(leader) => { "led by " (node_link(leader)) }
                None => { "no leader" }
            }
        }
    };
    super::page(&source, "Overview", leader, body)
}

fn totals(status: &Status, loads: &BTreeMap<String, Live>) -> Markup {
    let ready = || status.nodes.iter().filter(|node| node.status == "ready");
    let wanted = || status.workloads.iter().filter(|one| Standing::of(one) != Standing::Idle);
    let counts = [
        ("nodes ready", "#/nodes", ready().count() as u64, status.nodes.len() as u64),
        (
            "workloads up",
            "#/workloads",
            wanted().filter(|one| one.status == "up").count() as u64,
            wanted().count() as u64,
        ),
        (
            "instances running",
            "#/map",
            wanted().map(|one| u64::from(one.running)).sum(),
            wanted().map(|one| u64::from(one.target)).sum(),
        ),
    ];
    let (mut used, mut all) = (Amounts::default(), Amounts::default());
    for node in ready() {
        used += node.used;
        all += node.allocatable;
    }
    // Every node has a disk, but few clusters promise any of it, so it is shown only if some is
    // promised.
    let matters = |it: &&CapacityKind| it.is_in(if it.name == "disk" { used } else { all });
    let tile = |what: &str, link: &str, [part, whole]: [String; 2], bar: Markup| {
        html! {
            a.tile href=(link) {
                span.what { (what) }
                span.figures { (part) span { " / " (whole) } }
                (bar)
            }
        }
    };
    html! {
        div.tiles data-key="tiles" {
            @for (what, link, part, whole) in counts {
                @let bar = bar(if part < whole { "warn" } else { "good" }, part, 0, whole);
                (tile(what, link, [part, whole].map(|count| count.to_string()), bar))
            }
            @if !loads.is_empty() {
                @let workers = ready().filter(|node| node.allocatable.memory_bytes > 0);
                @let memory = workers.filter_map(|node| loads.get(&node.name)).map(|it| it.memory_bytes).sum();
                @let figures = [memory, all.memory_bytes].map(bytes);
                (tile("memory in use", "#/nodes", figures, bar("good", memory, 0, all.memory_bytes)))
            }
            @for resource in CAPACITY_KINDS.iter().filter(matters) {
                @let bar = bar("busy", (resource.of)(used), 0, (resource.of)(all));
                @let figures = [used, all].map(|amounts| resource.show(amounts));
                (tile(&format!("{} promised", resource.name), "#/nodes", figures, bar))
            }
        }
    }
}
