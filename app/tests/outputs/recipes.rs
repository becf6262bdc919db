//! Runs the code blocks of `docs/recipes.md`, with loopback servers and a temporary directory in
//! place of its URLs and paths.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use walkdir::WalkDir;

use crate::ntfy_server::{NtfyServer, download_attachment};
use crate::support::mock_server::MockServer;
use crate::support::{ChildProcess, get_project_directory, run_expecting_success, wait_until};
use crate::{Camera, create_run_command};

/// The settings of the packaged service that the recipes rely on.
const SERVICE_SETTINGS: &str = "source = 'test'\nfps = 10\nrecord = 'recordings'\nmin-free = 0\n";

/// The code blocks of one section, and the directory that stands for `/etc/pisight`.
struct Recipe {
    directory: TempDir,
    blocks: Vec<String>,
}

impl Recipe {
    /// Applies `replacements` to the section `heading`, after which it must name no other host.
    fn load(heading: &str, replacements: &[(&str, &str)]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().to_str().unwrap();
        let page = fs::read_to_string(get_project_directory().join("docs/recipes.md")).unwrap();
        let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
        let local_paths = [("/etc/pisight", path), ("/var/lib/pisight", path), ("sudo ", "")];
        let blocks = section.split("```").skip(1).step_by(2).map(|block| {
            let code = block.split_once('\n').unwrap().1.to_owned();
            let pairs = replacements.iter().chain(&local_paths);
            let code = pairs.fold(code, |code, (from, to)| code.replace(from, to));
            assert_eq!(
                code.matches("://").count(),
                code.matches("://127.0.0.1:").count(),
                "{code}"
            );
            code
        });
        Self { blocks: blocks.collect(), directory }
    }

    fn write_file(&self, name: &str, text: &str) {
        let path = self.directory.path().join(name);
        // Through a child, since a concurrent fork would inherit this process's open descriptor
        // and make the script "text file busy".
        run_expecting_success(
            Command::new("sh").args(["-c", r#"printf %s "$1" >"$0""#]).arg(&path).arg(text),
        );
        fs::set_permissions(path, fs::Permissions::from_mode(0o700)).unwrap();
    }

    /// Runs the test scene with the first block as its settings.
    fn start_service(&self) -> ChildProcess {
        self.write_file("config.toml", &format!("{SERVICE_SETTINGS}{}", self.blocks[0]));
        let mut command = create_run_command();
        command.current_dir(&self.directory).env("no_proxy", "*");
        ChildProcess::start(command.args(["--config", "config.toml"]))
    }

    /// Runs the block at `index` in a shell, and returns its standard output.
    fn run_block(&self, index: usize) -> String {
        let binary_directory = Path::new(env!("CARGO_BIN_EXE_pisight")).parent().unwrap();
        let mut shell = Command::new("sh");
        shell.env("PATH", format!("{}:/usr/bin:/bin", binary_directory.display()));
        shell.env("PISIGHT_OFFLINE", "1").env("XDG_STATE_HOME", self.directory.path());
        // Without plugins the other checks of `doctor` end quickly.
        shell.env("GST_PLUGIN_SYSTEM_PATH_1_0", "").env("GST_REGISTRY", "registry");
        let output = shell.current_dir(&self.directory).args(["-c", &self.blocks[index]]).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    }
}

#[test]
fn phone_alert() {
    let directory = tempfile::tempdir().unwrap();
    let ntfy = NtfyServer::new(directory.path(), true);
    let _server = ntfy.start();
    let recipe =
        Recipe::load("A phone alert", &[("https://ntfy.sh/YOUR-TOPIC", &ntfy.format_topic_url())]);
    let service = recipe.start_service();
    assert!(
        ntfy.wait_for_message("in drive, at garden")["title"]
            .as_str()
            .unwrap()
            .starts_with("Person")
    );
    drop(service);
    assert!(recipe.run_block(1).contains("a test alert was accepted"));
    assert_eq!(download_attachment(&ntfy.wait_for_message("Test alert from garden")).width(), 800);
}

#[test]
fn telegram_message() {
    let telegram = MockServer::start(&[]);
    let recipe = Recipe::load("A Telegram message", &[("https://api.telegram.org", &telegram.url)]);
    recipe.write_file("telegram.conf", &recipe.blocks[1]);
    recipe.write_file("telegram.sh", &recipe.blocks[2]);
    let _service = recipe.start_service();
    let request = wait_until("a message", || telegram.list_requests().pop());
    assert!(request.head.starts_with("post /botyour-token/sendmessage "), "{}", request.head);
    let fields = Vec::from_iter(url::form_urlencoded::parse(&request.body));
    assert_eq!(fields[0], ("chat_id".into(), "YOUR-CHAT".into()));
    let label = fields[1].1.split_once(" at ").unwrap().0;
    assert!(fields[1].0 == "text" && pisight_pipeline::test_scene::NAMES.contains(&label));
}

#[test]
fn shop_counter() {
    let recipe = Recipe::load("A shop counter", &[]);
    let mut service = recipe.start_service();
    service.wait_for_log("detecting with", 1);
    let table = wait_until("a crossing", || {
        // Each attempt starts a process.
        std::thread::sleep(std::time::Duration::from_millis(500));
        Some(recipe.run_block(1)).filter(|table| table.lines().count() > 1)
    });
    let row = Vec::from_iter(table.lines().nth(1).unwrap().split(','));
    assert!(
        matches!(row[..], [_, _, "person", "door", "in" | "out", count] if count != "0"),
        "{table}"
    );
}

#[test]
fn copy_off_the_device() {
    let mut recipe = Recipe::load("A copy off the device", &[]);
    let directory = recipe.directory.path().to_owned();
    let remote = format!("[backup]\ntype = alias\nremote = {}/remote\n", directory.display());
    recipe.write_file("rclone.conf", &remote);
    recipe.write_file("copy.sh", &recipe.blocks[1]);
    recipe.blocks[0] += "record-mode = 'continuous'\nsegment-length = '1s'\n";
    let _service = recipe.start_service();
    let remote_root = directory.join("remote/pisight");
    wait_until("a complete copy", || {
        let mut copies = WalkDir::new(&remote_root).into_iter().flatten().map(|it| it.into_path());
        copies.find(|copy| {
            let original =
                directory.join("recordings").join(copy.strip_prefix(&remote_root).unwrap());
            let is_equal = |bytes: Vec<u8>| fs::read(original).is_ok_and(|it| it == bytes);
            copy.extension().is_some_and(|it| it == "mp4") && fs::read(copy).is_ok_and(is_equal)
        })
    });
}

#[test]
fn following_a_person() {
    const VARIABLE: &str = "PISIGHT_VIEWER_PASSWORD";
    let camera = Camera::start(create_run_command().env(VARIABLE, "viewer secret"));
    let recipe = Recipe::load("Following a person", &[("localhost:8080", &camera.web)]);
    let mut command = Command::new("/usr/bin/python3");
    command.env(VARIABLE, "viewer secret").env("no_proxy", "*").args(["-c", &recipe.blocks[0]]);
    let script = ChildProcess::start(&mut command);
    wait_until("one track at two positions", || {
        let output = script.stdout();
        let parse_line = |line: &str| {
            let words = Vec::from_iter(line.split(' '));
            (words[1].to_owned(), words[3].parse::<f32>().unwrap())
        };
        let pans = Vec::from_iter(output.lines().map(parse_line));
        pans.windows(2).any(|it| it[0].0 == it[1].0 && it[0].1 != it[1].1).then_some(())
    });
}
