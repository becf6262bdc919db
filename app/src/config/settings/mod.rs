//! Every setting, defined once, and the groups that each command takes.

mod alerts;
mod commands;
mod events;
mod model;
mod outputs;
mod recording;
mod source;

use alerts::{ALERTS, LIVE_ALERTS, TEST_ALERT};
pub use commands::GENERAL;
use events::{EVENT_OUTPUTS, RULES};
use model::MODEL;
use outputs::{FONT, OVERLAY, SERVERS};
pub use outputs::{RTSP_PORT, WEB_PORT};
use recording::RECORDING;
use source::{POSITIONAL_SOURCE, SOURCE, TRANSFORM};

use super::setting::Group;

/// Also those of `demo`.
pub const RUN_GROUPS: &[Group] = &[
    POSITIONAL_SOURCE,
    commands::RUN,
    commands::RUN_OUTPUT.ignoring_file(),
    SOURCE,
    TRANSFORM,
    MODEL,
    SERVERS,
    OVERLAY,
    FONT,
    EVENT_OUTPUTS,
    RULES,
    RECORDING,
    ALERTS,
    LIVE_ALERTS,
];

/// Those of `run`, and then `--test-alert`.
pub const DOCTOR_GROUPS: &[Group] = &{
    let mut groups = [TEST_ALERT.ignoring_file(); RUN_GROUPS.len() + 1];
    groups.split_at_mut(RUN_GROUPS.len()).0.copy_from_slice(RUN_GROUPS);
    groups
};

/// The file usually describes a live recorder, so `detect` writes, deletes, runs programs and
/// alerts only by its own flags.
pub const DETECT_GROUPS: &[Group] = &[
    commands::DETECT,
    commands::DETECT_OUTPUT.ignoring_file(),
    TRANSFORM,
    MODEL,
    OVERLAY.ignoring_file(),
    FONT,
    EVENT_OUTPUTS.ignoring_file(),
    RULES,
    RECORDING.ignoring_file(),
    ALERTS.ignoring_file(),
];

pub const BENCH_GROUPS: &[Group] = &[commands::BENCH, MODEL];
pub const INSPECT_GROUPS: &[Group] = &[commands::INSPECT, MODEL];
pub const COMPILE_GROUPS: &[Group] = &[commands::COMPILE, TRANSFORM, MODEL];
pub const EVENTS_GROUPS: &[Group] = &[commands::LISTING, commands::EVENTS];
pub const COUNTS_GROUPS: &[Group] = &[commands::LISTING, commands::COUNTS];

pub const PASSWORD_GROUPS: &[Group] = &[commands::PASSWORD];
