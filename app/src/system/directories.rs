//! The directory of persistent state.

use std::path::PathBuf;

/// Returns systemd's `STATE_DIRECTORY`, or else the user's; `None` without a home directory.
pub fn get_state_directory() -> Option<PathBuf> {
    let variable = std::env::var_os("STATE_DIRECTORY");
    variable.and_then(|paths| std::env::split_paths(&paths).next()).or_else(|| {
        Some(directories::ProjectDirs::from("", "", "pisight")?.state_dir()?.to_owned())
    })
}
