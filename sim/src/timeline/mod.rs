//! A run as one HTML page, which loads nothing and runs no script. All text in it is escaped.

mod axis;
mod chart;
mod lanes;
mod rows;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::run::Run;
use crate::scenario::node_name;
use lanes::Kind;
pub(crate) use lanes::Picture;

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

/// The words around the chart.
pub(crate) struct Caption<'a> {
    pub verdict: String,
    /// The command that replays the run.
    pub again: &'a str,
    pub totals: String,
    /// This is `None` unless the run has failed.
    pub report: Option<String>,
}

impl Run {
    /// The page. `again` is the command that replays the run.
    pub fn timeline(&self, again: &str) -> String {
        let Self { scenario, trace, violation, .. } = self;
        let verdict = match violation {
            Some(violation) => format!("Seed {} broke {}", scenario.seed, violation.rule),
            None => format!("Seed {} passed", scenario.seed),
        };
        let totals = format!(
            "{} nodes, {} steps, {:.1} simulated seconds, trace hash {:016x}",
            scenario.node_count(),
            scenario.steps.len(),
            self.simulated.as_secs_f64(),
            trace.hash
        );
        let role = |node| if scenario.roles(node).server { "server" } else { "worker" };
        let nodes =
            (0..scenario.node_count()).map(|node| (node_name(node).to_string(), role(node)));
        let picture = Picture {
            trace,
            nodes: nodes.collect(),
            steps: &scenario.steps,
            violation: violation.as_ref(),
        };
        picture.page(&Caption { verdict, again, totals, report: self.failure_report() })
    }
}

impl Picture<'_> {
    pub fn page(&self, Caption { verdict, again, totals, report }: &Caption) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width";
                    title { (verdict) }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body.failed[report.is_some()] {
                    header {
                        h1 { (verdict) }
                        @if let Some(violation) = self.violation {
                            p { (violation.rule.promise()) }
                            p.detail { (violation.detail) }
                        }
                        p { "Replay: " code { (again) } span.hint { (totals) } }
                    }
                    (legend())
                    "Zoom "
                    @for zoom in ZOOMS {
                        input type="radio" name="zoom" id={ "zoom" (zoom) } checked[zoom == 1];
                        label for={ "zoom" (zoom) } { (zoom) "×" }
                    }
                    span.hint { "Hover over anything for its times and details." }
                    (chart::chart(self))
                    @if let Some(report) = report { pre { (report) } }
                }
            }
        };
        page.into_string()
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
