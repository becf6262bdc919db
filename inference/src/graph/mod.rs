//! The imported network: a few operation types, independent of input size.
//!
//! Compiled model files store these types as JSON, so their serialized names must not change.

mod check;
mod topological_sort;

pub use check::InvalidGraph;
use serde::{Deserialize, Serialize};
pub(crate) use topological_sort::sort_topologically;

/// The position of a node in [`Graph::nodes`].
pub type NodeId = usize;

/// A detector's feature extractor and a description of its head.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Graph {
    /// Producers before consumers. Node 0 is the only [`Op::Input`].
    pub nodes: Vec<Node>,
    /// How the last feature maps become boxes.
    pub head: Head,
}

/// One operation and the feature map that it yields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    /// What is computed.
    pub op: Op,
    /// The operands.
    pub inputs: Vec<NodeId>,
    /// Channels of the result.
    pub channels: usize,
    /// The downsampling factor of the result relative to the input: a power of two up to 32.
    pub stride: usize,
}

/// The operations that YOLO networks are made of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Op {
    /// The image: RGB in 0..1.
    Input,
    /// A convolution with bias.
    Conv(Conv),
    /// `x * sigmoid(x)`.
    Silu,
    /// The sum of two maps of one shape.
    Add,
    /// The operands' channels, one after another.
    Concat,
    /// [`Node::channels`] consecutive channels of the operand.
    Slice {
        /// The first channel taken.
        start: usize,
    },
    /// The maximum over a centered square, at stride 1.
    MaxPool {
        /// The side of the square: odd.
        kernel: usize,
    },
    /// Nearest-neighbor upsampling by 2.
    Upsample,
    /// Self-attention between all pixels.
    Attention(Attention),
}

/// A square convolution, zero-padded by `kernel / 2`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conv {
    /// 1 or 3.
    pub kernel: usize,
    /// 1 or 2.
    pub stride: usize,
    /// Whether each output channel reads only its own input channel.
    pub depthwise: bool,
    /// Indexed `[output][input][row][column]`, with one input if depthwise.
    #[serde(skip)]
    pub weights: Vec<f32>,
    /// One for each output channel.
    #[serde(skip)]
    pub bias: Vec<f32>,
}

/// `softmax(scale * q·k) * v` for each head.
///
/// The operand holds `[q, k, v]` for one head after another; the result holds each head's
/// `value_channels` in turn.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attention {
    /// The number of heads.
    pub heads: usize,
    /// Channels of one head's queries, and of its keys.
    pub key_channels: usize,
    /// Channels of one head's values.
    pub value_channels: usize,
    /// The factor on every dot product.
    pub scale: f32,
}

/// Replaces an export's decoding subgraph. Each pixel of each level has an anchor at its center.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// The feature maps that are decoded, finest first.
    pub levels: Vec<Level>,
    /// Channels for each side of a box. One is the distance from the anchor in pixels; more are the
    /// logits of a distribution over the distances `0..bins`.
    pub bins: usize,
    /// Which (anchor, class) pairs become detections.
    #[serde(rename = "selection")]
    pub postprocess: Postprocess,
    /// The maximum number of detections per image.
    pub max_detections: usize,
}

/// The two maps that describe the anchors of one stride.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Level {
    /// `4 * bins` channels: left, top, right, bottom.
    pub boxes: NodeId,
    /// One logit for each class.
    pub classes: NodeId,
}

/// How a head selects its detections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Postprocess {
    /// The best (anchor, class) pairs, so one anchor may appear with two classes.
    #[serde(rename = "TopPairs")]
    TopK,
    /// Each anchor's best class, then non-maximum suppression within each class.
    #[serde(rename = "Suppression")]
    Nms,
}

impl Postprocess {
    /// The intersection over union above which the lower-scoring box is suppressed.
    pub const NMS_IOU_THRESHOLD: f32 = 0.7;
}

impl Graph {
    /// The number of classes that the head scores.
    pub fn class_count(&self) -> usize {
        self.head.levels.first().map_or(0, |level| self.nodes[level.classes].channels)
    }
}
