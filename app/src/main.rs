//! The `pisight` command.

#[cfg(not(target_pointer_width = "64"))]
compile_error!("pisight needs a 64-bit system; install the 64-bit edition of Raspberry Pi OS");

// The modules are ordered layers: each imports only earlier ones.

// Exit statuses and hints.
mod error;

// Directories, logging, signals, systemd and TLS.
mod system;

// Flags and the settings file, as one typed value.
mod config;

// Passwords, login sessions, the arming state and drawn regions.
mod state;

// Downloads, loads and compiles the model.
mod model_loader;

// Sends notifications and webhooks.
mod alert;

// Publishes to a broker.
mod mqtt;

// The web page and its API.
mod web;

// One module for each subcommand.
mod commands;

// The list of subcommands.
mod cli;

use std::process::ExitCode;

use error::{UsageError, format_error, is_closed_pipe};
use pisight_pipeline::source::CaptureOptions;
use system::{allocator, logging, panic, rtsp_library};
use tracing::Level;

fn main() -> ExitCode {
    allocator::configure_allocator();
    panic::install_hook();
    let parsed = cli::parse_command_line();
    logging::init_logging(match &parsed {
        Ok((_, config)) if config.quiet => Level::WARN,
        Ok((_, config)) if config.verbose => Level::DEBUG,
        _ => Level::INFO,
    });
    // Its absence is reported only when RTSP is used.
    let _ = rtsp_library::load_library();
    let result = parsed.and_then(|(handler, config)| {
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        // SAFETY: nothing above starts a thread.
        unsafe { CaptureOptions::configure_libcamera(config.source.tuning_file.as_deref()) }?;
        handler(config)
    });
    match panic::check_threads().and(result) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{}", format_error(&error));
            ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
        }
    }
}
