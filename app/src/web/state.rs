//! The state that all handlers share.

use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use pisight_pipeline::output::CameraOutputs;
use pisight_pipeline::storage::RecorderStatus;
use serde::Deserialize;

use super::error::{ApiError, ApiQuery};
use crate::alert::AlertStatus;
use crate::model_loader::ModelSummary;
use crate::mqtt::MqttStatus;
use crate::state::{Arming, RegionStore};

/// The handles through which routes read the running cameras.
pub struct AppState {
    /// At least one.
    pub cameras: Vec<Arc<CameraState>>,
    /// The recording directory and the recorder's status.
    pub recording: Option<(PathBuf, RecorderStatus)>,
    pub mqtt: Option<MqttStatus>,
    pub arming: Arming,
    pub alerts: AlertStatus,
}

pub struct CameraState {
    pub outputs: CameraOutputs,
    pub regions: RegionStore,
    pub model: ModelSummary,
}

/// The index and state of the camera that the `camera` parameter names, or else of the first.
pub(super) struct SelectedCamera(pub usize, pub Arc<CameraState>);

impl AppState {
    /// Event messages that a consumer lost because its queue was full, MQTT included.
    pub(super) fn get_dropped_message_count(&self) -> u64 {
        let mqtt_count = self.mqtt.as_ref().map(|mqtt| mqtt.get_state().dropped_message_count);
        // The cameras share the bus's subscribers.
        self.cameras[0].outputs.event_bus.get_dropped_message_count() + mqtt_count.unwrap_or(0)
    }
}

impl FromRequestParts<Arc<AppState>> for SelectedCamera {
    type Rejection = ApiError;

    async fn from_request_parts(
        parts: &mut Parts,
        state: &Arc<AppState>,
    ) -> Result<Self, ApiError> {
        #[derive(Deserialize)]
        struct CameraQuery {
            camera: Option<String>,
        }
        let ApiQuery(CameraQuery { camera }) = ApiQuery::from_request_parts(parts, state).await?;
        let index = camera.map_or(Ok(0), |name| {
            let index = state.cameras.iter().position(|camera| camera.outputs.name == name);
            index.ok_or_else(|| ApiError::not_found(&format!("camera {name:?}")))
        })?;
        Ok(Self(index, Arc::clone(&state.cameras[index])))
    }
}
