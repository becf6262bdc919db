//! `pisight cameras`.

use std::io::{self, Write};

use anyhow::Result;
use pisight_pipeline::source::{CameraInfo, CaptureMode, SourceError, list_cameras};

use crate::config::Config;

pub fn run(_: Config) -> Result<()> {
    let (cameras, errors): (Vec<_>, Vec<_>) = list_cameras().into_iter().partition(Result::is_ok);
    // A missing permission gives the same error for every node, so only the first is reported.
    let error = errors.into_iter().find_map(Result::err);
    if cameras.is_empty() {
        return Err(error.unwrap_or(SourceError::NoCamera).into());
    }
    for camera in cameras.iter().flatten() {
        print_camera(camera, &mut io::stdout().lock())?;
    }
    error.inspect(|error| tracing::warn!("{error}"));
    Ok(())
}

fn print_camera(camera: &CameraInfo, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{}\n  --source {}", camera.name, camera.source)?;
    for modes in camera.modes.chunk_by(|a, b| a.format == b.format) {
        for (row_index, modes) in modes.chunks(4).enumerate() {
            let format = if row_index == 0 { modes[0].format.as_str() } else { "" };
            let cells: String =
                modes.iter().map(|mode| format!("{:18}", format_mode(mode))).collect();
            writeln!(out, "  {format:5} {}", cells.trim_end())?;
        }
    }
    Ok(())
}

/// Formats the resolution and its maximum frame rate.
fn format_mode(mode: &CaptureMode) -> String {
    match mode.rates.iter().copied().reduce(f64::max) {
        Some(max_fps) => format!("{}@{}", mode.resolution, (max_fps * 10.0).round() / 10.0),
        None => mode.resolution.to_string(),
    }
}
