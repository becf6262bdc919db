//! Bilinear scaling of frames, a row at a time, so that the work stays in the L1 cache.

use super::simd::{GROUP_SIZE, ShuffleGroup, WEIGHT_BITS, WINDOW_SIZE};
use super::{Frame, simd};

/// A copy of `frame` that fits within `limit`, or `None` if it fits as it is.
pub fn shrink_frame(frame: &Frame, limit: (usize, usize)) -> Option<Frame> {
    let size = (frame.width(), frame.height());
    (size.0 > limit.0 || size.1 > limit.1).then(|| resize_frame(frame, fit_size(size, limit)))
}

/// A copy of `frame` at another width and height.
pub fn resize_frame(frame: &Frame, size: (usize, usize)) -> Frame {
    let mut resized = Frame::default();
    Resizer::default().resize_into(frame, size, &mut resized);
    resized
}

/// Returns the largest size within `limit` that has the aspect ratio of `size`.
pub fn fit_size(size: (usize, usize), limit: (usize, usize)) -> (usize, usize) {
    let scale = f64::min(limit.0 as f64 / size.0 as f64, limit.1 as f64 / size.1 as f64);
    let scale_side = |pixels: usize| ((pixels as f64 * scale).round() as usize).max(1);
    (scale_side(size.0), scale_side(size.1))
}

/// Scales frames, and allocates only when the input's or the output's size changes.
#[derive(Debug, Default)]
pub struct Resizer(Option<([(usize, usize); 2], FrameScaler)>);

impl Resizer {
    pub fn resize_into(&mut self, from: &Frame, size: (usize, usize), to: &mut Frame) {
        let sizes = [(from.width(), from.height()), size];
        self.0.take_if(|(cached_sizes, _)| *cached_sizes != sizes);
        let (_, scaler) = self.0.get_or_insert_with(|| (sizes, FrameScaler::new(sizes[0], size)));
        to.reshape(size.0, size.1, from.colorimetry);
        to.metadata = from.metadata;
        scaler.start_frame();
        scaler.scale_rows(from, 0, to);
    }
}

/// A scaler for each of Y, U and V.
#[derive(Debug)]
pub struct FrameScaler([PlaneScaler; 3]);

impl FrameScaler {
    pub fn new(from: (usize, usize), to: (usize, usize)) -> Self {
        let subsample = |(width, height): (usize, usize)| (width.div_ceil(2), height.div_ceil(2));
        let chroma = (subsample(from), subsample(to));
        Self([(from, to), chroma, chroma].map(|(from, to)| PlaneScaler::new(from, to)))
    }

    /// Invalidates the cached rows of the previous frame.
    pub fn start_frame(&mut self) {
        self.0.iter_mut().for_each(|scaler| scaler.scaled_rows = [None; 2]);
    }

    /// Fills `output` with the scaled frame's rows from the even row `first_row` on.
    pub fn scale_rows(&mut self, frame: &Frame, first_row: usize, output: &mut Frame) {
        let planes = frame.planes().into_iter().zip(output.planes_mut());
        let scalers = self.0.iter_mut().zip([first_row, first_row / 2, first_row / 2]);
        for ((scaler, first_row), (source, mut output)) in scalers.zip(planes) {
            for (row, samples) in (first_row..).zip(output.rows_mut()) {
                scaler.scale_row(source.data, source.stride, row, samples);
            }
        }
    }
}

/// The two source samples that a scaled sample lies between.
#[derive(Clone, Copy, Debug)]
struct Tap {
    near: usize,
    far: usize,
    /// The weight of `far`, out of `1 << WEIGHT_BITS`.
    weight: u8,
}

/// Scales planes of one size to another size.
#[derive(Debug)]
struct PlaneScaler {
    source_width: usize,
    columns: Vec<Tap>,
    /// The leading `columns` in SIMD form. The others exceed a shuffle window or the row's end.
    groups: Vec<ShuffleGroup>,
    rows: Vec<Tap>,
    /// The latest even and odd source rows, scaled horizontally.
    scaled: [Vec<u8>; 2],
    scaled_rows: [Option<usize>; 2],
}

impl PlaneScaler {
    /// Sizes are width and height, and not zero.
    fn new(from: (usize, usize), to: (usize, usize)) -> Self {
        let columns = compute_taps(from.0, to.0);
        let groups =
            columns.as_chunks().0.iter().map_while(|taps| create_group(taps, from.0)).collect();
        Self {
            source_width: from.0,
            columns,
            groups,
            rows: compute_taps(from.1, to.1),
            scaled: [vec![0; to.0], vec![0; to.0]],
            scaled_rows: [None; 2],
        }
    }

