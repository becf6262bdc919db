//! `/api/clip`: an event, a group or a period as one MP4, with its description and its boxes.

use std::ops::Range;
use std::sync::Arc;

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::stream::try_unfold;
use jiff::{SignedDuration, Timestamp};
use pisight_pipeline::storage::{Clip, ClipSelection};
use serde::Deserialize;
use serde_json::{Value, json};

use super::disk::StorageAccess;
use super::error::{ApiError, ApiQuery};
use super::time::{deserialize_since, deserialize_until};

/// Building the header reads a little of each second, which must fit in the disk's timeout.
const MAX_PERIOD: SignedDuration = SignedDuration::from_hours(1);
/// The length of the part of a clip whose boxes one request returns.
const DETECTION_WINDOW_SECONDS: f64 = 60.0;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ClipQuery {
    event: Option<i64>,
    /// The id of any event of the group.
    group: Option<i64>,
    camera: Option<String>,
    #[serde(default, deserialize_with = "deserialize_since")]
    since: Option<Timestamp>,
    #[serde(default, deserialize_with = "deserialize_until")]
    until: Option<Timestamp>,
    /// Truncates a growing clip, so that all range requests read the same file.
    fragments: Option<usize>,
    /// The first second for [`list_detections`].
    #[serde(default)]
    offset: u32,
}

pub(super) async fn describe_clip(
    Extension(access): Extension<StorageAccess>,
    ApiQuery(query): ApiQuery<ClipQuery>,
) -> Result<Json<Value>, ApiError> {
    let clip = open_clip(&access, query).await?;
    // The type of the first sample entry follows that of `stsd` by 16 bytes.
    let header = clip.read_chunk(0)?;
    let description = header.windows(20).find(|bytes| bytes.starts_with(b"stsd"));
    Ok(Json(json!({
        "codec": description.map(|bytes| String::from_utf8_lossy(&bytes[16..])),
        "parts": clip.parts,
        "fragments": clip.fragment_count(),
        "bytes": clip.length(),
        "growing": clip.is_growing,
    })))
}

pub(super) async fn list_detections(
    Extension(access): Extension<StorageAccess>,
    ApiQuery(query): ApiQuery<ClipQuery>,
) -> Result<Json<Vec<Value>>, ApiError> {
    let seconds = f64::from(query.offset)..f64::from(query.offset) + DETECTION_WINDOW_SECONDS;
    let clip = open_clip(&access, query).await?;
    Ok(Json(access.disk.run_task(move || Ok(clip.read_detections(seconds)?)).await?))
}

pub(super) async fn get_video(
    Extension(access): Extension<StorageAccess>,
    ApiQuery(query): ApiQuery<ClipQuery>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let clip = Arc::new(open_clip(&access, query).await?);
    let length = clip.length();
    let requested_range = parse_range(&headers, length)?;
    let Range { start, end } = requested_range.clone().unwrap_or(0..length);
    let chunks = try_unfold(start, move |position| {
        let (clip, disk) = (Arc::clone(&clip), access.disk.clone());
        async move {
            if position == end {
                return Ok(None);
            }
            let chunk = disk.run_task(move || Ok(clip.read_chunk(position)?)).await;
            let mut bytes = chunk.map_err(|ApiError(_, message)| message)?;
            bytes.truncate((end - position) as usize);
            let next_position = position + bytes.len() as u64;
            Ok::<_, String>(Some((bytes, next_position)))
        }
    });
    let content_range = requested_range
        .map(|_| [(header::CONTENT_RANGE, format!("bytes {start}-{}/{length}", end - 1))]);
    let status = if content_range.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
    let headers = [(header::CONTENT_TYPE, "video/mp4"), (header::ACCEPT_RANGES, "bytes")];
    let content_length = [(header::CONTENT_LENGTH, end - start)];
    Ok((status, headers, content_length, content_range, Body::from_stream(chunks)).into_response())
}

/// Returns `None` unless the request has exactly one range.
fn parse_range(headers: &HeaderMap, length: u64) -> Result<Option<Range<u64>>, ApiError> {
    let Some(value) = headers.get(header::RANGE) else { return Ok(None) };
    let ranges = http_range_header::parse_range_header(value.to_str().unwrap_or_default());
    match ranges.and_then(|ranges| ranges.validate(length)).as_deref() {
        Ok([range]) if *range.start() < length => Ok(Some(*range.start()..range.end() + 1)),
        Ok([_, _, ..]) => Ok(None),
        _ => {
            Err(ApiError(StatusCode::RANGE_NOT_SATISFIABLE, format!("the clip has {length} bytes")))
        }
    }
}

async fn open_clip(access: &StorageAccess, query: ClipQuery) -> Result<Clip, ApiError> {
    let reject = |message: String| Err(ApiError(StatusCode::BAD_REQUEST, message));
    let selection = match (query.event, query.group, query.camera, query.since, query.until) {
        (Some(id), None, None, None, None) => ClipSelection::Events(vec![id]),
        (None, Some(id), None, None, None) => {
            let group = access.run_query(move |reader| reader.find_group(id)).await?;
            ClipSelection::Events(group.ok_or_else(|| ApiError::not_found("event"))?.event_ids)
        }
        (None, None, Some(camera), Some(since), Some(until)) => {
            if until <= since || until.duration_since(since) > MAX_PERIOD {
                return reject(format!(
                    "the end must be after the start, by at most {MAX_PERIOD:#}"
                ));
            }
            ClipSelection::Period(camera, since, until)
        }
        _ => {
            return reject("give `event`, or `group`, or `camera` with `since` and `until`".into());
        }
    };
    let clip =
        access.run_query(move |reader| reader.open_clip(&selection, query.fragments)).await?;
    let message = "there is no video: it was not recorded, or retention has removed it";
    clip.ok_or_else(|| ApiError(StatusCode::NOT_FOUND, message.into()))
}
