//! Helpers shared by the integration tests.

#![allow(dead_code, reason = "each test binary uses its own part of this")]

pub mod agreement;
pub mod browser;
pub mod camera;
pub mod desktop;
pub mod mock_server;
mod process;
pub mod scene;

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

pub use process::ChildProcess;

/// The timeout of every wait. It is long enough for a heavily loaded machine.
pub const TIMEOUT: Duration = Duration::from_secs(90);
pub const PASSWORD: &str = "test-password";
/// For tests whose results follow from exact scores, which differ between instruction sets.
pub const KERNEL_OPTIONS: &[&str] =
    if cfg!(target_arch = "x86_64") { &["--kernels", "avx2"] } else { &[] };

/// The root of the repository.
pub fn get_project_directory() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The binary, with model downloads disabled and isolated from the user's environment.
pub fn create_pisight_command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pisight"));
    command.env("PISIGHT_OFFLINE", "1").env("PISIGHT_PASSWORD", PASSWORD).stdin(Stdio::null());
    for variable in ["PISIGHT_MODEL", "DISPLAY", "WAYLAND_DISPLAY", "NOTIFY_SOCKET"] {
        command.env_remove(variable);
    }
    // A new path for each process, so that none ends the open events of a killed process.
    command.env("XDG_STATE_HOME", tempfile::tempdir().unwrap().path());
    command
}

/// The built-in detector of the test scene, as a file for `--model`.
pub fn get_scene_model_path() -> PathBuf {
    get_project_directory().join("pipeline/src/test_scene/detector.onnx")
}

/// A path in the test data directory. If it is missing, the test is reported as skipped.
pub fn find_test_data(relative_path: &str) -> Option<PathBuf> {
    let directory = std::env::var_os("PISIGHT_TEST_DATA").unwrap_or("../shared/data".into());
    let path = get_project_directory().join(directory).join(relative_path);
    if !path.exists() {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "{} is missing", path.display());
        println!("skipped: {} is missing; set PISIGHT_TEST_DATA", path.display());
    }
    path.exists().then_some(path)
}

/// Returns a port below the ephemeral range, so that no other socket takes it while it is unbound.
pub fn find_free_port() -> u16 {
    static NEXT_OFFSET: AtomicU16 = AtomicU16::new(0);
    let base = 10_000 + (std::process::id() % 200) as u16 * 100;
    let mut ports = std::iter::repeat_with(|| base + NEXT_OFFSET.fetch_add(1, Relaxed));
    ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

/// Polls `probe` until it returns `Some`, and panics after [`TIMEOUT`].
#[track_caller]
pub fn wait_until<T>(description: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < TIMEOUT, "timed out after {TIMEOUT:?} waiting for {description}");
        thread::sleep(Duration::from_millis(25));
    }
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn run_expecting_success(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?}: {status}\n{}", String::from_utf8_lossy(&stderr));
    String::from_utf8_lossy(&stdout).into_owned()
}

/// Runs a command that must exit with `code` and print one line, and returns that line.
#[track_caller]
pub fn run_expecting_failure(command: &mut Command, code: i32) -> String {
    let mut run = ChildProcess::start(command);
    let (status, message) = (run.wait(), run.stderr());
    assert_eq!(status.code(), Some(code), "{command:?}");
    assert!(message.starts_with("error: ") && message.lines().count() == 1, "{message}");
    message
}

/// Runs a command line that is split at whitespace, without quoting.
#[track_caller]
pub fn run_shell(line: &str) -> String {
    let mut arguments = line.split_whitespace();
    run_expecting_success(Command::new(arguments.next().unwrap()).args(arguments))
}

/// Starts a broker on loopback with additional `settings`, which may name files in `directory`.
pub fn start_mosquitto(directory: &Path, port: u16, settings: &str) -> ChildProcess {
    // When started as root, it would switch to a user who cannot read `directory`.
    let settings = format!("user root\nlistener {port} 127.0.0.1\n{settings}");
    std::fs::write(directory.join("conf"), settings).unwrap();
    let mut command = Command::new("/usr/sbin/mosquitto");
    let mut broker = ChildProcess::start(command.args(["-c", "conf"]).current_dir(directory));
    broker.wait_for_log("running", 1);
    broker
}

pub fn parse_json_lines(text: &str) -> Vec<serde_json::Value> {
    text.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

/// An ffmpeg command that logs only errors.
pub fn create_ffmpeg_command() -> Command {
    let mut command = Command::new("ffmpeg");
    command.args(["-nostdin", "-v", "error", "-y"]);
    command
}

/// Boots the virtual machine and runs `script` in it with bash, in `directory`, which it sees as
/// `/out`. `options` are those of `tools/vm/run.sh`. `$PISIGHT` is the binary.
#[track_caller]
pub fn run_in_virtual_machine(options: &[&str], script: &str, directory: &Path) {
    let script_path = directory.join("guest.sh");
    let binary = env!("CARGO_BIN_EXE_pisight");
    std::fs::write(&script_path, format!("export PISIGHT='{binary}'\n{script}")).unwrap();
    let mut run = Command::new(get_project_directory().join("tools/vm/run.sh"));
    assert!(run.args(options).arg(script_path).arg(directory).status().unwrap().success());
}
