//! The commands that other clients publish: arming, and manual events.

use anyhow::{Context, Result, bail};
use rumqttc::Publish;

use super::device::Device;
use super::topics::{MANUAL_EVENT, SET_ARMED, Topics};
use crate::alert::ManualEventRequest;
use crate::state::Arming;

/// Returns the topics on which the `process` and its `devices` take commands.
pub(super) fn list_command_topics(process: &Topics, devices: &[Device]) -> Vec<String> {
    let manual_events = devices.iter().map(|device| device.topics.format_topic(MANUAL_EVENT));
    manual_events.chain([process.format_topic(SET_ARMED)]).collect()
}

/// Executes `message`, which arrived on one of [`list_command_topics`], and logs a failure.
pub(super) fn execute_command(message: &Publish, devices: &[Device], arming: &Arming) {
    let Publish { topic, payload, retain, .. } = message;
    // The broker sets `retain` only when it replays a stored message to a new subscription. An
    // empty payload deletes such a message.
    if *retain || payload.is_empty() {
        return tracing::debug!("ignoring a retained or empty command on {topic}");
    }
    let device = devices.iter().find(|device| device.topics.format_topic(MANUAL_EVENT) == *topic);
    let result = str::from_utf8(payload).context("it is not UTF-8").and_then(|text| match device {
        Some(device) => start_manual_event(device, text.trim()),
        None => parse_switch(text.trim()).map(|is_armed| arming.set_armed(is_armed)),
    });
    if let Err(error) = result {
        tracing::warn!("ignoring the MQTT command on {topic}: {error}");
    }
}

/// `text` is a JSON object, or only the label.
fn start_manual_event(device: &Device, text: &str) -> Result<()> {
    let request = match text.starts_with('{') {
        true => serde_json::from_str(text).ok().context(
            "expected a label, or JSON such as {\"label\":\"doorbell\",\"duration\":30}",
        )?,
        false => ManualEventRequest { label: text.to_owned(), duration: None },
    };
    request.start_event(&device.camera.event_bus)?;
    Ok(())
}

fn parse_switch(text: &str) -> Result<bool> {
    match text.to_ascii_uppercase().as_str() {
        "ON" => Ok(true),
        "OFF" => Ok(false),
        _ => bail!("expected ON or OFF"),
    }
}
