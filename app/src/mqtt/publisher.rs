//! The publisher thread: connects, reconnects, publishes the outbox and the retained states, and
//! receives commands.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::{Receiver, RecvTimeoutError};
use pisight_pipeline::event::{EventKind, Message};

use super::broker::{Broker, MqttConnection, Retain};
use super::cleanup::EntityCleanup;
use super::commands::{execute_command, list_command_topics};
use super::device::{Device, RetainedMessages};
use super::discovery::build_arming_entity;
use super::outbox::Outbox;
use super::status::MqttStatus;
use super::topics::{ARMED, EVENT_START, EVENTS, OFFLINE, ONLINE, Topics, format_switch};
use crate::alert::queue::wait_for_disconnection;
use crate::state::Arming;

/// How often to read the counts, and to retry an unreachable broker.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How often to look for commands.
const RECEIVE_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Publisher {
    /// Those of the process.
    topics: Topics,
    devices: Vec<Device>,
    arming: Arming,
    status: MqttStatus,
    outbox: Outbox,
    /// Signals a new message in `outbox`, and disconnects at the end of the run.
    wakeup: Receiver<()>,
    is_stopping: bool,
    /// Sent again on each connection until the broker has acknowledged it.
    in_flight: Option<Message>,
    logged_drop_count: u64,
}

impl Publisher {
    pub fn new(
        topics: Topics,
        devices: Vec<Device>,
        arming: Arming,
        status: &MqttStatus,
        outbox: &Outbox,
        wakeup: Receiver<()>,
    ) -> Self {
        Self {
            topics,
            devices,
            arming,
            status: status.clone(),
            outbox: outbox.clone(),
            wakeup,
            is_stopping: false,
            in_flight: None,
            logged_drop_count: 0,
        }
    }

    pub fn run(mut self, broker: &Broker) {
        loop {
            let result = broker.connect(&self.topics).and_then(|connection| {
                self.report_connection(broker);
                self.serve_connection(connection)
            });
            let Err(error) = result else { return };
            self.report_error(format!("cannot publish to {broker}: {error}"));
            if self.is_stopping {
                return;
            }
            // A stop is followed by one more attempt, for the last `end` messages.
            self.is_stopping = wait_for_disconnection(&self.wakeup, POLL_INTERVAL);
        }
    }

    /// Returns without an error only at shutdown.
    fn serve_connection(&mut self, mut connection: MqttConnection) -> Result<()> {
        let command_topics = list_command_topics(&self.topics, &self.devices);
        command_topics.iter().try_for_each(|topic| connection.subscribe(topic))?;
        // Repeated on every connection, since a broker may lose retained messages when it restarts.
        let mut published = RetainedMessages::new();
        self.publish_changes(&mut connection, &mut published)?;
        // It subscribes only now, since the broker would echo each discovery message. With Nagle's
        // algorithm on the broker, the PUBACK after an echo then waits 40 ms for a delayed TCP ACK.
        let cameras = self.devices.iter().map(|device| &device.topics);
        let mut cleanup = EntityCleanup::start(&self.topics, cameras, &mut connection)?;
        let mut deadline = Instant::now() + POLL_INTERVAL;
        while !self.is_stopping {
            let mut has_command = false;
            for message in connection.receive_messages()? {
                if command_topics.contains(&message.topic) {
                    execute_command(&message, &self.devices, &self.arming);
                    has_command = true;
                } else {
                    cleanup.handle_message(&message, &published, &mut connection)?;
                }
            }
            let timeout = if has_command { Duration::ZERO } else { RECEIVE_INTERVAL };
            let wakeup = self.wakeup.recv_timeout(timeout);
            self.is_stopping = wakeup == Err(RecvTimeoutError::Disconnected);
            if has_command || wakeup != Err(RecvTimeoutError::Timeout) || Instant::now() >= deadline
            {
                self.publish_changes(&mut connection, &mut published)?;
                deadline = Instant::now() + POLL_INTERVAL;
            }
        }
        connection.close();
        Ok(())
    }

