//! Import errors, and the support status of each operator.

use crate::graph::InvalidGraph;
use crate::limits;
use crate::tensor::InputSize;

const EXPORT: &str = "yolo export model=MODEL.pt format=onnx";

/// Why a model cannot be used. Each message completes a sentence that begins with the file's name.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages document the variants")]
pub enum ImportError {
    #[error(
        "is over the limit of {} operations; use a YOLO26, YOLO11 or YOLOv8 detector",
        limits::MAX_OPERATIONS
    )]
    TooManyOperations,
    #[error("is empty; download or export it again")]
    Empty,
    #[error("is a PyTorch checkpoint or another ZIP archive, not ONNX; convert it with `{EXPORT}`")]
    Checkpoint,
    #[error("is a Git LFS pointer, not the model itself; fetch that with `git lfs pull`")]
    LfsPointer,
    #[error("is a web page, not ONNX; download the file itself, from its raw or download link")]
    WebPage,
    #[error("is not an ONNX file; export one with `{EXPORT}`")]
    NotOnnx,
    #[error("is truncated or corrupt; download or export it again")]
    Corrupt,
    #[error("keeps its weights in a separate file; export it as one file with `{EXPORT}`")]
    ExternalWeights,
    #[error("uses ONNX opset {0}, which is too old; export it with `{EXPORT} opset=17`")]
    OldOpset(i64),
    #[error(
        "is {0} model, and pisight runs only detectors; export one with `yolo export model=yolo26n.pt format=onnx`"
    )]
    Task(&'static str),
    #[error("is already quantized; export it in floating point with `{EXPORT}`")]
    Quantized,
    #[error(
        "has non-maximum suppression embedded, which pisight does itself; export it without nms=True: `{EXPORT}`"
    )]
    EmbeddedNms,
    #[error("takes a batch of {0} images; export it with `{EXPORT} batch=1`")]
    Batch(i64),
    #[error(
        "does not take one RGB image as floats of [1, 3, height, width]; export a color detector with `{EXPORT}`"
    )]
    Input,
    #[error(
        "was exported at {width}x{height}, and sides must be multiples of {} up to {}; export it with `{EXPORT} imgsz=640`",
        InputSize::ALIGNMENT,
        InputSize::MAX_SIDE
    )]
    ExportSize { width: i64, height: i64 },
    #[error("{}; export a YOLO26, YOLO11 or YOLOv8 detector with `{EXPORT}`", summarize_unsupported(.0))]
    Unsupported(Vec<OperatorReport>),
    #[error("cannot run: {0}; export a YOLO26, YOLO11 or YOLOv8 detector with `{EXPORT}`")]
    Invalid(InvalidGraph),
}

/// One operation of an ONNX file, or its output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OperatorReport {
    /// The operator, such as `Conv`; `Output` for the result of the whole graph.
    pub kind: String,
    /// The node's name in the file.
    pub name: String,
    /// Whether it can run.
    pub support: Support,
}

/// Whether an operation can run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Support {
    /// The operator is supported.
    Supported,
    /// The operator is unsupported, for this reason.
    Unsupported(String),
    /// Its attributes are valid, but it reads the result of an unsupported operator.
    Unchecked,
}

fn summarize_unsupported(operations: &[OperatorReport]) -> String {
    let mut unsupported = operations.iter().filter_map(|operation| match &operation.support {
        Support::Unsupported(reason) => Some(format!("{} ({reason})", operation.kind)),
        Support::Supported | Support::Unchecked => None,
    });
    let first = unsupported.next().unwrap_or_default();
    match unsupported.count() {
        0 => format!("has an unsupported {first}"),
        more => {
            format!("has an unsupported {first} and {more} more, which `pisight inspect` lists")
        }
    }
}
