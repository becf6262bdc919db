//! Finds, loads and compiles the model that the configuration names.

pub mod download;
mod labels;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use pisight_inference::model::sanitize_name;
use pisight_inference::{
    CompileOptions, CompiledModel, InputSize, InputSizeSpec, Model, ThreadPool,
};
use pisight_pipeline::source::SourceSpec;
use pisight_pipeline::test_scene;
use serde::Serialize;

use crate::config::{ModelConfig, find_classes};
use crate::system::files::protect_inputs;

/// The model to use if `--model` is not given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DefaultModel {
    /// `PISIGHT_MODEL`, or else the official YOLO26n.
    Yolo26n,
    /// The built-in detector, which detects only the test scene.
    TestScene,
}

impl DefaultModel {
    pub fn for_source(spec: &SourceSpec) -> Self {
        if *spec == SourceSpec::Test { Self::TestScene } else { Self::Yolo26n }
    }
}

/// A compiled model, with the settings that were resolved against it.
pub struct LoadedModel {
    pub compiled: Arc<CompiledModel>,
    pub thread_pool: Arc<ThreadPool>,
    pub export_size: InputSize,
    /// The value of `--size`, or else the long side of the export.
    pub size: InputSizeSpec,
    /// The class indices of `--classes`.
    pub classes: Option<Vec<usize>>,
}

/// The detector in use, for the start-up log, `doctor` and `/api/status`.
#[derive(Clone, Debug, Serialize)]
pub struct ModelSummary {
    /// The file name, without its directory.
    name: String,
    size: String,
    precision: &'static str,
    kernels: &'static str,
}

impl ModelSummary {
    /// `model` was loaded with `config` and `default`.
    pub fn new(model: &LoadedModel, config: &ModelConfig, default: DefaultModel) -> Self {
        let path = find_local_path(config).filter(|_| !is_built_in(config, default));
        let file_name = path.as_deref().and_then(Path::file_name);
        Self {
            name: file_name.map_or("built-in".into(), |it| sanitize_name(&it.to_string_lossy())),
            size: model.size.to_string(),
            precision: model.compiled.precision().into(),
            kernels: model.compiled.kernels().into(),
        }
    }
}

impl fmt::Display for ModelSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, size, precision, kernels } = self;
        write!(f, "{name}, size {size}, {precision}, {kernels} kernels")
    }
}

/// Loads the model, with the names of `--labels`.
pub fn load_model(config: &ModelConfig, default: DefaultModel) -> Result<Model> {
    let mut model = match is_built_in(config, default) {
        true => test_scene::load_model(),
        false => Model::load(fetch_model_path(config)?)?,
    };
    match &config.labels {
        Some(path) => model.names = labels::read_labels(path, model.names.len())?,
        None if model.names[0] == "class 0" => {
            tracing::warn!("the model does not name its classes; give --labels FILE");
        }
        None => {}
    }
    Ok(model)
}

/// Compiles `model` for this CPU, on a new thread pool.
pub fn compile_model(model: &Model, config: &ModelConfig) -> Result<LoadedModel> {
    compile_model_on(model, config, ThreadPool::new(get_thread_count(config))?)
}

/// Compiles `model` for this CPU, on the `thread_pool` that is to run it.
pub fn compile_model_on(
    model: &Model,
    config: &ModelConfig,
    thread_pool: Arc<ThreadPool>,
) -> Result<LoadedModel> {
    let mut classes = find_classes(&model.names, &config.classes)?;
    classes.sort_unstable();
    classes.dedup();
    let classes = (!classes.is_empty()).then_some(classes);
    let options = CompileOptions { precision: config.precision, kernels: config.kernels, classes };
    Ok(LoadedModel {
        compiled: CompiledModel::compile(model, &options, &thread_pool)?,
        thread_pool,
        export_size: model.export_size,
        size: config.size.unwrap_or(InputSizeSpec::LongSideOf(model.export_size)),
        classes: options.classes,
    })
}

/// Returns the value of `--threads`, or else the default.
pub fn get_thread_count(config: &ModelConfig) -> usize {
    config.thread_count.unwrap_or_else(ThreadPool::get_default_thread_count)
}

pub fn is_built_in(config: &ModelConfig, default: DefaultModel) -> bool {
    default == DefaultModel::TestScene && config.path.is_none()
}

/// Returns the model's path, and first downloads the official model if that is needed.
pub fn fetch_model_path(config: &ModelConfig) -> Result<PathBuf> {
    get_configured_path(config).map_or_else(download::fetch_model, Ok)
}

/// Returns the model's path if it needs no download.
pub fn find_local_path(config: &ModelConfig) -> Option<PathBuf> {
    get_configured_path(config).or_else(download::find_cached_model)
}

/// Returns the path in `--model` or `PISIGHT_MODEL`.
pub fn get_configured_path(config: &ModelConfig) -> Option<PathBuf> {
    let read_variable = || std::env::var_os("PISIGHT_MODEL").filter(|path| !path.is_empty());
    config.path.clone().or_else(|| read_variable().map(PathBuf::from))
}

/// Fails if `output` is the model or the labels.
pub fn protect_model_files(config: &ModelConfig, output: &Path) -> Result<()> {
    let inputs = [find_local_path(config), config.labels.clone()];
    protect_inputs(inputs.iter().flatten().map(PathBuf::as_path), [output])
}
