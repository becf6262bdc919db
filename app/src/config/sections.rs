//! The `[camera.NAME]` sections of the settings file.

use super::file::{FileEntry, FileValue};
use super::origin::Located;
use crate::error::UsageError;

/// Each has about ten threads, and more would get too little of a Pi's detector.
const MAX_CAMERAS: usize = 16;
const MAX_NAME_LENGTH: usize = 32;

/// The settings of the process, which a section cannot have. So are those that start with `mqtt`.
const PROCESS_KEYS: &[&str] = &[
    "alert-schedule",
    "allowed-host",
    "display",
    "duration",
    "events",
    "fullscreen",
    "json",
    "max-age",
    "max-size",
    "min-free",
    "name",
    "no-password",
    "ntfy",
    "ntfy-token-file",
    "on-event",
    "quiet",
    "record",
    "rtsp",
    "threads",
    "tuning-file",
    "verbose",
    "web",
    "web-url",
    "webhook",
    "webhook-token-file",
];

/// A camera's name, and its entries.
pub type Section = (Located<String>, Vec<FileEntry>);

/// Removes the sections from `entries`, and returns them in the file's order.
pub fn take_sections(entries: &mut Vec<FileEntry>) -> Result<Vec<Section>, UsageError> {
    let mut sections = Vec::<Section>::new();
    let is_camera_table = |entry: &mut FileEntry| {
        entry.key.eq_ignore_ascii_case("camera") && matches!(entry.value, FileValue::Section(_))
    };
    for table in entries.extract_if(.., is_camera_table) {
        let FileValue::Section(cameras) = table.value else { continue };
        for FileEntry { key: name, origin, value } in cameras {
            let reject = |message: &str| Err(origin.create_error(message));
            let FileValue::Section(entries) = value else {
                return reject("a camera's section needs a name, as in [camera.drive]");
            };
            // Names appear in paths, URLs and topics, and on file systems that ignore case.
            let is_valid = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
            if !(1..=MAX_NAME_LENGTH).contains(&name.len()) || !name.bytes().all(is_valid) {
                return reject(&format!(
                    "the camera name {name:?} is not valid; use 1 to {MAX_NAME_LENGTH} ASCII \
                     letters, digits, - and _"
                ));
            } else if sections.iter().any(|(other, _)| other.value.eq_ignore_ascii_case(&name)) {
                return reject(&format!("two cameras are called \"{name}\"; rename one"));
            } else if sections.len() == MAX_CAMERAS {
                return reject(&format!(
                    "a settings file can have at most {MAX_CAMERAS} cameras; move the rest to another"
                ));
            }
            sections.push((origin.attach(name), entries));
        }
    }
    Ok(sections)
}

/// Fails if the setting `name`, which `entry` sets in a section, belongs to the process.
pub fn reject_process_key(name: &str, entry: &FileEntry) -> Result<(), UsageError> {
    if PROCESS_KEYS.contains(&name) || name.starts_with("mqtt") {
        let message = format!("`{name}` applies to all cameras; move it above the first section");
        return Err(entry.origin.create_error(message));
    }
    Ok(())
}
