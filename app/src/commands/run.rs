//! `pisight run`.

use std::time::Duration;

use anyhow::Result;
use pisight_pipeline::annotate::{OverlayConfig, OverlayStyle};
use pisight_pipeline::broadcast::OverflowPolicy;
use pisight_pipeline::camera::{CameraPipeline, SourceConfig};
use pisight_pipeline::source::{Orientation, SourceFactory, SourceSpec};
use pisight_pipeline::thread::Shutdown;
use tracing::Span;

use super::pipeline_config::{
    build_camera_config, build_overlay_config, load_regions, protect_inputs, start_runtime,
};
use super::servers::start_servers;
use super::shared_models::{load_shared_models, uses_built_in_model};
use super::supervisor::{RunningCamera, supervise_cameras};
use crate::config::Config;
use crate::model_loader::{DefaultModel, ModelSummary};
use crate::system::{files, signals};

pub fn run(config: Config) -> Result<()> {
    signals::install_handlers(signals::EXIT_SUCCESS)?;
    let (cameras, has_sections) = (config.list_cameras(), !config.sections.is_empty());
    let create_span = |camera: &Config| match &camera.servers.camera_name {
        Some(name) if has_sections => tracing::error_span!("camera", message = %name),
        _ => Span::none(),
    };
    let spans = Vec::from_iter(cameras.iter().map(create_span));
    // A source is opened first, so that a missing camera is reported before a download.
    let (specs, sources): (Vec<_>, Vec<_>) = cameras
        .iter()
        .zip(&spans)
        .map(|(camera, span)| span.in_scope(|| open_source(camera)))
        .collect::<Result<_>>()?;
    let models = load_shared_models(cameras)?;
    let (mut configs, mut summaries, mut region_stores) = (Vec::new(), Vec::new(), Vec::new());
    for (((camera, source), model), span) in cameras.iter().zip(sources).zip(&models).zip(&spans) {
        let default_model = DefaultModel::for_source(&camera.source.get_spec());
        summaries.push(ModelSummary::new(model, &camera.model, default_model));
        let camera_config = build_camera_config(camera, source, Some(model))?;
        let (regions, has_web_page) = (camera_config.regions.clone(), config.servers.web.is_some());
        region_stores.push(span.in_scope(|| load_regions(camera, regions, has_web_page))?);
        let overlay = OverlayConfig {
            caption: get_caption(camera).to_owned(),
            regions: camera_config.regions.clone(),
            ..build_overlay_config(camera, model.compiled.names())?
        };
        configs.push((camera_config, overlay));
    }

    let detections = configs.iter().filter_map(|(camera, _)| camera.detection.as_ref());
    let rules = Vec::from_iter(detections.map(|detection| detection.rules.clone()));

    let runtime = start_runtime(&config, &models[0], OverflowPolicy::Drop)?;
    let (mut pipelines, mut shared_outputs) = (Vec::new(), Vec::new());
    for (index, (camera_config, overlay)) in configs.into_iter().enumerate() {
        let resources = &runtime.all_resources()[index];
        let pipeline = CameraPipeline::new(camera_config, resources);
        let mut outputs =
            resources.create_outputs(overlay, cameras[index].overlay.bitrate, pipeline.stats());
        let source =
            if has_sections { resources.camera_name.clone() } else { specs[index].to_string() };
        outputs.set_source_name(source);
        if config.json {
            outputs.print_lines(&resources.shutdown);
        }
        shared_outputs.push(pipeline.share_outputs(&outputs));
        pipelines.push((pipeline, outputs));
    }
    let servers = start_servers(
        &config,
        &specs[0],
        &runtime,
        &shared_outputs,
        &rules,
        region_stores,
        summaries.clone(),
    )?;
    for (summary, span) in summaries.iter().zip(&spans) {
        span.in_scope(|| tracing::info!("detecting with {summary}"));
    }
    if !has_output(&config) {
        let demo_hint = if config.is_demo { "" } else { ", or try `pisight demo`" };
        tracing::info!(
            "no output is chosen; add --display, --web, --rtsp, --record DIR or --json{demo_hint}"
        );
    }
    let mut running = Vec::new();
    for (((pipeline, outputs), shared), span) in
        pipelines.into_iter().zip(shared_outputs).zip(spans)
    {
        let (name, stats) = (shared.name, shared.stats);
        let handle = span.in_scope(|| pipeline.start_live(outputs))?;
        running.push(RunningCamera { name, span, stats, handle });
    }
    let result = supervise_cameras(running, config.duration.unwrap_or(Duration::MAX));
    let close_result = runtime.close();
    drop(servers);
    result?;
    Ok(close_result?)
}

fn get_caption(camera: &Config) -> &'static str {
    match (camera.is_camera_missing, uses_built_in_model(camera)) {
        (true, _) => "No camera was found, so this is a test scene",
        (false, true) => "The built-in detector knows only this test scene",
        (false, false) => "",
    }
}

fn has_output(config @ Config { servers, events, .. }: &Config) -> bool {
    let has_server = servers.rtsp.or(servers.web).is_some() || config.mqtt.url.is_some();
    let has_events = events.log.is_some() || events.hook.is_some() || config.alerts.has_endpoints();
    let is_shown = servers.display.is_some() || config.json;
    has_server || has_events || is_shown || config.recording.directory.is_some()
}

/// Fails if `--events` or `--record` of `camera` could change or add to the files of `factory`.
pub fn protect_source(camera: &Config, factory: &mut SourceFactory) -> Result<()> {
    protect_inputs(camera, factory.list_files().iter().map(|it| it.path.as_path()))?;
    match (factory.spec(), &camera.recording.directory) {
        (SourceSpec::File(source), Some(output)) if source.is_dir() => {
            files::protect_input_directory(source, output)
        }
        _ => Ok(()),
    }
}

/// Also returns the source's spec, in which the first camera is resolved if it was opened.
fn open_source(camera: &Config) -> Result<(SourceSpec, SourceConfig)> {
    let mut factory =
        SourceFactory::new(camera.source.get_spec(), camera.source.get_capture_options());
    protect_source(camera, &mut factory)?;
    let has_substream = camera.source.passthrough.substream.is_some();
    if camera.source.is_rtsp()
        && (has_substream || camera.overlay.get_style() == OverlayStyle::None)
    {
        match find_reason_to_encode(camera) {
            Some(reason) => tracing::info!("re-encoding {}, since {reason}", factory.spec()),
            None => factory.enable_passthrough(camera.source.passthrough.clone()),
        }
    }
    let source =
        (!camera.source.wait_for_source).then(|| factory.open_all_streams(&Shutdown::default()));
    let (source, repeat) = (source.transpose()?, camera.source.repeat);
    Ok((factory.spec().clone(), SourceConfig::Live { factory, source, repeat }))
}

/// Returns the setting that rules out passthrough for the whole run. With a substream, the overlay
/// and the output size apply only to its frames.
fn find_reason_to_encode(Config { source, overlay, .. }: &Config) -> Option<&'static str> {
    if source.get_capture_options().orientation != Orientation::default() {
        Some("it is rotated or flipped")
    } else if source.passthrough.substream.is_some() {
        None
    } else if overlay.show_statistics {
        Some("--stats draws on it")
    } else if overlay.show_timestamp {
        Some("--timestamp draws on it")
    } else {
        overlay.output_size.map(|_| "--output-resolution scales it")
    }
}
