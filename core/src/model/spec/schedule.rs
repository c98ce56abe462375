//! Cron schedules in a time zone. The zones come with the binary, so every node reads one alike.
//!
//! A time of day that daylight saving skips is due when the gap ends, and one that it repeats is
//! due once. A schedule with `*` or a step in its hours or minutes follows real time instead.
//! As in Debian's cron, a day and a weekday must both match if either begins with `*`, and otherwise
//! either may. At level 1 either always may.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::tz::TimeZoneDatabase;
use jiff::{Timestamp, ZonedDateTime};
use serde::{Deserialize, Serialize};

use super::Spec;
use crate::format::Level;
use crate::model::{Name, WallTime};

const MAX_CRON_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    /// Five fields, or six with the seconds first, or a word such as `@daily`.
    pub cron: String,
    pub time_zone: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum InvalidSchedule {
    #[error(
        "{cron:?} is not a schedule ({cause}): write minute, hour, day, month and weekday, as in \
         \"30 2 * * *\""
    )]
    Syntax { cron: String, cause: String },
    #[error("a schedule may take {MAX_CRON_BYTES} bytes at most")]
    TooLong,
    #[error("the schedule {0:?} names a day that never comes")]
    NeverDue(String),
    #[error("{0:?} is not a time zone: give one of the IANA database, such as \"Europe/Paris\"")]
    TimeZone(String),
}

impl Schedule {
    pub fn check(&self) -> Result<(), InvalidSchedule> {
        let (cron, start) = self.parse(WallTime(0), Level::One)?;
        let due = cron.find_next_occurrence(&start, false);
        due.map(drop).map_err(|_| InvalidSchedule::NeverDue(self.cron.clone()))
    }

    pub(crate) fn next_after(&self, time: WallTime, level: Level) -> Option<WallTime> {
        let (cron, start) = self.parse(time, level).ok()?;
        cron.find_next_occurrence(&start, false).ok().map(|due| wall_time(&due))
    }

    /// The last due time after `after`, up to and including `now`.
    pub(crate) fn latest(&self, after: WallTime, now: WallTime, level: Level) -> Option<WallTime> {
        let first = self.next_after(after, level).filter(|&due| due <= now)?;
        let (cron, end) = self.parse(now, level).ok()?;
        let last = cron.find_previous_occurrence(&end, true).ok().map(|due| wall_time(&due));
        last.filter(|&last| last <= now).max(Some(first))
    }

    fn parse(
        &self,
        time: WallTime,
        level: Level,
    ) -> Result<(Cron, ZonedDateTime), InvalidSchedule> {
        if self.cron.len().max(self.time_zone.len()) > MAX_CRON_BYTES {
            return Err(InvalidSchedule::TooLong);
        }
        let mut days = self.cron.split_whitespace().rev().step_by(2).take(2);
        let parser = CronParser::builder()
            .dom_and_dow(level > Level::One && days.any(|field| field.starts_with('*')))
            .seconds(Seconds::Optional)
            .year(Year::Disallowed)
            .fixed_time_rule(FixedTimeRule::NoWildcard);
        let cron = parser.build().parse(&self.cron).map_err(|cause| InvalidSchedule::Syntax {
            cron: self.cron.clone(),
            cause: cause.to_string(),
        })?;
        let zone = TimeZoneDatabase::bundled().get(&self.time_zone);
        let zone = zone.map_err(|_| InvalidSchedule::TimeZone(self.time_zone.clone()))?;
        let second = Timestamp::from_second(time.0.div_euclid(1000)).unwrap_or_default();
        Ok((cron, second.to_zoned_datetime(zone)))
    }
}

impl Spec {
    /// The job's own schedule, and those of its syncs and tasks with their ids.
    pub fn schedules(&self) -> impl Iterator<Item = (Option<&Name>, &Schedule)> {
        let own = self.job.iter().flat_map(|job| &job.schedule).map(|schedule| (None, schedule));
        let resources = self.template.resources.iter();
        own.chain(resources.filter_map(|one| Some((Some(&one.id), &one.recurring()?.schedule))))
    }
}

fn wall_time(time: &ZonedDateTime) -> WallTime {
    WallTime(time.timestamp().as_millisecond())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(cron: &str) -> Schedule {
        Schedule { cron: cron.to_owned(), time_zone: "Europe/Paris".to_owned() }
    }

    fn at(text: &str) -> WallTime {
        WallTime(text.parse::<Timestamp>().unwrap().as_millisecond())
    }

    /// What a leader that looks every minute of two days would launch.
    fn launches(cron: &str, from: &str) -> Vec<WallTime> {
        let minutes = (0..2 * 24 * 60).map(|minute| at(from).0 + minute * 60_000 + 7);
        let schedule = schedule(cron);
        minutes
            .filter_map(|now| {
                schedule.latest(WallTime(now - 60_000), WallTime(now), Level::CURRENT)
            })
            .collect()
    }

    #[test]
    fn a_time_that_spring_skips_is_due_once_when_the_gap_ends() {
        let expected = [at("2030-03-30T01:30:00Z"), at("2030-03-31T01:00:00Z")];
        assert_eq!(launches("30 2 * * *", "2030-03-30T00:00:00Z"), expected);
    }

    #[test]
    fn a_time_that_autumn_repeats_is_due_once() {
        let expected = [at("2030-10-26T00:30:00Z"), at("2030-10-27T00:30:00Z")];
        assert_eq!(launches("30 2 * * *", "2030-10-26T00:00:00Z"), expected);
    }

    #[test]
    fn an_interval_runs_through_the_repeated_hour() {
        assert_eq!(launches("*/30 * * * *", "2030-10-26T00:00:00Z").len(), 96);
    }

    #[test]
    fn a_day_that_begins_with_a_star_must_also_be_the_weekday() {
        // The 1st is a Tuesday, so the Mondays are the 7th, the 14th and the 21st.
        let next = |cron, level| schedule(cron).next_after(at("2030-01-07T12:00:00Z"), level);
        assert_eq!(next("0 1 */2 * 1", Level::CURRENT), Some(at("2030-01-21T00:00:00Z")));
        assert_eq!(next("0 1 1-31/2 * 1", Level::CURRENT), Some(at("2030-01-09T00:00:00Z")));
        assert_eq!(next("0 1 */2 * 1", Level::One), Some(at("2030-01-09T00:00:00Z")));
    }

    #[test]
    fn of_many_missed_times_only_the_last_is_due() {
        let (after, now) = (at("2030-01-01T00:00:00Z"), at("2030-01-09T12:10:00Z"));
        assert_eq!(
            schedule("@hourly").latest(after, now, Level::CURRENT),
            Some(at("2030-01-09T12:00:00Z"))
        );
    }

    #[test]
    fn a_bad_schedule_is_refused_with_its_cause() {
        assert!(matches!(schedule("61 * * * *").check(), Err(InvalidSchedule::Syntax { .. })));
        assert!(matches!(schedule("0 0 30 2 *").check(), Err(InvalidSchedule::NeverDue(_))));
        let lost = Schedule { time_zone: "Europe/Parris".to_owned(), ..schedule("@daily") };
        assert!(matches!(lost.check(), Err(InvalidSchedule::TimeZone(_))));
    }
}
