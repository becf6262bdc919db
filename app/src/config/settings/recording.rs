//! The settings of the recorder and its retention.

use pisight_pipeline::storage::RecordMode;

use crate::config::parse::parse_byte_size;
use crate::config::setting::{Flag, Group, set, set_some};

const DAY_SECONDS: u64 = 86_400;

pub const RECORDING: Group = Group::new(&[
    Flag::new("record", "Keep video, events and snapshots in this directory")
        .value("DIR", |config, value| set_some(&mut config.recording.directory, value.to_path())),
    Flag::new(
        "record-mode",
        "Record everything, clips around events, or those and clips of other motion",
    )
    .value("MODE", |config, value| {
        let mode = match value.to_text()? {
            "events" => RecordMode::Events,
            "motion" => RecordMode::Motion,
            _ => RecordMode::Continuous,
        };
        set(&mut config.recording.mode, Ok(mode))
    })
    .with_choices(&["continuous", "events", "motion"])
    .with_default("continuous"),
    Flag::new("record-before", "The video that belongs to an event before it starts")
        .value("DURATION", |config, value| {
            set(&mut config.recording.pre_roll, value.to_duration(0..=60))
        })
        .with_default("5s"),
    Flag::new("record-after", "The video that belongs to an event after it ends")
        .value("DURATION", |config, value| {
            set(&mut config.recording.post_roll, value.to_duration(0..=3600))
        })
        .with_default("5s"),
    Flag::new("segment-length", "Start a new file after this long [default: 1m, or 10m for clips]")
        .value("DURATION", |config, value| {
            set_some(&mut config.recording.segment_length, value.to_duration(1..=DAY_SECONDS))
        }),
    Flag::new("max-size", "Delete the oldest recordings beyond this size, such as 20GB").value(
        "SIZE",
        |config, value| {
            let max_size = parse_byte_size(value.to_text()?, 1_000_000);
            set_some(&mut config.recording.retention.max_size, max_size)
        },
    ),
    Flag::new("max-age", "Delete recordings after this much running time, such as 30d").value(
        "DURATION",
        |config, value| {
            let max_age = value.to_duration(1..=100 * 366 * DAY_SECONDS);
            set_some(&mut config.recording.retention.max_age, max_age)
        },
    ),
    Flag::new(
        "min-free",
        "Delete the oldest recordings to leave this much of the disk free [default: a tenth \
         of it, at most 2GB]",
    )
    .value("SIZE", |config, value| {
        set_some(&mut config.recording.retention.min_free, parse_byte_size(value.to_text()?, 0))
    }),
])
.with_heading("Recording");
