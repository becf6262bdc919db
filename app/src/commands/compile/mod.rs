//! `pisight compile`.

mod accuracy_check;
mod dataset_check;
mod samples;

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use pisight_inference::calibration::CalibrationTable;
use pisight_inference::{InputSizeSpec, InputTensor, Model, model_file};
use pisight_pipeline::atomic_file::{AtomicFile, write_durably};

use crate::config::{Config, ModelConfig};
use crate::model_loader::{
    DefaultModel, compile_model, get_configured_path, load_model, protect_model_files,
};
use crate::system::progress;

/// One frame in this many is held out of calibration, to validate the result.
const VALIDATION_INTERVAL: usize = 5;
/// At a smaller `--size` the deep layers have too few positions, so the export's size is used.
const MIN_LONG_SIDE: usize = 320;

pub fn run(config: Config) -> Result<()> {
    let output = config.output.as_deref().expect("the setting is required");
    let is_configured = get_configured_path(&config.model).is_some();
    let default_model = match &config.source.spec {
        Some(spec) if !is_configured => DefaultModel::for_source(spec),
        _ => DefaultModel::Yolo26n,
    };
    // The calibration must come from the weights as the file will hold them.
    let model = Model { calibration: None, ..load_model(&config.model, default_model)? };
    let mut model = model_file::decode(&model_file::encode(&model))?;
    // A model that cannot run is rejected before the calibration.
    let loaded = compile_model(&model, &ModelConfig { precision: None, ..config.model.clone() })?;

    let describe_write_error =
        || format!("cannot write {}; choose another --output", output.display());
    protect_model_files(&config.model, output)?;
    AtomicFile::create(output).with_context(describe_write_error)?;

    let mut report = String::from(match CalibrationTable::find_built_in(&model.graph) {
        Some(_) => {
            "The file is uncalibrated, so it runs in half; --precision int8 uses the built-in calibration of YOLO26n.\n"
        }
        None => "The file is uncalibrated, so it cannot run in int8; --calibrate adds that.\n",
    });
    if let Some(spec) = config.source.spec.clone() {
        let size = config.model.size.filter(is_large_enough);
        let size = size.unwrap_or(InputSizeSpec::LongSideOf(model.export_size));
        let samples = samples::collect_samples(spec, size, &config, &loaded)?;
        let tensors = dataset_check::validate_samples(samples)?;
        let (mut calibration_set, mut validation_set) = (Vec::new(), Vec::new());
        for (number, tensor) in (1..).zip(&tensors) {
            match number % VALIDATION_INTERVAL {
                0 => validation_set.push(tensor),
                _ => calibration_set.push(tensor),
            }
        }
        let thread_count = loaded.thread_pool.thread_count();
        drop(loaded);
        model.calibration = Some(calibrate_model(&model, &calibration_set, thread_count)?);
        let comparison =
            accuracy_check::compare_precisions(&model, &config.model, &validation_set)?;
        report = format!("Calibrated on {} frames.\n{comparison}", calibration_set.len());
    }
    write_durably(output, &model_file::encode(&model)).with_context(describe_write_error)?;
    let ModelConfig { size, precision, classes, .. } = &config.model;
    if size.is_some() || precision.is_some() || !classes.is_empty() {
        tracing::warn!(
            "the file keeps no --size, --precision or --classes; give them when you run it"
        );
    }
    Ok(writeln!(io::stdout(), "{report}Wrote {}; use it with --model.", output.display())?)
}

/// Whether the long side reaches [`MIN_LONG_SIDE`], for a wide image or a tall one.
fn is_large_enough(size: &InputSizeSpec) -> bool {
    size.resolve_size(2, 1).width().max(size.resolve_size(1, 2).height()) >= MIN_LONG_SIDE
}

fn calibrate_model(
    model: &Model,
    tensors: &[&InputTensor],
    thread_count: usize,
) -> Result<CalibrationTable> {
    let image_count = tensors.len() + CalibrationTable::SYNTHETIC_IMAGE_COUNT;
    let bar = progress::create_progress_bar("Calibrating", image_count as u64);
    let table = CalibrationTable::calibrate(&model.graph, tensors, thread_count, || bar.inc(1));
    ensure!(
        table.is_valid_for(&model.graph),
        "the model's values overflow on these frames, so it cannot be calibrated"
    );
    Ok(table)
}
