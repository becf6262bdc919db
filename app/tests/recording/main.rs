//! Events and recordings, through the real binary and read back with real players.

mod cameras;
mod delivery;
mod disks;
mod files;
mod guest;
mod integrity;
mod kills;
mod listing;
mod released;
mod rules;
mod soak;
mod storage;
#[path = "../support/mod.rs"]
mod support;
mod tracking;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use support::{browser, run_shell, scene};
use tempfile::TempDir;

/// Options that minimize the cost of rendering, detection and encoding.
const MINIMAL_OPTIONS: &str = "--source test --resolution 160x90 --fps 10 --threads 1";

/// `pisight run` on a tiny test scene, recording to `directory`.
fn create_recorder_command(directory: &Path, options: &str) -> Command {
    let mut command = support::create_pisight_command();
    command.arg("run").args(MINIMAL_OPTIONS.split(' ')).args(options.split_whitespace());
    // Keeps the persisted mount points out of the user's state directory.
    command.env("XDG_STATE_HOME", directory.with_extension("state")).arg("--record").arg(directory);
    command
}

/// `pisight detect` on a video of the test scene, printing its events.
fn create_detect_command(video: &Path, options: &str) -> Command {
    let mut command = scene::create_scene_command("detect");
    command.env("XDG_STATE_HOME", video.with_extension("state"));
    command.arg(video).args(["--events", "-"]).args(options.split_whitespace());
    command
}

/// Writes a video of the test scene that starts at the busy frame.
fn write_scene_video(temporary_directory: &TempDir, frame_count: u32, options: &str) -> PathBuf {
    let video = temporary_directory.path().join("scene.mp4");
    scene::write_video(&video, frame_count, options);
    video
}

/// Runs `command`, and returns the messages about events that it prints.
fn collect_messages(command: &mut Command) -> Vec<Value> {
    parse_event_messages(&support::run_expecting_success(command))
}

/// Omits the messages about health and recordings.
fn parse_event_messages(text: &str) -> Vec<Value> {
    let mut messages = support::parse_json_lines(text);
    messages.retain(|message| message["type"] != "health" && message["type"] != "recording");
    messages
}

fn filter_by_type<'a>(messages: &'a [Value], message_type: &str) -> Vec<&'a Value> {
    messages.iter().filter(|message| message["type"] == message_type).collect()
}

#[track_caller]
fn get_number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// The value of the environment variable `variable`, or `default` if it is unset.
fn get_iteration_count(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |count| count.parse().unwrap())
}

/// Runs the calling test again in new namespaces, where it may mount.
fn run_in_namespaces(test: impl FnOnce()) {
    if std::env::var_os("IN_NAMESPACES").is_some() {
        return test();
    }
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--kill-child", "--mount"]);
    command.arg(std::env::current_exe().unwrap()).args(["--nocapture", "--exact"]);
    command.arg(std::thread::current().name().unwrap()).env("IN_NAMESPACES", "1");
    assert!(support::run_expecting_success(command.stderr(Stdio::inherit())).contains("1 passed"));
}

/// Waits for two more event messages, which shows that the pipeline is not blocked.
#[track_caller]
fn wait_for_more_events(run: &support::ChildProcess) {
    let count_messages = || parse_event_messages(&run.stdout()).len();
    let initial_count = count_messages();
    support::wait_until("more events", || (count_messages() > initial_count + 1).then_some(()));
}
