//! The routes by which the page browses a recording directory: groups, names and the timeline.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::{Extension, Json};
use jiff::{SignedDuration, Timestamp};
use pisight_pipeline::storage::{EventFilter, EventGroup, GroupCursor, StoredNames, Timeline};
use serde::Deserialize;
use serde_json::{Value, json};

use super::disk::StorageAccess;
use super::error::{ApiError, ApiQuery};
use super::events::{EventQuery, find_event, parse_id};
use super::time::{deserialize_since, deserialize_until};

/// Longer than any day.
const MAX_TIMELINE_LENGTH: SignedDuration = SignedDuration::from_hours(48);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TimelineQuery {
    camera: String,
    #[serde(deserialize_with = "deserialize_since")]
    since: Timestamp,
    #[serde(deserialize_with = "deserialize_until")]
    until: Timestamp,
}

/// The next page follows the group whose id is `before`.
pub(super) async fn list_groups(
    Extension(access): Extension<StorageAccess>,
    ApiQuery(query): ApiQuery<EventQuery>,
) -> Result<Json<Vec<EventGroup>>, ApiError> {
    let start = match (query.before_start, query.before) {
        (None, Some(id)) => find_event(&access, id).await?.start,
        (start, _) => start.unwrap_or(Timestamp::MAX),
    };
    let cursor = GroupCursor::Before(start, query.before.unwrap_or(0));
    let filter = query.into_filter();
    Ok(Json(access.run_query(move |reader| reader.list_groups(&filter, cursor)).await?))
}

/// Returns the group of event `id`, and the ids of its neighbors among those that match `query`.
pub(super) async fn get_group(
    Extension(access): Extension<StorageAccess>,
    Path(id): Path<String>,
    ApiQuery(query): ApiQuery<EventQuery>,
) -> Result<Json<Value>, ApiError> {
    let (id, filter) = (parse_id(&id)?, EventFilter { limit: Some(1), ..query.into_filter() });
    let reply = access.run_query(move |reader| {
        let Some(group) = reader.find_group(id)? else { return Ok(None) };
        let [older, newer] = [GroupCursor::Before, GroupCursor::After].map(|cursor| {
            Ok(reader.list_groups(&filter, cursor(group.start, group.id))?.pop().map(|it| it.id))
        });
        Ok(Some(json!({ "group": group, "older_id": older?, "newer_id": newer? })))
    });
    reply.await?.map(Json).ok_or_else(|| ApiError::not_found("event"))
}

pub(super) async fn list_names(
    Extension(access): Extension<StorageAccess>,
) -> Result<Json<StoredNames>, ApiError> {
    Ok(Json(access.run_query(|reader| reader.list_names()).await?))
}

pub(super) async fn get_timeline(
    Extension(access): Extension<StorageAccess>,
    ApiQuery(TimelineQuery { camera, since, until }): ApiQuery<TimelineQuery>,
) -> Result<Json<Timeline>, ApiError> {
    if until.duration_since(since) > MAX_TIMELINE_LENGTH {
        let message = format!("`until` is more than {MAX_TIMELINE_LENGTH:#} after `since`");
        return Err(ApiError(StatusCode::BAD_REQUEST, message));
    }
    Ok(Json(access.run_query(move |reader| reader.read_timeline(&camera, since, until)).await?))
}
