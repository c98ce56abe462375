//! The pieces that pages share. The script recognises an element from one refresh to the next by
//! its `data-key`.

use std::collections::BTreeMap;

use berth_api::inventory::Amounts;
use berth_api::nodes::Live;
use berth_core::model::MilliCpu;
use maud::{Markup, Render, html};

use crate::describe::amounts::CAPACITY_KINDS;
use crate::global::short_name;
use crate::output::{bytes, printable};

/// Returns the class that colours one of the API's words.
pub(super) fn tone(word: &str) -> &'static str {
    match word {
        "ready" | "up" | "running" | "standby_up" | "succeeded" | "adopted" | "done" | "valid" => {
            "good"
        }
        "lost" | "orphaned" | "down" | "exited" | "standby_down" | "failed" | "start_failed"
        | "stop_failed" | "expired" => "bad",
        "starting" | "stopping" | "reserved" | "draining" | "deleting" | "collecting"
        | "adopting" | "found" => "busy",
        "n/a" | "idle" | "stopped" | "disabled" | "drained" | "unclaimed" | "scheduled"
        | "normal" | "returned" => "idle",
        _ => "warn",
    }
}

pub(super) fn badge(word: &str) -> Markup {
    toned_badge(tone(word), word)
}

pub(super) fn toned_badge(tone: &str, word: &str) -> Markup {
    html! { span class={ "badge " (tone) } { (word.replace('_', " ")) } }
}

/// Renders a sentence that may quote a user or a workload.
pub(super) fn note(text: Option<impl AsRef<str>>) -> Markup {
    html! { @if let Some(text) = text { span.note { (printable(text.as_ref())) } } }
}

pub(super) fn labels(labels: &BTreeMap<String, String>) -> Markup {
    html! { @for (key, value) in labels { span.label { (key) "=" (printable(value)) } " " } }
}

/// Returns the labels as text for a filter to search.
pub(super) fn label_words(labels: &BTreeMap<String, String>) -> String {
    labels.iter().flat_map(|(key, value)| [key.as_str(), "=", value, " "]).collect()
}

/// Renders a time, which the script rewrites as the time from now.
pub(super) fn time(at: &str) -> Markup {
    html! { time datetime=(at) { (at) } }
}

pub(super) fn workload_path(namespace: &str, name: &str) -> String {
    format!("/workloads/{namespace}/{name}")
}

pub(super) fn workload_link(namespace: &str, name: &str) -> Markup {
    html! { a.name href={ "#" (workload_path(namespace, name)) } { (short_name(namespace, name)) } }
}

pub(super) fn volume_link(namespace: &str, name: &str) -> Markup {
    html! { a.name href={ "#/volumes?filter=" (namespace) "/" (name) } { (short_name(namespace, name)) } }
}

pub(super) fn node_link(name: &str) -> Markup {
    html! { a.name href={ "#/nodes/" (name) } { (name) } }
}

/// Renders a button that posts to `path` among the actions, after asking `question` if there is
/// one.
pub(super) fn action(label: &str, path: &str, question: Option<String>) -> Markup {
    html! {
        form data-action=(path) data-question=[question] data-key=(path) { button { (label) } }
    }
}

/// Renders a bar in which `part` of `whole` is filled, and the last `held` of that is paler.
pub(super) fn bar(tone: &str, part: u64, held: u64, whole: u64) -> Markup {
    let width =
        |amount: u64| format!("{:.1}%", (100.0 * amount as f64 / whole.max(1) as f64).min(100.0));
    html! {
        svg class={ "bar " (tone) } role="img" aria-label=(width(part)) {
            rect.held width=(width(part)) height="100%" {}
            rect width=(width(part.saturating_sub(held))) height="100%" {}
        }
    }
}

/// Renders what is promised of each kind of capacity. `held` is the reservations' share.
pub(super) fn capacity(used: Amounts, held: Amounts, all: Amounts) -> Markup {
    html! {
        div.capacity {
            @for resource in CAPACITY_KINDS.iter().filter(|it| it.is_in(used) || it.is_in(all)) {
                @let [part, reserved, whole] = [used, held, all].map(resource.of);
                @let tone = if part > whole / 10 * 9 { "warn" } else { "busy" };
                @let title = (reserved > 0).then(|| format!("{} reserved", resource.show(held)));
                div.gauge title=[title] {
                    span.what { (resource.name) " promised" }
                    span.figures { (resource.show(used)) span { " / " (resource.show(all)) } }
                    (bar(tone, part, reserved, whole))
                }
            }
        }
    }
}

/// Renders what a whole machine uses, against all that it offers.
pub(super) fn load(live: Option<&Live>, all: Amounts) -> Markup {
    let gauges = live.map(|it| {
        [
            ("cpu", MilliCpu(it.cpu_millis).to_string(), it.cpu_millis, all.cpu_millis),
            ("memory", bytes(it.memory_bytes), it.memory_bytes, all.memory_bytes),
        ]
    });
    html! {
        div.capacity {
            @for (name, figure, part, whole) in gauges.into_iter().flatten() {
                div.gauge {
                    span.what { (name) " in use" }
                    span.figures { (figure) }
                    @if whole > 0 {
                        (bar(if part > whole / 10 * 9 { "warn" } else { "good" }, part, 0, whole))
                    }
                }
            }
        }
    }
}

/// Renders a table, or the text `empty` if there is no row.
pub(super) fn table(
    headings: &[&str],
    rows: impl IntoIterator<Item = Markup>,
    empty: &str,
) -> Markup {
    let mut rows = rows.into_iter().peekable();
    html! {
        @if rows.peek().is_none() {
            p.empty { (empty) }
        } @else {
            div.scroll {
                table {
                    thead { tr { @for heading in headings { th { (heading) } } } }
                    tbody { @for row in rows { (row) } }
                }
            }
        }
    }
}

/// Renders a card. `more` is the path and the text of a link in its heading.
pub(super) fn card(title: &str, more: Option<(&str, &str)>, body: impl Render) -> Markup {
    html! {
        section.card data-key=(title) {
            header {
                h2 { (title) }
                @if let Some((path, text)) = more { a href={ "#" (path) } { (text) } }
            }
            (body)
        }
    }
}

/// Renders named facts, and leaves out those whose value is empty.
pub(super) fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Markup)>) -> Markup {
    let facts = facts.into_iter().filter(|(_, value)| !value.0.is_empty());
    html! { dl { @for (name, value) in facts { div { dt { (name) } dd { (value) } } } } }
}

/// Renders a value that may be missing, as a cell or a fact.
pub(super) fn optional(value: Option<impl Render>) -> Markup {
    html! { @if let Some(value) = value { (value) } }
}
