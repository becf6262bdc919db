//! Tests the recorder with synthetic samples. The tests of the binary decode real video.

mod crash_recovery;
mod retention_limits;
mod segmentation;

use std::fs::{self, File};
use std::ops::Range;
use std::time::Instant;

use crossbeam_channel::Sender;
use gstreamer as gst;
use jiff::Timestamp;
use tempfile::TempDir;

use super::database::Database;
use super::mp4::Mp4;
use super::*;
use crate::codec::{AccessUnit, VideoCodec};
use crate::event::{EventActivity, EventRecord, EventStore, FrameDetections, StoredEvent};
use crate::frame::FrameMetadata;
use crate::time::MonotonicTime;

/// 2027-01-02T17:00:00Z.
const START_UNIX_SECONDS: i64 = 1_798_909_200;
const FRAME_INTERVAL: Duration = Duration::from_millis(200);

fn get_deadline() -> Instant {
    Instant::now() + Duration::from_secs(60)
}

fn create_camera() -> CameraRecording {
    let (pre_roll, post_roll) = (Duration::from_secs(5), Duration::from_secs(5));
    let segment_length = Duration::from_secs(10);
    CameraRecording { pre_roll, post_roll, segment_length, ..CameraRecording::default() }
}

fn create_config(directory: &TempDir) -> RecorderConfig {
    RecorderConfig {
        directory: directory.path().to_owned(),
        cameras: vec![create_camera()],
        retention: RetentionPolicy { min_free: Some(0), ..RetentionPolicy::default() },
        mount_state_directory: None,
        overflow_policy: OverflowPolicy::Block,
    }
}

/// Sends a recorder five frames per second, by default the first of them a keyframe.
struct FakeCamera {
    recorder: Recorder,
    access_units: Sender<AccessUnit>,
    sample_bytes: usize,
    /// The Unix time in seconds at video time 0.
    wall_clock_origin: i64,
    width: usize,
    /// In frames.
    keyframe_interval: u32,
}

impl FakeCamera {
    fn new(config: RecorderConfig) -> Self {
        gst::init().unwrap();
        let (recorder, (access_units, video)) =
            (Recorder::start(config).unwrap(), crossbeam_channel::bounded(2));
        recorder.handle.send(Message::Video(video));
        Self {
            recorder,
            access_units,
            sample_bytes: 20,
            wall_clock_origin: START_UNIX_SECONDS,
            width: 64,
            keyframe_interval: 5,
        }
    }

    fn get_wall_time(&self, time: Duration) -> Timestamp {
        Timestamp::from_second(self.wall_clock_origin).unwrap() + time
    }

    fn send_frames(&self, seconds: Range<u32>) {
        (5 * seconds.start..5 * seconds.end).for_each(|frame_number| self.send_frame(frame_number));
    }

    /// Records an event that is confirmed after two seconds, and returns its id.
    fn record_event(&self, seconds: Range<u32>) -> i64 {
        let (handle, start) =
            (self.recorder.get_handle(0), Duration::from_secs(seconds.start.into()));
        let mut record = EventRecord {
            id: handle.get_event_ids().allocate_id(),
            label: "person".into(),
            score: 0.9,
            start: self.get_wall_time(start),
            end: None,
            duration: Duration::ZERO,
            zones: vec!["drive".into()],
            bounds: [1, 2, 3, 4],
        };
        self.send_frames(seconds.start..seconds.start + 2);
        for frame_number in 5 * (seconds.start + 2)..5 * seconds.end {
            let time = MonotonicTime(FRAME_INTERVAL * frame_number);
            let activity = EventActivity {
                event: record.id,
                start: MonotonicTime(start),
                last_present: time,
                is_active: true,
            };
            handle.store_detections(FrameDetections {
                time,
                width: 64,
                height: 48,
                detections: vec![],
                events: vec![activity],
                motion_start: None,
                pool: Default::default(),
            });
            if record.duration.is_zero() {
                let files = handle.store_event(
                    record.clone(),
                    Some(b"first".as_slice().into()),
                    get_deadline(),
                );
                assert!(
                    files.is_some_and(|files| files.clip.is_some() && files.snapshot.is_some())
                );
            }
            self.send_frame(frame_number);
            record.duration = time.0 - start;
        }
        record.end = Some(record.start + record.duration);
        handle.store_event(record.clone(), Some(b"best".as_slice().into()), get_deadline());
        record.id
    }

    fn send_frame(&self, frame_number: u32) {
        let (time, is_keyframe) =
            (FRAME_INTERVAL * frame_number, frame_number.is_multiple_of(self.keyframe_interval));
        let header: &[u8] = if is_keyframe {
            b"\0\0\0\x01\x67\x42\xc0\x1f\0\0\x01\x68\xce\0\0\x01\x65"
        } else {
            b"\0\0\0\x01\x41"
        };
        let body = format!("<{frame_number}>{}", "x".repeat(self.sample_bytes));
        let unit = AccessUnit {
            data: gst::Buffer::from_slice([header, body.as_bytes()].concat()),
            caps: gst::Caps::new_any(),
            codec: VideoCodec::H264,
            is_passthrough: false,
            width: self.width,
            height: 48,
            time,
            metadata: FrameMetadata {
                time: MonotonicTime(time),
                wall_time: self.get_wall_time(time),
                interval: FRAME_INTERVAL,
                ..FrameMetadata::default()
            },
            is_keyframe,
            is_discontinuous: false,
        };
        self.access_units.send(unit).unwrap();
    }

    fn finish(self) {
        drop(self.access_units);
        self.recorder.finish().unwrap();
    }
}

/// Returns the files with `extension` in the day directories, sorted by name.
fn list_files(directory: &TempDir, extension: &str) -> Vec<PathBuf> {
    let days = fs::read_dir(directory).unwrap().flat_map(|day| fs::read_dir(day.unwrap().path()));
    let mut files: Vec<_> = days.flatten().map(|file| file.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|actual| actual == extension));
    files.sort();
    files
}

/// Returns the range of seconds in `recording`. Asserts that it contains each of their frames once,
/// and that its duration matches.
fn read_recorded_range(recording: &Path) -> Range<u32> {
    let bytes = fs::read(recording).unwrap();
    let parse_number = |end: usize| {
        let start = bytes[..end].iter().rposition(|&byte| byte == b'<').unwrap();
        std::str::from_utf8(&bytes[start + 1..end]).unwrap().parse::<u32>().unwrap()
    };
    let frame_numbers: Vec<u32> =
        memchr::memmem::find_iter(&bytes, ">xxxxxxxx").map(parse_number).collect();
    let seconds = frame_numbers[0] / 5..frame_numbers[frame_numbers.len() - 1] / 5 + 1;
    assert!(
        frame_numbers.iter().copied().eq(5 * seconds.start..5 * seconds.end),
        "{frame_numbers:?}"
    );
    let video = Mp4::open(File::open(recording).unwrap()).unwrap().unwrap();
    assert_eq!(video.duration(), Some(Duration::from_secs(seconds.len() as u64)));
    seconds
}

fn list_recorded_ranges(directory: &TempDir) -> Vec<Range<u32>> {
    list_files(directory, "mp4").iter().map(|file| read_recorded_range(file)).collect()
}

fn list_events(directory: &TempDir) -> Vec<StoredEvent> {
    RecordingReader::open(directory).unwrap().list_events(&EventFilter::default()).unwrap()
}

fn open_database(directory: &TempDir) -> Database {
    Database::open(directory.path()).unwrap()
}

fn restart_recorder(config: RecorderConfig) {
    FakeCamera::new(config).finish();
}
