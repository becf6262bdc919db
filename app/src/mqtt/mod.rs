//! Publishes events, counts, snapshots and availability to an MQTT broker, and takes its commands.
//!
//! A bounded queue decouples it from the pipeline, which an unreachable broker never blocks.

mod broker;
mod certificate;
mod cleanup;
mod commands;
mod counts;
mod device;
mod discovery;
mod outbox;
mod publisher;
mod status;
mod topics;

use std::convert::Infallible;
use std::time::Duration;

pub use broker::Broker;
pub use counts::CameraClasses;
use crossbeam_channel::Receiver;
use device::Device;
use outbox::Outbox;
use pisight_pipeline::output::CameraOutputs;
use pisight_pipeline::thread::{Shutdown, ThreadHandle};
use publisher::Publisher;
pub use status::MqttStatus;
use topics::Topics;

use crate::state::Arming;

/// Messages between the event bus and the outbox. These still contain their JPEGs.
const SUBSCRIPTION_CAPACITY: usize = 128;
/// How long the end of a run waits for the publisher.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);
/// How much longer it waits if event messages are still queued.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(4);

/// Publishes until it is dropped.
#[derive(Debug)]
pub struct MqttClient {
    stop: Shutdown,
    /// Disconnects when the publisher returns. Unlike a join, it can be awaited twice.
    finished: Receiver<Infallible>,
    status: MqttStatus,
}

impl MqttClient {
    /// `name` identifies the process on the broker, and without sections also its one camera. The
    /// client's state goes to `status`.
    pub fn start(
        broker: Broker,
        name: &str,
        cameras: &[CameraOutputs],
        classes: Vec<CameraClasses>,
        has_sections: bool,
        arming: Arming,
        status: MqttStatus,
    ) -> Self {
        let (wakeup_sender, wakeup) = crossbeam_channel::bounded(1);
        let (outbox, stop) = (Outbox::new(status.clone()), Shutdown::default());
        let (topics, event_bus) = (Topics::new(name), &cameras[0].event_bus);
        let devices = cameras.iter().zip(classes).map(|(camera, classes)| {
            Device::new(
                camera,
                classes,
                topics.for_camera(if has_sections { &camera.name } else { name }),
            )
        });
        let publisher =
            Publisher::new(topics.clone(), devices.collect(), arming, &status, &outbox, wakeup);
        let (messages, outbox_stop) =
            (event_bus.subscribe_to_messages(SUBSCRIPTION_CAPACITY), stop.clone());
        ThreadHandle::spawn("mqtt outbox", move || {
            outbox.collect_messages(&messages, &outbox_stop, wakeup_sender);
        });
        let (finished_sender, finished) = crossbeam_channel::bounded(0);
        ThreadHandle::spawn("mqtt", move || {
            publisher.run(&broker);
            drop(finished_sender);
        });
        Self { stop, finished, status }
    }
}

impl Drop for MqttClient {
    fn drop(&mut self) {
        self.stop.request();
        let _ = self.finished.recv_timeout(CLOSE_TIMEOUT);
        if self.status.get_state().queued_message_count > 0 {
            let _ = self.finished.recv_timeout(FLUSH_TIMEOUT);
        }
        if let count @ 1.. = self.status.get_state().queued_message_count {
            tracing::warn!("{count} event messages were not delivered to the MQTT broker");
        }
    }
}