    /// Home Assistant accepts an event only while its entity exists and is available.
    fn publish_changes(
        &mut self,
        connection: &mut MqttConnection,
        published: &mut RetainedMessages,
    ) -> Result<()> {
        if self.is_stopping {
            self.publish_outbox(connection)?;
            self.publish_retained_messages(connection, published)
        } else {
            self.publish_retained_messages(connection, published)?;
            self.publish_outbox(connection)
        }
    }

    /// Publishes the messages that differ from `published`, and clears the topics of a zone or line
    /// that was deleted. Availability is last, so that no stale count is shown.
    fn publish_retained_messages(
        &mut self,
        connection: &mut MqttConnection,
        published: &mut RetainedMessages,
    ) -> Result<()> {
        let mut is_complete = published.is_empty();
        self.devices.iter_mut().for_each(|device| is_complete |= device.refresh_regions());
        let mut messages = Vec::from_iter(is_complete.then(|| build_arming_entity(&self.topics)));
        for device in &mut self.devices {
            messages.extend(device.list_retained_messages(is_complete));
        }
        let is_armed = self.arming.get_state().is_armed;
        messages.push((self.topics.format_topic(ARMED), format_switch(is_armed)));
        let availability = if self.is_stopping { OFFLINE } else { ONLINE };
        messages.push((self.topics.availability_topic.clone(), availability.to_owned()));
        if is_complete {
            let topics = HashSet::<_>::from_iter(messages.iter().map(|(topic, _)| topic));
            for (topic, _) in published.extract_if(.., |topic, _| !topics.contains(topic)) {
                connection.publish(&topic, &[], Retain::Yes)?;
            }
        }
        for (topic, payload) in messages {
            if published.get(&topic) != Some(&payload) {
                connection.publish(&topic, payload.as_bytes(), Retain::Yes)?;
                published.insert(topic, payload);
            }
        }
        Ok(())
    }

    /// A snapshot precedes its event, so that an automation finds the right image.
    fn publish_outbox(&mut self, connection: &mut MqttConnection) -> Result<()> {
        loop {
            self.in_flight = self.in_flight.take().or_else(|| self.outbox.pop_message());
            for device in &mut self.devices {
                device.publish_snapshot(&self.outbox, connection)?;
            }
            let Some(message) = &self.in_flight else { break };
            // The disk has no camera, and an `end` from before a crash may name a former one.
            let device = self.devices.iter().find(|it| it.camera.name == message.get_camera());
            let topics = device.map_or(&self.topics, |device| &device.topics);
            let payload = serde_json::to_vec(message)?;
            connection.publish(&topics.format_topic(EVENTS), &payload, Retain::No)?;
            let start = message.as_event().filter(|event| event.kind == EventKind::Start);
            if let Some((device, start)) = device.zip(start) {
                let payload = device.encode_event_start(start);
                connection.publish(&topics.format_topic(EVENT_START), &payload, Retain::No)?;
            }
            self.in_flight = None;
            self.status.lock_state().queued_message_count -= 1;
        }
        let total_count = self.status.get_state().dropped_message_count;
        let count = total_count - std::mem::replace(&mut self.logged_drop_count, total_count);
        if count > 0 {
            tracing::warn!("{count} event messages were dropped from the full MQTT queue");
        }
        Ok(())
    }

    fn report_connection(&self, broker: &Broker) {
        let roots = Vec::from_iter(self.devices.iter().map(|device| device.topics.format_root()));
        tracing::info!("publishing to {broker} under {}", roots.join(", "));
        let mut state = self.status.lock_state();
        (state.is_connected, state.error) = (true, None);
    }

    /// Logs `message` unless it repeats the previous error.
    fn report_error(&self, message: String) {
        let mut state = self.status.lock_state();
        state.is_connected = false;
        let previous = state.error.replace(message.clone());
        drop(state);
        if previous.as_ref() != Some(&message) {
            tracing::warn!("{message}; event messages are queued until it reconnects");
        }
    }
}
