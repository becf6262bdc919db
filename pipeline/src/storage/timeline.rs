//! What one camera recorded in a period: its video, its motion and its groups of events.

use std::path::Path;

use jiff::Timestamp;
use serde::Serialize;

use super::database::{EventCondition, RecordingRow, to_milliseconds};
use super::{RecordingReader, StorageError};
use crate::event::FrameDetections;
use crate::time::MonotonicTime;

/// Periods with a shorter gap are reported as one.
const MAX_GAP_MS: i64 = 2000;

/// Periods, each as its first and last time in Unix milliseconds.
#[derive(Debug, Default, Serialize)]
pub struct Timeline {
    /// When there is video.
    pub video: Vec<[i64; 2]>,
    /// When the video has motion.
    pub motion: Vec<[i64; 2]>,
    /// The groups of events, each with its id as a third element.
    pub groups: Vec<[i64; 3]>,
}

/// Collects the periods of motion in the segment that is being written.
#[derive(Debug, Default)]
pub struct MotionLog {
    /// In milliseconds from the segment's start.
    periods: Vec<[i64; 2]>,
    saved_end_ms: Option<i64>,
}

impl RecordingReader {
    /// Returns the timeline of `camera` from `since` to `until`.
    pub fn read_timeline(
        &self,
        camera: &str,
        since: Timestamp,
        until: Timestamp,
    ) -> Result<Timeline, StorageError> {
        let (range, mut timeline) =
            ([since, until].map(Timestamp::as_millisecond), Timeline::default());
        for recording in self.attach_directory(self.database.list_recordings_in(camera, range))? {
            let RecordingRow { start_ms, ref motion, .. } = recording;
            add_period(&mut timeline.video, [start_ms, get_end_ms(&recording, &self.directory)]);
            for period in motion {
                add_period(&mut timeline.motion, period.map(|offset_ms| start_ms + offset_ms));
            }
        }
        let groups = self.read_groups(&EventCondition::default(), &[], range);
        for group in self.attach_directory(groups)?.iter().filter(|group| group.camera == camera) {
            let end = group.end.unwrap_or_else(Timestamp::now).max(group.start);
            timeline.groups.push([group.start.as_millisecond(), end.as_millisecond(), group.id]);
        }
        Ok(timeline)
    }
}

impl MotionLog {
    /// Limits the writes to the database while the segment is open.
    const SAVE_INTERVAL_MS: i64 = 10_000;

    pub fn add_frames(&mut self, frames: &[FrameDetections], segment_start: MonotonicTime) {
        for period in frames.iter().filter_map(|frame| Some([frame.motion_start?, frame.time])) {
            add_period(&mut self.periods, period.map(|time| to_milliseconds(time - segment_start)));
        }
    }

    /// Returns the periods as JSON if they are due to be saved. `is_final` makes any change due.
    pub fn take_update(&mut self, is_final: bool) -> Option<String> {
        let &[_, end_ms] = self.periods.last()?;
        let interval_ms = if is_final { 1 } else { Self::SAVE_INTERVAL_MS };
        self.saved_end_ms.is_none_or(|saved_ms| end_ms - saved_ms >= interval_ms).then(|| {
            self.saved_end_ms = Some(end_ms);
            serde_json::json!(self.periods).to_string()
        })
    }
}

/// An unfinished recording ends at its latest write.
fn get_end_ms(recording: &RecordingRow, directory: &Path) -> i64 {
    let get_modification_ms = || {
        let modified = directory.join(&recording.name).metadata().ok()?.modified().ok()?;
        Some(Timestamp::try_from(modified).ok()?.as_millisecond())
    };
    let end_ms = recording.duration_ms.map(|duration_ms| recording.start_ms + duration_ms);
    end_ms.or_else(get_modification_ms).unwrap_or(0).max(recording.start_ms)
}

fn add_period(periods: &mut Vec<[i64; 2]>, [first, last]: [i64; 2]) {
    match periods.last_mut() {
        Some([previous_first, previous_last])
            if (*previous_first..=*previous_last + MAX_GAP_MS).contains(&first) =>
        {
            *previous_last = last.max(*previous_last);
        }
        _ => periods.push([first, last]),
    }
}
