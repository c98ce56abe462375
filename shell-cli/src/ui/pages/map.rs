//! The map: each node with its capacity and its instances, and the instances that have no node.

use std::collections::BTreeMap;

use berth_api::instances::Instance;
use berth_api::inventory::Amounts;
use berth_api::nodes::Node;
use berth_api::reservations::{Reservation, ReservedPlace};
use berth_api::status::Status;
use berth_api::status::workload::Workload;
use maud::{Markup, html};

use super::{Page, nodes};
use crate::describe::phrases::slot;
use crate::global::short_name;
use crate::ui::listing::Listing;
use crate::ui::parts::{capacity, card, label_words, node_link, tone, workload_path};
use crate::ui::source::Source;

const NODES_PER_PAGE: usize = 24;
/// A node shows this many instances by name. With more, each is a square with its name in a
/// tooltip.
const MAX_NAMED: usize = 24;
const MAX_NAMED_UNPLACED: usize = 100;
const MAX_SQUARES: usize = 240;

pub(super) struct Map<'a> {
    pub berths: Vec<Berth<'a>>,
    unplaced: Vec<Occupant<'a>>,
}

/// A node, and what is on it.
pub(super) struct Berth<'a> {
    pub node: &'a Node,
    pub leads: bool,
    /// The room that reservations hold on the node.
    pub held: Amounts,
    pub occupants: Vec<Occupant<'a>>,
}

#[derive(Clone, Copy)]
pub(super) enum Occupant<'a> {
    Instance(&'a Workload, &'a Instance),
    Held(&'a Reservation, &'a ReservedPlace),
}

pub(super) async fn page(mut source: Source, listing: Listing) -> Page {
    let (status, held) = (source.status().await?, source.reservations().await?);
    let Map { mut berths, mut unplaced } = Map::new(&status, &held);
    berths.retain_mut(|berth| {
        listing.finds(|| nodes::words(berth.node)) || {
            berth.occupants.retain(|occupant| listing.finds(|| occupant.words()));
            !berth.occupants.is_empty()
        }
    });
    unplaced.retain(|occupant| listing.finds(|| occupant.words()));
    let (shown, pager) = listing.page(&berths, NODES_PER_PAGE);
    let legend = [
        ("good", "running"),
        ("busy", "starting or stopping"),
        ("warn", "unwell or waiting"),
        ("bad", "failed or lost"),
        ("held", "reserved"),
    ];
    let legend = html! {
        div.legend { @for (tone, meaning) in legend { span { i class=(tone) {} (meaning) } } }
    };
    let body = html! {
        (listing.form("Filter by workload, node or label", &[]))
        div.map data-key="map" { @for berth in shown { (berth.card()) } }
        @if shown.is_empty() && unplaced.is_empty() { p.empty { "Nothing matches." } }
        (pager)
        @if !unplaced.is_empty() {
            @let occupants = occupants(&unplaced, MAX_NAMED_UNPLACED);
            (card("Not placed", None, html! { div.padded { (occupants) } }))
        }
    };
    super::page(&source, "Map", legend, body)
}

impl<'a> Map<'a> {
    pub fn new(status: &'a Status, held: &'a [Reservation]) -> Self {
        let berth = |node: &'a Node| {
            let leads = status.leader.as_ref() == Some(&node.name);
            (
                node.name.as_str(),
                Berth { node, leads, held: Amounts::default(), occupants: Vec::new() },
            )
        };
        let mut berths: BTreeMap<_, _> = status.nodes.iter().map(berth).collect();
        let mut unplaced = Vec::new();
        for workload in &status.workloads {
            for instance in workload.instances.iter().chain(&workload.standbys) {
                let occupant = Occupant::Instance(workload, instance);
                match instance.node.as_deref().and_then(|node| berths.get_mut(node)) {
                    Some(berth) => berth.occupants.push(occupant),
                    None if instance.state == "pending" => unplaced.push(occupant),
                    None => {}
                }
            }
        }
        for (reservation, place) in
            held.iter().flat_map(|it| it.places.iter().map(move |p| (it, p)))
        {
            let Some(berth) = berths.get_mut(place.seat.node.as_str()) else { continue };
            let &ReservedPlace { cpu_millis, memory_bytes, disk_bytes, gpu_thousandths, .. } =
                place;
            let gpu_thousandths = gpu_thousandths.into();
            berth.held += Amounts { cpu_millis, memory_bytes, disk_bytes, gpu_thousandths };
            berth.occupants.push(Occupant::Held(reservation, place));
        }
        Self { berths: berths.into_values().collect(), unplaced }
    }
}

impl Berth<'_> {
    pub fn card(&self) -> Markup {
        let node = self.node;
        html! {
            section class={ "card node is-" (node.status) } data-key=(node.name) {
                header {
                    h2 { (node_link(&node.name)) }
                    @if self.leads { span.label { "leader" } }
                    span.end { (nodes::badges(node)) }
                }
                div.padded {
                    (capacity(node.used, self.held, node.allocatable))
                    (occupants(&self.occupants, MAX_NAMED))
                }
            }
        }
    }
}

impl Occupant<'_> {
    pub fn words(&self) -> String {
        match self {
            Self::Instance(Workload { namespace, name, labels, .. }, instance) => {
                format!("{namespace}/{name} {} {}", instance.state, label_words(labels))
            }
            Self::Held(held, place) => {
                format!("{}/{} {} reserved", held.namespace, place.workload, held.name)
            }
        }
    }

    fn is_well(&self) -> bool {
        matches!(self, Self::Instance(_, instance) if instance.state == "running")
    }

    fn render(&self, named: bool) -> Markup {
        let (name, number, tone, state, link) = match *self {
            Self::Instance(workload, instance) => {
                let tab = if instance.node.is_none() { "/placement" } else { "" };
                (
                    short_name(&workload.namespace, &workload.name),
                    (workload.target > 1 || instance.slot != Some(0)).then_some(instance.slot),
                    tone(&instance.state),
                    instance.state.replace('_', " "),
                    workload_path(&workload.namespace, &workload.name) + tab,
                )
            }
            Self::Held(held, place) => (
                short_name(&held.namespace, &place.workload),
                (place.seat.slot > 0).then_some(Some(place.seat.slot)),
                "held",
                "reserved".to_owned(),
                "/reservations".to_owned(),
            ),
        };
        let title = format!("{name}, {}: {state}", slot(number.unwrap_or(Some(0))));
        html! {
            a class=(tone) href={ "#" (link) } title=(title) {
                @if named {
                    (name)
                    @match number {
                        Some(Some(number)) => { span { (number) } }
                        Some(None) => { span { "standby" } }
                        None => {}
                    }
                }
            }
        }
    }
}

/// Renders a node's occupants. A long list is cut, with those in trouble first, so that healthy
/// ones never hide them.
fn occupants(occupants: &[Occupant], max_named: usize) -> Markup {
    let (named, mut shown) = (occupants.len() <= max_named, occupants.to_vec());
    if !named {
        shown.sort_by_key(Occupant::is_well);
        shown.truncate(MAX_SQUARES);
    }
    html! {
        div.marks.squares[!named] {
            @for occupant in &shown { (occupant.render(named)) }
            @if occupants.is_empty() { span.note { "No instances" } }
            @if occupants.len() > shown.len() {
                span.note { "and " (occupants.len() - shown.len()) " more" }
            }
        }
    }
}
