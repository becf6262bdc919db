//! Computes one row of the tensor: blend two source rows, gather the neighbors of each sample, then
//! blend those, convert the color and narrow to fp16.
//!
//! NEON gathers from YUV by table lookups; other gathers are scalar. The remaining loops are
//! written for auto-vectorization, so one implementation serves NEON and AVX2.

use half::f16;

use super::AxisTransform;
use crate::image::{ColorRange, Colorimetry, ImageView, Plane};

/// Vertical weights have eight fractional bits, so that a blended row fits `u16`.
const WEIGHT_ONE: u16 = 256;
/// Samples that a gather may read past the end of a row, with zero weight.
const ROW_PADDING: usize = 4;

#[derive(Debug, Default)]
pub struct RowResampler {
    /// What the columns were computed for, and whether that was RGB.
    prepared: Option<(AxisTransform, bool)>,
    /// For luma, or for RGB.
    full: ColumnTaps,
    chroma: ColumnTaps,
    line: Vec<u16>,
    /// The neighbors of each sample. For YUV, left and right alternate in one list for each plane;
    /// for RGB, the left pixels and the right pixels have a list each.
    gathered: [Vec<u16>; 3],
}

/// Where the scaled pixels of a row sample a plane.
#[derive(Debug, Default)]
struct ColumnTaps {
    /// The first byte of each pixel's left neighbor.
    offsets: Vec<u32>,
    /// The right neighbor's weight, for each channel of each pixel.
    weights: Vec<f32>,
    #[cfg(target_arch = "aarch64")]
    shuffles: super::neon::Shuffles,
}

/// The sample at or before `center`, and the weight of the one after it.
fn find_neighbors(center: f64, count: usize) -> (usize, f32) {
    let position = (center - 0.5).clamp(0.0, (count - 1) as f64);
    (position as usize, position.fract() as f32)
}

impl ColumnTaps {
    fn compute_taps(&mut self, axis: AxisTransform, subsampling: usize, channels: usize) {
        self.offsets.clear();
        self.weights.clear();
        for index in 0..axis.destination_length {
            let center = axis.get_source_center(index) / subsampling as f64;
            let (left, weight) = find_neighbors(center, axis.source_length.div_ceil(subsampling));
            self.offsets.push((left * channels) as u32);
            self.weights.extend(std::iter::repeat_n(weight, channels));
        }
        #[cfg(target_arch = "aarch64")]
        self.shuffles.compute_taps(&self.offsets, axis.source_length.div_ceil(subsampling) + 1);
    }

    /// Gathers from each of `lines`, which hold a row of one plane and one padding value.
    #[inline(always)]
    fn gather_neighbors<const PLANES: usize>(
        &self,
        lines: [&[u16]; PLANES],
        mut pairs: [&mut [[u16; 2]]; PLANES],
    ) {
        #[cfg(not(target_arch = "aarch64"))]
        let done = 0;
        #[cfg(target_arch = "aarch64")]
        let done = lines
            .iter()
            .zip(&mut pairs)
            .fold(0, |_, (line, pairs)| self.shuffles.gather_neighbors(line, pairs));
        // With equal lengths, one bounds check serves all planes.
        let lines = lines.map(|line| &line[..lines[0].len()]);
        let offsets = &self.offsets[done..];
        let mut pairs = pairs.each_mut().map(|pairs| &mut pairs[done..][..offsets.len()]);
        for (index, offset) in offsets.iter().map(|&offset| offset as usize).enumerate() {
            for (line, pairs) in lines.iter().zip(&mut pairs) {
                pairs[index].copy_from_slice(&line[offset..offset + 2]);
            }
        }
    }
}

impl RowResampler {
    pub fn prepare_columns(&mut self, image: &ImageView, horizontal: AxisTransform) {
        let rgb = matches!(image, ImageView::Rgb(_));
        if self.prepared.replace((horizontal, rgb)) != Some((horizontal, rgb)) {
            let channels = if rgb { 3 } else { 1 };
            self.full.compute_taps(horizontal, 1, channels);
            self.chroma.compute_taps(horizontal, 2, 1);
            self.line.resize(horizontal.source_length * channels + ROW_PADDING, 0);
            self.gathered
                .iter_mut()
                .for_each(|list| list.resize(3 * horizontal.destination_length + ROW_PADDING, 0));
        }
    }

    /// Writes the scaled row whose center is `center` source pixels from the top.
    pub fn resample_row(&mut self, image: &ImageView, center: f64, out: &mut [f16]) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the CPU has AVX2.
            return unsafe { self.resample_row_avx2(image, center, out) };
        }
        self.resample_row_portable(image, center, out);
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn resample_row_avx2(&mut self, image: &ImageView, center: f64, out: &mut [f16]) {
        self.resample_row_portable(image, center, out);
    }

    #[inline(always)]
    fn resample_row_portable(&mut self, image: &ImageView, center: f64, out: &mut [f16]) {
        let Self { full, chroma, line, gathered, .. } = self;
        match image {
            ImageView::Yuv(planes, colorimetry) => {
                let [y, u, v] = gathered.each_mut().map(|pairs| pairs.as_chunks_mut().0);
                blend_rows(&planes[0], center, line);
                full.gather_neighbors([line], [y]);
                let (u_line, v_line) = line.split_at_mut(planes[1].width + 1);
                blend_rows(&planes[1], center / 2.0, u_line);
                blend_rows(&planes[2], center / 2.0, v_line);
                chroma.gather_neighbors([u_line, v_line], [u, v]);
                let pairs = gathered.each_ref().map(|pairs| pairs.as_chunks().0);
                convert_yuv(
                    pairs,
                    &full.weights,
                    &chroma.weights,
                    *colorimetry,
                    out.as_chunks_mut().0,
                );
            }
            ImageView::Rgb(plane) => {
                let [left, right, _] = gathered;
                blend_rows(plane, center, line);
                gather_rgb(line, &full.offsets, [left, right]);
                convert_rgb(left, right, &full.weights, out);
            }
        }
    }
}

