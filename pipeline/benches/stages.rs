//! Times the stages that the command line cannot reach alone.
//!
//! ```text
//! stages                   every stage, on one core
//! stages repeat NAME N     runs one stage N times, for a cost model
//! stages screen MODEL S    from capture to a screen's memory, for S seconds
//! ```

#[path = "../tests/support/mod.rs"]
mod support;

use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use pisight_inference::{CompileOptions, InputSize, InputTensor, Model, Resampler, ThreadPool};
use pisight_pipeline::annotate::{Annotator, OverlayConfig, OverlayStyle};
use pisight_pipeline::camera::CameraPipeline;
use pisight_pipeline::frame::{Colorimetry, Frame, ImageView, view_image};
use pisight_pipeline::geometry::{ImageBox, TrackedBox};
use pisight_pipeline::metrics::Stats;
use pisight_pipeline::output::{Blitter, PixelFormat, SurfaceLayout};
use pisight_pipeline::regions::RegionHandle;
use pisight_pipeline::runtime::Runtime;
use pisight_pipeline::time::MonotonicTime;

type FrameSize = (usize, usize);
type Workload = Box<dyn FnMut()>;
type Stage = (&'static str, fn() -> Workload);

const QVGA: FrameSize = (320, 240);
const HD: FrameSize = (1280, 720);
const FULL_HD: FrameSize = (1920, 1080);
const ULTRA_HD: FrameSize = (3840, 2160);

const STAGES: [Stage; 17] = [
    ("letterbox from 240p", || prepare_letterbox(QVGA)),
    ("letterbox from 720p", || prepare_letterbox(HD)),
    ("letterbox from 1080p", || prepare_letterbox(FULL_HD)),
    ("letterbox from 2160p", || prepare_letterbox(ULTRA_HD)),
    ("letterbox from a 1080p image", || prepare_image_letterbox(FULL_HD)),
    ("overlay of 20 boxes on 720p", || prepare_overlay(HD, 20)),
    ("overlay of 20 boxes on 1080p", || prepare_overlay(FULL_HD, 20)),
    ("overlay of 300 boxes on 1080p", || prepare_overlay(FULL_HD, 300)),
    ("overlay of 20 boxes on 2160p", || prepare_overlay(ULTRA_HD, 20)),
    ("demo overlay of 20 tracks on 720p", || prepare_demo_overlay(HD)),
    ("demo overlay of 20 tracks on 1080p", || prepare_demo_overlay(FULL_HD)),
    ("240p to a 1080p RGB565 screen", || prepare_blit(QVGA, FULL_HD, PixelFormat::RGB565)),
    ("720p to a 1080p RGB565 screen", || prepare_blit(HD, FULL_HD, PixelFormat::RGB565)),
    ("1080p to a 1080p RGB565 screen", || prepare_blit(FULL_HD, FULL_HD, PixelFormat::RGB565)),
    ("2160p to a 1080p RGB565 screen", || prepare_blit(ULTRA_HD, FULL_HD, PixelFormat::RGB565)),
    ("720p to a 2160p RGB565 screen", || prepare_blit(HD, ULTRA_HD, PixelFormat::RGB565)),
    ("720p to a 1080p 32-bit screen", || prepare_blit(HD, FULL_HD, PixelFormat::XRGB8888)),
];

fn main() {
    let arguments: Vec<String> =
        std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["repeat", name, repeat_count] => {
            let mut work = STAGES.iter().find(|stage| stage.0 == name).expect("a stage's name").1();
            (0..repeat_count.parse().unwrap()).for_each(|_| work());
        }
        ["screen", model, seconds] => {
            measure_display_latency(&Model::load(model).unwrap(), seconds.parse().unwrap());
        }
        _ => STAGES.iter().for_each(|(name, prepare)| measure_time(name, prepare())),
    }
}

fn prepare_letterbox(size: FrameSize) -> Workload {
    let (frame, mut fill) = (create_textured_frame(size), create_tensor_filler());
    Box::new(move || fill(frame.view()))
}

fn prepare_image_letterbox(size: FrameSize) -> Workload {
    let (image, mut fill) = (create_textured_frame(size).to_rgb(), create_tensor_filler());
    Box::new(move || fill(view_image(&image)))
}

fn create_tensor_filler() -> impl FnMut(ImageView) {
    let size = InputSize::new(640, 384).unwrap();
    let (mut resampler, mut tensor) = (Resampler::default(), InputTensor::new(size));
    move |view| _ = black_box(resampler.letterbox_into(view, &mut tensor))
}

fn prepare_overlay(size: FrameSize, box_count: usize) -> Workload {
    let names = ["person", "bicycle", "traffic light", "dog"].map(String::from).to_vec();
    let mut annotator =
        Annotator::new(OverlayConfig { names, ..Default::default() }, &Stats::default());
    let mut random = fastrand::Rng::with_seed(1);
    let mut generate_range = |side: usize| {
        let start = 0.7 * random.f32();
        [start, start + 0.05 + 0.25 * random.f32()].map(|fraction| fraction * side as f32)
    };
    let boxes: Vec<_> = (0..box_count)
        .map(|index| {
            let ([left, right], [top, bottom]) = (generate_range(size.0), generate_range(size.1));
            let bounds = ImageBox { left, top, right, bottom };
            TrackedBox { id: None, class: index % 4, score: 0.87, bounds }
        })
        .collect();
    let mut frame = create_textured_frame(size);
    Box::new(move || annotator.annotate_frame(&mut frame, &boxes, 1.0))
}

