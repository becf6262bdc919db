//! The detector's input.

mod size;

use half::f16;
pub use size::{InputSize, InputSizeError, InputSizeSpec};

/// A letterboxed image: rows of interleaved R, G, B in 0..1, with no gap between rows.
#[derive(Clone, Debug)]
pub struct InputTensor {
    size: InputSize,
    values: Vec<f16>,
}

impl InputTensor {
    /// Values in one pixel.
    pub const CHANNELS: usize = 3;

    /// A black image.
    pub fn new(size: InputSize) -> Self {
        Self { size, values: vec![f16::ZERO; Self::get_value_count(size)] }
    }

    /// Changes the size, allocating only to grow. The values are then unspecified.
    pub fn resize(&mut self, size: InputSize) {
        self.size = size;
        self.values.resize(Self::get_value_count(size), f16::ZERO);
    }

    /// The width and height.
    pub fn size(&self) -> InputSize {
        self.size
    }

    /// All values, row after row.
    pub fn values(&self) -> &[f16] {
        &self.values
    }

    /// All values, row after row.
    pub fn values_mut(&mut self) -> &mut [f16] {
        &mut self.values
    }

    /// The pixels of each row.
    pub fn rows_mut(&mut self) -> impl Iterator<Item = &mut [[f16; Self::CHANNELS]]> {
        self.values.as_chunks_mut().0.chunks_exact_mut(self.size.width())
    }

    pub(crate) fn get_value_count(size: InputSize) -> usize {
        size.width() * size.height() * Self::CHANNELS
    }
}
