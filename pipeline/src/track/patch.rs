//! Comparisons of a box's pixels at two times, which are insensitive to lighting.

use super::appearance::list_coordinates;
use crate::frame::Plane;
use crate::geometry::ImageBox;

/// The cells along each side of the box, and those of the border around it.
const INNER_SIDE: usize = 12;
const BORDER_WIDTH: usize = 2;
const SIDE: usize = INNER_SIDE + 2 * BORDER_WIDTH;
/// Added to each variance, so that the noise of a uniform area correlates with nothing.
const NOISE_VARIANCE: f32 = 2.0;
/// The difference in luma from which a cell has changed.
const MIN_CELL_CHANGE: u8 = 14;
/// Below this mean luma, an area is too dark to compare.
const MIN_VISIBLE_LUMA: f32 = 32.0;
/// From this luma a cell is overexposed.
const GLARE_LUMA: u8 = 230;
/// The factor by which automatic exposure may follow an object that comes or goes.
const MAX_GAIN: f32 = 1.25;
/// The correlation of details below which a box has other content.
const MAX_DETAIL_CORRELATION: f32 = 0.5;
/// The correlation below which a box has other content.
const MAX_CHANGED_CORRELATION: f32 = 0.7;

/// The luma of a box and of a border around it, in a grid of cells.
#[derive(Clone, Debug)]
pub struct LumaPatch {
    cells: [[u8; SIDE]; SIDE],
    /// Whether the left, top, right and bottom of the border are within the frame.
    is_side_visible: [bool; 4],
}

/// A set of a patch's cells.
#[derive(Clone, Copy, Debug)]
pub enum Part {
    Inside,
    UpperHalf,
    LowerHalf,
    LeftHalf,
    RightHalf,
    Border,
    /// The sides of the border that are within the frame. The others repeat the object's edge.
    VisibleBorder,
}

impl LumaPatch {
    /// Samples `bounds` in the `luma` plane. Cells beyond it repeat its edge.
    pub fn from_box(bounds: &ImageBox, luma: Plane) -> Self {
        let margin = -(BORDER_WIDTH as f32) / INNER_SIDE as f32;
        let columns: [_; 2 * SIDE] =
            list_coordinates(bounds.left, bounds.width(), margin, luma.width);
        let rows: [_; 2 * SIDE] =
            list_coordinates(bounds.top, bounds.height(), margin, luma.height);
        let cells = std::array::from_fn(|y| {
            let (upper, lower) = (luma.row(rows[2 * y]), luma.row(rows[2 * y + 1]));
            std::array::from_fn(|x| {
                let add_rows = |column: usize| u16::from(upper[column]) + u16::from(lower[column]);
                ((add_rows(columns[2 * x]) + add_rows(columns[2 * x + 1])) / 4) as u8
            })
        });
        let [x, y] = [bounds.width(), bounds.height()].map(|length| -0.5 * margin * length);
        let is_side_visible = [
            bounds.left >= x,
            bounds.top >= y,
            bounds.right + x <= luma.width as f32,
            bounds.bottom + y <= luma.height as f32,
        ];
        Self { cells, is_side_visible }
    }

    /// Returns the normalized cross-correlation in `part`: near 1 for the same pattern, and near 0
    /// if either is uniform.
    pub fn compute_correlation(&self, other: &Self, part: Part) -> f32 {
        let (mut sums, mut count) = ([0; 5], 0);
        self.visit_cells(other, part, |a, b| {
            let (a, b) = (u32::from(a), u32::from(b));
            let terms = [a, b, a * a, b * b, a * b];
            (sums, count) = (std::array::from_fn(|i| sums[i] + terms[i]), count + 1);
        });
        let [a, b, aa, bb, ab] = sums.map(|sum: u32| sum as f32 / count as f32);
        (ab - a * b) / ((aa - a * a + NOISE_VARIANCE) * (bb - b * b + NOISE_VARIANCE)).sqrt()
    }

    /// Whether the box is too dark to show an object.
    pub fn is_dark(&self) -> bool {
        self.compute_moments(Part::Inside).0 < MIN_VISIBLE_LUMA
    }

    /// Whether so much more of the box is overexposed than in `other` that its pattern is lost.
    pub fn adds_glare_to(&self, other: &Self) -> bool {
        let mut count = 0;
        self.visit_cells(other, Part::Inside, |a, b| {
            count += usize::from(a >= GLARE_LUMA && a.saturating_sub(b) >= MIN_CELL_CHANGE);
        });
        8 * count > INNER_SIDE.pow(2)
    }

    /// Whether the box has other content than in `other`, and not just other lighting.
    pub fn has_other_content(&self, other: &Self) -> bool {
        self.compute_correlation(other, Part::Inside) < MAX_CHANGED_CORRELATION
            && self.compute_changed_fraction(other, Part::Inside) > 0.2
    }

    /// Whether no half of the box has the pattern that it has in `other`.
    pub fn has_changed_throughout(&self, other: &Self) -> bool {
        let halves = [Part::UpperHalf, Part::LowerHalf, Part::LeftHalf, Part::RightHalf];
        halves.iter().all(|&half| self.compute_correlation(other, half) < MAX_CHANGED_CORRELATION)
    }

