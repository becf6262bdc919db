//! Checks of the GStreamer plugins, the camera, the encoder and the display.

use std::time::Duration;

use anyhow::{Result, ensure};
use pisight_pipeline::codec::probe_encoder;
use pisight_pipeline::frame::{Colorimetry, Frame};
use pisight_pipeline::output::DisplayTarget;
use pisight_pipeline::source::{SourceError, SourceFactory};
use pisight_pipeline::thread::Shutdown;

use super::result::CheckResult::{self, Passed, Warning};
use crate::config::SourceSettings;
use crate::system::rtsp_library;

/// Debian packages, each with an element that only it provides.
type Plugins = [(&'static str, &'static str)];

const REQUIRED_PLUGINS: &Plugins = &[
    ("gstreamer1.0-plugins-base", "uridecodebin"),
    ("gstreamer1.0-plugins-good", "rtph264pay"),
    ("gstreamer1.0-plugins-ugly", "x264enc"),
    ("gstreamer1.0-libcamera", "libcamerasrc"),
];
const DECODER_PLUGINS: &Plugins =
    &[("gstreamer1.0-libav", "avdec_h264"), ("gstreamer1.0-plugins-bad", "h264parse")];

fn find_missing_packages(plugins: &Plugins) -> String {
    let missing =
        plugins.iter().filter(|(_, name)| gstreamer::ElementFactory::find(name).is_none());
    missing.map(|(package, _)| *package).collect::<Vec<_>>().join(" ")
}

pub fn check_plugins() -> Result<CheckResult> {
    gstreamer::init()?;
    let required = find_missing_packages(REQUIRED_PLUGINS);
    ensure!(required.is_empty(), "plugins are missing; run `sudo apt install {required}`");
    let mut hints = Vec::new();
    let decoders = find_missing_packages(DECODER_PLUGINS);
    if !decoders.is_empty() {
        hints.push(format!("for network cameras and videos, run `sudo apt install {decoders}`"));
    }
    if rtsp_library::load_library().is_err() {
        hints.push(format!("for --rtsp, run `sudo apt install {}`", rtsp_library::PACKAGE));
    }
    let version = gstreamer::version_string();
    Ok(if hints.is_empty() {
        Passed(format!("{version}, with all its plugins"))
    } else {
        Warning(format!("{version}; {}", hints.join("; ")))
    })
}

/// Captures a frame, since a camera can be listed and still deliver none.
pub fn check_camera(settings: &SourceSettings) -> Result<CheckResult> {
    let mut factory = SourceFactory::new(settings.get_spec(), settings.get_capture_options());
    let (mut frame, shutdown) = (Frame::default(), Shutdown::default());
    match factory.open_source(&shutdown).and_then(|mut source| source.read(&mut frame, &shutdown)) {
        Err(SourceError::CameraBusy(name)) => Ok(Warning(format!(
            "{name} is in use, as it is while the service runs; to check it, first run \
             `sudo systemctl stop pisight`"
        ))),
        has_frame => {
            ensure!(has_frame?, "{} contains no frame; choose another source", factory.spec());
            Ok(Passed(format!("{} delivers {}x{}", factory.spec(), frame.width(), frame.height())))
        }
    }
}

/// Encodes a frame of the source, whose size and rate decide whether hardware can be used. If the
/// source is unavailable, the frame has the configured size and rate.
pub fn check_encoder(settings: &SourceSettings) -> Result<CheckResult> {
    let capture_options = settings.get_capture_options();
    let configured_interval = Duration::from_secs_f64(1.0 / capture_options.fps);
    let mut factory = SourceFactory::new(settings.get_spec(), capture_options);
    let (mut frame, shutdown) = (Frame::default(), Shutdown::default());
    let has_frame =
        factory.open_source(&shutdown).and_then(|mut source| source.read(&mut frame, &shutdown));
    if !has_frame.unwrap_or(false) {
        let (width, height) = factory.get_expected_size();
        frame = Frame::new(width, height, Colorimetry::default());
        frame.metadata.interval = configured_interval;
    }
    let fps = 1.0 / frame.metadata.interval.as_secs_f64();
    let mode = format!("{}x{} at {fps:.0} fps", frame.width(), frame.height());
    Ok(Passed(format!("H.264 by {}, for {mode}", probe_encoder(frame)?)))
}

pub fn check_display() -> Result<CheckResult> {
    Ok(if DisplayTarget::is_any_available() {
        Passed("available for --display".into())
    } else {
        Warning("none, which only --display needs; plug one into HDMI, or use --web".into())
    })
}
