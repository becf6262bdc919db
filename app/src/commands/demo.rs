//! `pisight demo`: `run`, in the demo's style, with a display if there is one, RTSP and the web page.

use anyhow::Result;
use pisight_pipeline::annotate::OverlayStyle;
use pisight_pipeline::output::DisplayTarget;
use pisight_pipeline::source::{SourceError, SourceSpec, find_first_camera};

use crate::config::settings::{RTSP_PORT, WEB_PORT};
use crate::config::{Config, parse_address};
use crate::system::rtsp_library;

pub fn run(mut config: Config) -> Result<()> {
    config.is_demo = true;
    let servers = &mut config.servers;
    if servers.display.is_none() && !servers.is_display_off && DisplayTarget::is_any_available() {
        (servers.display, servers.is_display_optional) = (Some(DisplayTarget::Auto), true);
    }
    if !servers.is_rtsp_off && rtsp_library::load_library().is_ok() {
        servers.rtsp.get_or_insert(parse_address(RTSP_PORT)?);
    }
    if !servers.is_web_off {
        servers.web.get_or_insert(parse_address(WEB_PORT)?);
    }
    config.overlay.style.get_or_insert(OverlayStyle::Demo);
    for section in &mut config.sections {
        section.overlay.style.get_or_insert(OverlayStyle::Demo);
    }
    if config.source.spec.is_none() && !config.source.wait_for_source && config.sections.is_empty()
    {
        let camera = find_first_camera().inspect_err(|error| {
            if !matches!(error, SourceError::NoCamera) {
                tracing::warn!("{error}");
            }
            tracing::info!("no camera found, so this is the test scene");
        });
        config.is_camera_missing = camera.is_err();
        config.source.spec = Some(camera.unwrap_or(SourceSpec::Test));
    }
    super::run::run(config)
}
