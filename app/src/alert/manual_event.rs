//! The request by which a doorbell or a sensor starts an event, through the API or MQTT.

use pisight_pipeline::event::{EventBus, ManualEventError};
use serde::Deserialize;

const DEFAULT_SECONDS: f64 = 30.0;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ManualEventRequest {
    pub label: String,
    /// In seconds.
    pub duration: Option<f64>,
}

impl ManualEventRequest {
    /// Starts or extends the event on the camera of `bus`, and returns its id.
    pub fn start_event(&self, bus: &EventBus) -> Result<i64, ManualEventError> {
        bus.start_manual_event(&self.label, self.duration.unwrap_or(DEFAULT_SECONDS))
    }
}
