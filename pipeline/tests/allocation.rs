//! Counts the Rust heap allocations of a warm camera pipeline. This is a separate test binary,
//! since it replaces the global allocator.

mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ffi::CStr;
use std::fs::{self, DirEntry};
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use pisight_inference::{CompileOptions, KernelSet};
use pisight_pipeline::annotate::OverlayConfig;
use pisight_pipeline::broadcast::OverflowPolicy;
use pisight_pipeline::camera::{CameraPipeline, Sink, StageError};
use pisight_pipeline::frame::{Frame, SharedFrame};
use pisight_pipeline::geometry::{Detection, TrackedBox};
use pisight_pipeline::output::Outputs;
use pisight_pipeline::runtime::Runtime;
use pisight_pipeline::source::{Source, SourceError};
use pisight_pipeline::storage::{
    CameraRecording, EventFilter, RecorderConfig, RecordingReader, RetentionPolicy,
};
use pisight_pipeline::test_scene::{self, TestScene};
use pisight_pipeline::thread::Shutdown;
use pisight_pipeline::time::MonotonicTime;

const TIMEOUT: Duration = Duration::from_secs(60);
const WIDTH: usize = 320;
const HEIGHT: usize = 180;
/// The size of a luma plane, which is below that of a frame or an input tensor.
const LARGE_BYTES: usize = WIDTH * HEIGHT;
const FRAME_INTERVAL: Duration = Duration::from_millis(200);
/// Frames in each measurement window: enough for events to start and to end.
const WINDOW_LENGTH: usize = 30;
const WARMUP_WINDOW_COUNT: usize = 2;
const WINDOW_COUNT: usize = 5;
/// Each frame pool is grown to this size during the warmup, which covers any later backlog.
const POOL_WARMUP_COUNT: usize = 12;

/// The threads whose allocations are counted, by name. `detector-1` is the inference worker.
const THREAD_NAMES: [&CStr; 5] = [c"capture", c"preprocess", c"detect", c"detector-1", c"overlay"];
static THREAD_COUNTS: [AtomicUsize; 5] = [const { AtomicUsize::new(0) }; 5];
/// Allocations of the overlay thread while it draws and publishes a frame.
static DRAWING_COUNT: AtomicUsize = AtomicUsize::new(0);
/// Allocations of at least `LARGE_BYTES`, on any thread.
static LARGE_COUNT: AtomicUsize = AtomicUsize::new(0);
/// Serializes the tests, which share the counters.
static TEST_LOCK: Mutex<()> = Mutex::new(());

thread_local! {
    /// Set while the allocator reads the thread's name, which itself allocates.
    static IS_COUNTING: Cell<bool> = const { Cell::new(false) };
}

struct CountingAllocator;

// SAFETY: every call is forwarded to the system allocator unchanged. The default `realloc` and
// `alloc_zeroed` call `alloc`, so they are counted too.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if !IS_COUNTING.replace(true) {
            LARGE_COUNT.fetch_add((layout.size() >= LARGE_BYTES).into(), Relaxed);
            let name = rustix::thread::name().unwrap_or_default();
            if let Some(index) = THREAD_NAMES.iter().position(|it| **it == *name) {
                THREAD_COUNTS[index].fetch_add(1, Relaxed);
            }
            IS_COUNTING.set(false);
        }
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// The allocation counts and the activity of one window.
#[derive(Debug)]
struct WindowCounts {
    by_thread: [usize; 5],
    drawing: usize,
    large: usize,
    boxes: usize,
    started_events: u64,
    open_events: usize,
}

/// Delivers one frame for each request, so that no queue depends on the machine's load.
struct SteppedSource {
    requests: Receiver<SharedFrame>,
    time: MonotonicTime,
}

impl Source for SteppedSource {
    fn read(&mut self, frame: &mut Frame, _: &Shutdown) -> Result<bool, SourceError> {
        let Ok(requested) = self.requests.recv() else { return Ok(false) };
        frame.copy_from(&requested);
        self.time = self.time + FRAME_INTERVAL;
        (frame.metadata.time, frame.metadata.interval) = (self.time, FRAME_INTERVAL);
        Ok(true)
    }
}

