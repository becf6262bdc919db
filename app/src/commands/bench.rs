//! `pisight bench`.

use std::io::{self, Write};

use anyhow::Result;
use pisight_inference::report::LayerReport;
use pisight_inference::{InputSizeSpec, InputTensor, Resampler, Session};
use pisight_pipeline::frame::{Frame, view_image};
use pisight_pipeline::source::read_image;
use pisight_pipeline::test_scene::TestScene;
use serde::Serialize;

use super::latency_samples::LatencySamples;
use crate::config::Config;
use crate::model_loader::{DefaultModel, compile_model, load_model};

/// A fixed number, so that two runs differ only by their detections.
const LETTERBOX_ITERATIONS: usize = 9;

#[derive(Serialize)]
struct BenchResult {
    inference_ms: f64,
    p99_ms: f64,
    preprocess_ms: f64,
    arena_bytes: usize,
    input_bytes: usize,
    kernels: &'static str,
    precision: &'static str,
    #[serde(rename = "threads")]
    thread_count: usize,
    size: String,
    #[serde(rename = "detections")]
    detection_count: usize,
    #[serde(rename = "steps", skip_serializing_if = "Vec::is_empty")]
    layer_timings: Vec<LayerTiming>,
}

#[derive(Serialize)]
struct LayerTiming {
    operation: String,
    shape: [usize; 3],
    /// Summed over all threads.
    cpu_ms: f64,
    /// Of the peak MAC rate. `None` for a sparse layer, or one without multiply-accumulates.
    #[serde(rename = "share_of_peak")]
    peak_fraction: Option<f64>,
}

pub fn run(config: Config) -> Result<()> {
    let (image, mut frame) =
        (config.bench.image.as_deref().map(read_image).transpose()?, Frame::default());
    let view = image.as_ref().map(view_image).unwrap_or_else(|| {
        TestScene::new(1280, 720).render_frame(TestScene::PERIOD / 2, &mut frame);
        frame.view()
    });
    let model = compile_model(&load_model(&config.model, DefaultModel::Yolo26n)?, &config.model)?;
    // By default it measures the export's exact size.
    let size = config.model.size.unwrap_or(InputSizeSpec::Exact(model.export_size));
    let size = size.resolve_size(view.width(), view.height());
    let thread_count = model.thread_pool.thread_count();
    let worker_count = config.bench.planned_worker_count.unwrap_or(thread_count);
    let compiled = model.compiled;
    let mut session =
        Session::with_worker_count(compiled.clone(), model.thread_pool, &[size], worker_count)?;
    let report = compiled.create_report(size, worker_count)?;

    let (mut resampler, mut input) = (Resampler::default(), InputTensor::new(size));
    let preprocess = LatencySamples::measure_calls(LETTERBOX_ITERATIONS, || {
        Ok(resampler.letterbox_into(view, &mut input))
    })?;
    let mut detection_count = 0;
    let mut run_inference = || {
        detection_count = session.run_inference(&input, config.model.confidence)?.len();
        Ok(())
    };
    LatencySamples::measure_calls(config.bench.warmup_count, &mut run_inference)?;
    let inference = LatencySamples::measure_calls(config.bench.iteration_count, run_inference)?;

    let result = BenchResult {
        inference_ms: inference.get_percentile_ms(50),
        p99_ms: inference.get_percentile_ms(99),
        preprocess_ms: preprocess.get_percentile_ms(50),
        arena_bytes: report.arena_bytes,
        input_bytes: report.input_bytes,
        kernels: compiled.kernels().into(),
        precision: compiled.precision().into(),
        thread_count,
        size: size.to_string(),
        detection_count,
        layer_timings: match config.bench.has_layer_timings {
            true => measure_layer_timings(&mut session, &input, report.layers, &config)?,
            false => Vec::new(),
        },
    };
    let out = &mut io::stdout().lock();
    match config.json {
        true => Ok(writeln!(out, "{}", serde_json::to_string(&result)?)?),
        false => Ok(result.print_text(out)?),
    }
}

fn measure_layer_timings(
    session: &mut Session,
    input: &InputTensor,
    layers: Vec<LayerReport>,
    config: &Config,
) -> Result<Vec<LayerTiming>> {
    let runs = (0..config.bench.iteration_count.min(100))
        .map(|_| session.time_layers(input, config.model.confidence));
    let runs = runs.collect::<Result<Vec<_>, _>>()?;
    let peak_mac_rates = [false, true].map(|int8| session.model().measure_peak_mac_rate(int8));
    let layers = layers.into_iter().enumerate();
    let layer_timings = layers.map(|(index, layer)| {
        let cpu_ms =
            LatencySamples::new(runs.iter().map(|run| run[index]).collect()).get_percentile_ms(50);
        let fraction =
            layer.mac_count as f64 / (cpu_ms / 1e3) / peak_mac_rates[usize::from(layer.int8)];
        let peak_fraction = (layer.mac_count > 0 && !layer.is_sparse).then_some(fraction);
        LayerTiming { operation: layer.operation, shape: layer.shape, cpu_ms, peak_fraction }
    });
    Ok(layer_timings.collect())
}

impl BenchResult {
    fn print_text(&self, out: &mut impl Write) -> io::Result<()> {
        if !self.layer_timings.is_empty() {
            writeln!(out, "step   CPU ms  of peak  result        operation")?;
        }
        for (index, timing) in self.layer_timings.iter().enumerate() {
            let LayerTiming { operation, shape, cpu_ms, peak_fraction } = timing;
            let fraction = peak_fraction.map_or_default(|it| format!("{:.0}%", 100.0 * it));
            let shape = shape.map(|dimension| dimension.to_string()).join("x");
            writeln!(out, "{index:4} {cpu_ms:8.3} {fraction:>8}  {shape:13} {operation}")?;
        }
        let Self { inference_ms, p99_ms, kernels, precision, thread_count, size, .. } = self;
        let setup = format!("{size}, {precision}, {kernels} kernels, threads: {thread_count}");
        writeln!(out, "Setup       {setup}")?;
        writeln!(out, "Detection   {inference_ms:.2} ms, or {:.1} a second", 1e3 / inference_ms)?;
        writeln!(out, "99% within  {p99_ms:.2} ms")?;
        writeln!(out, "Letterbox   {:.2} ms", self.preprocess_ms)?;
        writeln!(out, "Objects     {}", self.detection_count)?;
        let Self { arena_bytes, input_bytes, .. } = self;
        writeln!(out, "Memory      {arena_bytes} bytes of arena, {input_bytes} of input")
    }
}
