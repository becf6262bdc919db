//! Serializers for the times, scores and paths in event messages and sidecar files.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

/// Rounds `value` to three decimals.
pub fn round_to_thousandths(value: impl Into<f64>) -> f64 {
    (value.into() * 1000.0).round() / 1000.0
}

pub fn serialize_rounded<S: Serializer>(
    value: &(impl Into<f64> + Copy),
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(round_to_thousandths(*value))
}

/// Always with milliseconds, so that times sort as text.
pub fn serialize_timestamp<S: Serializer>(
    time: &(impl Into<Option<Timestamp>> + Copy),
    serializer: S,
) -> Result<S::Ok, S::Error> {
    (*time).into().map(|time| format!("{time:.3}")).serialize(serializer)
}

/// Serde rejects a path that is not UTF-8, which would fail the whole message.
pub fn serialize_path<S: Serializer>(
    path: &Option<PathBuf>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    path.as_ref().map(|path| path.to_string_lossy()).serialize(serializer)
}
