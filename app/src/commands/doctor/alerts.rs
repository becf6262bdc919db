//! The check that sends a test alert.

use anyhow::{Result, bail, ensure};

use super::result::CheckResult::{self, Passed, Warning};
use crate::alert::{Endpoint, TEXT_ONLY_HINT, send_test_alert};
use crate::commands::alerts::build_site;
use crate::config::Config;

/// Contacts a server only with `--test-alert`.
pub fn check_alerts(config: &Config) -> Result<CheckResult> {
    let endpoints = Endpoint::from_config(&config.alerts)?;
    let names = Vec::from_iter(endpoints.iter().map(ToString::to_string)).join(", ");
    match (config.alerts.sends_test, endpoints.is_empty()) {
        (true, true) => bail!("--test-alert needs --ntfy URL or --webhook URL"),
        (false, true) => {
            return Ok(Passed("none are set; --ntfy URL sends them to a phone".into()));
        }
        (false, false) => return Ok(Passed(format!("{names}; --test-alert sends a test"))),
        (true, false) => {}
    }
    let (site, mut errors, mut warnings) = (build_site(config, config.servers.web), vec![], vec![]);
    for endpoint in &endpoints {
        match send_test_alert(endpoint, &site) {
            Ok(true) => {}
            Ok(false) => warnings.push(format!("{endpoint} {TEXT_ONLY_HINT}")),
            Err(error) => errors.push(error.to_string()),
        }
    }
    ensure!(errors.is_empty(), errors.join("; "));
    Ok(match warnings.is_empty() {
        true => Passed(format!("a test alert was accepted by {names}")),
        false => Warning(warnings.join("; ")),
    })
}
