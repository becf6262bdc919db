//! Times tracking and events, the motion check, and a large database: `cargo bench --bench events`.
//!
//! `events repeat N` tracks 20 boxes for N times 1,000 frames, for a cost model.

use std::fs::{self, File};
use std::hint::black_box;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pisight_pipeline::broadcast::OverflowPolicy;
use pisight_pipeline::event::{ClassRule, EventConfig, EventDispatcher, EventEngine, EventRules};
use pisight_pipeline::frame::{Colorimetry, Frame};
use pisight_pipeline::geometry::{Detection, ImageBox};
use pisight_pipeline::motion::{MotionDetector, MotionMap};
use pisight_pipeline::storage::{
    CameraRecording, EventFilter, Recorder, RecorderConfig, RecordingReader, RetentionPolicy,
};
use pisight_pipeline::time::MonotonicTime;
use pisight_pipeline::track::Coverage;

const FRAME_INTERVAL: Duration = Duration::from_millis(33);
const TRACKED_FRAME_COUNT: u32 = 1000;
const RECORDING_COUNT: u64 = 50_000;
const RECORDING_BYTES: u64 = 1_000_000;

fn main() {
    if let [_, command, repeat_count, ..] = &Vec::from_iter(std::env::args())[..]
        && command == "repeat"
    {
        let frame_count = TRACKED_FRAME_COUNT * repeat_count.parse::<u32>().unwrap();
        return (0..frame_count).for_each(prepare_tracking(20));
    }
    println!("{:<52} {:>8} {:>8}", "milliseconds", "median", "slowest");
    for box_count in [0, 1, 20, 100, 300] {
        let name = format!("tracking and events of {box_count} boxes");
        measure_time(&name, TRACKED_FRAME_COUNT, prepare_tracking(box_count));
    }
    [(1280, 720), (1920, 1080), (3840, 2160)].into_iter().for_each(bench_motion_check);
    // A given directory is kept, for timing commands on it.
    let temporary = tempfile::tempdir().unwrap();
    bench_storage(
        std::env::var_os("PISIGHT_BENCH_ARCHIVE").as_ref().map_or(temporary.path(), Path::new),
    );
}

fn measure_time(name: &str, run_count: u32, mut work: impl FnMut(u32)) {
    let measure_run = |run| {
        let start = Instant::now();
        work(run);
        start.elapsed().as_secs_f64() * 1000.0
    };
    let mut times: Vec<f64> = (0..run_count).map(measure_run).collect();
    times.sort_by(f64::total_cmp);
    println!("{name:<52} {:>8.3} {:>8.3}", times[times.len() / 2], times[times.len() - 1]);
}

/// Returns the work for one frame: `box_count` objects on circular trajectories, with one zone and
/// one line.
fn prepare_tracking(box_count: usize) -> impl FnMut(u32) {
    let person = ClassRule {
        label: "person".into(),
        confidence: 0.25,
        event_confidence: Some(0.4),
        min_size: 0.0,
    };
    let regions = r#"{"zones":{"yard":{"points":"0,0 0.5,0 0.5,1 0,1"}},
        "lines":{"gate":{"points":"0,0.5 1,0.5"}}}"#;
    let rules = EventRules { classes: vec![person], ..EventRules::default() };
    rules.regions.replace_regions(serde_json::from_str(regions).unwrap());
    let (dispatcher, dispatch) =
        EventDispatcher::start(EventConfig::default(), OverflowPolicy::Drop).unwrap();
    let (mut tracker, mut engine) =
        (rules.create_tracker(), EventEngine::new(rules.into(), dispatch));
    let mut frames = [(); 12].map(|()| Arc::new(Frame::new(1280, 720, Colorimetry::default())));
    let (mut detections, mut boxes) = (Vec::new(), Vec::new());
    move |frame_index| {
        let _running = &dispatcher;
        let frame = frames.iter_mut().find(|frame| Arc::strong_count(frame) == 1).unwrap();
        Arc::get_mut(frame).unwrap().metadata.time = MonotonicTime(FRAME_INTERVAL * frame_index);
        detections.clear();
        detections.extend((0..box_count).map(|index| {
            let (offset_y, offset_x) = (frame_index as f32 / 20.0 + index as f32).sin_cos();
            let left = (30 + index % 25 * 48) as f32 + 15.0 * offset_x;
            let top = (30 + index / 25 * 54) as f32 + 15.0 * offset_y;
            let bounds = ImageBox { left, top, right: left + 24.0, bottom: top + 48.0 };
            Detection { class: 0, score: 0.8, bounds }
        }));
        engine.update_events(
            tracker.update_tracks(
                frame,
                &detections,
                &Coverage::create_complete(),
                &MotionMap::default(),
            ),
            frame,
        );
        tracker.predict_boxes(frame.metadata.time, &mut boxes);
    }
}

