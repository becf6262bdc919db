//! The settings of events and their consumers.

use std::time::Duration;

use pisight_pipeline::event::EventLog;

use crate::config::rules::{ClassThreshold, add_mask};
use crate::config::setting::{Arity, Flag, Group, push, set, set_some};

pub const EVENT_OUTPUTS: Group = Group::new(&[
    Flag::new(
        "events",
        "Append a line of JSON for each change in an event to this file, or with - print it",
    )
    .value("FILE", |config, value| {
        let is_stdout = value.value == "-";
        let log = if is_stdout { EventLog::Stdout } else { EventLog::File(value.to_path()?) };
        set_some(&mut config.events.log, Ok(log))
    }),
    Flag::new(
        "on-event",
        "Run this program for each change in an event, with the JSON on its standard input",
    )
    .value("PROGRAM", |config, value| {
        set_some(&mut config.events.hook, Ok(value.to_path_or_name()))
    }),
])
.with_heading("Events");

pub const RULES: Group = Group::new(&[
    Flag::new(
        "event-classes",
        "The classes that raise events [default: those of --classes; else people, vehicles \
         and animals for a COCO model, and all for any other]",
    )
    .value("CLASS,...", |config, value| {
        push(&mut config.rules.event_classes, Ok(value.origin.attach(value.parse()?)))
    })
    .with_arity(Arity::CommaList),
    Flag::new("event-confidence", "The score, over several detections, that starts an event")
        .value("SCORE", |config, value| {
            set(&mut config.rules.event_confidence, value.to_number(0.0..=1.0))
        })
        .with_default("0.4"),
    Flag::new(
        "class-confidence",
        "The score at which one class is shown and starts an event; may be repeated",
    )
    .value("CLASS=SCORE", |config, value| {
        push(&mut config.rules.class_confidences, ClassThreshold::parse(value))
    })
    .with_arity(Arity::CommaList),
    Flag::new(
        "min-size",
        "Ignore boxes whose longer side is under this fraction of the frame's height; may \
         be repeated",
    )
    .value("[CLASS=]FRACTION", |config, value| {
        push(&mut config.rules.min_sizes, ClassThreshold::parse(value))
    })
    .with_arity(Arity::CommaList),
    Flag::new(
        "zone",
        "An area to report entries and exits of, in coordinates from 0 to 1; may be repeated",
    )
    .value("NAME: X,Y X,Y X,Y... [: CLASS,...] [: dwell=DURATION]", |config, value| {
        config.rules.add_zone(value)
    })
    .with_arity(Arity::List),
    Flag::new("require-zone", "Start an event only once its object is in a zone")
        .switch(|config| &mut config.rules.require_zone),
    Flag::new("line", "A line to count crossings of; may be repeated")
        .value("NAME: X,Y X,Y [: CLASS,...] [: left=NAME,right=NAME]", |config, value| {
            config.rules.add_line(value)
        })
        .with_arity(Arity::List),
    Flag::new("ignore-mask", "An area in which objects and motion are ignored; may be repeated")
        .value("X,Y X,Y X,Y...", |config, value| {
            add_mask(&mut config.rules.regions.ignore_masks, value)
        })
        .with_arity(Arity::List),
    Flag::new(
        "privacy-mask",
        "An area to black out before detection and every output; may be repeated, and adds \
         to the settings file's",
    )
    .value("X,Y X,Y X,Y...", |config, value| {
        add_mask(&mut config.rules.regions.privacy_masks, value)
    })
    .with_arity(Arity::CumulativeList),
    Flag::new("detect-fps", "Detect in at most this many frames per second").value(
        "RATE",
        |config, value| {
            let rate: f64 = value.to_number(0.001..=1000.0)?;
            set(&mut config.rules.min_detection_interval, Ok(Duration::from_secs_f64(1.0 / rate)))
        },
    ),
    Flag::new(
        "no-motion-check",
        "Detect in every full frame, and not only around tracks and motion",
    )
    .switch(|config| &mut config.rules.no_motion_check),
])
.with_heading("Events");
