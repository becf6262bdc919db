//! Upper bounds on a model and its resources. Each exceeds what the largest YOLO detector needs.

/// Bytes in a model file.
pub const MAX_FILE_BYTES: usize = 300_000_000;
/// Operations in an ONNX file, and nodes in a graph.
pub const MAX_OPERATIONS: usize = 10_000;
/// Channels of a feature map.
pub const MAX_CHANNELS: usize = 8192;
/// Channels of all nodes together.
pub const MAX_TOTAL_CHANNELS: usize = 2_000_000;
/// Classes.
pub const MAX_CLASSES: usize = 2048;
/// Characters in a class name; longer names are truncated.
pub const MAX_NAME_LENGTH: usize = 200;
/// Detections in one image.
pub const MAX_DETECTIONS: usize = 10_000;
/// Channels for one side of a box.
pub const MAX_BINS: usize = 64;
/// Feature maps that a head decodes.
pub const MAX_LEVELS: usize = 6;
/// The side of a max-pool window.
pub const MAX_POOL_KERNEL: usize = 31;
/// The first ONNX operator set with the current definitions of `Slice`, `Resize` and `TopK`.
pub const MIN_OPSET: i64 = 11;
/// Bytes in a session's arena.
pub const MAX_ARENA_BYTES: usize = 1_000_000_000;
/// Bytes of packed weights.
pub const MAX_WEIGHT_BYTES: usize = 1_000_000_000;
/// Multiply-accumulates per inference.
pub const MAX_MAC_COUNT: usize = 1_000_000_000_000;
/// Threads in a pool, and workers in a plan.
pub const MAX_THREADS: usize = 64;