/// People who walk in circles through a zone and across a line. It includes the frame's copy.
fn prepare_demo_overlay(size: FrameSize) -> Workload {
    let regions = r#"{"zones": {"door": {"points": "0.1,0.3 0.5,0.4 0.4,0.9 0.1,0.8"}},
                      "lines": {"gate": {"points": "0.6,0 0.7,1"}}}"#;
    let config = OverlayConfig {
        names: vec!["person".to_owned()],
        style: OverlayStyle::Demo,
        regions: RegionHandle::new(serde_json::from_str(regions).unwrap()),
        ..Default::default()
    };
    let mut annotator = Annotator::new(config, &Stats::default());
    let (mut frame, mut copy) = (create_textured_frame(size), Frame::default());
    let mut draw_frame = move || {
        let time = frame.metadata.time.0 + Duration::from_secs(1) / 30;
        frame.metadata.time = MonotonicTime(time);
        let boxes: [_; 20] = std::array::from_fn(|index| {
            let (sin, cos) = (time.as_secs_f32() / 4.0 + index as f32).sin_cos();
            let (left, top) =
                ((0.45 + 0.4 * cos) * size.0 as f32, (0.4 + 0.2 * sin) * size.1 as f32);
            let bounds = ImageBox { left, top, right: left + 80.0, bottom: top + 200.0 };
            TrackedBox { id: Some(index as u64), class: 0, score: 0.87, bounds }
        });
        copy.copy_from(&frame);
        annotator.annotate_frame(&mut copy, &boxes, 1.0);
    };
    // Until the trails have their full length.
    (0..60).for_each(|_| draw_frame());
    Box::new(draw_frame)
}

fn prepare_blit(
    frame_size: FrameSize,
    (width, height): FrameSize,
    format: PixelFormat,
) -> Workload {
    let (frame, stride) = (create_textured_frame(frame_size), width * format.bytes());
    let mut blitter = Blitter::new(&frame, SurfaceLayout { width, height, stride, format });
    let mut memory = vec![0; stride * height];
    Box::new(move || {
        let Ok(()) = blitter.blit_frame(&frame, |offset, rows| {
            memory[offset..][..rows.len()].copy_from_slice(rows);
            Ok::<_, std::convert::Infallible>(())
        });
        black_box(&mut memory);
    })
}

/// The stages of `pisight run --source test --display`, with a file in memory for the device.
/// Each quarter of the run has its own line, so that a drift shows.
fn measure_display_latency(model: &Model, seconds: u64) {
    let source = support::create_live_source(Default::default(), None);
    let thread_count = ThreadPool::get_default_thread_count();
    let (runtime, camera) =
        support::create_configs(model, &CompileOptions::default(), thread_count, source);
    let runtime = Runtime::start(runtime).unwrap();
    let camera = CameraPipeline::new(camera, runtime.resources());
    let stats = camera.stats().clone();
    let overlay_config = OverlayConfig { names: model.names.clone(), ..Default::default() };
    let outputs = runtime.resources().create_outputs(overlay_config, None, &stats);
    let frames = outputs.frames().subscribe_latest();
    let camera = camera.start(outputs).unwrap();

    let device = tempfile::tempfile_in("/dev/shm").unwrap();
    let (width, height, format) = (FULL_HD.0, FULL_HD.1, PixelFormat::RGB565);
    let layout = SurfaceLayout { width, height, stride: width * format.bytes(), format };
    let mut blitter = Blitter::new(&create_textured_frame(HD), layout);
    let mut inference = stats.take_snapshot().inference_total;
    let mut display_frame = || {
        let frame = frames.recv().unwrap();
        let inference_total = stats.take_snapshot().inference_total;
        blitter
            .blit_frame(&frame, |offset, rows| device.write_all_at(rows, offset as u64))
            .unwrap();
        let latency = frame.metadata.time.elapsed();
        (
            latency,
            latency.saturating_sub(
                inference_total - std::mem::replace(&mut inference, inference_total),
            ),
        )
    };
    (0..30).for_each(|_| _ = display_frame());
    for quarter in 1..=4 {
        let (latencies, overheads) = (0..seconds * 30 / 4).map(|_| display_frame()).unzip();
        print_percentiles(&format!("capture to screen, quarter {quarter}"), latencies);
        print_percentiles("  less that frame's detection", overheads);
    }
    runtime.finish::<_, support::AnyError>(camera).unwrap();
}

/// Diagonal stripes with noise.
fn create_textured_frame((width, height): FrameSize) -> Frame {
    let mut frame = Frame::new(width, height, Colorimetry::default());
    let mut random = fastrand::Rng::with_seed(1);
    for mut plane in frame.planes_mut() {
        for (y, row) in plane.rows_mut().enumerate() {
            for (x, sample) in row.iter_mut().enumerate() {
                *sample = 64 + ((x + y) % 128) as u8 + random.u8(..4);
            }
        }
    }
    frame
}

fn measure_time(name: &str, mut work: Workload) {
    work();
    let (start, mut times) = (Instant::now(), Vec::new());
    while start.elapsed() < Duration::from_millis(150) || times.is_empty() {
        let run_start = Instant::now();
        work();
        times.push(run_start.elapsed());
    }
    print_percentiles(name, times);
}

fn print_percentiles(name: &str, mut times: Vec<Duration>) {
    times.sort();
    let [median, p99] =
        [50, 99].map(|percent| times[times.len() * percent / 100].as_secs_f64() * 1e3);
    println!("{name:<58} median {median:.3} ms, 99th percentile {p99:.3} ms");
}
