//! `pisight detect`.

mod batch_runner;
mod output_paths;
mod report;
mod summary;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use batch_runner::{BatchRunner, BatchSummary};
use output_paths::get_partial_path;
use pisight_inference::ThreadPool;
use pisight_pipeline::annotate::OverlayConfig;
use pisight_pipeline::broadcast::OverflowPolicy;
use pisight_pipeline::camera::{CameraPipeline, SourceConfig};
use pisight_pipeline::metrics::StatsSnapshot;
use pisight_pipeline::source::{
    InputFile, SourceError, SourceSpec, VideoFile, is_image_file, list_inputs,
};

use super::alerts::start_batch_alerts;
use super::pipeline_config::{
    build_camera_config, build_overlay_config, protect_inputs, start_runtime,
};
use crate::config::Config;
use crate::error::{UsageError, is_closed_pipe};
use crate::model_loader::{DefaultModel, compile_model_on, get_thread_count, load_model};
use crate::system::{files, signals};

pub fn run(mut config: Config) -> Result<()> {
    // Unless only tracks and events are needed, every full frame is detected.
    config.track |= has_event_outputs(&config) && !config.json && config.output.is_none();
    config.rules.no_motion_check |= !config.track;
    signals::install_handlers(signals::EXIT_FAILURE)?;
    config.paths.iter().try_for_each(|path| reject_live_source(path))?;
    let (inputs, unlisted_count) = find_inputs(&config)?;
    let output_paths =
        config.output.as_ref().map(|output| output_paths::plan_output_paths(&inputs, output));
    let output_paths = output_paths.transpose()?.unwrap_or_default();
    check_outputs(&config, &inputs, &output_paths)?;

    let input_count = inputs.len();
    let writes_files = config.output.is_some()
        || config.recording.directory.is_some()
        || config.events.get_log_path().is_some();
    let summary = match detect_in_files(&config, inputs, output_paths) {
        Err(error) if writes_files && is_closed_pipe(&error) => {
            bail!("standard output was closed, so the results are partial")
        }
        result => result?,
    };
    let (BatchSummary { finished_count, failed_count, only_error }, stats, elapsed) = summary;
    ensure!(
        finished_count == input_count,
        "interrupted after {finished_count} of {input_count} files, so the results are partial"
    );
    only_error.map_or(Ok(()), Err)?;
    let (total_count, failed_count) = (input_count + unlisted_count, failed_count + unlisted_count);
    ensure!(
        failed_count == 0,
        "{failed_count} of {total_count} files could not be read; the rest are done"
    );
    let StatsSnapshot { examined_count, cost_total, .. } = stats;
    if examined_count > 1 {
        let rate = examined_count as f64 / elapsed.as_secs_f64();
        let percent = 100.0 * cost_total / examined_count as f64;
        let work = format!(", with {percent:.1}% of the work of full frames");
        let work = if percent < 100.0 { work.as_str() } else { "" };
        tracing::info!("{examined_count} frames in {elapsed:.1?}, {rate:.1} a second{work}");
    }
    Ok(())
}

/// Returns the summary, the statistics, and the time taken.
fn detect_in_files(
    config: &Config,
    inputs: Vec<InputFile>,
    output_paths: Vec<PathBuf>,
) -> Result<(BatchSummary, StatsSnapshot, Duration)> {
    // The workers start first, since no thread can start while a library is being loaded.
    let thread_count = get_thread_count(&config.model);
    let thread_pool = match config.rules.no_motion_check {
        true => ThreadPool::new(thread_count)?,
        // With ROIs, the codecs take about as much time as the detector.
        false => ThreadPool::for_throughput(thread_count)?,
    };
    let model = std::thread::scope(|scope| {
        scope.spawn(|| inputs.first().map(|input| VideoFile::preload_decoders(&input.path)));
        let model = load_model(&config.model, DefaultModel::Yolo26n)?;
        compile_model_on(&model, &config.model, thread_pool)
    })?;
    let input_count = inputs.len();
    let source = SourceConfig::Files { inputs, options: config.source.get_capture_options() };
    let camera_config = build_camera_config(config, source, Some(&model))?;
    let annotation = build_overlay_config(config, model.compiled.names())?;
    let annotation = OverlayConfig { regions: camera_config.regions.clone(), ..annotation };

    let start = Instant::now();
    let runtime = start_runtime(config, &model, OverflowPolicy::Block)?;
    let rules = &camera_config.detection.as_ref().expect("it has a model").rules;
    let _alerts = start_batch_alerts(config, rules, &runtime.event_bus())?;
    let camera = CameraPipeline::new(camera_config, runtime.resources());
    let stats = camera.stats().clone();

    let resources = runtime.resources();
    let runner = BatchRunner::new(config, input_count, output_paths, annotation, resources, &stats);
    let camera = camera.start(runner)?;
    camera.wait_until_stopped(Duration::MAX);
    let summary = runtime.finish::<_, anyhow::Error>(camera)?;
    Ok((summary, stats.take_snapshot(), start.elapsed()))
}

/// A URL must not be reported as a missing file, which would show its password.
fn reject_live_source(input: &Path) -> Result<(), UsageError> {
    let spec = SourceSpec::parse(input.as_os_str());
    if matches!(spec, Ok(SourceSpec::Stream(_) | SourceSpec::V4l2(_)) | Err(_)) && !input.is_file()
    {
        let message = "detect reads files; for a camera or a URL use `pisight run --source`";
        return Err(UsageError(message.into()));
    }
    Ok(())
}

/// Returns the files to read, and the number of paths that were reported as unreadable instead.
fn find_inputs(config: &Config) -> Result<(Vec<InputFile>, usize), SourceError> {
    let output_directories = [config.output.as_deref(), config.recording.directory.as_deref()];
    let mut listing =
        list_inputs(&config.paths, &Vec::from_iter(output_directories.into_iter().flatten()));
    listing.log_skipped_files();
    let fatal_error = listing.errors.pop_if(|_| listing.inputs.is_empty());
    listing.errors.iter().for_each(|error| tracing::error!("{error}"));
    fatal_error.map_or(Ok((listing.inputs, listing.errors.len())), Err)
}

fn has_event_outputs(Config { events, recording, alerts, .. }: &Config) -> bool {
    events.log.is_some()
        || events.hook.is_some()
        || recording.directory.is_some()
        || alerts.has_endpoints()
}

/// Fails if an output would change an input, or cannot be produced from the inputs.
fn check_outputs(config: &Config, inputs: &[InputFile], output_paths: &[PathBuf]) -> Result<()> {
    const LIMITATION: &str = "--events, --on-event, --record and alerts apply only to videos";
    let input_paths = inputs.iter().map(|input| input.path.as_path());
    let partial_paths: Vec<_> = output_paths.iter().map(|path| get_partial_path(path)).collect();
    let written_paths = output_paths.iter().chain(&partial_paths).map(PathBuf::as_path);
    files::protect_inputs(input_paths.clone(), written_paths)?;
    protect_inputs(config, input_paths.clone())?;

    if has_event_outputs(config) {
        let image_count = input_paths.filter(|path| is_image_file(path)).count();
        if image_count == inputs.len() {
            bail!(UsageError(format!("{LIMITATION}; for images use --json or --output")));
        } else if image_count > 0 {
            tracing::warn!("{LIMITATION}, and {image_count} of the inputs are images");
        }
    }
    Ok(())
}
