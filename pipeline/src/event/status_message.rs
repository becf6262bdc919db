//! The messages that belong to no event: health changes and finalized recordings.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::json;

/// A camera or the disk failed or recovered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename = "health")]
pub struct HealthMessage {
    /// The name of the camera. It is empty, and absent in JSON, for the disk.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub camera: String,
    /// What failed or recovered.
    pub check: HealthCheck,
    /// False for a failure, true for its recovery.
    pub healthy: bool,
    /// A phrase for people, such as "the image is covered or black".
    pub detail: String,
    /// When the failure or the recovery began, which is before the message is published.
    #[serde(serialize_with = "json::serialize_timestamp")]
    pub time: Timestamp,
}

/// The subject of a [`HealthMessage`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum HealthCheck {
    /// The source delivers no frames.
    Signal,
    /// The image has no detail.
    Covered,
    /// The source repeats one image.
    Frozen,
    /// The recording directory cannot be written.
    Disk,
}

/// A recording was finalized, and its file no longer changes.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename = "recording")]
pub struct RecordingMessage {
    /// The name of the camera. It is empty, and absent in JSON, for the files of `detect`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub camera: String,
    /// The MP4 file, as in the `clip` of an event.
    #[serde(serialize_with = "serialize_path")]
    pub clip: PathBuf,
    /// The time of its first frame.
    #[serde(serialize_with = "json::serialize_timestamp")]
    pub start: Timestamp,
    /// Its end: `start` plus `duration`.
    #[serde(serialize_with = "json::serialize_timestamp")]
    pub time: Timestamp,
    /// In seconds.
    #[serde(serialize_with = "json::serialize_rounded")]
    pub duration: f64,
    /// The size of the file.
    pub bytes: u64,
}

fn serialize_path<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}
