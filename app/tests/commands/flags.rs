//! Subcommands and flags that users' scripts and settings files depend on.

use crate::support::{create_pisight_command, run_expecting_success};

const GENERAL: &str = "-h --help --config -q --quiet -v --verbose";
const CAMERA: &str =
    "--source --source-fingerprint --resolution --control --loop --wait-for-source";
const FRAME: &str = "--fps --rotate --hflip --vflip --crop";
const MODEL: &str =
    "--model --size --precision --kernels --threads --confidence --classes --labels";
const LIVE: &str = "--duration --display --rtsp --web --no-password --mqtt --mqtt-password-file \
    --mqtt-ca --name";
const OVERLAY: &str = "--no-overlay --stats --font --bitrate";
const EVENTS: &str = "--events --on-event --event-classes --event-confidence --class-confidence \
    --min-size --zone --require-zone --line --ignore-mask --privacy-mask --detect-fps \
    --no-motion-check";
const RECORDING: &str = "--record --record-mode --record-before --record-after --segment-length \
    --max-size --max-age --min-free";

/// The flags that `help` defines, excluding those that a description only mentions.
fn parse_flags(help: &str) -> Vec<&str> {
    let definitions =
        help.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"));
    let tokens = definitions
        .flat_map(|line| line.split_whitespace().take_while(|token| token.starts_with('-')));
    tokens.map(|token| token.trim_end_matches([',', '.'])).collect()
}

#[test]
fn every_subcommand_keeps_its_released_flags() {
    let run_flags = [CAMERA, FRAME, MODEL, LIVE, OVERLAY, EVENTS, RECORDING];
    let subcommands: [(&str, &[&str]); 11] = [
        ("", &["-V --version"]),
        ("demo", &run_flags),
        ("run", &run_flags),
        ("detect", &["--json -o --output", FRAME, MODEL, OVERLAY, EVENTS, RECORDING]),
        ("bench", &["--json --input --iterations --warmup --steps --plan-for", MODEL]),
        ("inspect", &["--json --svg", MODEL]),
        ("compile", &["--calibrate --watch -o --output", FRAME, MODEL]),
        ("cameras", &[]),
        ("events", &["--record --since --until --class --zone --limit --json --keep --release"]),
        ("doctor", &[CAMERA, FRAME, MODEL, RECORDING]),
        ("password", &[]),
    ];
    for (subcommand, groups) in subcommands {
        let mut command = create_pisight_command();
        let help = run_expecting_success(command.args(subcommand.split_whitespace()).arg("--help"));
        let actual = parse_flags(&help);
        for expected in groups.iter().chain([&GENERAL]).flat_map(|group| group.split_whitespace()) {
            assert!(actual.contains(&expected), "`pisight {subcommand}` lacks {expected}");
        }
    }
}
