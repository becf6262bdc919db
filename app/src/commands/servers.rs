//! Starts the display, RTSP, the web page, MQTT and the alerts of a live run.

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use pisight_pipeline::access::{Credentials, Role};
use pisight_pipeline::event::EventRules;
use pisight_pipeline::output::{CameraOutputs, Display, RtspServer};
use pisight_pipeline::runtime::Runtime;
use pisight_pipeline::source::SourceSpec;
use sha2::{Digest, Sha256};

use super::alerts::{build_site, format_authority};
use super::pipeline_config::get_host_name;
use crate::alert::{AlertLimits, AlertStatus, Alerter, AlerterConfig, Endpoint};
use crate::config::{Config, ServerConfig};
use crate::error::format_error;
use crate::model_loader::ModelSummary;
use crate::mqtt::{Broker, CameraClasses, MqttClient, MqttStatus};
use crate::state::{self, Arming, RegionStore};
use crate::system::rtsp_library;
use crate::web::{AllowedHosts, AppState, CameraState, WebServer};

/// The RTSP path of the first camera, unless a section has this name.
const DEFAULT_STREAM: &str = "live";
/// How long the end of a run waits for queued alerts.
const ALERT_FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

/// Dropping this stops the servers.
#[derive(Debug)]
pub struct Servers {
    _display: Option<Display>,
    _rtsp: Option<RtspServer>,
    _web: Option<WebServer>,
    _mqtt: Option<MqttClient>,
    _alerts: Option<Alerter>,
}

/// Rejects the settings that [`start_servers`] would reject, but binds and writes nothing.
pub fn validate_servers(config: &Config) -> Result<()> {
    Broker::from_config(&config.mqtt)?;
    Endpoint::from_config(&config.alerts)?;
    if config.servers.rtsp.is_some() {
        rtsp_library::load_library()?;
    }
    if requires_password(&config.servers) {
        state::read_existing_password()?;
    }
    Ok(())
}

/// Opens the ports and the display, and subscribes them to `cameras`, each of which has
/// one of `rules`, of `region_stores` and of `models`.
pub fn start_servers(
    config: &Config,
    first_source: &SourceSpec,
    runtime: &Runtime,
    cameras: &[CameraOutputs],
    rules: &[EventRules],
    region_stores: Vec<RegionStore>,
    models: Vec<ModelSummary>,
) -> Result<Servers> {
    let (servers, broker) = (&config.servers, Broker::from_config(&config.mqtt)?);
    let endpoints = Endpoint::from_config(&config.alerts)?;
    let credentials = requires_password(servers).then(state::load_credentials).transpose()?;
    let (credentials, has_sections) = (credentials.as_ref(), !config.sections.is_empty());

    let camera_states =
        cameras.iter().zip(region_stores).zip(models).map(|((outputs, regions), model)| {
            Arc::new(CameraState { outputs: outputs.clone(), regions, model })
        });
    let camera_states = camera_states.collect();

    let camera_rules = || config.list_cameras().iter().zip(rules);
    let limits = camera_rules()
        .zip(cameras)
        .map(|((camera, rules), outputs)| AlertLimits::new(&outputs.name, &camera.alerts, rules));
    let limits = limits.collect::<Result<_, _>>()?;

    let named_cameras = cameras.iter().filter(|_| has_sections);
    let mut streams = Vec::from_iter(named_cameras.map(|it| (it.name.as_str(), &it.video)));
    if streams.iter().all(|(name, _)| *name != DEFAULT_STREAM) {
        streams.push((DEFAULT_STREAM, &cameras[0].video));
    }

    let rtsp = servers.rtsp.map(|address| {
        rtsp_library::load_library()?;
        anyhow::Ok(RtspServer::start(address, credentials, &streams)?)
    });
    let rtsp = rtsp.transpose()?;
    let name = servers.camera_name.clone().unwrap_or_else(|| create_unique_name(first_source));
    let arming = Arming::load(&name, config.alerts.schedule.clone());
    let mqtt_status = broker.is_some().then(MqttStatus::default);
    let alert_status = AlertStatus::default();
    let web = servers.web.map(|address| {
        let allowed_hosts =
            AllowedHosts::new(&get_host_name(), servers.allowed_hosts.iter().map(String::as_str));
        let state = AppState {
            cameras: camera_states,
            recording: runtime.recorder().map(|it| (it.directory().to_owned(), it.status())),
            mqtt: mqtt_status.clone(),
            arming: arming.clone(),
            alerts: alert_status.clone(),
        };
        WebServer::start(address, credentials, allowed_hosts, state)
    });
    let web = web.transpose()?;
    let shutdown = &runtime.resources().shutdown;
    let display = servers
        .display
        .as_ref()
        .map(|target| Display::start(target, servers.is_fullscreen, cameras, shutdown));
    let display = match display.transpose() {
        Err(error) if servers.is_display_optional => {
            tracing::warn!("{}", format_error(&error.into()));
            None
        }
        result => result?,
    };
    let mqtt = broker.zip(mqtt_status).map(|(broker, status)| {
        let classes = camera_rules().map(|(camera, rules)| CameraClasses::new(camera, rules));
        MqttClient::start(
            broker,
            &name,
            cameras,
            classes.collect(),
            has_sections,
            arming.clone(),
            status,
        )
    });
    let alerts = (!endpoints.is_empty()).then(|| {
        if !arming.get_state().is_armed {
            tracing::info!("alerts are disarmed");
        }
        let site = build_site(config, web.as_ref().map(WebServer::address));
        let config =
            AlerterConfig { endpoints, limits, arming, site, flush_timeout: ALERT_FLUSH_TIMEOUT };
        Alerter::start(config, &runtime.event_bus(), alert_status)
    });

    if let Some(rtsp) = &rtsp {
        for (name, _) in &streams[..cameras.len()] {
            tracing::info!("stream at rtsp://{}/{name}", format_authority(rtsp.address()));
        }
    }
    if let Some(web) = &web {
        tracing::info!("web page at http://{}/", format_authority(web.address()));
    }
    if rtsp.is_some() || web.is_some() {
        print_login_hint(credentials);
    }
    Ok(Servers { _display: display, _rtsp: rtsp, _web: web, _mqtt: mqtt, _alerts: alerts })
}

fn requires_password(config: &ServerConfig) -> bool {
    (config.rtsp.is_some() || config.web.is_some()) && !config.no_password
}

/// Many Pis are called `raspberrypi`, and one may have two cameras. A broker disconnects a client
/// when another connects with the same name.
fn create_unique_name(source: &SourceSpec) -> String {
    let machine_id = std::fs::read("/etc/machine-id").unwrap_or_default();
    let digest =
        Sha256::new().chain_update(machine_id).chain_update(source.get_identity()).finalize();
    format!("{}-{}", get_host_name(), hex::encode(&digest[..3]))
}

/// Shows the password on a terminal, and keeps it out of logs.
fn print_login_hint(credentials: Option<&Credentials>) {
    let user = Role::Admin.user_name();
    match credentials {
        None => tracing::warn!("there is no password: anyone who can reach this machine can watch"),
        Some(Credentials { password, .. }) if std::io::stderr().is_terminal() => {
            eprintln!("log in as {user} with the password {password}");
        }
        Some(_) => {
            tracing::info!("log in as {user}; `pisight password` shows the password");
        }
    }
}
