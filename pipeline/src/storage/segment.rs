//! The recording that is being written, and its detections.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::Serialize;

use super::directory::{DETECTIONS_EXTENSION, RecordingDirectory, commit_partial_file};
use super::error::Result;
use super::mp4::Mp4;
use super::sample::VideoSample;
use super::sample_entry::SampleEntry;
use super::timeline::MotionLog;
use crate::event::{DetectionRecord, FrameDetections};
use crate::json;
use crate::permissions::{get_file_options, inherit_owner};
use crate::time::MonotonicTime;

/// A fragment ends at a keyframe, or else after this duration.
const MAX_FRAGMENT_DURATION: Duration = Duration::from_millis(1250);
/// The minimum interval between syncs, which speeds up writing a backlog.
const SYNC_INTERVAL: Duration = Duration::from_millis(400);
/// A longer gap in the video starts a new file.
const MAX_GAP: Duration = Duration::from_secs(10);
/// A larger difference between wall-clock time and video time is a clock step.
const MAX_CLOCK_DRIFT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct SegmentWriter {
    pub time_range: SegmentTimeRange,
    pub motion: MotionLog,
    path: PathBuf,
    video: Mp4,
    detections: File,
    detection_bytes: u64,
    format: SampleEntry,
    start_wall_time: Timestamp,
    /// The origin of a player's times, and so of those in the detections file.
    first_presentation_time: MonotonicTime,
    /// The next fragment, and when its first sample arrived.
    pending_samples: Vec<VideoSample>,
    pending_since: Instant,
    /// `None` until the video has its final name.
    last_sync_time: Option<Instant>,
    is_dirty: bool,
}

/// The times of a segment's first and latest samples.
#[derive(Clone, Copy, Debug)]
pub struct SegmentTimeRange {
    pub id: i64,
    pub first: MonotonicTime,
    pub last: MonotonicTime,
}

/// A line of the detections file.
#[derive(Serialize)]
struct SidecarRecord<'a> {
    /// Seconds into the recording.
    time: f64,
    width: usize,
    height: usize,
    detections: &'a [DetectionRecord],
}

impl SegmentWriter {
    /// Creates the files of recording `id`, whose row must already be in the database.
    pub fn create(
        directory: &RecordingDirectory,
        name: &str,
        id: i64,
        camera: &str,
        first: &VideoSample,
    ) -> Result<Self> {
        let format = first.format.as_ref().expect("a segment starts with a keyframe");
        let (path, file) = (directory.join(name), directory.create_partial_file(name)?);
        let detections_path = path.with_extension(DETECTIONS_EXTENSION);
        let detections = get_file_options().write(true).create_new(true).open(&detections_path)?;
        inherit_owner(&detections_path);
        Ok(Self {
            time_range: SegmentTimeRange { id, first: first.time, last: first.time },
            motion: MotionLog::default(),
            video: Mp4::create(file, format, camera, first.wall_time)?,
            detections,
            path,
            detection_bytes: 0,
            format: format.clone(),
            start_wall_time: first.wall_time,
            first_presentation_time: first.presentation_time,
            pending_samples: Vec::new(),
            pending_since: Instant::now(),
            last_sync_time: None,
            is_dirty: false,
        })
    }

    /// Whether `keyframe` follows with no gap or clock step.
    pub fn is_continued_by(&self, keyframe: &VideoSample) -> bool {
        let wall_seconds = keyframe.wall_time.duration_since(self.start_wall_time).as_secs_f64();
        let drift = wall_seconds - (keyframe.time - self.time_range.first).as_secs_f64();
        !keyframe.is_discontinuous
            && keyframe.time > self.time_range.last
            && keyframe.time - self.time_range.last <= MAX_GAP
            && drift.abs() <= MAX_CLOCK_DRIFT.as_secs_f64()
    }

    pub fn has_format_of(&self, keyframe: &VideoSample) -> bool {
        keyframe.format.as_ref() == Some(&self.format)
    }

