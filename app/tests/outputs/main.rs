//! The binary's outputs, tested with real clients.

mod alerts;
mod connections;
mod files;
mod mqtt;
mod mqtt_commands;
mod mqtt_tls;
mod ntfy_server;
mod recipes;
mod rtsp;
#[path = "../support/mod.rs"]
mod support;
#[path = "../../src/system/tls.rs"]
mod tls;
mod web;
mod web_access;
mod web_page;
mod web_recordings;
mod window;

use std::process::Command;

use image::RgbImage;
use pisight_overlay::get_palette_color;
use pisight_pipeline::test_scene;
use support::camera::Camera;
use support::create_pisight_command;

const SIZE: (u32, u32) = (640, 360);

/// `pisight run` on a small test scene.
fn create_run_command() -> Command {
    let mut command = create_pisight_command();
    let resolution = format!("{}x{}", SIZE.0, SIZE.1);
    command.args(["run", "--source", "test", "--threads", "1", "--detect-fps", "10"]);
    command.args(["--resolution", &resolution]);
    command
}

/// Whether `image` has a label: a long row of a class's color, with dark text just below it.
fn has_label(image: &RgbImage) -> bool {
    const RUN_LENGTH: usize = 40;
    let rows: Vec<_> = image.as_chunks::<3>().0.chunks(image.width() as usize).collect();
    (0..test_scene::NAMES.len()).map(get_palette_color).any(|color| {
        let is_background =
            |pixel: &[u8; 3]| pixel.iter().zip(color).all(|(a, b)| a.abs_diff(b) < 24);
        let is_text = |pixel: &&[u8; 3]| pixel[1] < color[1] / 2;
        rows.windows(9).any(|rows| {
            rows[0].windows(RUN_LENGTH).zip(rows[8].windows(RUN_LENGTH)).any(|(margin, text)| {
                margin.iter().all(is_background)
                    && (6..30).contains(&text.iter().filter(is_text).count())
            })
        })
    })
}
