//! The state of the MQTT client, for `/api/status` and `/metrics`.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::Serialize;

/// Clones share the state.
#[derive(Clone, Debug, Default)]
pub struct MqttStatus(Arc<Mutex<MqttState>>);

#[derive(Clone, Debug, Default, Serialize)]
pub struct MqttState {
    #[serde(rename = "connected")]
    pub is_connected: bool,
    /// Why the last connection failed. `None` while connected, and during the first attempt.
    pub error: Option<String>,
    /// Event messages that the broker has not yet acknowledged.
    #[serde(rename = "queued_messages")]
    pub queued_message_count: usize,
    #[serde(rename = "dropped_messages")]
    pub dropped_message_count: u64,
}

impl MqttStatus {
    pub fn get_state(&self) -> MqttState {
        self.lock_state().clone()
    }

    pub(super) fn lock_state(&self) -> MutexGuard<'_, MqttState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