/// Wraps the real outputs, and acknowledges each frame twice: when detected and when drawn.
struct AcknowledgingSink {
    outputs: Outputs,
    /// Receives the number of boxes drawn.
    acknowledgments: Sender<usize>,
    grow_capture_pool: Box<dyn FnMut(&SharedFrame) -> bool + Send>,
}

impl Sink for AcknowledgingSink {
    type Summary = ();
    type Error = StageError;

    fn accept_frame(&mut self, frame: SharedFrame, boxes: &[TrackedBox]) -> Result<(), StageError> {
        let [.., overlay_count] = &THREAD_COUNTS;
        (self.grow_capture_pool)(&frame);
        let count_before = overlay_count.load(Relaxed);
        self.outputs.accept_frame(frame, boxes)?;
        DRAWING_COUNT.fetch_add(overlay_count.load(Relaxed) - count_before, Relaxed);
        self.acknowledgments.send(boxes.len()).unwrap();
        Ok(())
    }

    fn accept_detections(&mut self, _: &Frame, _: &[Detection]) -> Result<(), StageError> {
        self.acknowledgments.send(0).unwrap();
        Ok(())
    }

    fn finish(self) -> Result<(), StageError> {
        self.outputs.finish()
    }
}

/// Returns a frame subscriber that retains the first `POOL_WARMUP_COUNT` frames, then frees them.
fn create_pool_grower() -> impl FnMut(&SharedFrame) -> bool + Send {
    let mut retained = Some(Vec::new());
    move |frame| {
        retained.iter_mut().for_each(|frames| frames.push(Arc::clone(frame)));
        retained.take_if(|frames| frames.len() == POOL_WARMUP_COUNT);
        true
    }
}