#[inline(always)]
fn blend_rows(plane: &Plane, center: f64, line: &mut [u16]) {
    let (upper, weight) = find_neighbors(center, plane.height);
    let weight = (weight * f32::from(WEIGHT_ONE) + 0.5) as u16;
    // A row that has no weight stays out of the cache: a third of 1080p is enough for 360 rows.
    let lower = upper + usize::from(weight > 0);
    for ((blend, &a), &b) in line.iter_mut().zip(plane.row(upper)).zip(plane.row(lower)) {
        *blend = u16::from(a) * (WEIGHT_ONE - weight) + u16::from(b) * weight;
    }
}

#[inline(always)]
fn gather_rgb(line: &[u16], offsets: &[u32], [left, right]: [&mut [u16]; 2]) {
    let right = &mut right[..left.len()];
    for (index, offset) in offsets.iter().map(|&offset| offset as usize).enumerate() {
        // Four values are one move, and the next pixel overwrites the spare one.
        let (image, to) = (&line[offset..offset + 7], 3 * index..3 * index + 4);
        left[to.clone()].copy_from_slice(&image[..4]);
        right[to].copy_from_slice(&image[3..]);
    }
}

#[inline(always)]
fn blend([left, right]: [u16; 2], weight: f32) -> f32 {
    multiply_add(f32::from(right) - f32::from(left), weight, f32::from(left))
}

/// One instruction on NEON. On an x86 without it, `mul_add` would be a slow call.
#[inline(always)]
fn multiply_add(a: f32, b: f32, c: f32) -> f32 {
    if cfg!(target_arch = "aarch64") { a.mul_add(b, c) } else { a * b + c }
}

#[inline(always)]
fn convert_yuv(
    [y, u, v]: [&[[u16; 2]]; 3],
    luma_weights: &[f32],
    chroma_weights: &[f32],
    colorimetry: Colorimetry,
    out: &mut [[f16; 3]],
) {
    let one = f32::from(WEIGHT_ONE);
    let (black, luma_range, chroma_range) = match colorimetry.range {
        ColorRange::Limited => (16.0 * one, 219.0 * one, 224.0 * one),
        ColorRange::Full => (0.0, 255.0 * one, 255.0 * one),
    };
    let (kr, kb) = colorimetry.matrix.get_luma_weights();
    let (red_v, blue_u) = (2.0 * (1.0 - kr) / chroma_range, 2.0 * (1.0 - kb) / chroma_range);
    let (green_v, green_u) = (red_v * kr / (1.0 - kr - kb), blue_u * kb / (1.0 - kr - kb));
    let luma_gain = 1.0 / luma_range;

    let samples = y.iter().zip(u).zip(v).zip(luma_weights.iter().zip(chroma_weights));
    for (rgb, (((&y, &u), &v), (&luma_weight, &chroma_weight))) in out.iter_mut().zip(samples) {
        let y = multiply_add(blend(y, luma_weight), luma_gain, -black * luma_gain);
        let u = blend(u, chroma_weight) - 128.0 * one;
        let v = blend(v, chroma_weight) - 128.0 * one;
        let green = multiply_add(-green_v, v, multiply_add(-green_u, u, y));
        *rgb = [
            narrow_to_fp16(multiply_add(red_v, v, y)),
            narrow_to_fp16(green),
            narrow_to_fp16(multiply_add(blue_u, u, y)),
        ];
    }
}

#[inline(always)]
fn convert_rgb(left: &[u16], right: &[u16], weights: &[f32], out: &mut [f16]) {
    /// A sum of this size has no bits below [`WEIGHT_ONE`], which rounds to a whole level as OpenCV does.
    const ROUNDING_BIAS: f32 = 8_388_608.0 * WEIGHT_ONE as f32;
    for (((value, &left), &right), &weight) in out.iter_mut().zip(left).zip(right).zip(weights) {
        let level = blend([left, right], weight) + ROUNDING_BIAS - ROUNDING_BIAS;
        *value = narrow_to_fp16(level * (1.0 / 255.0 / f32::from(WEIGHT_ONE)));
    }
}

/// Clamps to 0..1 and rounds to fp16 with integer instructions, which every CPU has as vectors.
/// Positive floats order as their bits do. Anything under a hundredth of a level becomes 0.
#[inline(always)]
fn narrow_to_fp16(value: f32) -> f16 {
    const EXPONENT_SHIFT: i32 = (127 - 15) << 23;
    const DROPPED_BITS: i32 = 13;
    let bits = (value.to_bits() as i32).clamp(EXPONENT_SHIFT, 1f32.to_bits() as i32);
    f16::from_bits(((bits - EXPONENT_SHIFT + (1 << (DROPPED_BITS - 1))) >> DROPPED_BITS) as u16)
}
