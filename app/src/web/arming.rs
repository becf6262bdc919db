//! `/api/arming`: whether events raise alerts.

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use super::error::{ApiError, ApiJson};
use super::state::AppState;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ArmingRequest {
    armed: bool,
}

pub(super) async fn get_arming(State(state): State<Arc<AppState>>) -> Json<Value> {
    Json(json!(state.arming.get_state()))
}

pub(super) async fn set_arming(
    state: State<Arc<AppState>>,
    Extension(worker_pool): Extension<Handle>,
    ApiJson(ArmingRequest { armed }): ApiJson<ArmingRequest>,
) -> Result<Json<Value>, ApiError> {
    let arming = state.arming.clone();
    worker_pool.spawn_blocking(move || arming.set_armed(armed)).await?;
    Ok(get_arming(state).await)
}
