//! `/api/events`: the stored events, and their files by id.

use std::path::PathBuf;

use axum::extract::{Path, Request};
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use jiff::Timestamp;
use pisight_pipeline::event::{ManualEventError, StoredEvent};
use pisight_pipeline::output;
use pisight_pipeline::storage::{DeletionError, EventFilter};
use serde::Deserialize;
use serde_json::{Value, json};

use super::disk::{StorageAccess, serve_file};
use super::error::{ApiError, ApiJson, ApiQuery};
use super::state::SelectedCamera;
use super::time::{deserialize_since, deserialize_until};
use crate::alert::ManualEventRequest;

const DEFAULT_LIMIT: usize = 50;
const MAX_LIMIT: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct EventQuery {
    #[serde(default, deserialize_with = "deserialize_since")]
    since: Option<Timestamp>,
    #[serde(default, deserialize_with = "deserialize_until")]
    until: Option<Timestamp>,
    label: Option<String>,
    zone: Option<String>,
    line: Option<String>,
    camera: Option<String>,
    #[serde(default)]
    kept: bool,
    pub before: Option<i64>,
    /// Only for groups: the start of `before`, in case that event is removed meanwhile.
    pub before_start: Option<Timestamp>,
    limit: Option<usize>,
}

/// `part` is the zero-based index among the event's recordings.
#[derive(Deserialize)]
pub(super) struct PartQuery {
    #[serde(default)]
    part: usize,
}

impl EventQuery {
    pub fn into_filter(self) -> EventFilter {
        EventFilter {
            since: self.since,
            until: self.until,
            labels: self.label.into_iter().collect(),
            zones: self.zone.into_iter().collect(),
            lines: self.line.into_iter().collect(),
            cameras: self.camera.into_iter().collect(),
            is_kept: self.kept,
            before_id: self.before,
            limit: Some(self.limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT)),
        }
    }
}

pub(super) async fn list_events(
    Extension(access): Extension<StorageAccess>,
    ApiQuery(query): ApiQuery<EventQuery>,
) -> Result<Json<Vec<Value>>, ApiError> {
    if access.directory.is_none() {
        return Ok(Json(Vec::new()));
    }
    let filter = query.into_filter();
    let events = access.run_query(move |reader| reader.list_events(&filter)).await?;
    Ok(Json(events.iter().map(serialize_event).collect()))
}

