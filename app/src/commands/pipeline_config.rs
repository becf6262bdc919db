//! Translates the configuration into those of the pipeline crate.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pisight_pipeline::annotate::{OverlayConfig, OverlayStyle, Typeface};
use pisight_pipeline::broadcast::OverflowPolicy;
use pisight_pipeline::camera::{CameraConfig, DetectionConfig, SourceConfig};
use pisight_pipeline::event::EventConfig;
use pisight_pipeline::regions::RegionHandle;
use pisight_pipeline::runtime::{Runtime, RuntimeConfig};
use pisight_pipeline::storage::{CameraRecording, RecordMode, RecorderConfig};

use crate::config::Config;
use crate::model_loader::{LoadedModel, protect_model_files};
use crate::state::RegionStore;
use crate::system::{allocator, directories, files, signals};

const MAX_FONT_BYTES: u64 = 64 << 20;

/// Without `model`, the camera only captures.
pub fn build_camera_config(
    config: &Config,
    source: SourceConfig,
    model: Option<&LoadedModel>,
) -> Result<CameraConfig> {
    let detection = model.map(|model| build_detection_config(config, model)).transpose()?;
    let regions = match &detection {
        Some(detection) => detection.rules.regions.clone(),
        None => RegionHandle::new(config.rules.regions.clone()),
    };
    // The regions of a live source are complete only after `load_regions`.
    if matches!(source, SourceConfig::Files { .. }) {
        config.validate_zones(&regions.get_regions())?;
    }
    Ok(CameraConfig { source, regions, crop: config.source.crop, detection })
}

/// Applies the regions that were drawn for the live `camera` to `handle`, and validates its zones.
/// They apply even without `has_web_page`, since they may include privacy masks.
pub fn load_regions(
    camera: &Config,
    handle: RegionHandle,
    has_web_page: bool,
) -> Result<RegionStore> {
    let name = get_live_name(camera);
    let store = RegionStore::load(&name, &camera.source.get_spec().get_identity(), handle)?;
    match camera.validate_zones(&store.get_current()) {
        // A zone that was deleted on the web page must not prevent the next start.
        Err(error) if has_web_page => tracing::warn!("{error}"),
        result => result?,
    }
    Ok(store)
}

/// Returns the name of a live `camera`, which is by default the host's.
pub fn get_live_name(camera: &Config) -> String {
    camera.servers.camera_name.clone().unwrap_or_else(get_host_name)
}

pub fn build_detection_config(config: &Config, model: &LoadedModel) -> Result<DetectionConfig> {
    let (names, classes) = (model.compiled.names(), model.classes.as_deref());
    Ok(DetectionConfig {
        model: model.compiled.clone(),
        classes: model.classes.clone(),
        size: model.size,
        min_interval: config.rules.min_detection_interval,
        has_roi_packing: !config.rules.no_motion_check,
        rules: config.rules.build_rules(names, config.model.confidence, classes)?,
    })
}

