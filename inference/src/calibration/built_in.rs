//! The calibration table of the stock YOLO26n, and the fingerprint that recognizes its weights.

use half::f16;

use super::{CalibrationTable, ChannelStatistics};
use crate::graph::{Conv, Graph, Op};

/// Little-endian fp16 values, written by `tools/generate_calibration.py`. Each node has the minimum,
/// maximum and mean of each channel. A convolution then has each channel's weight sum and bias.
const YOLO26N: &[u8] = include_bytes!("yolo26n.bin");

/// Rounding the weights to 8 bits changes no layer by more than about half of this fraction.
const MAX_LAYER_ERROR: f32 = 0.12;
/// The same for the mean over the layers.
const MAX_MEAN_ERROR: f32 = 0.03;

impl CalibrationTable {
    /// The built-in table, if `graph` has the stock YOLO26n's weights up to rounding.
    pub fn find_built_in(graph: &Graph) -> Option<Self> {
        let pairs = YOLO26N.as_chunks().0.iter();
        let values: Vec<_> = pairs.map(|&pair| f16::from_le_bytes(pair).to_f32()).collect();
        let (mut values, mut nodes, mut errors) = (&values[..], Vec::new(), Vec::new());
        for node in &graph.nodes {
            let triples = values.split_off(..3 * node.channels)?.as_chunks().0.iter();
            nodes.push(
                triples.map(|&[min, max, mean]| ChannelStatistics { min, max, mean }).collect(),
            );
            if let Op::Conv(conv) = &node.op {
                errors.push(measure_error(
                    conv,
                    values.split_off(..2 * node.channels)?.as_chunks().0,
                ));
            }
        }
        let is_match = values.is_empty()
            && errors.iter().all(|&error| error <= MAX_LAYER_ERROR)
            && errors.iter().sum::<f32>() <= MAX_MEAN_ERROR * errors.len() as f32;
        is_match.then_some(Self(nodes))
    }
}

/// Estimates the relative distance of `conv` from the weights that `fingerprint` was taken of.
/// Independent errors in a channel's weights change their sum by about the norm of those errors.
fn measure_error(conv: &Conv, fingerprint: &[[f32; 2]]) -> f32 {
    let rows = conv.weights.chunks(conv.weights.len() / conv.bias.len());
    let (mut weight_error, mut bias_error) = (0.0, 0.0);
    for ((row, bias), [expected_sum, expected_bias]) in rows.zip(&conv.bias).zip(fingerprint) {
        weight_error += (row.iter().sum::<f32>() - expected_sum).powi(2);
        bias_error += (bias - expected_bias).powi(2);
    }
    let sum_squares =
        |values: &[f32]| values.iter().fold(f32::MIN_POSITIVE, |sum, it| sum + it * it);
    (weight_error / sum_squares(&conv.weights)).max(bias_error / sum_squares(&conv.bias)).sqrt()
}
