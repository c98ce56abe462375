//! One workload: the heading, buttons and tabs that its pages share, and the page of its instances.

use axum::extract::Path;
use berth_api::instances::Instance;
use berth_api::nodes::Node;
use berth_api::runs::Run;
use berth_api::status::Status;
use berth_api::status::routing::RoutedPort;
use berth_api::status::workload::{Relative, Workload};
use berth_core::model::FullName;
use maud::{Markup, html};

use super::workloads::{badges, is_wanted};
use super::{Page, events, orchestrations};
use crate::describe::phrases::{self, scheduled, slot_cell};
use crate::global::short_name;
use crate::output::printable;
use crate::ui::listing::{Listing, ROWS_PER_PAGE};
use crate::ui::parts::{
    action, badge, card, facts, labels, node_link, note, optional, table, time, tone, volume_link,
    workload_link, workload_path,
};
use crate::ui::source::Source;

const MAX_EVENTS: usize = 10;
const TABS: [(&str, &str); 5] = [
    ("", "Instances"),
    ("/use", "Use"),
    ("/logs", "Logs"),
    ("/placement", "Placement"),
    ("/history", "History"),
];

pub(super) async fn page(mut source: Source, Path(name): Path<FullName>, listing: Listing) -> Page {
    let mut status = source.status_of(&name).await?;
    if status.workloads.is_empty() {
        // Asking for the workload itself gets a refusal that says why there is none.
        status.workloads.push(source.client.workload(&name, source.stale).await?);
    }
    let (workload, events) = (&status.workloads[0], source.events().await?);
    let own = events.iter().filter(|event| {
        event.object.name == workload.name
            && event.object.namespace.as_ref() == Some(&workload.namespace)
    });
    let mut instances: Vec<_> = workload.instances.iter().chain(&workload.standbys).collect();
    if instances.len() > ROWS_PER_PAGE {
        instances.sort_by_key(|one| one.state == "running");
    }
    let (shown, pager) = listing.page(&instances, ROWS_PER_PAGE);
    let headings =
        ["Slot", "Node", "State", "Revision", "Epoch", "Up since", "Restarts", "Resources", "Note"];
    let rows =
        table(&headings, shown.iter().map(|one| instance(workload, one)), "It has none now.");
    let all_events = format!("/events?filter={}/{}", workload.namespace, workload.name);
    let body = html! {
        @if let Some(blame) = &workload.failure {
            p.banner.bad data-key="failure" {
                (note(Some(phrases::blame(blame)))) " "
                a href={ "#" (path(workload)) "/logs?epoch=" (blame.epoch) } { "Its logs" }
            }
        }
        @if let Some(running) = &workload.orchestration {
            (card("Under way", None, orchestrations::list([running], "")))
        }
        section.card data-key="facts" { (details(workload)) }
        (card("Instances", None, rows))
        (pager)
        @if let Some(routing) = &workload.routing {
            @let headings = ["Port", "Protocol", "Reached at", "Backends"];
            (card("Routes", None, table(&headings, routing.ports.iter().map(route), "")))
        }
        @if let Some(job) = &workload.job {
            @let headings = ["Run", "Node", "State", "Started", "Ended", "Note"];
            @let rows = job.runs.iter().rev().map(|one| run(workload, one));
            (card("Runs", None, table(&headings, rows, "It has not run.")))
        }
        @let latest = events::list(own.take(MAX_EVENTS), "Nothing has happened lately.");
        (card("Latest events", Some((&all_events, "See all")), latest))
    };
    tab(&source, &name, &status, "", body)
}

/// Renders one tab of a workload, given the status of that one name. A workload that is only
/// reserved or queued has no buttons and no tabs.
pub(super) fn tab(
    source: &Source,
    name: &FullName,
    status: &Status,
    tab: &str,
    body: Markup,
) -> Page {
    let Some(workload) = status.workloads.first() else {
        let title = short_name(name.namespace.as_str(), name.name.as_str());
        return super::page(source, &title, html! {}, body);
    };
    let beside = html! {
        (badges(workload))
        div.actions data-key="actions" { (buttons(workload, &status.nodes)) }
    };
    let body = html! {
        nav.tabs data-key="tabs" {
            @for (end, label) in TABS {
                @let current = (end == tab).then_some("page");
                a href={ "#" (path(workload)) (end) } aria-current=[current] { (label) }
            }
        }
        (body)
    };
    super::page(source, &short_name(&workload.namespace, &workload.name), beside, body)
}

/// Renders a choice among a workload's slots, if it has several. `none` labels the option of
/// choosing no slot.
pub(super) fn slot_choice(workload: &Workload, none: Option<&str>, chosen: Option<u32>) -> Markup {
    let mut slots: Vec<_> = workload.instances.iter().filter_map(|one| one.slot).collect();
    slots.dedup();
    html! {
        @if slots.len() > 1 {
            select name="slot" aria-label="Slot" data-key="slot" {
                @if let Some(none) = none { option value="" { (none) } }
                @for slot in slots {
                    option value=(slot) selected[chosen == Some(slot)] data-key=(slot) {
                        "slot " (slot)
                    }
                }
            }
        }
    }
}

fn path(workload: &Workload) -> String {
    workload_path(&workload.namespace, &workload.name)
}

