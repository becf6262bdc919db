//! `pisight counts`: the numbers of events and line crossings, by local hour or day.

use anyhow::Result;
use jiff::tz::TimeZone;
use pisight_pipeline::storage::{Counter, RecordingReader};

use super::table::{print_columns, print_csv, print_json_lines};
use super::warn_of_unknown_names;
use crate::config::{Config, CountPeriod, format_local_time};
use crate::web::CountRow;

pub fn run(Config { recording, query, json, .. }: Config) -> Result<()> {
    let reader = RecordingReader::open(recording.directory.expect("it has a default"))?;
    warn_of_unknown_names(&query.filter, reader.list_counter_names()?);
    let time_zone = TimeZone::system();
    let counts = reader.list_counts(&query.filter, |it| query.period.get_start(it, &time_zone))?;
    if json {
        return print_json_lines(CountRow::from_counts(counts, &time_zone).into_iter().map(Ok));
    } else if counts.is_empty() && !query.csv {
        tracing::info!("no counts");
        return Ok(());
    }
    let format = if query.period == CountPeriod::Day { "%F" } else { "%F %H:%M %Z" };
    let rows = counts.into_iter().map(|((start, counter), count)| {
        let start = match query.csv {
            true => format_local_time(start, &time_zone),
            false => start.to_zoned_datetime(time_zone.clone()).strftime(format).to_string(),
        };
        let Counter { camera, label, line, direction } = counter;
        let [line, direction] = [line, direction].map(Option::unwrap_or_default);
        Ok([start, camera, label, line, direction, count.to_string()])
    });
    match query.csv {
        true => print_csv(["start", "camera", "label", "line", "direction", "count"], rows),
        false => print_columns(["START", "CAMERA", "CLASS", "LINE", "DIRECTION", "COUNT"], rows),
    }
}
