//! Turns tracks into event messages, and delivers them.
//!
//! ```text
//! tracks ─► EventEngine ─► dispatcher thread ─► store ─► subscribers, --events, --on-event
//! ```
//!
//! The [`EventEngine`] runs on the overlay thread and does no I/O. The dispatcher encodes snapshots
//! and persists each event under a deadline, so that its messages can include the file paths.

mod active_event;
mod bus;
mod delivery;
#[cfg(test)]
mod delivery_tests;
mod dispatch;
mod engine;
mod exec_hook;
mod health_reporter;
mod ids;
mod journal;
mod json_log;
mod manual;
#[cfg(test)]
mod manual_tests;
mod message;
mod object;
mod region_state;
mod rules;
mod snapshot;
mod status_message;
mod store;
#[cfg(test)]
mod tests;

pub use bus::{CrossingCounts, EventBus, EventCounts};
pub use delivery::{EventConfig, EventDispatcher, EventError, EventLog};
pub use dispatch::DispatchSender;
pub use engine::EventEngine;
pub use health_reporter::HealthReporter;
pub(crate) use ids::EventIds;
pub use manual::ManualEventError;
pub use message::{EventKind, EventMessage, Message};
pub use rules::{ClassRule, EventRules};
pub use status_message::{HealthCheck, HealthMessage, RecordingMessage};
#[cfg(test)]
pub(crate) use store::EventActivity;
pub use store::StoredEvent;
pub(crate) use store::{
    DetectionRecord, EventFiles, EventRecord, EventStore, FrameDetections, MAX_CONFIRMATION_DELAY,
};
