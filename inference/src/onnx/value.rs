//! What the importer knows about a tensor of the export.

use super::anchor_tensor::AnchorTensor;
use super::attention::{AttentionScores, QkvSlice};
use super::constant::Constant;
use super::top_k::TopKValue;
use crate::graph::NodeId;

/// A tensor, represented symbolically.
#[derive(Clone, Debug)]
pub struct Value {
    pub shape: Vec<usize>,
    pub symbol: SymbolicValue,
}

/// What a tensor's elements are, in row-major order. A reshape therefore preserves the symbol, and
/// every other rule must check that the shape is consistent with it.
#[derive(Clone, Debug)]
pub enum SymbolicValue {
    /// Numbers that do not depend on the image.
    Constant(Constant),
    /// A node's feature map: `[channel][row][column]`.
    FeatureMap(NodeId),
    /// The sigmoid of a node's feature map: half of a SiLU.
    Sigmoid(NodeId),
    /// The queries, keys or values of attention.
    QkvSlice(QkvSlice),
    /// The attention score of each pair of pixels.
    AttentionScores(AttentionScores),
    /// Quantities that every anchor has.
    AnchorTensor(AnchorTensor),
    /// An intermediate value of the top-k selection.
    TopKValue(TopKValue),
}

impl Value {
    pub fn new(shape: impl Into<Vec<usize>>, symbol: SymbolicValue) -> Self {
        Self { shape: shape.into(), symbol }
    }

    pub fn as_constant(&self) -> Option<&Constant> {
        if let SymbolicValue::Constant(constant) = &self.symbol { Some(constant) } else { None }
    }

    /// The number, if this is a constant of one element.
    pub fn as_scalar(&self) -> Option<f32> {
        if let [number] = self.as_constant()?.values[..] { Some(number) } else { None }
    }
}
