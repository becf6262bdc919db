//! The settings of single commands, and those of all.

use pisight_pipeline::source::SourceSpec;

use crate::config::origin::RawValue;
use crate::config::setting::{Arity, Flag, Group, push, set, set_some};
use crate::config::time::{CountPeriod, TimeBound};

pub const GENERAL: Group = Group::new(&[
    Flag::new("quiet", "Print only warnings and errors")
        .switch(|config| &mut config.quiet)
        .with_short('q'),
    Flag::new("verbose", "Print details, and the status line each second")
        .switch(|config| &mut config.verbose)
        .with_short('v')
        .conflicting_with("quiet"),
])
.with_heading("General");

pub const RUN: Group =
    Group::new(&[Flag::new("duration", "Stop after this long, such as 30s or 2h")
        .value("TIME", |config, value| {
            set_some(&mut config.duration, value.to_duration(0..=u64::MAX))
        })]);

pub const RUN_OUTPUT: Group =
    Group::new(&[Flag::new("json", "Print every frame's tracked objects as a line of JSON")
        .switch(|config| &mut config.json)]);

pub const DETECT: Group = Group::new(&[
    Flag::new("json", "Print every frame's detections as a line of JSON")
        .switch(|config| &mut config.json),
    Flag::new("track", "Track the objects in videos, and detect only around tracks and motion")
        .switch(|config| &mut config.track),
]);

pub const DETECT_OUTPUT: Group = Group::new(&[Flag::new(
    "output",
    "Write annotated copies to this directory, or for one input to this file",
)
.value("PATH", |config, value| set_some(&mut config.output, value.to_path()))
.with_short('o')]);

pub const BENCH: Group = Group::new(&[
    Flag::new("json", "Print the results as one JSON object").switch(|config| &mut config.json),
    Flag::new(
        "input",
        "The image to detect in; the more objects, the more boxes to compute [default: a \
         720p frame of the test scene]",
    )
    .value("IMAGE", |config, value| set_some(&mut config.bench.image, value.to_path())),
    Flag::new("iterations", "Inferences that are timed")
        .value("N", |config, value| {
            set(&mut config.bench.iteration_count, value.to_number(1..=1_000_000))
        })
        .with_default("100"),
    Flag::new("warmup", "Inferences before those")
        .value("N", |config, value| set(&mut config.bench.warmup_count, value.parse()))
        .with_default("10"),
    Flag::new("steps", "Also give each layer's time, and its fraction of this CPU's peak")
        .switch(|config| &mut config.bench.has_layer_timings),
    Flag::new(
        "plan-for",
        "Divide the work as for this many threads, so that a cost model can follow it on one",
    )
    .value("N", |config, value| set_some(&mut config.bench.planned_worker_count, value.parse())),
]);

pub const INSPECT: Group = Group::new(&[
    Flag::new("json", "Print everything, with every command, as one JSON object")
        .switch(|config| &mut config.json),
    Flag::new("svg", "Draw the arena, as offset against time")
        .value("FILE", |config, value| set_some(&mut config.output, value.to_path())),
]);

pub const COMPILE: Group = Group::new(&[
    Flag::new(
        "calibrate",
        "Prepare for int8 on a directory of images, a video, or a camera or stream",
    )
    .value("INPUT", |config, value| {
        set_some(&mut config.source.spec, Ok(SourceSpec::parse(&value.to_path_or_name())?))
    }),
    Flag::new("watch", "How long to read a camera or stream")
        .value("TIME", |config, value| {
            set_some(&mut config.duration, value.to_duration(0..=u64::MAX))
        })
        .with_default("1min"),
    Flag::new("output", "The compiled model to write")
        .value("FILE", |config, value| set_some(&mut config.output, value.to_path()))
        .with_short('o')
        .required(),
]);

/// What `events` and `counts` share.
pub const LISTING: Group = Group::new(&[
    Flag::new("record", "The recording directory [default: the service's]")
        .value("DIR", |config, value| set_some(&mut config.recording.directory, value.to_path())),
    Flag::new(
        "since",
        "Only from this time on: 2027-01-02, \"2027-01-02 17:00\", today, yesterday, \
         \"yesterday 17:00\", 17:00 for today, or 2h ago",
    )
    .value("TIME", |config, value| {
        set_some(&mut config.query.filter.since, TimeBound::Since.parse_time(value.to_text()?))
    }),
    Flag::new("until", "Only up to this time, or to the end of this day").value(
        "TIME",
        |config, value| {
            set_some(&mut config.query.filter.until, TimeBound::Until.parse_time(value.to_text()?))
        },
    ),
    Flag::new("class", "Only these classes")
        .value("CLASS,...", |config, value| {
            push(&mut config.query.filter.labels, parse_name(value))
        })
        .with_arity(Arity::CommaList),
    Flag::new("line", "Only what crossed one of these lines")
        .value("NAME,...", |config, value| push(&mut config.query.filter.lines, parse_name(value)))
        .with_arity(Arity::CommaList),
    Flag::new("camera", "Only these cameras")
        .value("NAME,...", |config, value| {
            push(&mut config.query.filter.cameras, parse_name(value))
        })
        .with_arity(Arity::CommaList),
    Flag::new("json", "Print each row as a line of JSON").switch(|config| &mut config.json),
    Flag::new("csv", "Print CSV, for a spreadsheet")
        .switch(|config| &mut config.query.csv)
        .conflicting_with("json"),
]);

pub const COUNTS: Group = Group::new(&[Flag::new("by", "The period of each row, in local time")
    .value("PERIOD", |config, value| {
        let period = if value.to_text()? == "hour" { CountPeriod::Hour } else { CountPeriod::Day };
        set(&mut config.query.period, Ok(period))
    })
    .with_choices(&["hour", "day"])
    .with_default("day")]);

pub const EVENTS: Group = Group::new(&[
    Flag::new("zone", "Only events that entered one of these zones")
        .value("NAME,...", |config, value| push(&mut config.query.filter.zones, parse_name(value)))
        .with_arity(Arity::CommaList),
    Flag::new("kept", "Only kept events").switch(|config| &mut config.query.filter.is_kept),
    Flag::new("limit", "Only the latest N")
        .value("N", |config, value| set_some(&mut config.query.filter.limit, value.parse())),
    Flag::new("keep", "Never delete the recordings of these events")
        .value("ID,...", |config, value| push(&mut config.query.keep_ids, value.parse()))
        .with_arity(Arity::CommaList),
    Flag::new("release", "Undo --keep")
        .value("ID,...", |config, value| push(&mut config.query.release_ids, value.parse()))
        .with_arity(Arity::CommaList),
    Flag::new("delete", "Delete these events, their snapshots, and clips that only they need")
        .value("ID,...", |config, value| push(&mut config.query.delete_ids, value.parse()))
        .with_arity(Arity::CommaList),
    Flag::new("export", "Write this event's video to --output, as one MP4")
        .value("ID", |config, value| set_some(&mut config.query.export_id, value.parse())),
    Flag::new("output", "The file that --export writes")
        .value("FILE", |config, value| set_some(&mut config.output, value.to_path()))
        .with_short('o'),
]);

pub const PASSWORD: Group =
    Group::new(&[Flag::new("viewer", "Show the password of the read-only user, viewer")
        .switch(|config| &mut config.servers.is_viewer)]);

fn parse_name(value: &RawValue) -> anyhow::Result<String> {
    Ok(value.to_text()?.trim().to_owned())
}
