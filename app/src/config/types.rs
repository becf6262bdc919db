//! The typed configuration. A field keeps its zero value in commands that lack its setting.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pisight_inference::{InputSizeSpec, KernelSet, Precision};
use pisight_pipeline::annotate::OverlayStyle;
use pisight_pipeline::certificate::CertificateFingerprint;
use pisight_pipeline::event::EventLog;
use pisight_pipeline::geometry::Crop;
use pisight_pipeline::output::DisplayTarget;
use pisight_pipeline::regions::RegionSet;
use pisight_pipeline::source::{
    CaptureOptions, Orientation, PassthroughOptions, Resolution, SourceSpec,
};
use pisight_pipeline::storage::{EventFilter, RecordMode, RetentionPolicy};

use super::alerts::AlertConfig;
use super::origin::Located;
use super::rules::RuleConfig;
use crate::error::UsageError;

/// Every setting of one invocation, from flags, the settings file and defaults.
#[derive(Default)]
pub struct Config {
    /// The positional arguments.
    pub paths: Vec<PathBuf>,
    pub quiet: bool,
    pub verbose: bool,
    pub json: bool,
    pub track: bool,
    /// Whether the command is `demo`.
    pub is_demo: bool,
    /// Whether `demo` shows the test scene because it found no camera.
    pub is_camera_missing: bool,
    /// The file or directory that `detect`, `compile` or `inspect` writes.
    pub output: Option<PathBuf>,
    /// How long `run` or the calibration of `compile` reads a live source.
    pub duration: Option<Duration>,
    pub source: SourceSettings,
    pub model: ModelConfig,
    pub overlay: OverlayConfig,
    pub rules: RuleConfig,
    pub events: EventOutputConfig,
    pub recording: RecordingConfig,
    pub servers: ServerConfig,
    pub mqtt: MqttConfig,
    pub alerts: AlertConfig,
    pub bench: BenchConfig,
    pub query: EventQueryConfig,
    /// The complete settings of each `[camera.NAME]`, in the commands that run cameras.
    pub sections: Vec<Config>,
    /// Set in each of `sections`.
    pub section_name: Option<Located<String>>,
    /// About the settings file, to be logged once logging has started.
    pub warnings: Vec<UsageError>,
}

impl Config {
    /// The settings of each camera. Without sections, these are the one camera's.
    pub fn list_cameras(&self) -> &[Self] {
        if self.sections.is_empty() { std::slice::from_ref(self) } else { &self.sections }
    }

    /// The checks that involve several settings.
    pub(super) fn validate(&self) -> Result<(), UsageError> {
        if self.source.passthrough.substream.is_some() && !self.source.is_rtsp() {
            return Err(self.create_error(
                "--detect-source needs the rtsp:// URL of the main stream in --source",
            ));
        }
        Ok(())
    }

    /// Fails if `regions`, which include any drawn ones, lack a zone that a setting needs.
    pub fn validate_zones(&self, regions: &RegionSet) -> Result<(), UsageError> {
        if self.rules.require_zone && regions.zones.is_empty() {
            return Err(self.create_error(
                "--require-zone needs a --zone, or with --web one that is drawn on the page",
            ));
        }
        self.alerts.validate_zones(regions)
    }

    /// Prefixes `message` with the line and the name of the section, if this is one.
    pub(super) fn create_error(&self, message: &str) -> UsageError {
        match &self.section_name {
            Some(Located { value, origin }) => {
                origin.create_error(format_args!("camera \"{value}\": {message}"))
            }
            None => UsageError(message.into()),
        }
    }
}

#[derive(Debug, Default)]
pub struct SourceSettings {
    pub spec: Option<SourceSpec>,
    /// All but the orientation.
    pub(super) capture: CaptureOptions,
    pub(super) rotation_degrees: u16,
    pub(super) hflip: bool,
    pub(super) vflip: bool,
    pub crop: Option<Crop>,
    pub tuning_file: Option<PathBuf>,
    pub repeat: bool,
    pub wait_for_source: bool,
    pub passthrough: PassthroughOptions,
}

