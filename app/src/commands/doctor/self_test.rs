//! The checks that run a detector.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use pisight_inference::{InputTensor, KernelSet, Session};
use pisight_pipeline::regions::RegionHandle;
use pisight_pipeline::source::SourceFactory;
use pisight_pipeline::test_scene;
use rustix::process::{Pid, Signal, kill_process};
use walkdir::WalkDir;

use super::result::CheckResult::{self, Passed, Warning};
use crate::alert::AlertLimits;
use crate::commands::pipeline_config::{
    build_detection_config, build_overlay_config, find_hook, get_live_name, load_regions,
};
use crate::commands::run::protect_source;
use crate::commands::servers::validate_servers;
use crate::config::{Config, ModelConfig};
use crate::model_loader::{
    DefaultModel, LoadedModel, ModelSummary, compile_model, find_local_path, is_built_in,
    load_model,
};

/// What the checks of one camera share.
pub struct CameraContext<'a> {
    pub config: &'a Config,
    /// The model file that [`check_settings`] compiled, until [`check_model`] takes it.
    model: Option<LoadedModel>,
}

impl<'a> CameraContext<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self { config, model: None }
    }
}

/// Applies the checks that `run` makes before it starts anything.
pub fn check_settings(camera: &mut CameraContext) -> Result<CheckResult> {
    let config = camera.config;
    let spec = config.source.get_spec();
    let mut factory = SourceFactory::new(spec.clone(), config.source.get_capture_options());
    protect_source(config, &mut factory)?;
    validate_servers(config)?;
    build_overlay_config(config, &[])?;
    find_hook(config)?;
    let regions = RegionHandle::new(config.rules.regions.clone());
    load_regions(config, regions, config.servers.web.is_some())?;
    let default_model = DefaultModel::for_source(&spec);
    let mut model_config = config.model.clone();
    if !is_built_in(&model_config, default_model) {
        model_config.path = find_local_path(&model_config);
        if model_config.path.is_none() {
            let message = "valid, but class names cannot be checked without the model";
            return Ok(Warning(message.into()));
        }
    }
    let model = compile_model(&load_model(&model_config, default_model)?, &model_config)?;
    let detection = build_detection_config(config, &model);
    camera.model = model_config.path.is_some().then_some(model);
    AlertLimits::new(&get_live_name(config), &config.alerts, &detection?.rules)?;
    Ok(Passed("`pisight run` accepts them".into()))
}

pub fn check_model(camera: &mut CameraContext) -> Result<CheckResult> {
    let config = &camera.config.model;
    let Some(path) = find_local_path(config) else {
        let hint = "the first run downloads it; with no network, give --model FILE";
        return Ok(Warning(format!("this user does not have YOLO26n yet; {hint}")));
    };
    let config = ModelConfig { path: Some(path.clone()), ..config.clone() };
    let model = match camera.model.take() {
        Some(model) => model,
        None => compile_model(&load_model(&config, DefaultModel::Yolo26n)?, &config)?,
    };
    let (class_count, size) = (model.compiled.names().len(), model.size.resolve_size(1280, 720));
    let summary = ModelSummary::new(&model, &config, DefaultModel::Yolo26n);
    let mut session = Session::new(model.compiled, model.thread_pool, &[size])?;
    let tensor = InputTensor::new(size);
    session.run_inference(&tensor, config.confidence)?;
    let start = Instant::now();
    session.run_inference(&tensor, config.confidence)?;
    let elapsed = start.elapsed();
    Ok(Passed(format!(
        "{}: {class_count} classes, {elapsed:.1?} at {size} ({summary})",
        path.display()
    )))
}

pub fn check_kernels(config: &ModelConfig) -> Result<CheckResult> {
    let &ModelConfig { kernels, thread_count, .. } = config;
    let config = ModelConfig { kernels, thread_count, ..ModelConfig::default() };
    let model = compile_model(&test_scene::load_model(), &config)?;
    let kernels = model.compiled.kernels();
    let message = format!("{kernels} on {} threads", model.thread_pool.thread_count());
    Ok(match kernels {
        KernelSet::Scalar => Warning(format!(
            "{message}, which is very slow; use a CPU with NEON or AVX2, and no --kernels"
        )),
        _ => Passed(message),
    })
}

/// Runs `pisight run` itself, until it has tracked the test scene's initial objects. An event
/// would need many more frames, which a very slow machine does not detect in time.
pub fn check_pipeline() -> Result<CheckResult> {
    const HINT: &str = "see the lines above, or report a bug";
    let directory = tempfile::tempdir()?;
    let mut child = Command::new(std::env::current_exe()?)
        .args(["run", "--quiet", "--source", "test", "--duration", "30s", "--json"])
        .args(["--record-mode", "continuous", "--min-free", "0", "--record"])
        .arg(directory.path().join("recordings"))
        .env("STATE_DIRECTORY", directory.path())
        .stdout(Stdio::piped())
        .spawn()?;

    let mut missing_labels = BTreeSet::from(["bird", "car", "person"]);
    let lines = BufReader::new(child.stdout.take().expect("stdout is piped")).lines();
    // It is read to its end, so that the run never blocks on a full pipe.
    for line in lines.map_while(Result::ok) {
        let was_complete = missing_labels.is_empty();
        let frame: serde_json::Value = serde_json::from_str(&line).unwrap_or_default();
        for detection in frame["detections"].as_array().into_iter().flatten() {
            missing_labels.retain(|label| detection["label"] != *label);
        }
        if missing_labels.is_empty() && !was_complete {
            kill_process(Pid::from_child(&child), Signal::TERM)?;
        }
    }
    let status = child.wait()?;
    ensure!(status.success(), "the pipeline exited with {status}; {HINT}");
    ensure!(missing_labels.is_empty(), "the detector did not find {missing_labels:?}; {HINT}");
    let mut files = WalkDir::new(&directory).into_iter().flatten();
    let has_recording =
        files.any(|file| file.path().extension().is_some_and(|extension| extension == "mp4"));
    ensure!(has_recording, "nothing was recorded; {HINT}");
    Ok(Passed("people, cars and a bird were detected, tracked, drawn, encoded and recorded".into()))
}
