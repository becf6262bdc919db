//! The real ntfy server on loopback.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::support::{
    ChildProcess, find_free_port, parse_json_lines, run_expecting_success, wait_until,
};

pub const TOPIC: &str = "secret-topic";

/// The settings of an ntfy server, which need not be running.
pub struct NtfyServer {
    /// `HOST:PORT`.
    pub address: String,
    directory: PathBuf,
}

impl NtfyServer {
    pub fn new(directory: &Path, accepts_images: bool) -> Self {
        let address = format!("127.0.0.1:{}", find_free_port());
        let mut settings = format!(
            "listen-http: {address}\nbase-url: http://{address}\nauth-file: users.db\n\
             visitor-request-limit-exempt-hosts: 127.0.0.1\n"
        );
        settings += if accepts_images { "attachment-cache-dir: attachments\n" } else { "" };
        std::fs::write(directory.join("ntfy.yml"), settings).unwrap();
        Self { address, directory: directory.to_owned() }
    }

    pub fn format_topic_url(&self) -> String {
        format!("http://{}/{TOPIC}", self.address)
    }

    pub fn start(&self) -> ChildProcess {
        let process = ChildProcess::start(&mut self.create_command("serve"));
        wait_until("ntfy to listen", || TcpStream::connect(&self.address).ok());
        process
    }

    /// Lets only a new user write to the topic, and returns that user's token. The server must have
    /// been started once.
    pub fn require_token(&self) -> String {
        let run_command = |subcommand, arguments: &[&str]| {
            let mut command = self.create_command(subcommand);
            let output = command.env("NTFY_PASSWORD", "unused").args(arguments).output().unwrap();
            let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            assert!(output.status.success(), "{text}");
            text
        };
        run_command("user", &["add", "--role=admin", "camera"]);
        run_command("access", &["everyone", TOPIC, "read-only"]);
        let reply = run_command("token", &["add", "camera"]);
        reply.split_whitespace().find(|word| word.starts_with("tk_")).unwrap().to_owned()
    }

    /// Returns the oldest message whose title contains `text`.
    pub fn wait_for_message(&self, text: &str) -> Value {
        wait_until(&format!("a notification with {text:?}"), || {
            let mut curl = create_curl_command();
            let reply = run_expecting_success(curl.arg(self.format_topic_url() + "/json?poll=1"));
            let has_text = |it: &Value| it["title"].as_str().is_some_and(|it| it.contains(text));
            parse_json_lines(&reply).into_iter().find(has_text)
        })
    }

    /// The program is the one that `tools/setup.sh test` unpacks.
    fn create_command(&self, subcommand: &str) -> Command {
        let default_rig = || std::env::home_dir().unwrap().join(".cache/pisight-rig");
        let rig = std::env::var_os("RIG").map_or_else(default_rig, PathBuf::from);
        let mut command = Command::new(rig.join("ntfy/usr/bin/ntfy"));
        command.args([subcommand, "--config", "ntfy.yml"]).current_dir(&self.directory);
        command
    }
}

pub fn download_attachment(message: &Value) -> image::RgbImage {
    let url = message["attachment"]["url"].as_str().unwrap();
    let output = create_curl_command().arg(url).output().unwrap();
    image::load_from_memory(&output.stdout).unwrap().into_rgb8()
}

fn create_curl_command() -> Command {
    let mut command = Command::new("curl");
    command.args(["-fsS", "--noproxy", "*"]);
    command
}
