//! The settings of the source and its orientation.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Result, bail};
use jiff::SignedDuration;
use pisight_pipeline::source::SourceSpec;

use crate::config::Config;
use crate::config::origin::RawValue;
use crate::config::parse::parse_duration;
use crate::config::setting::{Arity, Flag, Group, push, set, set_some};

/// The source without its flag, as in `pisight run clip.mp4`.
pub const POSITIONAL_SOURCE: Group = Group::new(&[Flag::new("SOURCE", "The same as --source")
    .value("SOURCE", set_source)
    .conflicting_with("source")])
.ignoring_file();

/// Of a live source.
pub const SOURCE: Group = Group::new(&[
    Flag::new(
        "source",
        "/dev/videoN, libcamera[:NAME], a file, a directory, an rtsp:// or http:// URL, or test \
         [default: the first camera]",
    )
    .value("SRC", set_source),
    Flag::new("detect-source", "A substream to detect in, so that an RTSP source is recorded and served without being decoded")
    .value("URL", |config, value| match SourceSpec::parse(&value.value)? {
        SourceSpec::Stream(url) => set_some(&mut config.source.passthrough.substream, Ok(url)),
        _ => bail!("give the rtsp:// or http:// URL of the camera's substream"),
    }),
    Flag::new("detect-offset", "How much later the source shows a scene than --detect-source, such as 400ms or -1s")
    .value("OFFSET", |config, value| set(&mut config.source.passthrough.delay, parse_offset(value.to_text()?))),
    Flag::new( "source-fingerprint",
        "Accept only the TLS certificate with this SHA-256 fingerprint from the source",
    )
    .value("SHA256", |config, value| {
        set_some(&mut config.source.capture.fingerprint, value.parse())
    }),
    Flag::new("resolution", "The size to request from the camera")
        .value("WxH", |config, value| set(&mut config.source.capture.resolution, value.parse()))
        .with_default("1280x720"),
    Flag::new("control", "Set a V4L2 or libcamera control; may be repeated")
        .value("NAME=VALUE", |config, value| {
            push(&mut config.source.capture.controls, value.parse())
        })
        .with_arity(Arity::List),
    Flag::new(
        "tuning-file",
        "libcamera's tuning file for a CSI camera, such as a NoIR camera's imx708_noir.json",
    )
    .value("FILE", |config, value| {
        set_some(&mut config.source.tuning_file, check_tuning_file(value.to_path()?))
    }),
    Flag::new("loop", "Restart a file or a directory at its end").switch(|config| &mut config.source.repeat),
    Flag::new(
        "wait-for-source",
        "Show \"no signal\" until the source appears, instead of failing at the start",
    )
    .switch(|config| &mut config.source.wait_for_source),
])
.with_heading("Source");

/// Of cameras and files alike.
pub const TRANSFORM: Group = Group::new(&[
    Flag::new(
        "fps",
        "The frame rate to request from a camera, and that of a video that states none",
    )
    .value("RATE", |config, value| {
        set(&mut config.source.capture.fps, value.to_number(0.5..=1000.0))
    })
    .with_default("30"),
    Flag::new("rotate", "Rotate the image clockwise")
        .value("DEGREES", |config, value| set(&mut config.source.rotation_degrees, value.parse()))
        .with_choices(&["0", "90", "180", "270"])
        .with_default("0"),
    Flag::new("hflip", "Swap left and right, after any rotation")
        .switch(|config| &mut config.source.hflip),
    Flag::new("vflip", "Swap top and bottom, after any rotation")
        .switch(|config| &mut config.source.vflip),
    Flag::new(
        "crop",
        "Detect only in this part of the rotated image, in pixels or in fractions up to 1",
    )
    .value("LEFT,TOP,WIDTH,HEIGHT", |config, value| {
        set_some(&mut config.source.crop, value.parse())
    }),
])
.with_heading("Source");

fn set_source(config: &mut Config, value: &RawValue) -> Result<()> {
    set_some(&mut config.source.spec, Ok(SourceSpec::parse(&value.to_path_or_name())?))
}

fn parse_offset(text: &str) -> Result<SignedDuration> {
    let (sign, magnitude) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    Ok(SignedDuration::try_from(parse_duration(magnitude, 0..=3)?)? * sign)
}

fn check_tuning_file(path: PathBuf) -> Result<PathBuf> {
    let cause = match File::open(&path) {
        Ok(_) if path.is_file() => return Ok(path),
        Ok(_) => "it is not a regular file".to_owned(),
        Err(error) => error.to_string(),
    };
    bail!(
        "{}: {cause}; tuning files are in /usr/share/libcamera/ipa/rpi/pisp on a Pi 5, and in \
         /usr/share/libcamera/ipa/rpi/vc4 on earlier models",
        path.display()
    )
}
