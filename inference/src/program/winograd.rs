//! Algorithms for the three horizontal taps of a convolution: direct, or Winograd.
//!
//! The input transform turns a row into planes. Each plane is multiplied by one weight matrix, the
//! terms are summed in groups, and the output transform turns the groups into adjacent outputs.
//! Applying Winograd's minimal filtering along the row alone keeps rows independent, which cascades
//! require. At stride 2 it applies to the outer taps, which read every other pixel.
//!
//! A short row uses each weight only a few times, so fetching the weights costs more than
//! multiplying. There the planes are the three taps' pixels, which need half of the matrices.

/// The algorithm of a 3×3 convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConvAlgorithm {
    /// The convolution's stride: 1 or 2.
    pub stride: usize,
    /// Adjacent outputs computed together: [`Self::OUTPUTS`] for Winograd, or 1 for direct
    /// convolution.
    pub outputs: usize,
}

/// One plane times one matrix.
#[derive(Clone, Copy, Debug)]
pub struct WinogradTerm {
    pub plane: usize,
    /// An index into [`ConvAlgorithm::weight_transform`].
    pub matrix: usize,
}

const fn term(plane: usize, matrix: usize) -> WinogradTerm {
    WinogradTerm { plane, matrix }
}

impl ConvAlgorithm {
    /// Outputs of a Winograd tile. More would save little, and increase rounding error.
    pub const OUTPUTS: usize = 4;
    /// The maximum number of accumulator groups.
    pub const MAX_GROUPS: usize = 7;
    /// Four outputs at stride 1 interpolate at 0, infinity, and plus and minus these two. They lose
    /// less to rounding than the usual 1 and 2, and their powers are still exact in fp16.
    pub const INTERPOLATION_POINTS: [f32; 2] = [11.0 / 16.0, 1.5];

    /// Whether it reads its input untransformed, with three multiplications per output.
    pub const fn is_direct(self) -> bool {
        self.outputs == 1
    }

    /// The algorithm that runs on the planes, for a result of `width` pixels.
    pub const fn select_for_width(self, width: usize) -> Self {
        let max_direct_width = if self.stride == 1 { 6 } else { 10 };
        if width <= max_direct_width { Self { outputs: 1, ..self } } else { self }
    }

    /// Planes in a transformed row, which is also the number of input pixels per column.
    pub const fn plane_count(self) -> usize {
        (self.outputs - 1) * self.stride + 3
    }

    /// Columns in each plane, for a result of `width` pixels.
    pub const fn get_plane_width(self, width: usize) -> usize {
        if self.is_direct() { width } else { width.div_ceil(Self::OUTPUTS) }
    }

    /// Pixels in one block of all planes, for an input row of `width` pixels.
    pub const fn count_plane_pixels(self, width: usize) -> usize {
        let selected = self.select_for_width(width / self.stride);
        selected.plane_count() * selected.get_plane_width(width / self.stride)
    }

    /// The terms of each accumulator group.
    #[rustfmt::skip]
    pub const fn groups(self) -> &'static [&'static [WinogradTerm]] {
        match (self.stride, self.outputs) {
            (_, 1) => const { &[&[term(0, 0), term(1, 1), term(2, 2)]] },
            (1, _) => const { &[
                &[term(0, 0)], &[term(1, 3)], &[term(2, 4)],
                &[term(3, 5)], &[term(4, 6)], &[term(5, 2)],
            ] },
            (_, _) => const { &[
                &[term(0, 0), term(1, 1)], &[term(3, 1)], &[term(5, 1)],
                &[term(7, 1), term(8, 2)],
                &[term(2, 3)], &[term(4, 4)], &[term(6, 5)],
            ] },
        }
    }

    /// Each matrix, as a linear combination of the left, center and right taps. The first three are
    /// those of direct convolution.
    #[rustfmt::skip]
    pub const fn weight_transform(self) -> &'static [[f32; 3]] {
        const LEFT: [f32; 3] = [1.0, 0.0, 0.0];
        const CENTER: [f32; 3] = [0.0, 1.0, 0.0];
        const RIGHT: [f32; 3] = [0.0, 0.0, 1.0];
        const A: f32 = ConvAlgorithm::INTERPOLATION_POINTS[0];
        const B: f32 = ConvAlgorithm::INTERPOLATION_POINTS[1];
        const fn evaluate_at(point: f32, other: f32) -> [f32; 3] {
            let norm = 2.0 * point * point * (point * point - other * other);
            [1.0 / norm, point / norm, point * point / norm]
        }
        match (self.stride, self.outputs) {
            (_, 1) => &[LEFT, CENTER, RIGHT],
            (1, _) => const { &[
                LEFT, CENTER, RIGHT,
                evaluate_at(A, B), evaluate_at(-A, B), evaluate_at(B, A), evaluate_at(-B, A),
            ] },
            // The outer taps interpolate at 0, 1, -1, 2 and infinity.
            (_, _) => &[
                LEFT, CENTER, RIGHT,
                [-0.5, 0.0, -0.5], [-1.0 / 6.0, 0.0, 1.0 / 6.0], [1.0 / 6.0, 0.0, 1.0 / 3.0],
            ],
        }
    }

    /// Distinct matrices of weights.
    pub fn matrix_count(self) -> usize {
        self.weight_transform().len()
    }

    /// The matrices that the terms read.
    pub fn count_used_matrices(self) -> usize {
        if self.is_direct() { 3 } else { 6 }
    }

    /// Terms for one column of one row.
    pub fn term_count(self) -> usize {
        self.groups().iter().map(|group| group.len()).sum()
    }
}
