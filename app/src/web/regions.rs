//! `/api/regions`: a camera's zones, lines and masks.

use axum::http::StatusCode;
use axum::{Extension, Json};
use serde_json::{Value, json};
use tokio::runtime::Handle;

use super::error::{ApiError, ApiJson};
use super::state::{CameraState, SelectedCamera};
use crate::state::{RegionChanges, RegionUpdateError};

pub(super) async fn get_regions(SelectedCamera(_, camera): SelectedCamera) -> Json<Value> {
    Json(json!({
        "regions": *camera.regions.get_current(),
        "configured": camera.regions.configured(),
        "classes": list_event_classes(&camera),
    }))
}

pub(super) async fn update_regions(
    selected: SelectedCamera,
    Extension(worker_pool): Extension<Handle>,
    ApiJson(changes): ApiJson<RegionChanges>,
) -> Result<Json<Value>, ApiError> {
    let camera = selected.1.clone();
    let update = move || camera.regions.update_regions(changes, &list_event_classes(&camera));
    worker_pool.spawn_blocking(update).await?.map_err(|error| {
        let status = match error {
            RegionUpdateError::Invalid(_) => StatusCode::UNPROCESSABLE_ENTITY,
            RegionUpdateError::Locked(_) => StatusCode::FORBIDDEN,
            RegionUpdateError::Io(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        ApiError(status, error.to_string())
    })?;
    Ok(get_regions(selected).await)
}

fn list_event_classes(camera: &CameraState) -> Vec<String> {
    camera.outputs.event_bus.get_counts().present.keys().cloned().collect()
}
