//! `/api/counts`: the numbers of events and line crossings.

use axum::http::StatusCode;
use axum::{Extension, Json};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use pisight_pipeline::storage::{Counter, Counts, EventFilter};
use serde::{Deserialize, Serialize};

use super::disk::StorageAccess;
use super::error::{ApiError, ApiQuery};
use super::time::{deserialize_since, deserialize_until};
use crate::config::{CountPeriod, format_local_time};

/// Counts are summed in such steps before they are assigned to periods.
const PERIOD_ALIGNMENT_SECONDS: i64 = 15 * 60;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CountQuery {
    #[serde(default, deserialize_with = "deserialize_since")]
    since: Option<Timestamp>,
    #[serde(default, deserialize_with = "deserialize_until")]
    until: Option<Timestamp>,
    #[serde(default)]
    by: CountPeriod,
    /// Replaces the three above, so that the page can use the browser's time zone.
    boundaries: Option<String>,
    label: Option<String>,
    line: Option<String>,
    camera: Option<String>,
}

/// An item of the reply, and a line of `pisight counts --json`.
#[derive(Serialize)]
pub struct CountRow {
    start: String,
    #[serde(flatten)]
    counter: Counter,
    count: i64,
}

impl CountRow {
    pub fn from_counts(counts: Counts, time_zone: &TimeZone) -> Vec<Self> {
        let rows = counts.into_iter().map(|((start, counter), count)| Self {
            start: format_local_time(start, time_zone),
            counter,
            count,
        });
        rows.collect()
    }
}

pub(super) async fn list_counts(
    Extension(access): Extension<StorageAccess>,
    ApiQuery(query): ApiQuery<CountQuery>,
) -> Result<Json<Vec<CountRow>>, ApiError> {
    let boundaries = query.boundaries.as_deref().map_or(Ok(Vec::new()), parse_boundaries)?;
    let filter = EventFilter {
        since: boundaries.first().copied().or(query.since),
        until: boundaries.last().copied().or(query.until),
        labels: query.label.into_iter().collect(),
        lines: query.line.into_iter().collect(),
        cameras: query.camera.into_iter().collect(),
        ..EventFilter::default()
    };
    let rows = access.run_query(move |reader| {
        let time_zone = TimeZone::system();
        let get_period_start = |time| {
            let boundary = boundaries[..boundaries.partition_point(|&it| it <= time)].last();
            boundary.copied().unwrap_or_else(|| query.by.get_start(time, &time_zone))
        };
        Ok(CountRow::from_counts(reader.list_counts(&filter, get_period_start)?, &time_zone))
    });
    Ok(Json(rows.await?))
}

fn parse_boundaries(text: &str) -> Result<Vec<Timestamp>, ApiError> {
    let parse_boundary = |text: &str| {
        let second = text.parse::<i64>().ok().filter(|it| it % PERIOD_ALIGNMENT_SECONDS == 0)?;
        Timestamp::from_second(second).ok()
    };
    let boundaries = text.split(',').map(parse_boundary).collect::<Option<Vec<_>>>();
    boundaries.filter(|it| it.len() > 1 && it.is_sorted()).ok_or_else(|| {
        let message = format!(
            "`boundaries` must be two or more ascending Unix times in seconds, each a multiple of \
             {PERIOD_ALIGNMENT_SECONDS}"
        );
        ApiError(StatusCode::BAD_REQUEST, message)
    })
}
