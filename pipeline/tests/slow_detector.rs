//! The video branch does not wait for the detection branch.

mod support;

use std::time::{Duration, Instant};

use pisight_inference::{CompileOptions, KernelSet};
use pisight_pipeline::camera::{CameraPipeline, Sink, StageError};
use pisight_pipeline::frame::SharedFrame;
use pisight_pipeline::geometry::TrackedBox;
use pisight_pipeline::metrics::{Stats, StatsSnapshot};
use pisight_pipeline::runtime::Runtime;
use pisight_pipeline::source::CaptureOptions;
use pisight_pipeline::test_scene;

/// Records how many newer frames had been captured when each frame arrived.
struct BacklogSink(Stats, Vec<u64>);

impl Sink for BacklogSink {
    type Summary = Vec<u64>;
    type Error = StageError;

    fn accept_frame(&mut self, frame: SharedFrame, _: &[TrackedBox]) -> Result<(), StageError> {
        self.1.push(self.0.take_snapshot().captured_count - frame.metadata.index - 1);
        Ok(())
    }

    fn finish(self) -> Result<Vec<u64>, StageError> {
        Ok(self.1)
    }
}

#[test]
fn slow_detector_neither_delays_nor_drops_frames() {
    let scalar_options =
        CompileOptions { kernels: Some(KernelSet::Scalar), ..CompileOptions::default() };
    let capture_options =
        CaptureOptions { resolution: "320x180".parse().unwrap(), ..Default::default() };
    let source = support::create_live_source(capture_options, None);
    let (runtime, mut camera) =
        support::create_configs(&test_scene::load_model(), &scalar_options, 1, source);
    camera.detection.as_mut().unwrap().size = "1280x1280".parse().unwrap();
    let runtime = Runtime::start(runtime).unwrap();
    let camera = CameraPipeline::new(camera, runtime.resources());
    let stats = camera.stats().clone();
    let camera = camera.start(BacklogSink(stats.clone(), Vec::new())).unwrap();
    let has_enough_samples =
        |snapshot: StatsSnapshot| snapshot.captured_count > 120 && snapshot.detected_count > 1;
    let start = Instant::now();
    while !has_enough_samples(stats.take_snapshot())
        && !camera.wait_until_stopped(Duration::from_millis(25))
    {
        assert!(start.elapsed() < Duration::from_secs(90), "the pipeline stalled for 90 s");
    }
    let final_stats = stats.take_snapshot();
    let mut backlogs = runtime.finish::<_, support::AnyError>(camera).unwrap();
    backlogs.sort_unstable();
    assert!(
        final_stats.superseded_count > 2 * final_stats.detected_count,
        "the detector was not slow: {final_stats:?}"
    );
    assert!(
        backlogs.len() as u64 * 10 >= final_stats.captured_count * 9,
        "{} frames delivered: {final_stats:?}",
        backlogs.len()
    );
    assert!(backlogs[backlogs.len() * 9 / 10] <= 2, "{backlogs:?}");
}
