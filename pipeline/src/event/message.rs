//! The message that is published when an event starts, changes or ends.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{HealthMessage, RecordingMessage};
use crate::json;

/// A line of `--events`, which every consumer receives.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
#[expect(clippy::large_enum_variant, reason = "it is queued in an `Arc`")]
pub enum Message {
    /// An event started, changed or ended.
    Event(EventMessage),
    /// A camera or the disk failed or recovered.
    Health(HealthMessage),
    /// A recording was finalized.
    Recording(RecordingMessage),
}

impl Message {
    /// Returns the name of its camera, which is empty for the disk.
    pub fn get_camera(&self) -> &str {
        match self {
            Self::Event(EventMessage { camera, .. })
            | Self::Health(HealthMessage { camera, .. })
            | Self::Recording(RecordingMessage { camera, .. }) => camera,
        }
    }

    /// Returns the event message, if it is one.
    pub fn as_event(&self) -> Option<&EventMessage> {
        if let Self::Event(event) = self { Some(event) } else { None }
    }

    /// Returns its JSON with a newline.
    pub fn encode_line(&self) -> Vec<u8> {
        let mut line = serde_json::to_vec(self).expect("a message is always serializable");
        line.push(b'\n');
        line
    }
}

/// One change in an event.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventMessage {
    /// The type of change.
    #[serde(flatten)]
    pub kind: EventKind,
    /// The same in every message of one event, and in the database. It is [`Self::NO_EVENT`], and
    /// `null` in JSON, if an object that has no event crosses a line.
    #[serde(serialize_with = "serialize_id", deserialize_with = "deserialize_id")]
    pub id: i64,
    /// The name of the camera. It is empty, and absent in JSON, for the files of `detect`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub camera: String,
    /// The object's class, or the label of a manual event.
    pub label: String,
    /// Whether a request started the event. Its score is 1, and its boxes are the whole frame.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub manual: bool,
    /// The best score so far.
    #[serde(serialize_with = "json::serialize_rounded")]
    pub score: f32,
    /// The event's start plus `duration`. An event runs from its object's first detection to its
    /// last, so `start` and `end` are published after their `time`.
    #[serde(serialize_with = "json::serialize_timestamp")]
    pub time: Timestamp,
    /// Every zone that the object has been in so far.
    pub zones: Vec<String>,
    /// Seconds since the event's start, on the monotonic clock.
    #[serde(serialize_with = "json::serialize_rounded")]
    pub duration: f64,
    /// The object's box in the snapshot: left, top, right and bottom, in pixels.
    #[serde(rename = "box")]
    pub bounds: [i32; 4],
    /// The object's box when the message was raised, or for an `end` its last one.
    #[serde(default)]
    pub current_box: [i32; 4],
    /// The frame's width in pixels.
    #[serde(default)]
    pub width: usize,
    /// The frame's height in pixels.
    #[serde(default)]
    pub height: usize,
    /// The video that `detect` is reading.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// Seconds into that video.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<f64>,
    /// The stored snapshot.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "json::serialize_path")]
    pub snapshot: Option<PathBuf>,
    /// The recording in which the event starts. It may still be growing.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "json::serialize_path")]
    pub clip: Option<PathBuf>,
    /// The best frame so far, without boxes. Only starts, zone entries and ends have it.
    #[serde(skip)]
    pub jpeg: Option<Arc<[u8]>>,
}

impl EventMessage {
    /// The id of a message that belongs to no event. The ids of events start at 1.
    pub const NO_EVENT: i64 = 0;
}

fn serialize_id<S: Serializer>(id: &i64, serializer: S) -> Result<S::Ok, S::Error> {
    (*id != EventMessage::NO_EVENT).then_some(id).serialize(serializer)
}

fn deserialize_id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or(EventMessage::NO_EVENT))
}

/// The type of an [`EventMessage`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum EventKind {
    /// An object arrived or began to move.
    Start,
    /// It entered a zone.
    Zone {
        /// The zone's name.
        zone: String,
    },
    /// It left a zone that it had entered.
    #[serde(rename = "zone_exit")]
    ZoneExit {
        /// The zone's name.
        zone: String,
    },
    /// It crossed a line.
    Line {
        /// The line's name.
        line: String,
        /// The name of the side that it crossed to.
        direction: String,
    },
    /// Its track ended.
    End,
}
