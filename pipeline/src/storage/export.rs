//! Joins parts of recordings into one ordinary MP4, without re-encoding and without a copy on disk.
//!
//! Only the header is built. The video data is read from the recordings when it is requested, so
//! any byte range can be served. A clip consists of whole fragments and starts at a keyframe.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::database::{RecordingRow, to_timestamp};
use super::directory::DETECTIONS_EXTENSION;
use super::error::{Result, ignore_not_found};
use super::mp4::{MovieIndex, Mp4};
use super::{RecordingReader, StorageError};
use crate::json::round_to_thousandths;

/// The pre-roll and post-roll of a recording whose row lacks them.
const DEFAULT_ROLL_MS: i64 = 5000;
/// A linked recording further than this outside its events' period follows a step of the clock.
const MAX_CLOCK_ERROR_MS: i64 = 3000;

/// What a [`Clip`] contains.
#[derive(Clone, Debug)]
pub enum ClipSelection {
    /// These events of one camera, from the first pre-roll to the last post-roll.
    Events(Vec<i64>),
    /// The video of the camera with this name, from the first time to the second.
    Period(String, Timestamp, Timestamp),
}

/// An MP4 file that exists only as references into recordings.
#[derive(Debug, Default)]
pub struct Clip {
    /// In playing order.
    pub parts: Vec<ClipPart>,
    /// Whether more of the selection may yet be recorded.
    pub is_growing: bool,
    header: Vec<u8>,
    chunks: Vec<Chunk>,
}

/// What a [`Clip`] takes from one recording.
#[derive(Debug, Serialize)]
pub struct ClipPart {
    /// The wall-clock time of its first frame.
    pub start: Timestamp,
    /// Its start in the clip, in seconds.
    pub offset: f64,
    /// In seconds.
    pub duration: f64,
    /// Whether boxes are drawn in the video.
    pub has_overlay: bool,
    #[serde(skip)]
    path: PathBuf,
    /// Its start in the recording, in seconds.
    #[serde(skip)]
    source_offset: f64,
}

/// The video data of one fragment.
#[derive(Debug)]
struct Chunk {
    part_index: usize,
    /// Its bytes in the recording.
    source: Range<u64>,
    /// The offset of its end in the clip, not counting the header.
    end: u64,
}

impl RecordingReader {
    /// Returns the video of `selection` that remains, or `None` if there is none. With a
    /// `max_fragment_count` from [`Clip::fragment_count`], a growing clip keeps the same bytes.
    pub fn open_clip(
        &self,
        selection: &ClipSelection,
        max_fragment_count: Option<usize>,
    ) -> Result<Option<Clip>, StorageError> {
        self.attach_directory(self.select_recordings(selection).and_then(|(recordings, period)| {
            let max_fragment_count = max_fragment_count.unwrap_or(usize::MAX);
            Ok(Clip::build(&self.directory, &recordings, period, max_fragment_count)?)
        }))
    }

    /// Returns the recordings, and the period in Unix milliseconds, which is unbounded while an
    /// event is active.
    fn select_recordings(
        &self,
        selection: &ClipSelection,
    ) -> Result<(Vec<RecordingRow>, Range<i64>)> {
        let ids = match selection {
            ClipSelection::Events(ids) => ids,
            ClipSelection::Period(camera, since, until) => {
                let [since, until] = [since, until].map(|time| time.as_millisecond());
                return Ok((
                    self.database.list_recordings_in(camera, [since, until])?,
                    since..until,
                ));
            }
        };
        let mut recordings = self.database.list_linked_recordings(ids)?;
        let pre_roll_ms =
            recordings.first().and_then(|it| it.pre_roll_ms).unwrap_or(DEFAULT_ROLL_MS);
        let post_roll_ms =
            recordings.last().and_then(|it| it.post_roll_ms).unwrap_or(DEFAULT_ROLL_MS);
        let (mut since, mut until) = (i64::MAX, i64::MIN);
        for event in self.database.read_events(ids, &self.directory)? {
            let start_ms = event.start.as_millisecond();
            let end_ms = start_ms + (event.duration * 1000.0) as i64 + post_roll_ms;
            since = since.min(start_ms - pre_roll_ms);
            until = until.max(event.end.map_or(i64::MAX, |_| end_ms));
        }
        let mut previous_end_ms = since;
        for RecordingRow { start_ms, duration_ms, .. } in &mut recordings {
            let is_too_early =
                duration_ms.is_some_and(|it| *start_ms + it + MAX_CLOCK_ERROR_MS < since);
            if is_too_early || *start_ms - MAX_CLOCK_ERROR_MS > until {
                *start_ms = previous_end_ms;
            }
            previous_end_ms = *start_ms + duration_ms.unwrap_or(0);
        }
        Ok((recordings, since..until))
    }
}

