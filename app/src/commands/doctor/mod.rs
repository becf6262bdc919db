//! `pisight doctor`: diagnoses common failures on a Pi, and prints a hint for each.

mod alerts;
mod media;
mod result;
mod self_test;
mod system;

use std::io::{self, Write};

use Check::{Camera, Machine};
use anyhow::{Result, ensure};
use result::CheckResult;
use self_test::CameraContext;

use crate::config::Config;
use crate::error::format_error;
use crate::system::temperature;

#[derive(Clone, Copy)]
enum Check {
    /// Runs once.
    Machine(fn(&Config) -> Result<CheckResult>),
    /// Runs for each camera.
    Camera(fn(&mut CameraContext) -> Result<CheckResult>),
}

const CHECKS: [(&str, Check); 13] = [
    ("settings", Camera(self_test::check_settings)),
    ("groups", Machine(|_| system::check_device_access())),
    ("GStreamer", Machine(|_| media::check_plugins())),
    ("camera", Camera(|camera| media::check_camera(&camera.config.source))),
    ("encoder", Camera(|camera| media::check_encoder(&camera.config.source))),
    ("display", Machine(|_| media::check_display())),
    ("model", Camera(self_test::check_model)),
    ("kernels", Machine(|config| self_test::check_kernels(&config.model))),
    ("disk", Machine(|config| system::check_disk(config.recording.directory.as_deref()))),
    ("temperature", Machine(|_| system::check_temperature(temperature::read_celsius()))),
    ("power", Machine(|_| system::check_power())),
    ("alerts", Machine(alerts::check_alerts)),
    ("test scene", Machine(|_| self_test::check_pipeline())),
];

pub fn run(config: Config) -> Result<()> {
    let mut cameras = Vec::from_iter(config.list_cameras().iter().map(CameraContext::new));
    let mut failed_checks = Vec::new();
    let mut print_result = |name: &'static str, config: &Config, result: Result<CheckResult>| {
        let prefix = config.section_name.as_ref().map_or_default(|it| format!("{}: ", it.value));
        let (status, message) = match result {
            Ok(CheckResult::Passed(message)) => ("ok", message),
            Ok(CheckResult::Warning(message)) => ("warn", message),
            Err(error) => {
                failed_checks.push(name);
                ("FAIL", format_error(&error))
            }
        };
        writeln!(io::stdout(), "{status:<5} {name:<12} {prefix}{message}")
    };
    for (name, check) in CHECKS {
        match check {
            Machine(check) => print_result(name, &config, check(&config))?,
            Camera(check) => {
                for camera in &mut cameras {
                    let result = check(camera);
                    print_result(name, camera.config, result)?;
                }
            }
        }
    }
    failed_checks.dedup();
    ensure!(failed_checks.is_empty(), "these checks failed: {}", failed_checks.join(", "));
    Ok(())
}
