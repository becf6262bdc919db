//! A layer's weights before packing.

use std::borrow::Cow;

use crate::graph::Conv;

/// The weights and bias of one convolution layer.
#[derive(Clone, Debug)]
pub struct Filter<'g> {
    /// 1 or 3.
    pub kernel: usize,
    /// 1 or 2.
    pub stride: usize,
    /// Whether each output reads only its own input.
    pub depthwise: bool,
    /// For each output channel, its first input and `[input][row][column]` from there. Other
    /// weights are zero.
    pub rows: Vec<(usize, Cow<'g, [f32]>)>,
    /// For each output channel.
    pub bias: Vec<f32>,
    /// For each input that this layer reads: its index in a row, and its lane in the layer's blocks.
    pub lanes: Vec<(usize, usize)>,
}

impl<'g> Filter<'g> {
    pub fn from_conv(conv: &'g Conv) -> Self {
        let rows = conv.weights.chunks(conv.weights.len() / conv.bias.len());
        let rows = rows.map(|row| (0, Cow::Borrowed(row))).collect();
        let &Conv { kernel, stride, depthwise, .. } = conv;
        Self { kernel, stride, depthwise, rows, bias: conv.bias.clone(), lanes: Vec::new() }
    }

    /// A 1×1 convolution whose outputs are the given inputs, or zero.
    pub(super) fn from_channel_indices(indices: impl IntoIterator<Item = Option<usize>>) -> Self {
        let row =
            |index: Option<usize>| index.map_or_default(|input| (input, Cow::Borrowed(&[1.0][..])));
        let rows: Vec<_> = indices.into_iter().map(row).collect();
        let bias = vec![0.0; rows.len()];
        Self { kernel: 1, stride: 1, depthwise: false, rows, bias, lanes: Vec::new() }
    }

    /// Keeps the given output channels, in the given order.
    pub(super) fn keep_outputs(&mut self, outputs: &[usize]) {
        self.rows = outputs.iter().map(|&output| self.rows[output].clone()).collect();
        self.bias = outputs.iter().map(|&output| self.bias[output]).collect();
    }

    pub(super) fn is_pointwise(&self) -> bool {
        (self.kernel, self.stride, self.depthwise) == (1, 1, false)
    }

    /// The weights from one input to one output as a 3×3 square, which a 1×1 is the center of.
    pub fn get_3x3_weights(&self, output: usize, input: usize) -> [[f32; 3]; 3] {
        let mut weights_3x3 = [[0.0; 3]; 3];
        if self.kernel == 1 {
            weights_3x3[1][1] = self.get_1x1_weight(output, input);
        } else if let Some(taps) = self.rows[output].1.get(9 * input..9 * input + 9) {
            weights_3x3.as_flattened_mut().copy_from_slice(taps);
        }
        weights_3x3
    }

    /// The weight from one input to one output of a 1×1 convolution.
    pub fn get_1x1_weight(&self, output: usize, input: usize) -> f32 {
        let (first, weights) = &self.rows[output];
        weights.get(input.wrapping_sub(*first)).copied().unwrap_or(0.0)
    }
}
