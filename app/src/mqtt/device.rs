//! One camera, as a device of Home Assistant.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use pisight_pipeline::broadcast::Subscription;
use pisight_pipeline::codec::encode_jpeg;
use pisight_pipeline::event::{EventCounts, EventMessage};
use pisight_pipeline::frame::SharedFrame;
use pisight_pipeline::labels::get_group;
use pisight_pipeline::output::CameraOutputs;
use pisight_pipeline::regions::RegionSet;

use super::broker::{MqttConnection, Retain};
use super::counts::CameraClasses;
use super::discovery::{MANUAL_EVENT_TYPE, list_camera_entities};
use super::outbox::Outbox;
use super::topics::{SIGNAL, SNAPSHOT, Topics, format_switch};

pub(super) struct Device {
    pub camera: CameraOutputs,
    pub topics: Topics,
    classes: CameraClasses,
    /// Those that the entities describe.
    regions: Arc<RegionSet>,
    /// Those that were last listed.
    counts: EventCounts,
    /// Provides the snapshot that is published before the first event.
    initial_frames: Option<Subscription<SharedFrame>>,
}

/// The retained messages that one connection has published, by topic.
pub(super) type RetainedMessages = BTreeMap<String, String>;

impl Device {
    pub fn new(camera: &CameraOutputs, classes: CameraClasses, topics: Topics) -> Self {
        Self {
            camera: camera.clone(),
            topics,
            classes,
            regions: camera.regions.get_regions(),
            counts: EventCounts::default(),
            initial_frames: Some(camera.frames.subscribe_latest()),
        }
    }

    /// Reads the camera's regions, and returns whether they were replaced.
    pub fn refresh_regions(&mut self) -> bool {
        self.camera.regions.refresh_regions(&mut self.regions)
    }

    /// Returns the discovery messages and then the states. Unless `is_complete`, it omits the
    /// former, and the counts if none has changed since the previous call.
    pub fn list_retained_messages(&mut self, is_complete: bool) -> Vec<(String, String)> {
        let Self { camera, topics, classes, regions, counts, .. } = self;
        let previous_counts = std::mem::replace(counts, camera.event_bus.get_counts());
        let mut messages = Vec::new();
        if is_complete || *counts != previous_counts {
            let counts = classes.list_counts(regions, counts);
            if is_complete {
                messages = list_camera_entities(topics, &counts, &classes.list_announced(regions));
            }
            messages.extend(
                counts.iter().map(|it| (topics.format_topic(&it.path), it.value.to_string())),
            );
        }
        let has_signal = camera.stats.take_snapshot().has_signal;
        messages.push((topics.format_topic(SIGNAL), format_switch(has_signal)));
        messages
    }

    /// Returns `start` with the `event_type` of Home Assistant's event entity: its label if that is
    /// announced, and otherwise its group.
    pub fn encode_event_start(&self, start: &EventMessage) -> Vec<u8> {
        let announced = self.classes.list_announced(&self.regions);
        let mut payload = serde_json::json!(start);
        payload["event_type"] = match &*start.label {
            _ if start.manual => MANUAL_EVENT_TYPE,
            label if announced.contains(&label) => label,
            label => get_group(label).unwrap_or(label),
        }
        .into();
        payload.to_string().into_bytes()
    }

    /// Publishes the snapshot of the latest event, if it is new.
    pub fn publish_snapshot(
        &mut self,
        outbox: &Outbox,
        connection: &mut MqttConnection,
    ) -> Result<()> {
        // Removed before it is sent, so that one above the broker's size limit is not retried.
        let Some(jpeg) =
            outbox.take_snapshot(&self.camera.name).or_else(|| self.encode_initial_frame())
        else {
            return Ok(());
        };
        self.initial_frames = None;
        connection.publish(&self.topics.format_topic(SNAPSHOT), &jpeg, Retain::Yes)
    }

    fn encode_initial_frame(&self) -> Option<Arc<[u8]>> {
        let frame =
            self.initial_frames.as_ref()?.try_recv().ok().filter(|it| !it.metadata.no_signal)?;
        encode_jpeg(&frame, 80).ok().map(Arc::from)
    }
}
