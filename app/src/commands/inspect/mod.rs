//! `pisight inspect`.

mod report;
mod svg;
mod text;

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use pisight_inference::onnx::{self, ImportError, OperatorReport};
use pisight_inference::{InputSizeSpec, LoadError, ModelError, model_file};
use pisight_pipeline::atomic_file::write_durably;
use report::{CompiledModelReport, Inspection};

use crate::config::Config;
use crate::model_loader::{
    DefaultModel, compile_model, fetch_model_path, load_model, protect_model_files,
};

pub fn run(config: Config) -> Result<()> {
    let path = fetch_model_path(&config.model)?;
    if let Some(svg_path) = &config.output {
        protect_model_files(&config.model, svg_path)?;
    }
    let model = match load_model(&config.model, DefaultModel::Yolo26n) {
        Ok(model) => model,
        Err(error) => {
            if let Some(LoadError { reason, .. }) = error.downcast_ref()
                && let ModelError::Import(ImportError::Unsupported(operators)) = reason
            {
                print_inspection(&Inspection::from_operators(operators), config.json)?;
            }
            return Err(error);
        }
    };
    let loaded = compile_model(&model, &config.model)?;
    let size = config.model.size.unwrap_or(InputSizeSpec::Exact(model.export_size));
    let size = size.resolve_size(model.export_size.width(), model.export_size.height());
    let plan = loaded.compiled.create_report(size, loaded.thread_pool.thread_count())?;
    if let Some(path) = &config.output {
        write_durably(path, svg::ArenaDiagram(&plan).to_string().as_bytes()).with_context(
            || format!("cannot write {}; choose another path for --svg", path.display()),
        )?;
    }
    let compiled = Some(CompiledModelReport {
        classes: model.names,
        is_calibrated: model.calibration.is_some(),
        kernels: loaded.compiled.kernels().into(),
        precision: loaded.compiled.precision().into(),
        plan,
    });
    let inspection =
        Inspection { compiled, ..Inspection::from_operators(&read_onnx_operators(&path)) };
    print_inspection(&inspection, config.json)
}

fn read_onnx_operators(path: &Path) -> Vec<OperatorReport> {
    // A pipe cannot be read a second time.
    let bytes = path.is_file().then(|| model_file::read_file(path).ok()).flatten();
    bytes.and_then(|bytes| onnx::inspect_operators(&bytes).ok()).unwrap_or_default()
}

fn print_inspection(inspection: &Inspection, as_json: bool) -> Result<()> {
    let out = &mut io::BufWriter::new(io::stdout().lock());
    if as_json {
        writeln!(out, "{}", serde_json::to_string(inspection)?)
    } else {
        text::print_tables(inspection, out)
    }?;
    Ok(out.flush()?)
}
