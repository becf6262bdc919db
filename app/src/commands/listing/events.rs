//! `pisight events`: lists, keeps, exports and deletes the events in a recording directory.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use jiff::tz::TimeZone;
use pisight_pipeline::atomic_file::AtomicFile;
use pisight_pipeline::event::StoredEvent;
use pisight_pipeline::storage::{ClipSelection, RecordingReader};

use super::table::{print_columns, print_csv, print_json_lines};
use super::warn_of_unknown_names;
use crate::config::{Config, format_local_time};
use crate::error::UsageError;

/// The number of events that are read at once. No transaction stays open while output blocks.
const BATCH_SIZE: usize = 1000;
const TABLE_HEADER: [&str; 9] =
    ["ID", "CAMERA", "START", "LENGTH", "CLASS", "SCORE", "ZONES", "LINES", "CLIP"];
#[rustfmt::skip]
const CSV_HEADER: [&str; 14] = [
    "id", "camera", "label", "score", "start", "end", "duration", "zones", "lines", "keep",
    "snapshot", "clip", "clip_offset", "remaining",
];

pub fn run(Config { recording, query, output, json, .. }: Config) -> Result<()> {
    let directory = recording.directory.expect("it has a default");
    if query.export_id.is_some() != output.is_some() {
        return Err(UsageError("give --export ID and --output FILE together".into()).into());
    }
    let has_marks = !query.keep_ids.is_empty() || !query.release_ids.is_empty();
    let actions = [has_marks, !query.delete_ids.is_empty(), query.export_id.is_some()];
    if actions.into_iter().filter(|&is_given| is_given).count() > 1 {
        let message = "give only one of --keep or --release, --delete and --export";
        return Err(UsageError(message.into()).into());
    }
    let reader = RecordingReader::open(&directory)?;
    if let Some((id, path)) = query.export_id.zip(output) {
        let real_directory = directory.canonicalize()?;
        ensure!(
            !path.canonicalize().is_ok_and(|existing| existing.starts_with(real_directory)),
            "{} is a file of the recording directory; choose another --output",
            path.display()
        );
        return export_event(&reader, id, &path);
    } else if !query.delete_ids.is_empty() {
        reader.delete_events(&query.delete_ids)??;
        tracing::info!("events deleted: {}", query.delete_ids.len());
        return Ok(());
    }
    let ids = if has_marks {
        for (ids, keep) in [(&query.keep_ids, true), (&query.release_ids, false)] {
            if let Some(id) = reader.set_keep(ids, keep)?.first() {
                bail!("event {id} has no recording; `pisight events` lists those that have");
            }
        }
        [query.keep_ids, query.release_ids].concat()
    } else {
        warn_of_unknown_names(&query.filter, reader.list_names()?);
        reader.list_event_ids(&query.filter)?.into_iter().rev().collect()
    };
    let events = ids.chunks(BATCH_SIZE).flat_map(|batch| match reader.read_events(batch) {
        Ok(events) => events.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error.into())],
    });
    let time_zone = TimeZone::system();
    if json {
        print_json_lines(events)
    } else if query.csv {
        print_csv(CSV_HEADER, events.map(|event| Ok(format_csv_row(&event?, &time_zone))))
    } else if ids.is_empty() {
        tracing::info!("no events");
        Ok(())
    } else {
        print_columns(TABLE_HEADER, events.map(|event| Ok(format_table_row(&event?, &time_zone))))
    }
}

fn export_event(reader: &RecordingReader, id: i64, path: &Path) -> Result<()> {
    let event = reader.find_event(id)?;
    ensure!(event.is_some(), "event {id} does not exist; `pisight events` lists those that do");
    let clip = reader.open_clip(&ClipSelection::Events(vec![id]), None)?.with_context(|| {
        format!("event {id} has no video: it was not recorded, or retention has removed it")
    })?;
    let write_file = || {
        let file = AtomicFile::create(path)?;
        clip.write_to(file.as_file())?;
        file.as_file().sync_all()?;
        file.commit(path)
    };
    write_file().with_context(|| format!("cannot export to {}", path.display()))?;
    if clip.is_growing {
        tracing::warn!("event {id} is still being recorded; the file has its video so far");
    }
    Ok(())
}

fn format_csv_row(event: &StoredEvent, time_zone: &TimeZone) -> [String; 14] {
    let format_path = |path: Option<&Path>| path.unwrap_or(Path::new("")).display().to_string();
    [
        event.id.to_string(),
        event.camera.clone(),
        event.label.clone(),
        event.score.to_string(),
        format_local_time(event.start, time_zone),
        event.end.map(|end| format_local_time(end, time_zone)).unwrap_or_default(),
        event.duration.to_string(),
        event.zones.join(","),
        event.lines.join(","),
        event.keep.to_string(),
        format_path(event.snapshot.as_deref()),
        format_path(event.clip.as_deref()),
        event.clip_offset.to_string(),
        event.remaining.map(|seconds| seconds.to_string()).unwrap_or_default(),
    ]
}

fn format_table_row(event: &StoredEvent, time_zone: &TimeZone) -> [String; 9] {
    let clip = event.clip.as_ref().map(|clip| {
        let keep_suffix = if event.keep { ", kept" } else { "" };
        let remaining = event.remaining.map(|it| format!(", only {} remains", format_duration(it)));
        let (offset, remaining) =
            (format_duration(event.clip_offset), remaining.unwrap_or_default());
        format!("{} at {offset}{remaining}{keep_suffix}", clip.display())
    });
    [
        event.id.to_string(),
        event.camera.clone(),
        time_zone.to_datetime(event.start).strftime("%F %T").to_string(),
        event.end.map_or("open".into(), |_| format_duration(event.duration.ceil())),
        event.label.clone(),
        format!("{:.2}", event.score),
        event.zones.join(","),
        event.lines.join(","),
        clip.unwrap_or_default(),
    ]
}

fn format_duration(seconds: f64) -> String {
    format!("{}:{:02}", seconds as u64 / 60, seconds as u64 % 60)
}
