//! Exit statuses, and the hints that connect a library's errors to flags.

use std::io;

use pisight_inference::onnx::ImportError;
use pisight_inference::{
    CompileError, InferenceError, KernelSet, LoadError, ModelError, PlanError, ThreadPoolError,
};
use pisight_pipeline::camera::StageError;
use pisight_pipeline::event::EventError;
use pisight_pipeline::output::OutputError;
use pisight_pipeline::runtime::RuntimeError;

/// An error in the flags or the settings file, for which the exit status is 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

/// Whether the reader of standard output has exited, as in `pisight detect . | head`.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let cause = match error.downcast_ref() {
        Some(RuntimeError::Event(EventError::Delivery(cause))) => Some(cause),
        _ => error.downcast_ref::<io::Error>(),
    };
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

/// Formats `error` and its causes as one line, followed by a hint if there is one.
pub fn format_error(error: &anyhow::Error) -> String {
    match find_hint(error) {
        Some(hint) => format!("{error:#}; {hint}"),
        None => format!("{error:#}"),
    }
}

fn find_hint(error: &anyhow::Error) -> Option<String> {
    let hint = match (error.downcast_ref(), error.downcast_ref(), find_plan_error(error)) {
        (Some(CompileError::UnsupportedKernels(_)), ..) => {
            let fastest = KernelSet::detect_fastest();
            return Some(format!("omit --kernels, or use --kernels {fastest}"));
        }
        (Some(CompileError::NotCalibrated), ..) => "make one with `pisight compile --calibrate`",
        (_, Some(LoadError { reason: ModelError::Unreadable(_), .. }), _) => {
            "give --model the path of an ONNX file"
        }
        (_, Some(LoadError { reason: ModelError::Import(ImportError::Quantized), .. }), _) => {
            "then make it int8 with `pisight compile --calibrate`"
        }
        (.., Some(PlanError::ArenaLimit { .. } | PlanError::MacLimit { .. })) => {
            "use a smaller --size"
        }
        (.., Some(PlanError::InvalidWorkerCount { .. })) => {
            "give --plan-for a number in that range"
        }
        (.., Some(PlanError::Validation { .. })) => "another --size or --threads may avoid it",
        _ if error.is::<ThreadPoolError>() => "try a lower --threads",
        _ => find_display_hint(error.downcast_ref()?)?,
    };
    Some(hint.to_owned())
}

fn find_display_hint(error: &OutputError) -> Option<&'static str> {
    Some(match error {
        OutputError::Window(_) => "start pisight from a desktop, or use --display /dev/fb0",
        OutputError::Framebuffer { cause, .. }
            if cause.kind() == io::ErrorKind::PermissionDenied =>
        {
            "run `sudo usermod -aG video $USER` and log in again"
        }
        OutputError::Framebuffer { .. } => {
            "--display takes auto, window, or a framebuffer of 16, 24 or 32 bits such as /dev/fb0"
        }
        _ => return None,
    })
}

fn find_plan_error(error: &anyhow::Error) -> Option<&PlanError> {
    match (error.downcast_ref(), error.downcast_ref()) {
        (Some(StageError::Inference(InferenceError::Plan(error))), _)
        | (_, Some(InferenceError::Plan(error))) => Some(error),
        _ => error.downcast_ref(),
    }
}