    /// Writes row `row` of the scaled plane.
    fn scale_row(&mut self, plane: &[u8], stride: usize, row: usize, output: &mut [u8]) {
        let Tap { near, far, weight } = self.rows[row];
        let Self { source_width, columns, groups, scaled, scaled_rows, .. } = self;
        let scale_horizontally = |source_row: usize, output: &mut [u8]| {
            let source = &plane[source_row * stride..][..*source_width];
            if source.len() == output.len() {
                return output.copy_from_slice(source);
            }
            let simd_count = simd::resample(source, groups, output);
            for (sample, tap) in output[simd_count..].iter_mut().zip(&columns[simd_count..]) {
                *sample = simd::blend_samples(source[tap.near], source[tap.far], tap.weight);
            }
        };
        if near == far && scaled_rows[near % 2] != Some(near) {
            return scale_horizontally(near, output);
        }
        for source_row in [near, far] {
            if scaled_rows[source_row % 2].replace(source_row) != Some(source_row) {
                scale_horizontally(source_row, &mut scaled[source_row % 2]);
            }
        }
        simd::blend_rows(&scaled[near % 2], &scaled[far % 2], weight, output);
    }
}

fn compute_taps(from: usize, to: usize) -> Vec<Tap> {
    let tap = |index: usize| {
        let center = ((index as f64 + 0.5) * from as f64 / to as f64 - 0.5).max(0.0);
        let position = (center * f64::from(1 << WEIGHT_BITS)).round() as usize;
        let (near, weight) = (position >> WEIGHT_BITS, (position % (1 << WEIGHT_BITS)) as u8);
        Tap { near, far: if weight == 0 { near } else { (near + 1).min(from - 1) }, weight }
    };
    (0..to).map(tap).collect()
}

fn create_group(taps: &[Tap; GROUP_SIZE], source_width: usize) -> Option<ShuffleGroup> {
    let start = taps[0].near.min(source_width.checked_sub(WINDOW_SIZE)?);
    let get_offsets = |tap: Tap| [tap.near, tap.far].map(|index| (index - start) as u8);
    (taps[GROUP_SIZE - 1].far < start + WINDOW_SIZE).then(|| ShuffleGroup {
        start,
        offsets: bytemuck::cast(taps.map(get_offsets)),
        weights: bytemuck::cast(taps.map(|tap| [(1 << WEIGHT_BITS) - tap.weight, tap.weight])),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resizer_handles_changing_content_and_input_size() {
        let (mut resizer, mut resized) = (Resizer::default(), Frame::default());
        for (index, width) in [60, 60, 100, 7].into_iter().enumerate() {
            let (mut frame, level) = (Frame::new(width, 1, Default::default()), 50 * index as u8);
            frame.fill([level; 3]);
            frame.metadata.index = index as u64;
            resizer.resize_into(&frame, (40, 1), &mut resized);
            assert_eq!(
                (resized.metadata, resized.planes()[0].row(0)),
                (frame.metadata, &[level; 40][..])
            );
        }
    }

    #[test]
    fn matches_floating_point_bilinear_interpolation() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let [from, to] = [(); 2].map(|()| (random.usize(1..150), random.usize(1..12)));
            let stride = from.0 + random.usize(0..9);
            let mut scaler = PlaneScaler::new(from, to);
            for _frame in 0..2 {
                let plane: Vec<u8> = (0..stride * from.1).map(|_| random.u8(..)).collect();
                let interpolate =
                    |index: usize, from: usize, to: usize, get_sample: &dyn Fn(usize) -> f32| {
                        let position =
                            ((index as f32 + 0.5) * from as f32 / to as f32 - 0.5).max(0.0);
                        let (near, fraction) = (position as usize, position.fract());
                        get_sample(near) * (1.0 - fraction)
                            + get_sample((near + 1).min(from - 1)) * fraction
                    };
                scaler.scaled_rows = [None; 2];
                for y in 0..to.1 {
                    let mut row = vec![0; to.0];
                    scaler.scale_row(&plane, stride, y, &mut row);
                    for (x, &actual) in row.iter().enumerate() {
                        let expected = interpolate(y, from.1, to.1, &|y| {
                            interpolate(x, from.0, to.0, &|x| f32::from(plane[y * stride + x]))
                        });
                        // Each axis rounds its weight to 1/64, and then its result.
                        assert!((f32::from(actual) - expected).abs() <= 5.0, "{from:?} to {to:?}");
                    }
                }
            }
        }
    }
}