impl Clip {
    fn build(
        directory: &Path,
        recordings: &[RecordingRow],
        period: Range<i64>,
        max_fragment_count: usize,
    ) -> io::Result<Option<Self>> {
        let (mut clip, mut index) = (Self::default(), MovieIndex::default());
        for recording in recordings {
            let path = directory.join(&recording.name);
            let to_offset =
                |unix_ms: i64| unix_ms.saturating_sub(recording.start_ms) as f64 / 1000.0;
            clip.is_growing = recording.duration_ms.is_none();
            let file = ignore_not_found(File::open(&path))?;
            let Some(mut file) = file.map_or(Ok(None), Mp4::open)? else { continue };
            file.read_fragments(to_offset(period.start)..to_offset(period.end))?;
            file.fragments.truncate(max_fragment_count - clip.chunks.len());
            let (Some(first), Some(last)) = (file.fragments.first(), file.fragments.last()) else {
                continue;
            };
            let seconds = first.get_seconds().start..last.get_seconds().end;
            clip.is_growing &= seconds.end < to_offset(period.end);
            for fragment in &file.fragments {
                let end = clip.get_data_length() + fragment.data.end - fragment.data.start;
                clip.chunks.push(Chunk {
                    part_index: clip.parts.len(),
                    source: fragment.data.clone(),
                    end,
                });
            }
            clip.parts.push(ClipPart {
                start: to_timestamp(recording.start_ms + (seconds.start * 1000.0).round() as i64),
                offset: clip.parts.last().map_or(0.0, |part| part.offset + part.duration),
                duration: seconds.end - seconds.start,
                has_overlay: recording.has_overlay.unwrap_or(true),
                path,
                source_offset: seconds.start,
            });
            file.append_to_index(&mut index);
        }
        let Some(first) = clip.parts.first() else { return Ok(None) };
        clip.header = index.encode_file_header(first.start)?;
        Ok(Some(clip))
    }

    /// The size of the file, in bytes.
    pub fn length(&self) -> u64 {
        self.header.len() as u64 + self.get_data_length()
    }

    /// The number of fragments, each about a second long.
    pub fn fragment_count(&self) -> usize {
        self.chunks.len()
    }

    /// Returns the bytes from `position`, which is below [`Self::length`], to the end of the header
    /// or of one fragment.
    pub fn read_chunk(&self, position: u64) -> io::Result<Vec<u8>> {
        let Some(position) = position.checked_sub(self.header.len() as u64) else {
            return Ok(self.header[position as usize..].to_vec());
        };
        let chunk = &self.chunks[self.chunks.partition_point(|chunk| chunk.end <= position)];
        let mut bytes = vec![0; (chunk.end - position) as usize];
        let file = File::open(&self.parts[chunk.part_index].path)?;
        file.read_exact_at(&mut bytes, chunk.source.end - (chunk.end - position))?;
        Ok(bytes)
    }

    /// Writes the whole file.
    pub fn write_to(&self, mut output: impl Write) -> io::Result<()> {
        let mut position = 0;
        while position < self.length() {
            let bytes = self.read_chunk(position)?;
            output.write_all(&bytes)?;
            position += bytes.len() as u64;
        }
        Ok(())
    }

    /// Returns the lines of the recordings' detection files within `seconds` of the clip, with each
    /// `time` counted from the clip's start.
    pub fn read_detections(&self, seconds: Range<f64>) -> io::Result<Vec<Value>> {
        #[derive(Deserialize)]
        struct Line {
            time: f64,
        }
        let mut lines = Vec::new();
        for part in &self.parts {
            let seconds =
                seconds.start.max(part.offset)..seconds.end.min(part.offset + part.duration);
            if seconds.is_empty() {
                continue;
            }
            let path = part.path.with_extension(DETECTIONS_EXTENSION);
            let Some(file) = ignore_not_found(File::open(path))? else { continue };
            for line in BufReader::new(file).split(b'\n') {
                let line = line?;
                // The last line of an open recording may be incomplete.
                let Ok(Line { time }) = serde_json::from_slice(&line) else { break };
                let time = time - part.source_offset + part.offset;
                if time >= seconds.end {
                    break;
                } else if time >= seconds.start {
                    let mut line: serde_json::Map<_, _> = serde_json::from_slice(&line)?;
                    line.insert("time".into(), round_to_thousandths(time).into());
                    lines.push(line.into());
                }
            }
        }
        Ok(lines)
    }

    fn get_data_length(&self) -> u64 {
        self.chunks.last().map_or(0, |chunk| chunk.end)
    }
}
