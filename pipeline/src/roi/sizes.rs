//! The tensor sizes that are planned in advance.

use pisight_inference::InputSize;

/// Widths and heights in units of [`InputSize::ALIGNMENT`]. From the eighth on, each area is about
/// 1.15 times the last.
#[rustfmt::skip]
const ATLAS_SHAPES: [(usize, usize); 17] = [
    (3, 3), (3, 4), (4, 4), (4, 5), (5, 5), (7, 5), (7, 6), (8, 7), (9, 7), (10, 7), (10, 8),
    (11, 8), (13, 8), (12, 10), (14, 10), (16, 10), (16, 12),
];

/// A prepared input size.
#[derive(Clone, Copy, Debug)]
pub struct TensorSize {
    /// Its width and height.
    pub size: InputSize,
    /// The detector's planned cost, relative to a full frame.
    pub cost: f32,
}

/// Returns the sizes that fit within `full_size` and cost less, by ascending cost, and then that.
pub fn list_tensor_sizes(
    full_size: InputSize,
    estimate_cost: impl Fn(InputSize) -> f32,
) -> Vec<TensorSize> {
    let full_cost = estimate_cost(full_size);
    let mut sizes: Vec<_> = (ATLAS_SHAPES.iter())
        .map(|&(width, height)| (width * InputSize::ALIGNMENT, height * InputSize::ALIGNMENT))
        .filter(|&(width, height)| width <= full_size.width() && height <= full_size.height())
        .filter_map(|(width, height)| InputSize::new(width, height).ok())
        .map(|size| TensorSize { size, cost: estimate_cost(size) / full_cost })
        .filter(|it| it.cost < 1.0)
        .collect();
    sizes.sort_by(|a, b| a.cost.total_cmp(&b.cost));
    sizes.push(TensorSize { size: full_size, cost: 1.0 });
    sizes
}
