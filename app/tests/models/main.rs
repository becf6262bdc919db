//! Model files and class names.

mod altered_graphs;
mod compiled;
mod exports;
mod fuzz;
mod onnx;
mod options;
mod plans;
mod rejection;
#[path = "../support/mod.rs"]
mod support;

use pisight_inference::{CompileOptions, CompiledModel, Model, Session, ThreadPool};

fn create_session(model: &Model, options: &CompileOptions) -> Session {
    let pool = ThreadPool::new(1).unwrap();
    Session::new(CompiledModel::compile(model, options, &pool).unwrap(), pool, &[]).unwrap()
}