impl SourceSettings {
    /// The source that was named, or else the first camera.
    pub fn get_spec(&self) -> SourceSpec {
        self.spec.clone().unwrap_or(SourceSpec::FirstCamera)
    }

    pub fn is_rtsp(&self) -> bool {
        matches!(&self.spec, Some(SourceSpec::Stream(url)) if url.is_rtsp())
    }

    pub fn get_capture_options(&self) -> CaptureOptions {
        let orientation =
            Orientation::from_rotation(self.rotation_degrees).then_flipped(self.hflip, self.vflip);
        CaptureOptions { orientation, ..self.capture.clone() }
    }
}

#[derive(Clone, Debug, Default)]
pub struct ModelConfig {
    pub path: Option<PathBuf>,
    pub size: Option<InputSizeSpec>,
    pub precision: Option<Precision>,
    pub kernels: Option<KernelSet>,
    pub thread_count: Option<usize>,
    pub confidence: f32,
    pub classes: Vec<Located<String>>,
    pub labels: Option<PathBuf>,
}

#[derive(Debug, Default)]
pub struct OverlayConfig {
    pub style: Option<OverlayStyle>,
    pub display_style: Option<OverlayStyle>,
    pub(super) hide_boxes: bool,
    pub show_timestamp: bool,
    pub show_statistics: bool,
    pub font: Option<PathBuf>,
    pub output_size: Option<Resolution>,
    /// In bits per second.
    pub bitrate: Option<u32>,
}

impl OverlayConfig {
    /// The style of every output but the display.
    pub fn get_style(&self) -> OverlayStyle {
        if self.hide_boxes { OverlayStyle::None } else { self.style.unwrap_or_default() }
    }
}

#[derive(Debug, Default)]
pub struct EventOutputConfig {
    pub log: Option<EventLog>,
    /// A path, or a name to look for in `PATH`.
    pub hook: Option<OsString>,
}

impl EventOutputConfig {
    pub fn get_log_path(&self) -> Option<&Path> {
        match &self.log {
            Some(EventLog::File(path)) => Some(path),
            _ => None,
        }
    }
}

#[derive(Debug, Default)]
pub struct RecordingConfig {
    pub directory: Option<PathBuf>,
    pub mode: RecordMode,
    pub pre_roll: Duration,
    pub post_roll: Duration,
    pub segment_length: Option<Duration>,
    pub retention: RetentionPolicy,
}

#[derive(Debug, Default)]
pub struct ServerConfig {
    pub display: Option<DisplayTarget>,
    /// Whether `display` is only a default, whose failure does not stop the run.
    pub is_display_optional: bool,
    pub rtsp: Option<SocketAddr>,
    pub web: Option<SocketAddr>,
    /// Whether each was turned off, which matters to `demo`.
    pub is_display_off: bool,
    pub is_rtsp_off: bool,
    pub is_web_off: bool,
    pub is_fullscreen: bool,
    pub no_password: bool,
    /// Whether `password` shows the viewer's.
    pub is_viewer: bool,
    /// Those of `--allowed-host`, and the names in `--web` and `--web-url`.
    pub allowed_hosts: Vec<String>,
    pub camera_name: Option<String>,
}

/// Not `Debug`, since the URL may hold a password.
#[derive(Default)]
pub struct MqttConfig {
    pub url: Option<Located<String>>,
    pub password_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub fingerprint: Option<CertificateFingerprint>,
}

#[derive(Debug, Default)]
pub struct BenchConfig {
    pub image: Option<PathBuf>,
    pub iteration_count: usize,
    pub warmup_count: usize,
    pub has_layer_timings: bool,
    pub planned_worker_count: Option<usize>,
}

#[derive(Debug, Default)]
pub struct EventQueryConfig {
    pub filter: EventFilter,
    pub csv: bool,
    pub period: super::CountPeriod,
    pub keep_ids: Vec<i64>,
    pub release_ids: Vec<i64>,
    pub delete_ids: Vec<i64>,
    pub export_id: Option<i64>,
}
