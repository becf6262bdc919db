//! Input enumeration, and protection of inputs against modification.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::scene::{create_scene_command, render_busy_image, write_video};
use crate::support::{parse_json_lines, run_expecting_failure, run_expecting_success};

fn build_command(subcommand: &str, directory: &Path, arguments: &str) -> Command {
    let mut command = create_scene_command(subcommand);
    command.current_dir(directory).env("XDG_STATE_HOME", directory.join(".state"));
    command.args(arguments.split_whitespace());
    command
}

fn list_files(directory: &Path) -> Vec<(PathBuf, u64)> {
    let entries = walkdir::WalkDir::new(directory).sort_by_file_name().into_iter().flatten();
    entries.map(|entry| (entry.path().to_owned(), entry.metadata().unwrap().len())).collect()
}

#[test]
fn follows_symlinked_directories_and_reports_skipped_files() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name);
    ["input", "elsewhere"].map(path).iter().for_each(|path| fs::create_dir(path).unwrap());
    render_busy_image().save(path("elsewhere/a.png")).unwrap();
    for (target, link) in
        [("../elsewhere", "input/b"), ("../elsewhere", "input/c"), (".", "input/loop")]
    {
        symlink(target, path(link)).unwrap();
    }
    for name in ["input/notes.txt", "elsewhere/raw.cr2"] {
        fs::write(path(name), "").unwrap();
    }

    // The second run must not read the results of the first.
    for _ in 0..2 {
        let arguments = "input --json --quiet --output input/results";
        let output = build_command("detect", directory.path(), arguments).output().unwrap();
        let (lines, log) =
            (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
        assert!(output.status.success() && log.contains("skipped 2 files"), "{log}");
        let sources: Vec<_> =
            parse_json_lines(&lines).iter().map(|line| line["source"].clone()).collect();
        assert_eq!(sources, ["input/b/a.png"]);
    }
}

#[test]
fn event_flags_are_rejected_for_images() {
    let directory = tempfile::tempdir().unwrap();
    render_busy_image().save(directory.path().join("a.png")).unwrap();
    for flags in ["a.png --events -", "a.png --on-event true", "a.png --record clips"] {
        let message =
            run_expecting_failure(&mut build_command("detect", directory.path(), flags), 2);
        assert!(message.contains("apply only to videos"), "{message}");
    }
}

#[test]
fn recordings_used_as_inputs_are_never_changed() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name);
    write_video(&path("old.mp4"), 20, "");
    run_expecting_success(&mut build_command("detect", directory.path(), "old.mp4 --record rec"));
    fs::write(path("hook"), "#!/bin/sh\ntouch hook-was-run\n").unwrap();
    fs::set_permissions(path("hook"), fs::Permissions::from_mode(0o755)).unwrap();
    let settings = "record = 'rec'\nmax-age = '1s'\non-event = './hook'\nevents = 'log.jsonl'\n\
                    output = 'annotated'\nclasses = ['person']";
    fs::write(path("recorder.toml"), settings).unwrap();
    let files = list_files(directory.path());
    let is_recording = |path: &&PathBuf| path.extension() == Some("mp4".as_ref());
    let recording = files.iter().map(|(path, _)| path).rfind(is_recording).unwrap();

    let mut detect = build_command("detect", directory.path(), "--config recorder.toml");
    let summary = run_expecting_success(detect.arg(recording));
    assert!(summary.contains("person") && !summary.contains("car"), "{summary}");
    for (subcommand, flags) in [("detect", "--record new/../rec"), ("run", "--record rec --source")]
    {
        let message = run_expecting_failure(
            build_command(subcommand, directory.path(), flags).arg(recording),
            1,
        );
        assert!(message.contains("retention in"), "{message}");
    }
    let mut run = build_command("run", directory.path(), "--source old.mp4 --events old.mp4");
    assert!(run_expecting_failure(&mut run, 1).contains("is an input"));
    assert_eq!(list_files(directory.path()), files);
}
