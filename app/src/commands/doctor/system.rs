//! Checks of device permissions, the disk, the temperature and the power supply.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use rustix::fs::{Access, access, statvfs};

use super::result::CheckResult::{self, Passed, Warning};

const THROTTLE_CELSIUS: f64 = 80.0;
const COOLING_HINT: &str = "fit a heat sink or a fan, or open the case";

/// Checks the device nodes, since a desktop session has access without group membership.
pub fn check_device_access() -> Result<CheckResult> {
    let list_directory =
        |directory| fs::read_dir(directory).into_iter().flatten().flatten().map(|it| it.path());
    let is_media_device = |path: &PathBuf| {
        let prefixes = ["/dev/video", "/dev/media", "/dev/fb", "/dev/dma_heap/"];
        prefixes.iter().any(|prefix| path.to_string_lossy().starts_with(prefix))
    };
    let devices =
        list_directory("/dev").chain(list_directory("/dev/dma_heap")).filter(is_media_device);
    let mut inaccessible =
        devices.filter(|path| access(path, Access::READ_OK | Access::WRITE_OK).is_err());
    Ok(match inaccessible.next() {
        None if rustix::process::geteuid().is_root() => Warning(
            "root may open anything; to check the service's permissions, use `sudo -u pisight`"
                .into(),
        ),
        None => Passed("no camera or display device is inaccessible to this user".into()),
        Some(path) => Warning(format!(
            "{} is inaccessible to this user; run `sudo usermod -aG video $USER` and log in again",
            path.display()
        )),
    })
}

pub fn check_disk(recording_directory: Option<&Path>) -> Result<CheckResult> {
    const MIN_FREE_SPACE: ByteSize = ByteSize::gb(3);
    let directory = std::path::absolute(recording_directory.unwrap_or(Path::new(".")))?;
    let existing_ancestor = directory.ancestors().find(|path| path.exists()).unwrap_or(&directory);
    let name = existing_ancestor.display();
    ensure!(
        recording_directory.is_none() || access(existing_ancestor, Access::WRITE_OK).is_ok(),
        "{name} is read-only, or belongs to another user; change its permissions or --record"
    );
    let file_system = statvfs(existing_ancestor)
        .with_context(|| format!("cannot read the free space of {name}"))?;
    let free_space = ByteSize(file_system.f_bavail * file_system.f_frsize);
    let message = format!("{} free at {name}", free_space.display().si());
    let warning = "so few recordings will be kept; free some space, or use a USB drive";
    Ok(if free_space < MIN_FREE_SPACE {
        Warning(format!("{message}, {warning}"))
    } else {
        Passed(message)
    })
}

pub fn check_temperature(celsius: Option<f64>) -> Result<CheckResult> {
    let Some(celsius) = celsius else { return Ok(Passed("no sensor to read".into())) };
    let message = format!("{celsius:.0} °C");
    Ok(if celsius < THROTTLE_CELSIUS - 5.0 {
        Passed(message)
    } else {
        Warning(format!("{message}, and a Pi throttles from {THROTTLE_CELSIUS} °C; {COOLING_HINT}"))
    })
}

/// Queries the Pi's firmware, which records under-voltage and throttling since the boot.
pub fn check_power() -> Result<CheckResult> {
    let output = match Command::new("vcgencmd").arg("get_throttled").output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Ok(Passed("not checked, since only a Pi has vcgencmd".into()));
        }
        output => output.context("cannot run vcgencmd")?,
    };
    let stdout = String::from_utf8_lossy(&output.stdout);
    let flags = stdout.trim().strip_prefix("throttled=0x");
    match flags.and_then(|flags| u32::from_str_radix(flags, 16).ok()) {
        Some(flags) => evaluate_throttle_flags(flags),
        None => Ok(Warning("vcgencmd cannot reach the firmware; try `sudo pisight doctor`".into())),
    }
}

/// Bits 0 to 3 are the current state; bits 16 to 19 are set if it has occurred since the boot.
fn evaluate_throttle_flags(flags: u32) -> Result<CheckResult> {
    const UNDER_VOLTAGE: u32 = 0b0001;
    /// Frequency capped, throttled, soft temperature limit.
    const THROTTLED: u32 = 0b1110;
    const POWER_SUPPLY_HINT: &str =
        "use the official power supply (27 W for a Pi 5) and a short cable";
    let (current_flags, past_flags) = (flags, flags >> 16);
    if current_flags & UNDER_VOLTAGE != 0 {
        bail!(
            "under-voltage now, which throttles the Pi and causes camera and disk errors; {POWER_SUPPLY_HINT}"
        );
    }
    Ok(if current_flags & THROTTLED != 0 {
        Warning(format!("throttled now; {COOLING_HINT}"))
    } else if past_flags & UNDER_VOLTAGE != 0 {
        Warning(format!("under-voltage since the boot; {POWER_SUPPLY_HINT}"))
    } else if past_flags & THROTTLED != 0 {
        Warning(format!("throttled since the boot; {COOLING_HINT}"))
    } else {
        Passed("no under-voltage or throttling since the boot".into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_throttle_flag_has_its_own_hint() {
        let format_result =
            |flags| format!("{:?}", evaluate_throttle_flags(flags).map_err(|it| it.to_string()));
        assert!(format_result(0).starts_with("Ok(Passed"));
        assert!(format_result(0x50005).starts_with("Err(\"under-voltage now"));
        assert!(format_result(0x50000).contains("under-voltage since the boot; use the official"));
        assert!(format_result(0xe0008).contains("throttled now; fit a heat sink"));
        assert!(format_result(0x20000).contains("throttled since the boot; fit a heat sink"));
    }

    #[test]
    fn warns_below_throttle_temperature() {
        assert_eq!(check_temperature(Some(61.2)).unwrap(), Passed("61 °C".into()));
        assert!(matches!(check_temperature(Some(77.0)), Ok(Warning(_))));
    }
}
