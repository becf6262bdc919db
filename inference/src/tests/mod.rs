//! Tests that span several layers.

mod allocation;
mod detector;
mod model_file;
mod stable_names;

use crate::compiled_model::{CompileOptions, CompiledModel};
use crate::model::Model;
use crate::session::Session;
use crate::thread_pool::ThreadPool;

/// A session that runs on the calling thread alone.
fn create_session(model: &Model, options: &CompileOptions) -> Session {
    let thread_pool = ThreadPool::new(1).unwrap();
    let compiled = CompiledModel::compile(model, options, &thread_pool).unwrap();
    Session::new(compiled, thread_pool, &[]).unwrap()
}
