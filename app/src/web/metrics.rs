//! `/metrics`, in Prometheus's text format.

use std::fmt::{Display, Write};
use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;

use pisight_pipeline::event::EventCounts;
use pisight_pipeline::metrics::{ImageFault, StatsSnapshot};

use super::state::AppState;
use crate::mqtt::MqttStatus;
use crate::system::temperature;

/// The name, help text and value of a metric that each camera has once.
type CameraMetric = (&'static str, &'static str, fn(&StatsSnapshot, &EventCounts) -> f64);

const CAMERA_METRICS: &[CameraMetric] = &[
    ("signal", "Whether the source delivers frames", |it, _| it.has_signal.into()),
    ("signal_losses_total", "Times that the source was lost", |it, _| it.signal_loss_count as f64),
    ("image_covered", "Whether the image is covered or black", |it, _| {
        (it.image_fault == Some(ImageFault::Covered)).into()
    }),
    ("image_frozen", "Whether the image is frozen", |it, _| {
        (it.image_fault == Some(ImageFault::Frozen)).into()
    }),
    ("frames_captured_total", "Frames from the source", |it, _| it.captured_count as f64),
    ("frames_examined_total", "Frames checked for motion", |it, _| it.examined_count as f64),
    ("frames_detected_total", "Frames through the detector", |it, _| it.detected_count as f64),
    ("frames_dropped_total", "Frames that an output dropped", |it, _| it.dropped_count as f64),
    ("frames_superseded_total", "Frames the detector skipped", |it, _| it.superseded_count as f64),
    ("detector_work_frames_total", "Detector work, in full frames", |it, _| it.cost_total),
    ("work_saved_ratio", "Fraction of detector work avoided", |it, _| it.work_saved.into()),
    ("inference_seconds_total", "Time spent detecting", |it, _| it.inference_total.as_secs_f64()),
    ("latency_seconds", "Recent mean from capture to output", |it, _| it.latency.as_secs_f64()),
    ("events_total", "Events that have started", |_, counts| counts.events as f64),
];

/// With several cameras, each camera's samples have the label `camera`.
pub(super) async fn get_metrics(State(state): State<Arc<AppState>>) -> impl IntoResponse {
    let cameras = Vec::from_iter(state.cameras.iter().map(|camera| {
        let outputs = &camera.outputs;
        let label = (state.cameras.len() > 1).then_some(outputs.name.as_str());
        (label, outputs.stats.take_snapshot(), outputs.event_bus.get_counts())
    }));
    let mut encoder = MetricsEncoder::default();
    for (name, help, get_value) in CAMERA_METRICS {
        encoder.write_header(name, help);
        for (camera, stats, counts) in &cameras {
            encoder.write_sample(name, *camera, &[], get_value(stats, counts));
        }
    }
    encoder.write_header("objects", "Objects in view");
    for (camera, _, counts) in &cameras {
        for (class, count) in &counts.present {
            encoder.write_sample("objects", *camera, &[("class", class)], count);
        }
    }
    encoder.write_header("zone_objects", "Objects in a zone");
    for (camera, _, counts) in &cameras {
        for (zone, count) in &counts.zones {
            encoder.write_sample("zone_objects", *camera, &[("zone", zone)], count);
        }
    }
    encoder.write_header("line_crossings_total", "Crossings of a line");
    for (camera, _, counts) in &cameras {
        for (line, crossings) in &counts.lines {
            for (direction, count) in crossings.get_directions() {
                let labels = [("line", line.as_str()), ("direction", direction)];
                encoder.write_sample("line_crossings_total", *camera, &labels, count);
            }
        }
    }

    let help = "Event messages dropped by a full queue";
    encoder.write_metric("event_messages_dropped_total", help, state.get_dropped_message_count());
    if let Some(celsius) = temperature::read_celsius() {
        encoder.write_metric("temperature_celsius", "The processor's temperature", celsius);
    }
    if let Some((_, recorder)) = &state.recording {
        let (bytes, has_error) = (recorder.get_stored_bytes(), recorder.get_error().is_some());
        encoder.write_metric("recorded_bytes", "The size of the recordings", bytes);
        let help = "Whether recording has stopped because of an error";
        encoder.write_metric("recorder_fault", help, u8::from(has_error));
    }
    if let Some(mqtt) = state.mqtt.as_ref().map(MqttStatus::get_state) {
        let help = "Whether the MQTT broker is connected";
        encoder.write_metric("mqtt_connected", help, u8::from(mqtt.is_connected));
        let help = "Event messages that wait for the MQTT broker";
        encoder.write_metric("mqtt_queued_messages", help, mqtt.queued_message_count);
    }
    let help = "Alerts that wait for ntfy or a webhook";
    encoder.write_metric("alerts_queued", help, state.alerts.get_queued_count());
    let help = "Alerts that a full queue dropped or a server rejected";
    encoder.write_metric("alerts_dropped_total", help, state.alerts.get_dropped_count());
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], encoder.0)
}

#[derive(Default)]
struct MetricsEncoder(String);

impl MetricsEncoder {
    fn write_metric(&mut self, name: &str, help: &str, value: impl Display) {
        self.write_header(name, help);
        self.write_sample(name, None, &[], value);
    }

    fn write_header(&mut self, name: &str, help: &str) {
        let metric_type = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ =
            writeln!(self.0, "# HELP pisight_{name} {help}.\n# TYPE pisight_{name} {metric_type}");
    }

    fn write_sample(
        &mut self,
        name: &str,
        camera: Option<&str>,
        labels: &[(&str, &str)],
        value: impl Display,
    ) {
        let escape_label =
            |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels = camera.map(|name| ("camera", name)).into_iter().chain(labels.iter().copied());
        let labels: Vec<_> =
            labels.map(|(key, text)| format!("{key}=\"{}\"", escape_label(text))).collect();
        let labels =
            if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        let _ = writeln!(self.0, "pisight_{name}{labels} {value}");
    }
}
