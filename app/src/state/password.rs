//! The passwords for RTSP and the web page.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use pisight_pipeline::access::Credentials;
use pisight_pipeline::atomic_file::write_secret_if_absent;

const PASSWORD_VARIABLE: &str = "PISIGHT_PASSWORD";
pub const VIEWER_PASSWORD_VARIABLE: &str = "PISIGHT_VIEWER_PASSWORD";
/// The password file of the systemd units.
const SERVICE_PASSWORD_PATH: &str = "/var/lib/pisight/password";
/// 32 characters that need no escaping in a URL and are not mistaken for one another.
const ALPHABET: &[u8; 32] = b"abcdefghijkmnpqrstuvwxyz23456789";
/// 80 bits.
const PASSWORD_LENGTH: usize = 16;
const MIN_DISTINCT_CHARACTERS: usize = 9;

/// The passwords from the environment, or else the stored ones, which are generated on first use.
/// With no writable state directory and only the administrator's password, there is no viewer.
pub fn load_credentials() -> Result<Credentials> {
    let (password, is_generated) = load_password(PASSWORD_VARIABLE, "password")?;
    let viewer = load_password(VIEWER_PASSWORD_VARIABLE, "viewer-password");
    let viewer = viewer.inspect_err(|error| tracing::warn!("there is no user viewer: {error:#}"));
    let (viewer_password, is_viewer_generated) = viewer.ok().unzip();
    let mut credentials = Credentials::new(password, viewer_password);
    credentials.is_generated = is_generated && is_viewer_generated != Some(false);
    Ok(credentials)
}

/// The administrator's password from the environment or the state directory; `None` if it is yet to
/// be generated.
pub fn read_existing_password() -> Result<Option<String>> {
    if let Some(password) = read_variable(PASSWORD_VARIABLE)? {
        return Ok(Some(password));
    }
    let path = get_password_path()?;
    let read_file = || path.try_exists()?.then(|| read_password(&path)).transpose();
    read_file().with_context(|| describe_file_error(&path, PASSWORD_VARIABLE))
}

/// Returns the password, and whether it was generated.
fn load_password(variable: &str, file_name: &str) -> Result<(String, bool)> {
    if let Some(password) = read_variable(variable)? {
        return Ok((password, false));
    }
    let path = get_password_path()?.with_file_name(file_name);
    let password = if path.exists() { read_password(&path) } else { generate_file(&path) };
    let password = password.with_context(|| describe_file_error(&path, variable))?;
    let is_generated = has_generated_format(&password);
    Ok((password, is_generated))
}

fn read_variable(name: &str) -> Result<Option<String>> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty());
    value
        .map(|it| it.into_string().ok().with_context(|| format!("{name} is not UTF-8")))
        .transpose()
}

/// Reads a file that contains one password and an optional line ending.
pub fn read_password(path: &Path) -> Result<String> {
    let text = fs::read_to_string(path)?;
    let password = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    ensure!(!password.is_empty(), "the file is empty");
    Ok(password.to_owned())
}

/// Whether the systemd service has a password of its own that this user does not share.
pub fn service_has_other_password() -> bool {
    let service_path = Path::new(SERVICE_PASSWORD_PATH);
    service_path.parent().is_some_and(Path::exists)
        && get_password_path().is_ok_and(|path| path != service_path)
}

fn get_password_path() -> Result<PathBuf> {
    // So that `sudo pisight password` shows the service's.
    let is_root = rustix::process::geteuid().is_root();
    if is_root
        && std::env::var_os("STATE_DIRECTORY").is_none()
        && Path::new(SERVICE_PASSWORD_PATH).exists()
    {
        return Ok(SERVICE_PASSWORD_PATH.into());
    }
    let directory = crate::system::directories::get_state_directory();
    Ok(directory
        .with_context(|| format!("there is no home directory; set {PASSWORD_VARIABLE}"))?
        .join("password"))
}

/// Distinguishes the output of [`generate_file`] from a password that a user wrote into the file.
/// A generated password that fails this test (fewer than 1 in 100) is only rate limited.
fn has_generated_format(password: &str) -> bool {
    let distinct_count = ALPHABET.iter().filter(|byte| password.as_bytes().contains(byte)).count();
    password.len() == PASSWORD_LENGTH
        && password.bytes().all(|byte| ALPHABET.contains(&byte))
        && distinct_count >= MIN_DISTINCT_CHARACTERS
}

fn describe_file_error(path: &Path, variable: &str) -> String {
    format!("cannot store the password in {} (or set {variable})", path.display())
}

/// Stores a random password at `path`, and returns the password that the file then contains.
fn generate_file(path: &Path) -> Result<String> {
    let directory = path.parent().expect("the path has a parent directory");
    fs::create_dir_all(directory)?;
    let mut random_bytes = [0_u8; PASSWORD_LENGTH];
    getrandom::fill(&mut random_bytes).map_err(io::Error::other)?;
    let password = random_bytes.map(|byte| ALPHABET[usize::from(byte) % ALPHABET.len()]);
    // If two instances start concurrently, the first one's password is kept.
    write_secret_if_absent(path, &[&password[..], b"\n"].concat())?;
    read_password(path)
}
