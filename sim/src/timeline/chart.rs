//! The lanes as SVG. Places across are percentages, so that zooming is only a change of width, and
//! text keeps its size.

use std::time::Duration;

use maud::{Markup, html};

use super::ZOOMS;
use super::axis::Axis;
use super::lanes::{Bar, Kind, Lane, Picture, lanes};
use super::rows::{CHARACTER_PERCENT, Row, rows};

const AXIS_PIXELS: usize = 22;
const ROW_PIXELS: usize = 17;
const BAR_PIXELS: usize = 14;
const LANE_MARGIN_PIXELS: usize = 5;
/// A label is shown from the zoom at which this much of it fits.
const LEAST_CHARACTERS: usize = 6;
/// Zooming in on the end hides the labels of bars that began before this point, so their labels are
/// repeated at the end.
const REPEAT_LABEL_BEFORE_PERCENT: f64 = 95.0;

/// A lane, laid out.
struct Band<'a> {
    lane: &'a Lane,
    rows: Vec<Row<'a>>,
    top: usize,
    height: usize,
}

pub(super) fn chart(run: &Picture) -> Markup {
    let axis = Axis::new(run.trace);
    let lanes = lanes(run, axis.end);
    let (mut bands, mut bottom) = (Vec::new(), AXIS_PIXELS);
    for lane in &lanes {
        let rows = rows(lane, &axis);
        let height = rows.len().max(1) * ROW_PIXELS + 2 * LANE_MARGIN_PIXELS;
        bands.push(Band { lane, rows, top: bottom, height });
        bottom += height;
    }
    html! {
        .chart {
            .names style={ "padding-top:" (AXIS_PIXELS) "px" } {
                @for band in &bands {
                    div style={ "height:" (band.height) "px" } {
                        b { (band.lane.name) } " " (band.lane.role)
                    }
                }
            }
            .window { .sheet {
                svg width="100%" height=(bottom + AXIS_PIXELS) {
                    @for band in &bands {
                        rect.band y=(band.top) width="200%" height=(band.height) {}
                    }
                    (grid(&axis, bottom))
                    @for band in &bands { (draw_band(band, &axis)) }
                    (folds(&axis, bottom))
                    @if let Some(violation) = &run.violation {
                        g.violation {
                            title { (times(&axis, axis.end, axis.end)) "\n" (violation) }
                            line x1="100%" x2="100%" y2=(bottom) {}
                            text x="100%" dx="22" y="14" { "✕ " (violation.rule) }
                        }
                    }
                }
            } }
        }
    }
}

/// A small bar or mark of this kind, for the legend.
pub(super) fn sample(kind: Kind) -> Markup {
    html! { g class=(kind) { (shape(kind, if kind.is_mark() { 50.0 } else { 5.0 }, 95.0, 1)) } }
}

fn grid(axis: &Axis, bottom: usize) -> Markup {
    html! {
        @for zoom in ZOOMS {
            g class={ "grid at" (zoom) } {
                @for tick in axis.ticks(zoom) {
                    @let x = percent(axis.percent(tick));
                    line x1=(x) x2=(x) y1=(AXIS_PIXELS - 4) y2=(bottom + 4) {}
                    @for y in [14, bottom + 16] { text x=(x) y=(y) { (axis.seconds(tick)) "s" } }
                }
            }
        }
    }
}

fn folds(axis: &Axis, bottom: usize) -> Markup {
    html! {
        @for fold in &axis.folds {
            @let (from, to) = (axis.percent(fold.start), axis.percent(fold.end));
            @let length = Duration::from_secs((fold.end - fold.start).as_secs());
            g.fold {
                title { (times(axis, fold.start, fold.end)) "\nfolded: nothing happens" }
                rect x=(percent(from)) width=(percent(to - from)) y=(AXIS_PIXELS)
                    height=(bottom - AXIS_PIXELS) {}
                text x=(percent(from.midpoint(to))) y=(AXIS_PIXELS + 16) {
                    "⋯ " (humantime::format_duration(length)) " ⋯"
                }
            }
        }
    }
}

fn draw_band(band: &Band, axis: &Axis) -> Markup {
    html! {
        g id=(band.lane.name) {
            @for (number, row) in band.rows.iter().enumerate() {
                @let y = band.top + LANE_MARGIN_PIXELS + number * ROW_PIXELS + 1;
                @for (at, bar) in row.bars.iter().enumerate() {
                    (draw_bar(bar, row.bars.get(at + 1).map(|next| next.from), y, axis))
                }
                @for mark in &row.marks { (draw_bar(mark, None, y, axis)) }
            }
        }
    }
}

/// The label may run on past its bar, and is cut off where the row's `next` bar begins.
fn draw_bar(bar: &Bar, next: Option<Duration>, y: usize, axis: &Axis) -> Markup {
    let from = axis.percent(bar.from);
    let room = next.map_or(100.0, |next| axis.percent(next) - from);
    let zoom = ZOOMS
        .into_iter()
        .find(|&zoom| room * f64::from(zoom) >= LEAST_CHARACTERS as f64 * CHARACTER_PERCENT);
    html! {
        g class=(bar.kind) {
            title { (times(axis, bar.from, bar.to)) "\n" (bar.details) }
            (shape(bar.kind, from, axis.percent(bar.to), y))
            @if let Some(zoom) = zoom.filter(|_| !bar.label.is_empty()) {
                svg class={ "label from" (zoom) } x=(percent(from)) y=(y) width=(percent(room))
                    height=(BAR_PIXELS) {
                    text x=(if bar.kind.is_mark() { 8 } else { 4 }) y="11" { (bar.label) }
                }
            }
            @if bar.to == axis.end && next.is_none() && from < REPEAT_LABEL_BEFORE_PERCENT {
                text.from4 x="100%" dx="6" y=(y + 11) { (bar.label) }
            }
        }
    }
}

fn shape(kind: Kind, from: f64, to: f64, y: usize) -> Markup {
    let outline = match kind {
        Kind::Expiry => "M-5 0h10L0 14z",
        Kind::KeeperEnd => "M-4 3l8 8m0-8l-8 8",
        _ => "M0 2l5 5l-5 5l-5-5z",
    };
    html! {
        @if kind.is_mark() {
            svg.mark x=(percent(from)) y=(y) { path d=(outline) {} }
        } @else {
            // A rectangle with no width would lose its border too.
            rect x=(percent(from)) y=(y) width=(percent((to - from).max(0.001)))
                height=(BAR_PIXELS) {}
        }
    }
}

fn times(axis: &Axis, from: Duration, to: Duration) -> String {
    let start = format!("{:.3}s", axis.seconds(from));
    if from == to { start } else { format!("{start} to {:.3}s", axis.seconds(to)) }
}

fn percent(value: f64) -> String {
    format!("{value:.4}%")
}