    /// Returns the differences between neighboring cells, in which uneven light leaves little trace.
    fn extract_detail(&self) -> Self {
        let cells = std::array::from_fn(|y| {
            std::array::from_fn(|x| {
                let (above, left) =
                    (self.cells[y.saturating_sub(1)][x], self.cells[y][x.saturating_sub(1)]);
                let [center, neighbors] =
                    [2 * i16::from(self.cells[y][x]), i16::from(above) + i16::from(left)];
                // Clipping keeps a few strong edges from dominating.
                (128 + (center - neighbors).clamp(-40, 40)) as u8
            })
        });
        Self { cells, ..*self }
    }

    /// Whether the border has no pattern that would show a camera movement.
    pub fn has_uniform_border(&self) -> bool {
        self.compute_moments(Part::Border).1 < 3.0
    }

    /// Whether this shows an object of which `background` shows only the surroundings. Lighting,
    /// camera movement, foliage and larger occluders also change the border.
    pub fn adds_object_to(&self, background: &Self) -> bool {
        if background.is_dark() || !self.is_side_visible.contains(&true) {
            return false;
        }
        let [(mean, deviation), (border_mean, border_deviation)] =
            [Part::Inside, Part::VisibleBorder].map(|part| background.compute_moments(part));
        // Glare or a cover is uniform, or unlike what surrounds it.
        let is_continuous = deviation + 1.0 > 0.3 * border_deviation
            && (mean - border_mean).abs() < 2.0 * border_deviation + f32::from(MIN_CELL_CHANGE);
        let gain = border_mean / self.compute_moments(Part::VisibleBorder).0.max(1.0);
        let object = self.scale_luma(gain.clamp(1.0 / MAX_GAIN, MAX_GAIN));
        let is_border_unchanged =
            |it: &Self| it.compute_changed_fraction(background, Part::VisibleBorder) < 0.2;
        is_continuous
            && [&object, self].into_iter().any(|it| {
                is_border_unchanged(it)
                    && it.compute_changed_fraction(background, Part::Inside) > 0.2
            })
            && (self.has_other_content(background) || self.has_other_details(background))
    }

    /// Whether the fine pattern of the box differs from that in `other`.
    pub fn has_other_details(&self, other: &Self) -> bool {
        self.extract_detail().compute_correlation(&other.extract_detail(), Part::Inside)
            < MAX_DETAIL_CORRELATION
    }

    fn scale_luma(&self, gain: f32) -> Self {
        let cells = self.cells.map(|row| row.map(|luma| (f32::from(luma) * gain) as u8));
        Self { cells, ..*self }
    }

    /// Returns the fraction of the cells in `part` whose luma differs.
    pub fn compute_changed_fraction(&self, other: &Self, part: Part) -> f32 {
        let (mut changed_count, mut count) = (0, 0);
        self.visit_cells(other, part, |a, b| {
            changed_count += u32::from(a.abs_diff(b) >= MIN_CELL_CHANGE);
            count += 1;
        });
        changed_count as f32 / count as f32
    }

    /// Returns the mean and the standard deviation.
    fn compute_moments(&self, part: Part) -> (f32, f32) {
        let (mut sum, mut square_sum, mut count) = (0, 0, 0);
        self.visit_cells(self, part, |luma, _| {
            let luma = u32::from(luma);
            (sum, square_sum, count) = (sum + luma, square_sum + luma * luma, count + 1);
        });
        let mean = sum as f32 / count as f32;
        (mean, (square_sum as f32 / count as f32 - mean * mean).max(0.0).sqrt())
    }

    fn visit_cells(&self, other: &Self, part: Part, mut visit: impl FnMut(u8, u8)) {
        let (start, end) = (BORDER_WIDTH, SIDE - BORDER_WIDTH);
        let mut visit_block = |rows: std::ops::Range<usize>, columns: std::ops::Range<usize>| {
            rows.for_each(|y| {
                columns.clone().for_each(|x| visit(self.cells[y][x], other.cells[y][x]))
            });
        };
        match part {
            Part::Inside => visit_block(start..end, start..end),
            Part::UpperHalf => visit_block(start..SIDE / 2, start..end),
            Part::LowerHalf => visit_block(SIDE / 2..end, start..end),
            Part::LeftHalf => visit_block(start..end, start..SIDE / 2),
            Part::RightHalf => visit_block(start..end, SIDE / 2..end),
            Part::Border | Part::VisibleBorder => {
                let is_complete = matches!(part, Part::Border);
                let is_included = self.is_side_visible.map(|is_visible| is_visible || is_complete);
                for (side, index) in [(0..start, 0), (end..SIDE, 2)] {
                    if is_included[index] {
                        visit_block(start..end, side.clone());
                    }
                    if is_included[index + 1] {
                        visit_block(side, 0..SIDE);
                    }
                }
            }
        }
    }
}