    /// Adds `sample`, and returns whether that completed a fragment.
    pub fn push_sample(&mut self, sample: VideoSample) -> io::Result<bool> {
        let is_due = |first: &VideoSample| {
            sample.is_keyframe() || sample.time - first.time >= MAX_FRAGMENT_DURATION
        };
        let completes_fragment = self.pending_samples.first().is_some_and(is_due);
        if completes_fragment {
            self.write_fragment(Some(sample.time))?;
        }
        if self.pending_samples.is_empty() {
            self.pending_since = Instant::now();
        }
        self.time_range.last = sample.time;
        self.motion.add_frames(&sample.detections, self.time_range.first);
        self.pending_samples.push(sample);
        Ok(completes_fragment)
    }

    /// Writes the pending samples if they have waited longer than [`MAX_FRAGMENT_DURATION`].
    pub fn flush_overdue(&mut self) -> io::Result<()> {
        if self.pending_since.elapsed() > MAX_FRAGMENT_DURATION {
            self.write_fragment(None)?;
        }
        self.sync_if_due()
    }

    /// Finalizes the files and returns the duration. `next_time` is the time of the following
    /// sample, if there is one.
    pub fn finish(&mut self, next_time: Option<MonotonicTime>) -> io::Result<Duration> {
        self.write_fragment(next_time)?;
        // After a pause, the last fragment was written before `next_time` was known.
        if let Some(time) = next_time {
            self.video.set_end(time - self.time_range.first);
        }
        self.detections.sync_data()?;
        self.video.finalize()
    }

    /// Whether the video file was deleted while open.
    pub fn is_deleted(&self) -> bool {
        self.last_sync_time.is_some() && self.path.try_exists().is_ok_and(|exists| !exists)
    }

    pub fn bytes(&self) -> u64 {
        self.video.length() + self.detection_bytes
    }

    /// An upper estimate of the bytes that finalization adds.
    pub fn index_bytes(&self) -> u64 {
        self.video.index_bytes()
    }

    fn write_fragment(&mut self, next_time: Option<MonotonicTime>) -> io::Result<()> {
        let Some(last) = self.pending_samples.last() else { return Ok(()) };
        let (start, end) = (self.time_range.first, next_time.unwrap_or(last.time + last.interval));
        let times = self.pending_samples.iter().map(|sample| sample.time).chain([end]);
        let times: Vec<Duration> = times.map(|time| time - start).collect();
        self.video.append_fragment(&self.pending_samples, &times)?;

        let (start, mut lines) = (self.first_presentation_time, Vec::new());
        for sample in self.pending_samples.drain(..) {
            // The detector runs behind a passed-through stream, so a frame may be in the last file.
            for mut frame in sample
                .detections
                .into_iter()
                .filter(|it| !sample.is_passthrough || it.time >= start)
            {
                if sample.is_passthrough {
                    scale_detections(&mut frame, self.format.size);
                }
                let FrameDetections { time, width, height, ref detections, .. } = frame;
                let time = json::round_to_thousandths((time - start).as_secs_f64());
                serde_json::to_writer(
                    &mut lines,
                    &SidecarRecord { time, width, height, detections },
                )?;
                lines.push(b'\n');
            }
        }
        self.detections.write_all(&lines)?;
        self.detection_bytes += lines.len() as u64;
        self.is_dirty = true;
        self.sync_if_due()
    }

    fn sync_if_due(&mut self) -> io::Result<()> {
        if self.is_dirty && self.last_sync_time.is_none_or(|time| time.elapsed() >= SYNC_INTERVAL) {
            self.video.sync()?;
            if self.last_sync_time.is_none() {
                commit_partial_file(&self.path)?;
            }
            self.detections.sync_data()?;
            (self.last_sync_time, self.is_dirty) = (Some(Instant::now()), false);
        }
        Ok(())
    }
}

/// Converts the boxes of a substream to the pixels of the recorded stream.
fn scale_detections(frame: &mut FrameDetections, (width, height): (usize, usize)) {
    let scales = [width as f32 / frame.width as f32, height as f32 / frame.height as f32];
    let edges = frame.detections.iter_mut().flat_map(|detection| &mut detection.bounds);
    for (edge, scale) in edges.zip(scales.into_iter().cycle()) {
        *edge = (*edge * scale * 10.0).round() / 10.0;
    }
    (frame.width, frame.height) = (width, height);
}