fn bench_motion_check((width, height): (usize, usize)) {
    let (mut detector, mut map) = (MotionDetector::default(), MotionMap::default());
    let mut frame = Frame::new(width, height, Colorimetry::default());
    frame.fill([120, 128, 128]);
    measure_time(&format!("motion check of {height}p"), 1000, |frame_index| {
        frame.metadata.time = MonotonicTime(FRAME_INTERVAL * frame_index);
        detector.detect_motion(
            &frame,
            &Coverage::UNBOUNDED,
            &Default::default(),
            std::iter::empty(),
            &mut map,
        );
        black_box(&map);
    });
}

fn bench_storage(directory: &Path) {
    let start_and_stop = |recording_count: u64| {
        let config = RecorderConfig {
            directory: directory.to_owned(),
            cameras: vec![CameraRecording {
                segment_length: Duration::from_secs(60),
                ..Default::default()
            }],
            retention: RetentionPolicy {
                max_size: Some(recording_count * RECORDING_BYTES),
                ..RetentionPolicy::default()
            },
            mount_state_directory: None,
            overflow_policy: OverflowPolicy::Block,
        };
        Recorder::start(config).unwrap().finish().unwrap();
    };
    start_and_stop(RECORDING_COUNT);
    populate_directory(directory);
    println!("with {RECORDING_COUNT} recordings and {} events:", 2 * RECORDING_COUNT);
    measure_time("startup", 5, |_| start_and_stop(RECORDING_COUNT));
    let count_events = |filter: &EventFilter| {
        RecordingReader::open(directory).unwrap().list_events(filter).unwrap().len()
    };
    let unused_zone_filter =
        EventFilter { zones: vec!["nowhere".into()], ..EventFilter::default() };
    measure_time("listing all events", 5, |_| {
        assert_eq!(count_events(&EventFilter::default()) as u64, 2 * RECORDING_COUNT)
    });
    measure_time("listing a zone that has none", 5, |_| {
        assert_eq!(count_events(&unused_zone_filter), 0)
    });
    measure_time("listing the latest 50", 5, |_| {
        assert_eq!(count_events(&EventFilter { limit: Some(50), ..EventFilter::default() }), 50)
    });
    measure_time("startup and removing 100 recordings", 5, |run| {
        start_and_stop(RECORDING_COUNT - 100 * u64::from(run + 1))
    });
    assert_eq!(count_events(&EventFilter::default()) as u64, 2 * (RECORDING_COUNT - 500));
}

/// Inserts one recording per minute, each with two events, and creates their files empty.
fn populate_directory(directory: &Path) {
    let database = rusqlite::Connection::open(directory.join("pisight.db")).unwrap();
    let sql = format!(
        "WITH RECURSIVE minutes(n, s) AS (
             SELECT 1, 1798761600 UNION ALL SELECT n + 1, s + 60 FROM minutes WHERE n < {RECORDING_COUNT})
         INSERT INTO recordings
             SELECT n, strftime('%Y-%m-%d/%Y-%m-%dT%H-%M-%fZ.mp4', s, 'unixepoch'), 1000 * s, 60000,
                 {RECORDING_BYTES}, 1, 0, n FROM minutes;
         INSERT INTO events
             SELECT 2 * id + k, 'person', 0.9, start_ms, start_ms + 9000, 9000, '[\"drive\"]',
                 '[1,2,3,4]', replace(name, '.mp4', '_event-' || k || '.jpg'), 0, id
             FROM recordings, (SELECT 0 AS k UNION SELECT 1);
         INSERT INTO clips SELECT id, id / 2, 0 FROM events;"
    );
    database.execute_batch(&sql).unwrap();
    let sql = "SELECT name FROM recordings UNION ALL SELECT snapshot FROM events
               UNION ALL SELECT replace(name, '.mp4', '.jsonl') FROM recordings";
    for name in database.prepare(sql).unwrap().query_map([], |row| row.get::<_, String>(0)).unwrap()
    {
        let path = directory.join(name.unwrap());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        File::create(path).unwrap();
    }
    rustix::fs::syncfs(File::open(directory).unwrap()).unwrap();
}
