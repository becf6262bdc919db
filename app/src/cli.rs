//! The subcommands. With their settings, they also give the help, the manual pages and the shell
//! completions.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Arg, ArgAction, Command, value_parser};
use clap_complete::Shell;

use crate::commands::listing::{counts, events};
use crate::commands::{bench, cameras, compile, demo, detect, doctor, inspect, password, run};
use crate::config::settings::{
    BENCH_GROUPS, COMPILE_GROUPS, COUNTS_GROUPS, DETECT_GROUPS, DOCTOR_GROUPS, EVENTS_GROUPS,
    GENERAL, INSPECT_GROUPS, PASSWORD_GROUPS, RUN_GROUPS,
};
use crate::config::{Config, Group, load_config};
use crate::error::UsageError;

/// The id of the positional arguments.
const PATHS: &str = "paths";
/// The settings file of the systemd service, and the recording directory that the package sets.
const SERVICE_CONFIG_PATH: &str = "/etc/pisight/config.toml";
const SERVICE_RECORDING_DIRECTORY: &str = "/var/lib/pisight/recordings";

const EXAMPLES: &str = "\
pisight demo                              See it work, with or without a camera
pisight run --web --record recordings     Record events, and watch in a browser
pisight detect clip.mp4 -o annotated.mp4  Draw boxes in a video or an image";

/// The function that carries out a subcommand.
pub type Handler = fn(Config) -> Result<()>;

/// Name, description, settings and handler.
type Subcommand = (&'static str, &'static str, &'static [Group], Handler);

const SUBCOMMANDS: &[Subcommand] = &[
    (
        "demo",
        "Show the first camera, or else the test scene, on the display, over RTSP and on the web",
        RUN_GROUPS,
        demo::run,
    ),
    ("run", "Detect objects in a camera, a stream or a file, in real time", RUN_GROUPS, run::run),
    (
        "detect",
        "Detect objects in images, directories and videos, as fast as possible",
        DETECT_GROUPS,
        detect::run,
    ),
    ("bench", "Time the detector on this machine", BENCH_GROUPS, bench::run),
    (
        "inspect",
        "Show a model's operations, schedule and memory plan",
        INSPECT_GROUPS,
        inspect::run,
    ),
    (
        "compile",
        "Write a compiled model, calibrated for int8 if images are given",
        COMPILE_GROUPS,
        compile::run,
    ),
    ("cameras", "List the cameras and their modes", &[], cameras::run),
    ("events", "List, export or delete recorded events", EVENTS_GROUPS, events::run),
    (
        "counts",
        "Count recorded events and line crossings by hour or day",
        COUNTS_GROUPS,
        counts::run,
    ),
    (
        "doctor",
        "Check this machine and these settings, and say how to fix them",
        DOCTOR_GROUPS,
        doctor::run,
    ),
    ("password", "Show the password for RTSP and the web page", PASSWORD_GROUPS, password::run),
    ("generate", "Write the manual pages and shell completions", &[], generate_documentation),
];

/// Parses the command line and the settings file that it names. Exits for `--help`, and for an
/// unknown flag.
pub fn parse_command_line() -> Result<(Handler, Config)> {
    let matches = build_command().get_matches();
    let (name, flags) = matches.subcommand().expect("a subcommand is required");
    let subcommand = SUBCOMMANDS.iter().find(|subcommand| subcommand.0 == name);
    let &(_, _, groups, handler) = subcommand.expect("clap knows only these subcommands");
    let all_groups = SUBCOMMANDS.iter().flat_map(|subcommand| subcommand.2).chain([&GENERAL]);
    let known_keys: Vec<_> =
        all_groups.flat_map(|group| group.settings).map(|it| it.name).collect();
    let file = flags.get_one::<PathBuf>("config").map(PathBuf::as_path);
    let load = |file| load_config(&[&[GENERAL], groups].concat(), flags, file, &known_keys);
    let mut config = load(file)?;
    if ["events", "counts"].contains(&name) && config.recording.directory.is_none() {
        // With another settings file, `--delete` must not fall back to the service's recordings.
        if let Some(file) = file {
            let message = format!("{} has no `record`; give --record DIR", file.display());
            return Err(UsageError(message).into());
        }
        let service_file = Some(Path::new(SERVICE_CONFIG_PATH)).filter(|path| path.exists());
        let directory = load(service_file)?.recording.directory;
        config.recording.directory = directory.or(Some(SERVICE_RECORDING_DIRECTORY.into()));
    }
    let paths = flags.try_get_many(PATHS).ok().flatten().into_iter().flatten().cloned().collect();
    Ok((handler, Config { paths, ..config }))
}

fn build_command() -> Command {
    let to_args = |group: &Group| {
        let heading = group.heading;
        group.settings.iter().map(move |setting| setting.to_arg().help_heading(heading))
    };
    let config = Arg::new("config")
        .long("config")
        .value_name("FILE")
        .value_parser(value_parser!(PathBuf))
        .help("A TOML file whose keys are the long flags; flags win over it")
        .help_heading(GENERAL.heading);
    let subcommands = SUBCOMMANDS.iter().map(|&(name, about, groups, _)| {
        let mut command = Command::new(name).about(about).args(groups.iter().flat_map(to_args));
        // The settings file may supply a required setting, so clap does not know that it is one.
        if let Some(it) = groups.iter().flat_map(|group| group.settings).find(|it| it.is_required) {
            let flag = format!("--{} <{}>", it.name, it.value_name().unwrap_or_default());
            command = command.override_usage(format!("pisight {name} [OPTIONS] {flag}"));
        }
        let paths = Arg::new(PATHS).value_parser(value_parser!(PathBuf)).required(true);
        match name {
            "detect" => {
                let inputs = paths.value_name("INPUT").num_args(1..).action(ArgAction::Append);
                command.arg(inputs.help("Images, videos, and directories of them"))
            }
            "generate" => {
                let help = "Where to create the directories `man` and `completions`";
                command.hide(true).arg(paths.value_name("DIR").help(help))
            }
            _ => command,
        }
    });
    Command::new("pisight")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Real-time object detection on a Raspberry Pi's own CPU")
        .before_help(EXAMPLES)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .args([config].into_iter().chain(to_args(&GENERAL)).map(|arg| arg.global(true)))
        .subcommands(subcommands)
}

/// `pisight generate`, for packagers.
fn generate_documentation(config: Config) -> Result<()> {
    let directory = &config.paths[0];
    let (man, completions) = (directory.join("man"), directory.join("completions"));
    let write_files = || {
        fs::create_dir_all(&man)?;
        clap_mangen::generate_to(build_command(), &man)?;
        fs::create_dir_all(&completions)?;
        [Shell::Bash, Shell::Fish, Shell::Zsh].into_iter().try_for_each(|shell| {
            clap_complete::generate_to(shell, &mut build_command(), "pisight", &completions)
                .map(drop)
        })
    };
    write_files().with_context(|| format!("cannot write to {}", directory.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn definitions_are_consistent_and_defaults_are_valid() {
        build_command().debug_assert();
        for setting in
            SUBCOMMANDS.iter().flat_map(|subcommand| subcommand.2).flat_map(|group| group.settings)
        {
            assert!(!setting.name.contains(['_', ' ']), "{}", setting.name);
        }
        for &(name, _, groups, _) in
            SUBCOMMANDS.iter().filter(|it| ["run", "bench"].contains(&it.0))
        {
            let matches = build_command().get_matches_from(["pisight", name]);
            let config = load_config(groups, matches.subcommand().unwrap().1, None, &[]).unwrap();
            assert_eq!(config.model.confidence, 0.25);
        }
    }
}
