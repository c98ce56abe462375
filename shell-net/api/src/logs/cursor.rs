//! A reader's place in one node's lines, so that it can read them again and repeat none.

use berth_core::model::WallTime;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    reached: LinePosition,
    /// While lines are being read again, this is the place up to which they are skipped.
    skip: Option<LinePosition>,
}

/// Many lines can share a millisecond, so a place also counts them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct LinePosition {
    time: WallTime,
    lines: usize,
}

impl Cursor {
    /// Makes a cursor that stands before the first line of `time`.
    pub fn at(time: WallTime) -> Self {
        Self { reached: LinePosition { time, lines: 0 }, skip: None }
    }

    /// Notes that the lines that come next start again from some earlier point.
    pub fn rewind(&mut self) {
        self.skip = Some(self.reached);
    }

    pub fn is_new(&mut self, time: WallTime) -> bool {
        match &mut self.skip {
            Some(skip) if time < skip.time => return false,
            Some(skip) if time == skip.time && skip.lines > 0 => {
                skip.lines -= 1;
                return false;
            }
            // From here on everything is new, even if the node's clock steps back.
            _ => self.skip = None,
        }
        if time > self.reached.time {
            self.reached = LinePosition { time, lines: 0 };
        }
        self.reached.lines += usize::from(time == self.reached.time);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_reading_gives_exactly_what_the_first_did_not_reach() {
        let times = [5, 7, 7, 7, 8, 9, 9].map(WallTime);
        for broken_at in 0..=times.len() {
            let mut cursor = Cursor::at(WallTime(5));
            assert!(times[..broken_at].iter().all(|&time| cursor.is_new(time)));
            cursor.rewind();
            let again: Vec<_> = times.into_iter().filter(|&time| cursor.is_new(time)).collect();
            assert_eq!(again, times[broken_at..]);
        }
    }

    #[test]
    fn a_clock_that_steps_back_hides_no_line() {
        let mut cursor = Cursor::at(WallTime(5));
        cursor.rewind();
        assert_eq!([4, 6, 2].map(|time| cursor.is_new(WallTime(time))), [false, true, true]);
    }
}