/// Starts a runtime that a signal stops, on the thread pool of `model`.
pub fn start_runtime(
    config: &Config,
    model: &LoadedModel,
    overflow_policy: OverflowPolicy,
) -> Result<Runtime> {
    allocator::release_free_memory();
    let (hook, recording) = (find_hook(config)?, &config.recording);
    let is_live = overflow_policy == OverflowPolicy::Drop;
    let destination =
        recording.directory.as_deref().or(config.events.get_log_path()).or(hook.as_deref());
    let journal_directory =
        directories::get_state_directory().filter(|_| is_live).map(|it| it.join("open-events"));
    let journal = journal_directory.zip(Some(get_journal_scope(destination)?));
    let get_name = |camera: &Config| {
        camera.servers.camera_name.clone().or(is_live.then(get_host_name)).unwrap_or_default()
    };
    let camera_names = config.list_cameras().iter().map(get_name).collect();
    let build_recording = |camera @ Config { recording, .. }: &Config| {
        let default_seconds = if recording.mode == RecordMode::Continuous { 60 } else { 600 };
        CameraRecording {
            name: get_name(camera),
            has_file_prefix: !config.sections.is_empty(),
            has_overlay: camera.overlay.get_style() != OverlayStyle::None,
            mode: recording.mode,
            pre_roll: recording.pre_roll,
            post_roll: recording.post_roll,
            segment_length: recording
                .segment_length
                .unwrap_or(Duration::from_secs(default_seconds)),
        }
    };
    let recorder = recording.directory.clone().map(|directory| RecorderConfig {
        directory,
        cameras: config.list_cameras().iter().map(build_recording).collect(),
        retention: recording.retention,
        mount_state_directory: directories::get_state_directory().map(|state| state.join("drives")),
        overflow_policy,
    });
    let events = EventConfig { log: config.events.log.clone(), hook, journal };
    let defaults = RuntimeConfig::new(overflow_policy, model.thread_pool.clone());
    let shutdown = signals::get_shutdown();
    Ok(Runtime::start(RuntimeConfig { camera_names, events, recorder, shutdown, ..defaults })?)
}

pub fn get_host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Identifies the runs that continue each other after a crash: those with the same `destination`
/// or, without one, the same command line.
fn get_journal_scope(destination: Option<&Path>) -> Result<Vec<u8>> {
    let scope = match destination {
        Some(path) => std::path::absolute(path)?.into_os_string(),
        None => Vec::from_iter(std::env::args_os().skip(1)).join(OsStr::new("\0")),
    };
    Ok(scope.into_encoded_bytes())
}

/// Resolves `--on-event` at start-up, so that a misspelling does not wait for the first event.
pub fn find_hook(config: &Config) -> Result<Option<PathBuf>> {
    let Some(program) = config.events.hook.as_deref().map(Path::new) else { return Ok(None) };
    let path = which::which(program).or_else(|_| which::which(Path::new(".").join(program)));
    let hint = "give --on-event an executable file, without arguments";
    path.map(Some).ok().with_context(|| format!("cannot run {}; {hint}", program.display()))
}

/// Reads the font.
pub fn build_overlay_config(config: &Config, class_names: &[String]) -> Result<OverlayConfig> {
    let overlay = &config.overlay;
    let typeface = overlay.font.as_ref().map_or(Ok(Typeface::default()), |path| {
        let read_font = || {
            ensure!(path.metadata()?.len() <= MAX_FONT_BYTES, "it is over 64 MB");
            Ok(Typeface::with_font(std::fs::read(path)?)?)
        };
        read_font().with_context(|| format!("cannot use {} as --font", path.display()))
    })?;
    if let Some(class) = class_names.iter().position(|name| !typeface.can_draw(name)) {
        tracing::warn!(
            "the font cannot draw \"{}\", so it shows as \"class {class}\"; \
             give a font that can with --font FILE",
            class_names[class]
        );
    }
    Ok(OverlayConfig {
        names: class_names.to_vec(),
        typeface,
        style: overlay.get_style(),
        display_style: overlay.display_style.unwrap_or(overlay.get_style()),
        show_statistics: Arc::new(overlay.show_statistics.into()),
        show_timestamp: overlay.show_timestamp,
        output_size: overlay.output_size.map(|it| (it.width as usize, it.height as usize)),
        ..OverlayConfig::default()
    })
}

/// Fails if `--events` or `--record` could change one of `inputs`, the model or the labels.
pub fn protect_inputs<'a>(
    config: &Config,
    inputs: impl Iterator<Item = &'a Path> + Clone,
) -> Result<()> {
    if let Some(log) = config.events.get_log_path() {
        files::protect_inputs(inputs.clone(), [log])?;
        protect_model_files(&config.model, log)?;
    }
    let directory = config.recording.directory.as_deref();
    directory.map_or(Ok(()), |directory| files::protect_inputs_from_retention(inputs, directory))
}
