//! A lane's bars in rows, so that none hides another and labels have room.

use super::axis::Axis;
use super::lanes::{Bar, Kind, Lane};

/// The width of one character of a label, as a percentage of a usual window's width.
pub(super) const CHARACTER_PERCENT: f64 = 0.5;
/// More bars of one sort than this at once are drawn over each other.
const MAX_ROWS: usize = 24;

/// The sorts of bar that share rows, from the top, and how many rows they may take just to give
/// their labels room.
const SORTS: [(&[Kind], usize); 7] = [
    (&[Kind::Phase], 1),
    (&[Kind::Step], 3),
    (&[Kind::Ok, Kind::Refused, Kind::Unanswered], 6),
    (&[Kind::Leader, Kind::Down], 1),
    (&[Kind::Lease], 1),
    (&[Kind::Fenced, Kind::Unfenced, Kind::Culprit], 2),
    (&[Kind::Fault, Kind::Sabotage], 3),
];

#[derive(Default)]
pub(super) struct Row<'a> {
    pub bars: Vec<&'a Bar>,
    /// The marks are drawn over the bars.
    pub marks: Vec<&'a Bar>,
}

pub(super) fn rows<'a>(lane: &'a Lane, axis: &Axis) -> Vec<Row<'a>> {
    let of = |kinds: &'static [Kind]| lane.bars.iter().filter(|bar| kinds.contains(&bar.kind));
    let mut rows = Vec::new();
    for (kinds, roomy_rows) in SORTS {
        let mut more = stack(of(kinds), roomy_rows, axis);
        if kinds == [Kind::Lease] {
            let marks: Vec<_> = of(&[Kind::Expiry, Kind::KeeperEnd]).collect();
            match more.first_mut() {
                Some(row) => row.marks = marks,
                None if !marks.is_empty() => more.push(Row { bars: Vec::new(), marks }),
                None => {}
            }
        }
        rows.append(&mut more);
    }
    rows
}

fn stack<'a>(bars: impl Iterator<Item = &'a Bar>, roomy_rows: usize, axis: &Axis) -> Vec<Row<'a>> {
    let mut rows: Vec<Row> = Vec::new();
    for bar in bars {
        let lasts = || rows.iter().filter_map(|row| row.bars.last()).enumerate();
        let free = || lasts().filter(|(_, last)| last.to <= bar.from);
        let label_end = |last: &Bar| {
            axis.percent(last.from) + (last.label.chars().count() + 2) as f64 * CHARACTER_PERCENT
        };
        let roomy = free().find(|(_, last)| label_end(last) <= axis.percent(bar.from));
        let tight = free().min_by_key(|(_, last)| last.from).filter(|_| rows.len() >= roomy_rows);
        let row = roomy.or(tight).map_or(rows.len().min(MAX_ROWS - 1), |(row, _)| row);
        if row == rows.len() {
            rows.push(Row::default());
        }
        rows[row].bars.push(bar);
    }
    rows
}