fn buttons(workload: &Workload, nodes: &[Node]) -> Markup {
    let (name, path) = (short_name(&workload.namespace, &workload.name), path(workload));
    let button = |label: &str, asks: Option<&str>| {
        let question = asks.map(|effect| format!("{label} {name}? {effect}"));
        action(label, &format!("{path}/{}", label.to_lowercase()), question)
    };
    let takes_work =
        |node: &&Node| node.status == "ready" && node.roles.iter().any(|it| it == "worker");
    let has_strays =
        workload.instances.iter().any(|one| ["lost", "orphaned"].contains(&&*one.state));
    let is_placed = workload.instances.iter().any(|one| one.node.is_some());
    let is_wanted = is_wanted(workload);
    html! {
        @if is_wanted && is_placed {
            form.joined data-action={ (path) "/switch" } data-key="switch"
                data-question={ "Switch " (name) "? The instance restarts on the other node." }
            {
                (slot_choice(workload, has_strays.then_some("slots on no ready node"), None))
                select name="to" aria-label="Switch to" data-key="to" {
                    option value="" { "to the best node" }
                    @for node in nodes.iter().filter(takes_work) {
                        option value=(node.name) data-key=(node.name) { "to " (node.name) }
                    }
                }
                button { "Switch" }
            }
        }
        @if is_wanted && workload.scalable {
            form.joined data-action={ (path) "/scale" } data-key={ "scale " (workload.target) }
                data-question={ "Scale " (name) "? The next apply of its file sets the number again." }
            {
                input type="number" name="replicas" min="0" required value=(workload.target) aria-label="Replicas";
                button { "Scale" }
            }
        }
        @if workload.orchestration.is_some() {
            (button("Abort", Some("Its orchestration ends, and what that has done stays.")))
        }
        @if workload.failure.is_some() || workload.halted { (button("Clear", None)) }
        @if !is_wanted || workload.running < workload.target { (button("Start", None)) }
        @if is_wanted && is_placed {
            (button("Restart", Some("Each instance is healthy again before the next restarts.")))
        }
        @if is_wanted { (button("Stop", Some("It stays stopped until it is started."))) }
    }
}

fn details(workload: &Workload) -> Markup {
    let relatives = |all: &[Relative]| {
        html! {
            @for one in all {
                div { (workload_link(&workload.namespace, &one.name)) " " (badge(&one.status)) }
            }
        }
    };
    let kind = match &workload.job {
        Some(_) => "job",
        None if workload.fenced => "fenced: never two copies",
        None => "runs on when cut off",
    };
    let revision = html! {
        (workload.revision)
        @if workload.observed_revision != workload.revision {
            span.note { ", and " (workload.observed_revision) " is still placed" }
        }
    };
    let next_run = workload.job.as_ref().and_then(|job| job.next_run_at.as_deref());
    let recurring = html! {
        @for one in &workload.scheduled {
            div { (one.kind) " " (one.id) ": " (note(Some(scheduled(one)))) }
        }
    };
    let volumes = html! {
        @for name in workload.volumes.iter().chain(workload.image_volume.as_ref().map(|it| &it.name)) {
            div { (volume_link(&workload.namespace, name)) }
        }
    };
    facts([
        ("Running", html! { (workload.running) " of " (workload.target) }),
        ("Kind", html! { (kind) }),
        ("Image", html! { @for image in &workload.images { div { (printable(image)) } } }),
        ("Volumes", volumes),
        ("Revision", revision),
        ("Priority", html! { (workload.priority) }),
        ("Next run", optional(next_run.map(time))),
        ("Stopped", optional(workload.stopped_at.as_deref().map(time))),
        ("Expires", optional(workload.expires_at.as_deref().map(time))),
        ("Provisioned", optional(workload.provisioned.as_ref())),
        ("Parents", relatives(&workload.parents)),
        ("Children", relatives(&workload.children)),
        ("Labels", labels(&workload.labels)),
        ("Syncs and tasks", recurring),
    ])
}

fn instance(workload: &Workload, instance: &Instance) -> Markup {
    let is_due = instance.state != "reserved";
    let unplaced = instance.slot.filter(|_| instance.state == "pending");
    html! {
        tr {
            td { (slot_cell(instance.slot)) }
            td { (optional(instance.node.as_deref().map(node_link))) }
            td { (badge(&instance.state)) }
            td.whole {
                (optional(instance.revision))
                @if instance.outdated { " " (badge("outdated")) }
            }
            td { (optional(instance.epoch)) }
            td { (optional(instance.up_since.as_deref().map(time))) }
            td { (instance.restarts) }
            td {
                div.marks {
                    @for one in &instance.resources {
                        @let tone = if is_due { tone(&one.status) } else { "idle" };
                        span class=(tone) title={ (one.kind) ": " (one.status) } {
                            (one.id) @if let Some(pid) = one.pid { span { "pid " (pid) } }
                        }
                    }
                }
            }
            td {
                @for (name, port) in &instance.ports { span.label { (name) ":" (port) } " " }
                (note(phrases::cause(instance)))
                @if let Some(slot) = unplaced {
                    " " a href={ "#" (path(workload)) "/placement?slot=" (slot) } { "Why?" }
                }
            }
        }
    }
}

fn route(port: &RoutedPort) -> Markup {
    html! {
        tr {
            td { (port.name) }
            td { (port.protocol) }
            td {
                @for hostname in &port.hostnames { div { (hostname) } }
                @if let Some(number) = port.host_port {
                    div { "port " (number) " of each ingress node" }
                }
                @if let Some(address) = port.address { div { (address.to_string()) } }
                @for (hostname, owner) in &port.withheld {
                    div.note { (hostname) " is held by " (owner) }
                }
            }
            td { (port.backends) }
        }
    }
}

fn run(workload: &Workload, run: &Run) -> Markup {
    html! {
        tr data-key=(run.epoch) {
            td { a href={ "#" (path(workload)) "/logs?epoch=" (run.epoch) } { (run.epoch) } }
            td { (optional(run.node.as_deref().map(node_link))) }
            td { (badge(&run.state)) }
            td { (time(&run.started_at)) }
            td { (optional(run.ended_at.as_deref().map(time))) }
            td { (note(run.exit.as_ref().map(|exit| &exit.message))) }
        }
    }
}
