//! The forms in which the command line and the API take times and periods.

use anyhow::{Context, Result};
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ZonedDateTime};

use super::parse::parse_duration;

/// Which end of a range a time is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeBound {
    /// A day means its start, and a local time that occurs twice means the first.
    Since,
    /// A day means its end, and a local time that occurs twice means the second.
    Until,
}

/// The period over which counts are summed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CountPeriod {
    Hour,
    #[default]
    Day,
}

impl TimeBound {
    /// A time without an offset is local.
    pub fn parse_time(self, text: &str) -> Result<Timestamp> {
        self.resolve_time(text, &ZonedDateTime::now()).context(
            "write 2027-01-02, \"2027-01-02 17:00\", today, yesterday, \"yesterday 17:00\", \
             17:00 for today, or 2h for two hours ago",
        )
    }

    fn resolve_time(self, text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
        let text = text.trim();
        if let Ok(age) = parse_duration(text.trim_end_matches("ago"), 0..=u64::MAX) {
            return now.timestamp().checked_sub(age).ok();
        } else if let Ok(exact) = text.parse() {
            return Some(exact);
        }
        let starts_with_digit = text.starts_with(|it: char| it.is_ascii_digit());
        let is_separator = |it| it == ' ' || matches!(it, 'T' | 't') && starts_with_digit;
        let (day, time) = match text.split_once(is_separator) {
            Some((day, time)) => (day, Some(time.trim())),
            None if text.contains(':') => ("today", Some(text)),
            None => (text, None),
        };
        let date = match day.to_lowercase().as_str() {
            "today" => now.date(),
            "yesterday" => now.date().yesterday().ok()?,
            _ => day.parse::<Date>().ok()?,
        };
        let convert = |time: DateTime| now.time_zone().to_ambiguous_timestamp(time);
        match (time, self) {
            (None, Self::Since) => convert(date.into()).compatible().ok(),
            (None, Self::Until) => {
                let next_start = convert(date.tomorrow().ok()?.into()).compatible().ok()?;
                next_start.checked_sub(SignedDuration::from_nanos(1)).ok()
            }
            // The library would discard an offset, a zone or a second date.
            (Some(time), _) if !time.chars().all(|it| it.is_ascii_digit() || ":.".contains(it)) => {
                None
            }
            (Some(time), _) => {
                // Pads the hour of `9:30`.
                let padding = if time.find(':')? == 1 { "0" } else { "" };
                let time =
                    convert(date.to_datetime(format!("{padding}{time}").parse::<Time>().ok()?));
                if self == Self::Since { time.compatible() } else { time.later() }.ok()
            }
        }
    }
}

impl CountPeriod {
    /// Returns the start of the local hour or day that contains `time`. An hour that a
    /// daylight-saving change repeats is two periods.
    pub fn get_start(self, time: Timestamp, time_zone: &TimeZone) -> Timestamp {
        let local = time.to_zoned_datetime(time_zone.clone());
        let start = match self {
            Self::Hour => {
                time.checked_sub(local.time().duration_since(Time::constant(local.hour(), 0, 0, 0)))
            }
            Self::Day => local.start_of_day().map(|start| start.timestamp()),
        };
        start.unwrap_or(time)
    }
}

/// Formats `time` as RFC 3339, with the offset that `time_zone` then has.
pub fn format_local_time(time: Timestamp, time_zone: &TimeZone) -> String {
    time.to_zoned_datetime(time_zone.clone()).strftime("%FT%T%.f%:z").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    const BERLIN: &str = "CET-1CEST,M3.5.0,M10.5.0/3";
    /// Its clocks go back from 24:00 to 23:00, and forward from 00:00 to 01:00.
    const SANTIAGO: &str = "<-04>4<-03>,M9.1.6/24,M4.1.6/24";

    /// Returns `text` as each bound, on the day after Berlin's clocks went back.
    fn resolve_bounds(text: &str, time_zone: &str) -> [Option<String>; 2] {
        let time_zone = TimeZone::posix(time_zone).unwrap();
        let now = ZonedDateTime::new("2026-10-26T08:00Z".parse().unwrap(), time_zone.clone());
        [TimeBound::Since, TimeBound::Until]
            .map(|bound| Some(format_local_time(bound.resolve_time(text, &now)?, &time_zone)))
    }

    #[test]
    fn local_times_follow_daylight_saving_changes() {
        for (time_zone, text, since, until) in [
            (BERLIN, "Yesterday", "10-25T00:00:00+02:00", "10-25T23:59:59.999999999+01:00"),
            (BERLIN, "yesterday 2:30", "10-25T02:30:00+02:00", "10-25T02:30:00+01:00"),
            (BERLIN, "Today", "10-26T00:00:00+01:00", "10-26T23:59:59.999999999+01:00"),
            (BERLIN, "18:00", "10-26T18:00:00+01:00", "10-26T18:00:00+01:00"),
            (BERLIN, "32h ago", "10-25T02:00:00+02:00", "10-25T02:00:00+02:00"),
            (BERLIN, "2026-03-29T02:30", "03-29T03:30:00+02:00", "03-29T03:30:00+02:00"),
            (BERLIN, "2026-07-01 10:00Z", "07-01T12:00:00+02:00", "07-01T12:00:00+02:00"),
            (SANTIAGO, "2026-04-04", "04-04T00:00:00-03:00", "04-04T23:59:59.999999999-04:00"),
            (SANTIAGO, "2026-09-06", "09-06T01:00:00-03:00", "09-06T23:59:59.999999999-03:00"),
        ] {
            let expected = [since, until].map(|time| Some(format!("2026-{time}")));
            assert_eq!(resolve_bounds(text, time_zone), expected, "{text}");
        }
    }

    #[test]
    fn incomplete_or_invalid_times_are_rejected() {
        for text in [
            "",
            "soon",
            "18",
            "25:00",
            "yesterday 18",
            "2026-02-30",
            "today 9:00 pm",
            "18:00+02:00",
            "2026-01-02T17:00:00 01:00",
            "today 2026-01-02T17:00",
        ] {
            assert_eq!(resolve_bounds(text, BERLIN), [None, None], "{text}");
        }
    }
}