/// Waits until each of `THREAD_NAMES` is blocked, and so fails if one was renamed. A channel
/// allocates when a thread first blocks on it, which under load could be after the warmup.
fn wait_until_threads_block() {
    let deadline = Instant::now() + TIMEOUT;
    let read_status =
        |task: io::Result<DirEntry>| fs::read_to_string(task.ok()?.path().join("stat")).ok();
    for name in THREAD_NAMES {
        let pattern = format!("({}) S ", name.to_string_lossy());
        while !fs::read_dir("/proc/self/task")
            .unwrap()
            .filter_map(read_status)
            .any(|it| it.contains(&pattern))
        {
            assert!(Instant::now() < deadline, "no blocked thread is named {name:?}");
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Runs a live camera with a zone, and returns the counts of each window after the warmup. Objects
/// move in the first `object_frame_count` frames of each window, or are still if that is all frames.
fn measure_windows(
    recorder: Option<RecorderConfig>,
    object_frame_count: usize,
) -> Vec<WindowCounts> {
    let (model, scene) = (test_scene::load_model(), TestScene::new(WIDTH, HEIGHT));
    let render_frame = |index: usize| {
        let (mut frame, is_still) = (Frame::default(), object_frame_count == WINDOW_LENGTH);
        let elapsed = FRAME_INTERVAL * if is_still { 0 } else { index as u32 };
        scene.render_frame(TestScene::PERIOD / 2 + elapsed, &mut frame);
        if index % WINDOW_LENGTH >= object_frame_count {
            frame.fill([120, 128, 128]);
        }
        Arc::new(frame)
    };
    let frame_count = (WARMUP_WINDOW_COUNT + WINDOW_COUNT) * WINDOW_LENGTH;
    let frames = Vec::from_iter((0..frame_count).map(render_frame));

    let (request_sender, requests) = bounded(1);
    let source = Box::new(SteppedSource { requests, time: MonotonicTime::now() });
    let source = support::create_live_source(Default::default(), Some(source));
    // The tracks follow from exact scores, which differ between instruction sets.
    let kernels = cfg!(target_arch = "x86_64").then_some(KernelSet::Avx2);
    let options = CompileOptions { kernels, ..CompileOptions::default() };
    let (mut runtime, mut camera) = support::create_configs(&model, &options, 2, source);
    runtime.recorder = recorder;
    camera.detection.as_mut().unwrap().has_roi_packing = true;
    let regions = serde_json::from_str(r#"{"zones":{"yard":{"points":"0,0 1,0 1,1 0,1"}}}"#);
    camera.detection.as_ref().unwrap().rules.regions.replace_regions(regions.unwrap());
    let runtime = Runtime::start(runtime).unwrap();
    let camera = CameraPipeline::new(camera, runtime.resources());
    let overlay_config = OverlayConfig { names: model.names.clone(), ..OverlayConfig::default() };
    let outputs = runtime.resources().create_outputs(overlay_config, None, camera.stats());
    outputs.frames().subscribe_with(create_pool_grower());
    let (acknowledgments, acknowledged) = bounded(2);
    let grow_capture_pool = Box::new(create_pool_grower());
    let camera =
        camera.start(AcknowledgingSink { outputs, acknowledgments, grow_capture_pool }).unwrap();

    let bus = runtime.event_bus();
    let measure_window = |window_index: usize| {
        let (events_before, mut boxes) = (bus.get_counts().events, 0);
        for index in 0..WINDOW_LENGTH {
            if window_index < WARMUP_WINDOW_COUNT {
                wait_until_threads_block();
            }
            let frame: &SharedFrame = &frames[window_index * WINDOW_LENGTH + index];
            request_sender.send(Arc::clone(frame)).unwrap();
            for _ in 0..2 {
                boxes += acknowledged.recv_timeout(TIMEOUT).unwrap();
            }
        }
        let counts = bus.get_counts();
        WindowCounts {
            by_thread: THREAD_COUNTS.each_ref().map(|count| count.swap(0, Relaxed)),
            drawing: DRAWING_COUNT.swap(0, Relaxed),
            large: LARGE_COUNT.swap(0, Relaxed),
            boxes,
            started_events: counts.events - events_before,
            open_events: counts.present.values().sum(),
        }
    };
    let mut windows = Vec::from_iter((0..WARMUP_WINDOW_COUNT + WINDOW_COUNT).map(measure_window));
    drop(request_sender);
    runtime.finish::<_, support::AnyError>(camera).unwrap();
    assert!(windows[0].large > 0, "the startup allocations were not counted: {windows:?}");
    windows.split_off(WARMUP_WINDOW_COUNT)
}

#[test]
fn stages_allocate_nothing_while_events_stay_open() {
    let _lock = TEST_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
    for window in measure_windows(None, WINDOW_LENGTH) {
        assert!(window.boxes >= WINDOW_LENGTH && window.open_events > 0, "{window:?}");
        assert_eq!((window.by_thread, window.large), ([0; 5], 0), "{window:?}");
    }
}

#[test]
fn recording_events_allocates_no_frame_and_nothing_in_capture_detection_or_drawing() {
    let _lock = TEST_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
    let directory = tempfile::tempdir().unwrap();
    let recorder = RecorderConfig {
        directory: directory.path().to_owned(),
        cameras: vec![CameraRecording {
            segment_length: Duration::from_secs(10),
            ..Default::default()
        }],
        retention: RetentionPolicy::default(),
        mount_state_directory: None,
        overflow_policy: OverflowPolicy::Drop,
    };
    for window in measure_windows(Some(recorder), 15) {
        assert!(window.boxes > 0 && window.started_events > 0, "{window:?}");
        // The overlay thread allocates new events and their messages.
        let [upstream @ .., _] = window.by_thread;
        assert_eq!((upstream, window.drawing, window.large), ([0; 4], 0, 0), "{window:?}");
    }
    let reader = RecordingReader::open(directory.path()).unwrap();
    let events = reader.list_events(&EventFilter::default()).unwrap();
    assert!(events.iter().filter(|event| event.clip.is_some()).count() >= WINDOW_COUNT);
    assert!(events.iter().any(|event| event.snapshot.is_some()));
}
