//! The division of a frame into blocks, and their mean values.

use std::ops::Range;

use crate::frame::{Frame, Plane};
use crate::geometry::{BoxExt, ImageBox, NormalizedPoint};

/// The side of a block, in pixels.
const BLOCK_SIZE: usize = 8;

/// The whole blocks of a frame, indexed row by row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grid {
    pub column_count: usize,
    pub row_count: usize,
}

impl Grid {
    pub fn new(frame: &Frame) -> Self {
        Self { column_count: frame.width() / BLOCK_SIZE, row_count: frame.height() / BLOCK_SIZE }
    }

    pub fn get_block_count(self) -> usize {
        self.column_count * self.row_count
    }

    pub fn get_bounds(self, block: usize) -> ImageBox {
        let (column, row) = (block % self.column_count, block / self.column_count);
        ImageBox::from_edges([column, row, column + 1, row + 1].map(|it| (it * BLOCK_SIZE) as f32))
    }

    pub fn get_center(self, block: usize, frame: &Frame) -> NormalizedPoint {
        let ImageBox { left, top, right, bottom } = self.get_bounds(block);
        let (x, y) = ((left + right) / 2.0, (top + bottom) / 2.0);
        NormalizedPoint { x: x / frame.width() as f32, y: y / frame.height() as f32 }
    }

    /// Returns the indices of the blocks that `bounds` touches, one range for each row.
    pub fn get_rows(self, bounds: &ImageBox) -> impl Iterator<Item = Range<usize>> + use<> {
        let [left, top, right, bottom] = bounds.edges().map(|edge| edge / BLOCK_SIZE as f32);
        let columns = left as usize..right.ceil() as usize;
        self.get_index_ranges(columns, top as usize..bottom.ceil() as usize)
    }

    /// As [`Self::get_rows`], for the blocks within `radius` of `block` along both axes.
    pub fn get_neighbors(self, block: usize, radius: usize) -> impl Iterator<Item = Range<usize>> {
        let [columns, rows] = [block % self.column_count, block / self.column_count]
            .map(|center| center.saturating_sub(radius)..center + radius + 1);
        self.get_index_ranges(columns, rows)
    }

    /// Replaces `means` with the Y, U and V of each block of `frame`, from half of its rows.
    pub fn compute_means(self, frame: &Frame, means: &mut [Vec<u8>; 3]) {
        let ([y, u, v], [y_means, u_means, v_means]) = (frame.planes(), means);
        self.compute_plane_means::<BLOCK_SIZE, 4>(y, y_means);
        self.compute_plane_means::<{ BLOCK_SIZE / 2 }, 2>(u, u_means);
        self.compute_plane_means::<{ BLOCK_SIZE / 2 }, 2>(v, v_means);
    }

    /// Reads `ROW_COUNT` rows of each block, which is `SIDE` samples wide and high.
    fn compute_plane_means<const SIDE: usize, const ROW_COUNT: usize>(
        self,
        plane: Plane,
        means: &mut Vec<u8>,
    ) {
        means.resize(self.get_block_count(), 0);
        for (block_row, means) in means.chunks_mut(self.column_count.max(1)).enumerate() {
            let rows: [&[[u8; SIDE]]; ROW_COUNT] = std::array::from_fn(|index| {
                &plane.row(block_row * SIDE + 2 * index).as_chunks().0[..means.len()]
            });
            for (column, mean) in means.iter_mut().enumerate() {
                // Two 16-bit sums in each word, so that the loop over the blocks vectorizes.
                let mut sums = 0;
                for row in rows {
                    for word in row[column].as_chunks().0.iter().copied().map(u32::from_ne_bytes) {
                        sums += (word & 0x00ff_00ff) + (word >> 8 & 0x00ff_00ff);
                    }
                }
                *mean = (((sums & 0xffff) + (sums >> 16)) / (SIDE * ROW_COUNT) as u32) as u8;
            }
        }
    }

    fn get_index_ranges(
        self,
        columns: Range<usize>,
        rows: Range<usize>,
    ) -> impl Iterator<Item = Range<usize>> {
        let end = columns.end.min(self.column_count);
        let start = columns.start.min(end);
        (rows.start..rows.end.min(self.row_count))
            .map(move |row| row * self.column_count + start..row * self.column_count + end)
    }
}
