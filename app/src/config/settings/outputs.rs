//! The settings of the overlay, the display, RTSP, the web page and MQTT.

use anyhow::{Result, ensure};

use crate::config::Config;
use crate::config::origin::RawValue;
use crate::config::parse::{parse_address, parse_bitrate, parse_host_name};
use crate::config::setting::{Arity, Flag, Group, OFF, push, set_some};

pub const RTSP_PORT: &str = "8554";
pub const WEB_PORT: &str = "8080";
const STYLES: &[&str] = &["none", "boxes", "demo"];

pub const SERVERS: Group = Group::new(&[
    Flag::new("display", "Show the video on a screen: auto, window, /dev/fbN or off")
        .value("SCREEN", |Config { servers, .. }, value| {
            set_unless_off(&mut servers.display, &mut servers.is_display_off, value, value.parse())
        })
        .with_arity(Arity::Optional("auto")),
    Flag::new("display-overlay", "How the display draws objects [default: as --overlay]")
        .value("STYLE", |config, value| set_some(&mut config.overlay.display_style, value.parse()))
        .with_choices(STYLES),
    Flag::new("fullscreen", "Open the window in full screen")
        .switch(|config| &mut config.servers.is_fullscreen),
    Flag::new("rtsp", "Serve the video at rtsp://HOST:PORT/live, or off [default port: 8554]")
        .value("[HOST:]PORT", |Config { servers, .. }, value| {
            let address = parse_address(value.to_text()?);
            set_unless_off(&mut servers.rtsp, &mut servers.is_rtsp_off, value, address)
        })
        .with_arity(Arity::Optional(RTSP_PORT)),
    Flag::new("web", "Serve the web page and its API, or off [default port: 8080]")
        .value("[HOST:]PORT", |Config { servers, .. }, value| {
            let text = value.to_text()?;
            let host = text.rsplit_once(':').and_then(|(host, _)| parse_host_name(host).ok());
            servers.allowed_hosts.extend(host);
            set_unless_off(&mut servers.web, &mut servers.is_web_off, value, parse_address(text))
        })
        .with_arity(Arity::Optional(WEB_PORT)),
    Flag::new("no-password", "Let anyone who can reach this machine use RTSP and the web page")
        .switch(|config| &mut config.servers.no_password),
    Flag::new(
        "allowed-host",
        "With --no-password, a further DNS name at which the web page answers; may be \
         repeated",
    )
    .value("NAME", |config, value| {
        push(&mut config.servers.allowed_hosts, parse_host_name(value.to_text()?))
    })
    .with_arity(Arity::List),
    Flag::new(
        "mqtt",
        "Publish to a broker, and to Home Assistant: mqtt://[USER@]HOST[:PORT], or mqtts:// \
         for TLS",
    )
    .value("URL", |config, value| {
        set_some(&mut config.mqtt.url, Ok(value.origin.attach(value.parse()?)))
    }),
    Flag::new("mqtt-password-file", "A file that holds the MQTT user's password")
        .value("FILE", |config, value| set_some(&mut config.mqtt.password_file, value.to_path())),
    Flag::new("mqtt-ca", "PEM certificates to trust for mqtts:// in place of the system's")
        .value("FILE", |config, value| set_some(&mut config.mqtt.ca_file, value.to_path())),
    Flag::new(
        "mqtt-fingerprint",
        "For mqtts://, trust only the certificate that has this SHA-256 fingerprint",
    )
    .value("SHA256", |config, value| set_some(&mut config.mqtt.fingerprint, value.parse()))
    .conflicting_with("mqtt-ca"),
    Flag::new(
        "name",
        "This camera's name on the web page and in MQTT [default: from the host name]",
    )
    .value("NAME", |config, value| {
        ensure!(!value.value.is_empty(), "the name is empty");
        set_some(&mut config.servers.camera_name, value.parse())
    }),
])
.with_heading("Outputs");

pub const OVERLAY: Group = Group::new(&[
    Flag::new("overlay", "How objects are drawn in the video [default: boxes]")
        .value("STYLE", |config, value| set_some(&mut config.overlay.style, value.parse()))
        .with_choices(STYLES),
    Flag::new("no-overlay", "The same as --overlay none")
        .switch(|config| &mut config.overlay.hide_boxes)
        .conflicting_with("overlay"),
    Flag::new("timestamp", "Show the date, the time and the camera's name in the video")
        .switch(|config| &mut config.overlay.show_timestamp),
    Flag::new("stats", "Show the clock, the rates and the regions of interest in the video")
        .switch(|config| &mut config.overlay.show_statistics),
    Flag::new(
        "output-resolution",
        "Scale the video to fit this size; detection uses the captured size",
    )
    .value("WxH", |config, value| set_some(&mut config.overlay.output_size, value.parse())),
    Flag::new(
        "bitrate",
        "Bits per second of H.264, such as 800k or 4M [default: by quality, up to 3M at \
         720p30 unless it is for detect --output]",
    )
    .value("RATE", |config, value| {
        set_some(&mut config.overlay.bitrate, parse_bitrate(value.to_text()?))
    }),
])
.with_heading("Overlay");

/// Separate from [`OVERLAY`], since it belongs with the class names.
pub const FONT: Group =
    Group::new(&[Flag::new("font", "A TrueType or OpenType font for the labels")
        .value("FILE", |config, value| set_some(&mut config.overlay.font, value.to_path()))])
    .with_heading("Overlay");

/// Stores `parsed` in `field`, unless `value` turns the output off.
fn set_unless_off<T>(
    field: &mut Option<T>,
    is_off: &mut bool,
    value: &RawValue,
    parsed: Result<T>,
) -> Result<()> {
    *is_off = value.value == OFF;
    if *is_off { Ok(()) } else { set_some(field, parsed) }
}
