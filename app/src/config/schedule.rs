//! The weekly schedule of `--alert-schedule`, in local time.

use std::ops::Range;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, TimeZone};

const DAY_NAMES: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const FORMAT_HINT: &str = "write days, times or both, such as \"mon-fri 22:00-06:30\"";
/// The days that are searched, from yesterday on. They cover a weekly period that daylight saving
/// skips once.
const SEARCH_DAY_COUNT: usize = 19;

/// The periods in which alerts are armed. Without any, they always are.
#[derive(Clone, Debug, Default)]
pub struct Schedule {
    pub periods: Vec<Period>,
}

/// `[DAYS] [START-END]`. It ends on the next day unless `end` is after `start`.
#[derive(Clone, Debug)]
pub struct Period {
    /// Whether it starts on each day, from Monday on.
    days: [bool; 7],
    start: Time,
    end: Time,
}

impl Schedule {
    /// Returns whether `time` is in a period, and the next time at which that changes.
    pub fn evaluate_at(&self, time: Timestamp, zone: &TimeZone) -> (bool, Option<Timestamp>) {
        let today = zone.to_datetime(time).date();
        let first_date = today.yesterday().unwrap_or(today);
        let dates = std::iter::successors(Some(first_date), |date| date.tomorrow().ok());
        let ranges = dates.take(SEARCH_DAY_COUNT).flat_map(|date| {
            let ranges = self.periods.iter().filter_map(|period| period.resolve_range(date, zone));
            let mut ranges = Vec::from_iter(ranges.filter(|it| it.end > it.start.max(time)));
            ranges.sort_unstable_by_key(|range| range.start);
            ranges
        });
        let mut armed_until = time;
        for range in ranges {
            if range.start > armed_until {
                let is_armed = armed_until > time;
                return (is_armed, Some(if is_armed { armed_until } else { range.start }));
            }
            armed_until = armed_until.max(range.end);
        }
        // There is no period, or no gap between them.
        (true, None)
    }
}

impl Period {
    /// Returns the occurrence that starts on `date`, if there is one.
    fn resolve_range(&self, date: Date, zone: &TimeZone) -> Option<Range<Timestamp>> {
        self.days[date.weekday().to_monday_zero_offset() as usize].then_some(())?;
        let end_date = if self.end > self.start { date } else { date.tomorrow().ok()? };
        let [start, _] = resolve_local_time(date.to_datetime(self.start), zone)?;
        let [_, end] = resolve_local_time(end_date.to_datetime(self.end), zone)?;
        Some(start..end)
    }
}

/// Returns the first and the last instant of `time`, which differ in a repeated hour. For a skipped
/// `time`, both are the instant at which the clock jumps.
fn resolve_local_time(time: DateTime, zone: &TimeZone) -> Option<[Timestamp; 2]> {
    let candidates = zone.to_ambiguous_timestamp(time);
    let earlier = candidates.earlier().ok()?;
    match candidates.offset() {
        AmbiguousOffset::Gap { .. } => Some([zone.following(earlier).next()?.timestamp(); 2]),
        _ => Some([earlier, candidates.later().ok()?]),
    }
}

impl FromStr for Period {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let times_offset = text.find(|it: char| it.is_ascii_digit()).unwrap_or(text.len());
        let (days, times) = (text[..times_offset].trim(), &text[times_offset..]);
        ensure!(!days.is_empty() || !times.is_empty(), FORMAT_HINT);
        let days = if days.is_empty() { [true; 7] } else { parse_days(days)? };
        if times.is_empty() {
            return Ok(Self { days, start: Time::midnight(), end: Time::midnight() });
        }
        let (start, end) = times.split_once('-').context(FORMAT_HINT)?;
        let end = if end.trim() == "24:00" { "00:00" } else { end };
        Ok(Self { days, start: parse_time_of_day(start)?, end: parse_time_of_day(end)? })
    }
}

