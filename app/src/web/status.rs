//! `/api/status` and `/api/health`.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use pisight_pipeline::access::Role;
use pisight_pipeline::output::CameraOutputs;
use serde_json::{Value, json};

use super::state::{AppState, CameraState, SelectedCamera};
use crate::mqtt::MqttStatus;
use crate::system::temperature;

const STALL_TIMEOUT: Duration = Duration::from_secs(10);

/// The selected camera's keys are also at the top level.
pub(super) async fn get_status(
    State(state): State<Arc<AppState>>,
    SelectedCamera(index, _): SelectedCamera,
    role: Option<Extension<Role>>,
) -> Json<Value> {
    let cameras = Vec::from_iter(state.cameras.iter().map(|it| describe_camera(it)));
    let recording = state.recording.as_ref().map(|(_, recorder)| {
        json!({ "stored_bytes": recorder.get_stored_bytes(), "fault": recorder.get_error() })
    });
    let mqtt = state.mqtt.as_ref().map(MqttStatus::get_state);
    // The broker is not part of the cameras' health: restarting pisight would not repair it.
    let mut errors = list_health_errors(&state);
    errors.extend(mqtt.as_ref().and_then(|mqtt| mqtt.error.clone()));
    errors.extend(state.alerts.list_errors());
    let mut status = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "user": role.map(|role| role.user_name()),
        "cameras": cameras,
        "temperature_celsius": temperature::read_celsius().map(round_to_tenths),
        "recording": recording,
        "mqtt": mqtt,
        "arming": state.arming.get_state(),
        "dropped_event_messages": state.get_dropped_message_count(),
        "problems": errors,
    });
    for (key, value) in cameras[index].as_object().into_iter().flatten() {
        status[key] = value.clone();
    }
    Json(status)
}

pub(super) async fn get_health(State(state): State<Arc<AppState>>) -> (StatusCode, Json<Value>) {
    let errors = list_health_errors(&state);
    let status = if errors.is_empty() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, Json(json!({ "healthy": errors.is_empty(), "problems": errors })))
}

fn describe_camera(CameraState { outputs: camera, model, .. }: &CameraState) -> Value {
    let stats = camera.stats.take_snapshot();
    json!({
        "name": camera.name,
        "signal": stats.has_signal,
        "signal_error": camera.stats.get_signal_error(),
        "image_fault": stats.image_fault,
        "width": stats.width,
        "height": stats.height,
        "camera_fps": round_to_tenths(stats.capture_fps.into()),
        "detector_fps": round_to_tenths(stats.detect_fps.into()),
        "inference_ms": round_to_tenths(stats.inference.as_secs_f64() * 1e3),
        "latency_ms": round_to_tenths(stats.latency.as_secs_f64() * 1e3),
        "work_saved": (f64::from(stats.work_saved) * 1e3).round() / 1e3,
        "model": model,
        "counts": camera.event_bus.get_counts(),
    })
}

fn round_to_tenths(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}

/// With several cameras, each camera's errors begin with its name.
fn list_health_errors(state: &AppState) -> Vec<String> {
    let mut errors = Vec::new();
    for CameraOutputs { name, stats, video, .. } in
        state.cameras.iter().map(|camera| &camera.outputs)
    {
        let prefix = if state.cameras.len() > 1 { format!("{name}: ") } else { String::new() };
        let snapshot = stats.take_snapshot();
        if !snapshot.has_signal {
            errors.push(format!("{prefix}no signal from the source"));
        }
        errors.extend(snapshot.image_fault.map(|it| format!("{prefix}{}", it.get_description())));
        errors
            .extend(video.get_error().map(|it| format!("{prefix}no main stream to record: {it}")));
        let stalled_stage = stats.find_stalled_stage(STALL_TIMEOUT);
        errors.extend(stalled_stage.map(|stage| format!("{prefix}the {stage} stage is stalled")));
    }
    errors.extend(state.recording.as_ref().and_then(|(_, recorder)| recorder.get_error()));
    errors
}