pub(super) async fn start_manual_event(
    SelectedCamera(_, camera): SelectedCamera,
    ApiJson(request): ApiJson<ManualEventRequest>,
) -> Result<(StatusCode, Json<Value>), ApiError> {
    let id = request.start_event(&camera.outputs.event_bus).map_err(|error| {
        let status = match error {
            ManualEventError::TooManyEvents => StatusCode::TOO_MANY_REQUESTS,
            ManualEventError::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        ApiError(status, error.to_string())
    })?;
    Ok((StatusCode::CREATED, Json(json!({ "id": id }))))
}

pub(super) async fn get_event(
    Extension(access): Extension<StorageAccess>,
    Path(id): Path<String>,
) -> Result<Json<Value>, ApiError> {
    Ok(Json(serialize_event(&find_event(&access, parse_id(&id)?).await?)))
}

/// `ids` are separated by commas.
pub(super) async fn delete_events(
    Extension(access): Extension<StorageAccess>,
    Path(ids): Path<String>,
) -> Result<StatusCode, ApiError> {
    let ids = parse_ids(&ids)?;
    match access.run_query(move |reader| reader.delete_events(&ids)).await? {
        Ok(()) => Ok(StatusCode::NO_CONTENT),
        Err(error @ DeletionError::NotFound(_)) => {
            Err(ApiError(StatusCode::NOT_FOUND, error.to_string()))
        }
        Err(error) => Err(ApiError(StatusCode::CONFLICT, error.to_string())),
    }
}

/// `PUT` exempts the events' recordings from retention, and `DELETE` removes the exemption.
pub(super) async fn set_keep(
    Extension(access): Extension<StorageAccess>,
    Path(ids): Path<String>,
    method: Method,
) -> Result<StatusCode, ApiError> {
    let (ids, keep) = (parse_ids(&ids)?, method == Method::PUT);
    let has_clip =
        access.run_query(move |reader| Ok(reader.set_keep(&ids, keep)?.len() < ids.len()));
    has_clip.await?.then_some(StatusCode::NO_CONTENT).ok_or_else(|| ApiError::not_found("clip"))
}

pub(super) async fn get_snapshot(
    Extension(access): Extension<StorageAccess>,
    Path(id): Path<String>,
    request: Request,
) -> Result<Response, ApiError> {
    let snapshot = find_event(&access, parse_id(&id)?).await?.snapshot;
    serve_file(snapshot.ok_or_else(|| ApiError::not_found("snapshot"))?, request).await
}

pub(super) async fn get_recording(
    Extension(access): Extension<StorageAccess>,
    Path(id): Path<String>,
    ApiQuery(PartQuery { part }): ApiQuery<PartQuery>,
    request: Request,
) -> Result<Response, ApiError> {
    let id = parse_id(&id)?;
    let clips = access.run_query(move |reader| reader.list_clips(id)).await?;
    serve_file(clips.into_iter().nth(part).ok_or_else(|| ApiError::not_found("clip"))?, request)
        .await
}

pub(super) async fn get_thumbnail(
    Extension(access): Extension<StorageAccess>,
    Path(id): Path<String>,
) -> Result<Response, ApiError> {
    let event = find_event(&access, parse_id(&id)?).await?;
    // An event's best frame can change until it ends.
    let cache_control = if event.end.is_some() { "private, max-age=3600" } else { "no-store" };
    let jpeg = access.disk.run_task(move || {
        let snapshot = event.snapshot.and_then(|path| std::fs::read(path).ok());
        let thumbnail =
            snapshot.and_then(|snapshot| output::create_thumbnail(&snapshot, event.bounds));
        thumbnail.ok_or_else(|| ApiError::not_found("snapshot"))
    });
    let headers = [(header::CONTENT_TYPE, "image/jpeg"), (header::CACHE_CONTROL, cache_control)];
    Ok((headers, jpeg.await?).into_response())
}

pub(super) fn parse_id(text: &str) -> Result<i64, ApiError> {
    text.parse().map_err(|_| ApiError::not_found("event"))
}

fn parse_ids(text: &str) -> Result<Vec<i64>, ApiError> {
    text.split(',').map(parse_id).collect()
}

pub(super) async fn find_event(access: &StorageAccess, id: i64) -> Result<StoredEvent, ApiError> {
    let event = access.run_query(move |reader| reader.find_event(id)).await?;
    event.ok_or_else(|| ApiError::not_found("event"))
}

/// Replaces file paths with routes.
fn serialize_event(event: &StoredEvent) -> Value {
    let format_route = |file: &Option<PathBuf>, name| {
        file.as_ref().map(|_| format!("/api/events/{}/{name}", event.id))
    };
    json!({
        "id": event.id,
        "camera": event.camera,
        "label": event.label,
        "score": event.score,
        "start": event.start,
        "end": event.end,
        "duration": event.duration,
        "remaining": event.remaining,
        "zones": event.zones,
        "lines": event.lines,
        "box": event.bounds,
        "keep": event.keep,
        "snapshot": format_route(&event.snapshot, "snapshot.jpg"),
        "thumbnail": format_route(&event.snapshot, "thumbnail.jpg"),
        "clip": format_route(&event.clip, "clip.mp4"),
        "video": event.clip.as_ref().map(|_| format!("/api/clip/video.mp4?event={}", event.id)),
        "clip_offset": event.clip_offset,
    })
}
