//! Removes the entities that an earlier run announced and this one does not have.
//!
//! The broker's retained discovery messages are the only record of them, so they are read back.

use std::collections::BTreeSet;

use anyhow::Result;
use rumqttc::Publish;
use serde_json::Value;

use super::broker::{MqttConnection, Retain};
use super::device::RetainedMessages;
use super::discovery::format_discovery_topic;
use super::topics::{SNAPSHOT, Topics};

/// The state of one connection's cleanup.
pub(super) struct EntityCleanup {
    availability_topic: String,
    /// The devices of this process, present and former.
    device_ids: BTreeSet<String>,
}

impl EntityCleanup {
    /// Subscribes to the entities of the `process` and its `cameras`. To find former cameras it
    /// reads one entity of every device, since all entities of a large home would be thousands.
    pub fn start<'a>(
        process: &'a Topics,
        cameras: impl Iterator<Item = &'a Topics>,
        connection: &mut MqttConnection,
    ) -> Result<Self> {
        let availability_topic = process.availability_topic.clone();
        let mut cleanup = Self { availability_topic, device_ids: BTreeSet::new() };
        for topics in cameras.chain([process]) {
            cleanup.add_device(&topics.format_device_id(), connection)?;
        }
        connection.subscribe(&format_discovery_topic("camera", "+", SNAPSHOT))?;
        Ok(cleanup)
    }

    /// Clears the entity in `message`, and its state, if it is this process's and not `published`.
    pub fn handle_message(
        &mut self,
        message: &Publish,
        published: &RetainedMessages,
        connection: &mut MqttConnection,
    ) -> Result<()> {
        if !message.retain || published.contains_key(&message.topic) {
            return Ok(());
        }
        let config: Value = serde_json::from_slice(&message.payload).unwrap_or_default();
        let device_id = message.topic.split('/').nth(2).unwrap_or_default();
        // A user may have added an entity of their own to the device.
        if config["origin"]["name"] != "pisight" {
            return Ok(());
        } else if config["availability_topic"] == self.availability_topic {
            self.add_device(device_id, connection)?;
        }
        if !self.device_ids.contains(device_id) {
            return Ok(());
        }
        connection.publish(&message.topic, &[], Retain::Yes)?;
        let root = device_id.replacen('-', "/", 1) + "/";
        let is_obsolete = |topic: &&str| {
            topic.starts_with(&root)
                && rumqttc::valid_topic(topic)
                && !published.contains_key(*topic)
        };
        let state_topic = config["state_topic"].as_str().or(config["topic"].as_str());
        state_topic
            .filter(is_obsolete)
            .map_or(Ok(()), |it| connection.publish(it, &[], Retain::Yes))
    }

    fn add_device(&mut self, device_id: &str, connection: &mut MqttConnection) -> Result<()> {
        match self.device_ids.insert(device_id.to_owned()) {
            true => connection.subscribe(&format_discovery_topic("+", device_id, "+")),
            false => Ok(()),
        }
    }
}
