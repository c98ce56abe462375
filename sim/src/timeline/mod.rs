//! A run as one HTML page, which loads nothing and runs no script. All text in it is escaped.

mod axis;
mod chart;
mod lanes;
mod rows;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::run::Run;
use lanes::Kind;

/// How many times wider than the window the chart can be made. `page.css` has a rule for each.
const ZOOMS: [u32; 4] = [1, 4, 16, 64];

const LEGEND: [(Kind, &str); 14] = [
    (Kind::Leader, "leads"),
    (Kind::Down, "node is down"),
    (Kind::Lease, "keeper holds a lease"),
    (Kind::Expiry, "cluster expires it"),
    (Kind::KeeperEnd, "keeper ends"),
    (Kind::Fenced, "fenced instance"),
    (Kind::Unfenced, "instance, not fenced"),
    (Kind::Fault, "fault"),
    (Kind::Sabotage, "fault that breaks an assumption"),
    (Kind::Step, "other step"),
    (Kind::Ok, "request: ok"),
    (Kind::Refused, "refused"),
    (Kind::Unanswered, "no answer"),
    (Kind::Culprit, "named by the violation"),
];

impl Run {
    /// The page. `again` is the command that replays the run.
    pub fn timeline(&self, again: &str) -> String {
        let verdict = match &self.violation {
            Some(violation) => format!("Seed {} broke {}", self.scenario.seed, violation.rule),
            None => format!("Seed {} passed", self.scenario.seed),
        };
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width";
                    title { (verdict) }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body.failed[self.violation.is_some()] {
                    (self.summary(&verdict, again))
                    (legend())
                    "Zoom "
                    @for zoom in ZOOMS {
                        input type="radio" name="zoom" id={ "zoom" (zoom) } checked[zoom == 1];
                        label for={ "zoom" (zoom) } { (zoom) "×" }
                    }
                    span.hint { "Hover over anything for its times and details." }
                    (chart::chart(self))
                    @if let Some(report) = self.failure_report() { pre { (report) } }
                }
            }
        };
        page.into_string()
    }

    fn summary(&self, verdict: &str, again: &str) -> Markup {
        html! {
            header {
                h1 { (verdict) }
                @if let Some(violation) = &self.violation {
                    p { (violation.rule.promise()) }
                    p.detail { (violation.detail) }
                }
                p {
                    "Replay: " code { (again) }
                    span.hint {
                        (format!(
                            "{} nodes, {} steps, {:.1} simulated seconds, trace hash {:016x}",
                            self.scenario.node_count(),
                            self.scenario.steps.len(),
                            self.simulated.as_secs_f64(),
                            self.trace.hash
                        ))
                    }
                }
            }
        }
    }
}

fn legend() -> Markup {
    html! {
        ul.legend {
            @for (kind, meaning) in LEGEND {
                li { svg width="22" height="16" { (chart::sample(kind)) } (meaning) }
            }
        }
    }
}
