//! Ctrl-C, SIGTERM and SIGHUP.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use pisight_pipeline::thread::Shutdown;

/// After this time a graceful shutdown counts as stalled, and another signal exits immediately.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

static SHUTDOWN: OnceLock<Shutdown> = OnceLock::new();

pub const EXIT_SUCCESS: i32 = 0;
pub const EXIT_FAILURE: i32 = 1;

/// Until [`get_shutdown`] is called, a signal exits the process immediately with `exit_status`.
pub fn install_handlers(exit_status: i32) -> Result<()> {
    let mut first_signal_time = None;
    let handle_signal = move || {
        let Some(shutdown) = SHUTDOWN.get() else { std::process::exit(exit_status) };
        if first_signal_time.get_or_insert_with(Instant::now).elapsed() > SHUTDOWN_TIMEOUT {
            tracing::error!(
                "interrupted again before the shutdown finished; results may be partial"
            );
            std::process::exit(EXIT_FAILURE)
        }
        shutdown.request();
    };
    // SAFETY: ignoring a signal runs no code.
    let ignore_sighup = || unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) };
    // `nohup` sets `SIG_IGN`, which `set_handler` would overwrite.
    let was_sighup_ignored = ignore_sighup() == libc::SIG_IGN;
    ctrlc::set_handler(handle_signal).context("cannot handle signals")?;
    if was_sighup_ignored {
        ignore_sighup();
    }
    Ok(())
}

/// Returns the token that signals trigger from now on. Call it before acquiring resources.
pub fn get_shutdown() -> Shutdown {
    SHUTDOWN.get_or_init(Shutdown::default).clone()
}
