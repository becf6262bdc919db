//! Translates the configuration into that of the alerts.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use pisight_pipeline::event::{EventBus, EventRules};

use super::pipeline_config::{get_host_name, get_live_name};
use crate::alert::{AlertLimits, AlertStatus, Alerter, AlerterConfig, Endpoint, Site};
use crate::config::Config;
use crate::state::Arming;

/// How long `detect` waits for queued alerts after its last file.
const BATCH_FLUSH_TIMEOUT: Duration = Duration::from_secs(30);

/// Starts the alerts of `detect`, which are always armed. Returns `None` if there are none.
pub fn start_batch_alerts(
    config: &Config,
    rules: &EventRules,
    bus: &EventBus,
) -> Result<Option<Alerter>> {
    let endpoints = Endpoint::from_config(&config.alerts)?;
    let limits = vec![AlertLimits::new("", &config.alerts, rules)?];
    Ok((!endpoints.is_empty()).then(|| {
        let (arming, site) = (Arming::default(), build_site(config, None));
        let config =
            AlerterConfig { endpoints, limits, arming, site, flush_timeout: BATCH_FLUSH_TIMEOUT };
        Alerter::start(config, bus, AlertStatus::default())
    }))
}

/// `web_address` is where the web page is served.
pub fn build_site(config: &Config, web_address: Option<SocketAddr>) -> Site {
    let default_url = || format!("http://{}/", format_authority(web_address?)).parse().ok();
    Site {
        name: get_live_name(config),
        web_url: config.alerts.web_url.clone().or_else(default_url),
        is_recording: config.recording.directory.is_some(),
    }
}

/// Returns the host and port by which another machine reaches a server bound to `address`.
pub fn format_authority(address: SocketAddr) -> String {
    if !address.ip().is_unspecified() {
        return address.to_string();
    }
    // Pi OS announces this name by multicast DNS.
    let host = get_host_name();
    let domain = if host.contains('.') { "" } else { ".local" };
    format!("{host}{domain}:{}", address.port())
}