/// Parses days and ranges of days, separated by commas. A range may wrap, as in `fri-mon`.
fn parse_days(text: &str) -> Result<[bool; 7]> {
    let parse_day = |name: &str| {
        let prefix = name.trim().to_lowercase();
        let index = DAY_NAMES.iter().position(|day| prefix.len() >= 3 && day.starts_with(&prefix));
        index.with_context(|| format!("{:?} is not a day; {FORMAT_HINT}", name.trim()))
    };
    let mut days = [false; 7];
    for item in text.split(',') {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last) = (parse_day(first)?, parse_day(last)?);
        (0..=(last + 7 - first) % 7).for_each(|offset| days[(first + offset) % 7] = true);
    }
    Ok(days)
}

fn parse_time_of_day(text: &str) -> Result<Time> {
    let time = text.contains(':').then(|| format!("{:0>5}", text.trim()).parse().ok()).flatten();
    time.with_context(|| format!("{:?} is not a time of day; {FORMAT_HINT}", text.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Evaluates `periods` in Central European Time, and formats the next change with its offset.
    fn evaluate_periods(periods: &[&str], time: &str) -> (bool, String) {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let schedule = Schedule { periods: periods.iter().map(|it| it.parse().unwrap()).collect() };
        let (is_armed, change) = schedule.evaluate_at(time.parse().unwrap(), &zone);
        let format_time = |it: Timestamp| it.display_with_offset(zone.to_offset(it)).to_string();
        (is_armed, change.map_or_default(format_time).replace(":00+", "+"))
    }

    #[test]
    fn period_across_midnight_belongs_to_its_first_day() {
        // 2027-01-08 is a Friday.
        for (time, is_armed, change) in [
            ("2027-01-08T21:59:59+01", false, "2027-01-08T22:00+01:00"),
            ("2027-01-08T22:00+01", true, "2027-01-09T06:30+01:00"),
            ("2027-01-09T00:00+01", true, "2027-01-09T06:30+01:00"),
            ("2027-01-09T06:30+01", false, "2027-01-11T22:00+01:00"),
            ("2027-01-11T03:00+01", false, "2027-01-11T22:00+01:00"),
        ] {
            let actual = evaluate_periods(&["Mon-Fri 22:00-6:30"], time);
            assert_eq!(actual, (is_armed, change.into()), "{time}");
        }
    }

    #[test]
    fn adjacent_periods_merge() {
        let time = "2027-01-08T19:00+01";
        let periods = ["fri 18:00-24:00", "sat-sunday", "mon 00:00-07:00"];
        assert_eq!(evaluate_periods(&periods, time), (true, "2027-01-11T07:00+01:00".into()));
        for periods in [&[][..], &["sat-fri"], &["08:00-20:00", "20:00-08:00"]] {
            assert_eq!(evaluate_periods(periods, time), (true, String::new()));
        }
    }

    #[test]
    fn follows_the_local_clock_through_daylight_saving_changes() {
        // Clocks skip 02:00 to 03:00 on 2027-03-28, and repeat that hour on 2027-10-31.
        for (period, time, is_armed, change) in [
            ("22:00-06:00", "2027-03-27T23:00+01", true, "2027-03-28T06:00+02:00"),
            ("22:00-06:00", "2027-10-30T23:00+02", true, "2027-10-31T06:00+01:00"),
            ("02:30-06:00", "2027-03-28T01:45+01", false, "2027-03-28T03:00+02:00"),
            ("22:00-02:30", "2027-03-28T01:45+01", true, "2027-03-28T03:00+02:00"),
            ("sun 02:10-02:50", "2027-03-21T12:00+01", false, "2027-04-04T02:10+02:00"),
            ("02:30-06:00", "2027-10-31T02:15+02", false, "2027-10-31T02:30+02:00"),
            ("02:30-06:00", "2027-10-31T02:15+01", true, "2027-10-31T06:00+01:00"),
            ("22:00-02:30", "2027-10-31T02:45+02", true, "2027-10-31T02:30+01:00"),
        ] {
            let actual = evaluate_periods(&[period], time);
            assert_eq!(actual, (is_armed, change.into()), "{period} at {time}");
        }
    }

    #[test]
    fn malformed_periods_are_rejected() {
        for text in ["", "22:00", "22-6", "mo 1:00-2:00", "mon,", "25:00-1:00", "1:00-2:00 mon"] {
            assert!(text.parse::<Period>().is_err(), "{text}");
        }
    }
}
