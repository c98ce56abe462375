//! Why each node can or cannot take one of a workload's slots.

use axum::extract::{Path, Query};
use berth_api::explain::{ExplainQuery, ExplainedNode, ExplainedSlot};
use berth_core::model::FullName;
use maud::{Markup, html};
use serde::Deserialize;

use super::{Page, workload};
use crate::ui::listing::{Listing, ROWS_PER_PAGE};
use crate::ui::parts::{card, node_link, note, table, toned_badge};
use crate::ui::source::Source;

#[derive(Deserialize)]
pub(super) struct SlotQuery {
    slot: Option<u32>,
}

pub(super) async fn page(
    mut source: Source,
    Path(name): Path<FullName>,
    Query(SlotQuery { slot }): Query<SlotQuery>,
    listing: Listing,
) -> Page {
    let status = source.status_of(&name).await?;
    let query = ExplainQuery { slot, stale: source.stale };
    let explanation = source.client.explain(&name, &query).await?;
    let body = html! {
        form.filter role="search" data-key="filter" {
            (listing.field("Filter by node or rule"))
            @if let Some(one) = status.workloads.first() {
                (workload::slot_choice(one, Some("first slot in need"), slot))
            }
        }
        @if let Some(refusal) = &explanation.refusal {
            p.banner.warn { strong { "Not admitted now: " } (note(Some(&refusal.message))) }
        }
        @for explained in &explanation.workloads { (objections(explained, &listing)) }
    };
    workload::tab(&source, &name, &status, "/placement", body)
}

fn objections(explained: &ExplainedSlot, listing: &Listing) -> Markup {
    let ExplainedSlot { slot, policy, nodes, .. } = explained;
    let fitting = nodes.iter().filter(|node| node.objections.is_empty()).count();
    let title = format!(
        "{fitting} of {} nodes could take slot {slot}, by the policy {policy}",
        nodes.len()
    );
    let chosen = match explained.source.as_str() {
        "reservation" => "held here",
        "queue" => "would go here",
        _ => "placed here",
    };
    let words = |node: &ExplainedNode| {
        node.objections.iter().fold(node.name.clone(), |words, one| words + " " + &one.rule)
    };
    let mut found: Vec<_> = nodes.iter().filter(|node| listing.finds(|| words(node))).collect();
    found.sort_by_key(|node| (!node.chosen, node.objections.len()));
    let (shown, pager) = listing.page(&found, ROWS_PER_PAGE);
    let row = |node: &&ExplainedNode| {
        let fit = match (node.chosen, node.objections.is_empty()) {
            (true, _) => toned_badge("good", chosen),
            (false, true) => toned_badge("idle", "fits"),
            (false, false) => toned_badge("bad", "no"),
        };
        html! {
            tr data-key=(node.name) {
                td { (node_link(&node.name)) }
                td { (fit) }
                td.wide {
                    @for one in &node.objections {
                        div { span.label { (one.rule) } " " (note(Some(&one.message))) }
                    }
                }
            }
        }
    };
    let rows = table(&["Node", "Verdict", "Why not"], shown.iter().map(row), "Nothing matches.");
    html! { (card(&title, None, rows)) (pager) }
}
