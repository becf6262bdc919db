//! `pisight counts`, and what it shares with `pisight events`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{create_events_command, modify_database};
use crate::support::{
    create_pisight_command, parse_json_lines, run_expecting_failure, run_expecting_success,
    run_shell, wait_until,
};
use crate::{
    collect_messages, create_detect_command, filter_by_type, run_in_namespaces, storage,
    write_scene_video,
};

pub fn create_counts_command(directory: &Path, options: &str) -> Command {
    let mut command = create_pisight_command();
    command.env("TZ", "CET-1CEST,M3.5.0,M10.5.0/3").args(["counts", "--record"]).arg(directory);
    command.args(options.split_whitespace());
    command
}

/// Sums `count`, or 1, for each class, line and direction.
fn sum_rows<'a>(rows: impl IntoIterator<Item = &'a Value>) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    for row in rows {
        let key = json!([row["label"], row["line"], row["direction"]]).to_string();
        *sums.entry(key).or_default() += row["count"].as_u64().unwrap_or(1);
    }
    sums
}

fn get_warning(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success() && output.stdout.is_empty(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn counts_match_the_messages_and_outlive_restarts_deletion_and_retention() {
    let parent = TempDir::new().unwrap();
    let (directory, video) = (parent.path().join("recordings"), write_scene_video(&parent, 40, ""));
    let mut messages = Vec::new();
    // In the second run no event starts, so its crossings belong to none.
    for options in [&[][..], &["--require-zone", "--zone=corner: 0,0 0.01,0 0,0.01"]] {
        let mut command = create_detect_command(&video, "--record");
        command.arg(&directory).args(options).args([
            "--line==gate: 0.5,0 0.5,1 : left=+in,right=@out",
            "--line=fence: 0.3,0 0.3,1",
            "--line=wall: 0.7,0 0.7,1",
        ]);
        messages.extend(collect_messages(&mut command));
    }
    let crossings = filter_by_type(&messages, "line");
    assert!(crossings.iter().any(|it| it["id"].is_null()), "{crossings:?}");
    let expected = sum_rows([crossings.clone(), filter_by_type(&messages, "end")].concat());
    let read_sums =
        |options| sum_rows(&collect_messages(&mut create_counts_command(&directory, options)));
    assert_eq!(read_sums("--json"), expected);

    let gate_crossings = Vec::from_iter(crossings.into_iter().filter(|it| it["line"] == "=gate"));
    assert_eq!(read_sums("--json --by hour --line==GATE"), sum_rows(gate_crossings.clone()));
    let mut expected_ids = Vec::from_iter(gate_crossings.iter().filter_map(|it| it["id"].as_i64()));
    let events =
        collect_messages(&mut create_events_command(&directory, &["--json", "--line==gate"]));
    let mut ids = Vec::from_iter(events.iter().filter_map(|it| it["id"].as_i64()));
    [&mut ids, &mut expected_ids].into_iter().for_each(|ids| ids.sort_unstable());
    assert!(ids == expected_ids && ids.len() < storage::list_events(&directory).len(), "{ids:?}");

    for (mut command, header) in [
        (create_counts_command(&directory, "--csv"), "start,camera,label,line,direction,count\n"),
        (create_events_command(&directory, &["--csv"]), "id,camera,label,score,start,end,"),
    ] {
        let text = run_expecting_success(&mut command);
        assert!(text.starts_with(header) && text.contains("'=gate"), "{text}");
        let mut cells = text.split([',', '\n', '"']);
        assert!(cells.all(|cell| !cell.starts_with(['=', '+', '@'])), "{text}");
    }
    let warning = get_warning(&mut create_counts_command(&directory, "--line gate"));
    assert!(warning.contains("did you mean \"=gate\"?"), "{warning}");

    run_expecting_success(&mut create_events_command(
        &directory,
        &["--delete", &ids[0].to_string()],
    ));
    modify_database(
        &directory,
        "UPDATE events SET running_ms = -86400000; UPDATE recordings SET running_ms = -86400000",
    );
    wait_until("the removal of the events", || {
        storage::run_idle_recorder(&directory, "--max-age 1h");
        storage::list_events(&directory).is_empty().then_some(())
    });
    assert!(storage::list_files(&directory, "mp4").is_empty());
    assert_eq!(read_sums("--json"), expected);
}

#[test]
fn periods_are_local_hours_and_days_across_a_daylight_saving_change() {
    let directory = TempDir::new().unwrap();
    let directory = &directory.path().join("recordings");
    storage::run_recovery(directory);
    // One event each half hour from 2026-10-24T22:00Z, when Berlin's day of 25 hours began.
    modify_database(
        directory,
        "INSERT INTO events (camera, label, score, start_ms, end_ms, duration_ms, zones, box, running_ms)
         SELECT 'drive', 'car', 1, value, value, 0, '[\"Porch\"]', '[0,0,0,0]', 0
         FROM generate_series(1792879200000, 1792879200000 + 50 * 1800000, 1800000);
         UPDATE events SET label = 'person' WHERE id = 51",
    );
    let create_row = |start: &str, label, count| json!({ "start": format!("2026-10-{start}"), "camera": "drive", "label": label, "count": count });
    let list_rows = |options| collect_messages(&mut create_counts_command(directory, options));
    let days =
        [create_row("25T00:00:00+02:00", "car", 50), create_row("26T00:00:00+01:00", "person", 1)];
    assert_eq!(list_rows("--json"), days);
    assert_eq!(list_rows("--json --until 2026-10-25"), days[..1]);
    assert_eq!(list_rows("--json --class vehicle"), days[..1]);
    assert_eq!(
        list_rows("--json --by hour --since 2026-10-25T02:30 --until 2026-10-25T03:00"),
        [create_row("25T02:00:00+02:00", "car", 1), create_row("25T02:00:00+01:00", "car", 2)]
    );
    let mut command = create_counts_command(directory, "--json --by hour --class person");
    assert_eq!(
        collect_messages(command.env("TZ", "<+0545>-5:45")),
        [create_row("26T04:00:00+05:45", "person", 1)]
    );
    assert_eq!(
        run_expecting_success(&mut create_counts_command(directory, "--since 2026-10-26")),
        "START       CLASS   LINE  DIRECTION  COUNT\n2026-10-26  person  -     -          1\n"
    );

    for (option, hint) in [
        ("--class=persn", "did you mean \"person\"?"),
        ("--zone=porh", "did you mean \"Porch\"?"),
        ("--camera=shed", "the stored names are drive"),
    ] {
        let warning = get_warning(&mut create_events_command(directory, &[option]));
        assert!(warning.contains(hint), "{warning}");
    }
}

#[test]
fn directory_defaults_to_that_of_the_service() {
    run_in_namespaces(|| {
        let parent = TempDir::new().unwrap();
        let directory = parent.path().join("recordings");
        storage::run_recovery(&directory);
        run_shell("mount -t tmpfs tmpfs /var/lib");
        run_shell("mount -t tmpfs tmpfs /etc");
        let create_command = |arguments: &str| {
            let mut command = create_pisight_command();
            command.args(arguments.split(' '));
            command
        };
        let message = run_expecting_failure(&mut create_command("events"), 1);
        assert!(message.contains("/var/lib/pisight/recordings: no recordings"), "{message}");

        fs::create_dir("/etc/pisight").unwrap();
        let settings = format!("record = {directory:?}\nline = ['gate: 0,0 1,1']");
        fs::write("/etc/pisight/config.toml", settings).unwrap();
        for arguments in ["events --json", "counts --json"] {
            assert!(
                parse_json_lines(&run_expecting_success(&mut create_command(arguments))).is_empty()
            );
        }
        let message = run_expecting_failure(&mut create_command("events --config /dev/null"), 2);
        assert!(message.contains("give --record"), "{message}");
    });
}
