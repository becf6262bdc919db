//! `pisight password`.

use std::io::Write;

use anyhow::Context;
use pisight_pipeline::access::Credentials;

use crate::config::Config;
use crate::state;

pub fn run(config: Config) -> anyhow::Result<()> {
    let Credentials { password, viewer_password, .. } = state::load_credentials()?;
    let password = if config.servers.is_viewer { viewer_password } else { Some(password) };
    let password = password.with_context(|| format!("set {}", state::VIEWER_PASSWORD_VARIABLE))?;
    writeln!(std::io::stdout(), "{password}")?;
    if state::service_has_other_password() {
        tracing::info!("that is your own password; `sudo pisight password` shows the service's");
    }
    Ok(())
}
