//! Turns a panic in any thread into an orderly shutdown with a failure status.

use std::sync::OnceLock;

use anyhow::{Result, bail};

use super::signals;

/// The name of the first thread that panicked.
static PANICKED_THREAD: OnceLock<String> = OnceLock::new();

/// Installs the hook. It also covers threads that nothing joins, and tasks of the web server.
pub fn install_hook() {
    let print_message = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |info| {
        print_message(info);
        PANICKED_THREAD.get_or_init(|| std::thread::current().name().unwrap_or("unnamed").into());
        signals::get_shutdown().request();
    }));
}

/// Fails if any thread has panicked.
pub fn check_threads() -> Result<()> {
    match PANICKED_THREAD.get() {
        Some(name) => bail!("the {name} thread panicked; please report the message above"),
        None => Ok(()),
    }
}
