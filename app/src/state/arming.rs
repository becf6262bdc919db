//! Whether alerts are armed: the schedule, and the manual setting that overrides it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use pisight_pipeline::atomic_file::write_durably;
use serde::{Deserialize, Serialize};

use crate::config::Schedule;
use crate::system::directories::get_state_directory;

/// The one arming state of a process. Clones share it. The default is armed, and saves nothing.
#[derive(Clone, Debug, Default)]
pub struct Arming(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    schedule: Schedule,
    /// Never locked during I/O.
    manual_setting: Mutex<Option<ManualSetting>>,
    /// Locked during a change, so that the file has the last one.
    path: Mutex<Option<PathBuf>>,
}

/// It applies until the schedule's first change after `time`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct ManualSetting {
    #[serde(rename = "armed")]
    is_armed: bool,
    time: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct ArmingState {
    #[serde(rename = "armed")]
    pub is_armed: bool,
    /// When the schedule next changes `is_armed`.
    pub until: Option<Timestamp>,
}

impl Arming {
    /// Restores the manual setting of the process `name`. An unreadable one is logged and ignored.
    pub fn load(name: &str, schedule: Schedule) -> Self {
        let file_name = format!("{}.json", utf8_percent_encode(name, NON_ALPHANUMERIC));
        let path = get_state_directory().map(|it| it.join("arming").join(file_name));
        let manual_setting = path.as_deref().filter(|path| path.exists()).and_then(|path| {
            let warn = |error: &_| tracing::warn!("ignoring {}: {error}", path.display());
            read_setting(path).inspect_err(warn).ok()
        });
        let (manual_setting, path) = (Mutex::new(manual_setting), Mutex::new(path));
        Self(Arc::new(Shared { schedule, manual_setting, path }))
    }

    /// It does not block on the disk.
    pub fn get_state(&self) -> ArmingState {
        let manual_setting = *self.lock_setting();
        compute_state(&self.0.schedule, manual_setting, Timestamp::now(), &TimeZone::system())
    }

    /// Takes effect at once, and then blocks on the disk. A failure to save is only logged, since
    /// a full disk must not prevent arming.
    pub fn set_armed(&self, is_armed: bool) {
        let path = self.0.path.lock().unwrap_or_else(PoisonError::into_inner);
        let setting = ManualSetting { is_armed, time: Timestamp::now() };
        *self.lock_setting() = Some(setting);
        tracing::info!("alerts are {}", if is_armed { "armed" } else { "disarmed" });
        let path = path.as_deref().ok_or_else(|| io::Error::other("there is no state directory"));
        if let Err(error) = path.and_then(|path| write_setting(path, setting)) {
            tracing::warn!("cannot save the arming state, so a restart reverts it: {error}");
        }
    }

    fn lock_setting(&self) -> MutexGuard<'_, Option<ManualSetting>> {
        self.0.manual_setting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn compute_state(
    schedule: &Schedule,
    manual_setting: Option<ManualSetting>,
    now: Timestamp,
    zone: &TimeZone,
) -> ArmingState {
    if let Some(ManualSetting { is_armed, time }) = manual_setting {
        let (is_scheduled, expiry) = schedule.evaluate_at(time, zone);
        if expiry.is_none_or(|expiry| now < expiry) {
            // A setting that opposes the schedule agrees with it from `expiry` on.
            let find_next_change = |time| schedule.evaluate_at(time, zone).1;
            let until =
                if is_armed == is_scheduled { expiry } else { expiry.and_then(find_next_change) };
            return ArmingState { is_armed, until };
        }
    }
    let (is_armed, until) = schedule.evaluate_at(now, zone);
    ArmingState { is_armed, until }
}

fn read_setting(path: &Path) -> io::Result<ManualSetting> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

fn write_setting(path: &Path, setting: ManualSetting) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    write_durably(path, &serde_json::to_vec(&setting)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn manual_setting_lasts_until_the_next_scheduled_change() {
        let parse_time = |text| format!("2027-01-{text}:00Z").parse::<Timestamp>().unwrap();
        let nights = Schedule { periods: vec!["22:00-06:00".parse().unwrap()] };
        for (schedule, (is_armed, time), now, expected, until) in [
            (&nights, (false, "08T23"), "09T05", false, Some("09T22")),
            (&nights, (false, "08T23"), "09T23", true, Some("10T06")),
            (&nights, (false, "08T12"), "08T13", false, Some("08T22")),
            (&nights, (true, "08T12"), "08T13", true, Some("09T06")),
            (&nights, (true, "08T12"), "09T13", false, Some("09T22")),
            (&Schedule::default(), (false, "01T00"), "31T00", false, None),
        ] {
            let setting = Some(ManualSetting { is_armed, time: parse_time(time) });
            let actual = compute_state(schedule, setting, parse_time(now), &TimeZone::UTC);
            assert_eq!(actual, ArmingState { is_armed: expected, until: until.map(parse_time) });
        }
    }
}
