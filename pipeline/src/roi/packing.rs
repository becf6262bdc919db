//! Merges ROIs, and places them in a tensor.

use pisight_inference::InputSize;

use super::layout::Placement;
use super::{AtlasLayout, Roi, TensorSize, compute_fit_scale};
use crate::geometry::{BoxExt, Rect};

/// Padding between ROIs, in tensor pixels.
const GAP: usize = 2;
/// Two ROIs are merged if that multiplies their area by no more than this.
const MAX_MERGE_GROWTH: f32 = 1.1;

/// The factor by which ROIs shrink to fit a smaller tensor.
const SHRINK_FACTOR: f32 = 0.88;
/// Further context around each ROI, in tensor pixels, if the tensor has space for it.
const EXTRA_MARGINS: [f32; 4] = [32.0, 16.0, 8.0, 0.0];

/// Replaces pairs of `rois` by their union, as long as that adds little area and fits `max_size`.
pub fn merge_rois(rois: &mut Vec<Roi>, max_size: InputSize) {
    let mut index = 0;
    while index < rois.len() {
        let roi = rois[index];
        // An ROI that is not due must not make the tensor larger.
        let is_mergeable = |other: &Roi| {
            let due_area: f32 =
                [&roi, other].iter().filter(|it| it.is_due()).map(|it| it.get_area()).sum();
            let union = roi.unite(other);
            union.get_area() <= MAX_MERGE_GROWTH * due_area
                && union.scale <= compute_fit_scale(&union.bounds, max_size)
        };
        match (0..rois.len()).find(|&other| other != index && is_mergeable(&rois[other])) {
            Some(other) => {
                rois[index.min(other)] = roi.unite(&rois[other]);
                rois.remove(index.max(other));
                index = index.min(other);
            }
            None => index += 1,
        }
    }
}

/// A guillotine packer: each placement splits the free rectangle that fits it best.
#[derive(Debug)]
pub struct Packer {
    free_rects: Vec<Rect>,
}

impl Packer {
    pub fn new(max_roi_count: usize) -> Self {
        Self { free_rects: Vec::with_capacity(max_roi_count + 2) }
    }

    /// Packs the due `rois` into the first of `sizes` that holds them, and others into its spare
    /// space. If none does and the last costs a full frame, that takes them by priority. Otherwise
    /// it returns false.
    pub fn pack_rois(
        &mut self,
        rois: &mut [Roi],
        region: Rect,
        sizes: &[TensorSize],
        layout: &mut AtlasLayout,
    ) -> bool {
        let get_rank =
            |it: &Roi| if it.is_due() { 1.0 + it.bounds.height() * it.scale } else { it.priority };
        rois.sort_unstable_by(|a, b| get_rank(b).total_cmp(&get_rank(a)));
        if !rois.first().is_some_and(Roi::is_due) {
            layout.clear();
            return true;
        }
        // Returns whether all due ROIs fit.
        let mut try_packing = |rois: &[Roi], size: TensorSize, factor: f32, margin: f32| {
            self.reset(size.size);
            layout.reset(size, region);
            rois.iter().fold(true, |has_fit, roi| {
                let scale = factor * roi.scale;
                let placement = self.place_roi(
                    &Roi { bounds: roi.bounds.expand(margin / scale), scale, ..*roi },
                    region,
                );
                layout.placements.extend(placement);
                has_fit && (placement.is_some() || !roi.is_due())
            })
        };
        let mut attempts = sizes.iter().flat_map(|&size| [(size, 1.0), (size, SHRINK_FACTOR)]);
        if let Some((size, factor)) =
            attempts.find(|&(size, factor)| try_packing(rois, size, factor, 0.0))
        {
            return EXTRA_MARGINS.iter().any(|&margin| try_packing(rois, size, factor, margin));
        }
        let Some(&largest) = sizes.last().filter(|size| size.cost >= 1.0) else { return false };
        rois.sort_unstable_by(|a, b| b.priority.total_cmp(&a.priority));
        try_packing(rois, largest, SHRINK_FACTOR, 0.0);
        !layout.placements.is_empty()
    }

    /// Starts an empty tensor of `size`.
    fn reset(&mut self, size: InputSize) {
        self.free_rects.clear();
        let (width, height) = (size.width() + GAP, size.height() + GAP);
        self.free_rects.push(Rect { left: 0, top: 0, width, height });
    }

    /// Places the part of `roi` within `region`.
    fn place_roi(&mut self, roi: &Roi, region: Rect) -> Option<Placement> {
        let source = snap_to_pixels(roi, region);
        let [width, height] = [source.width, source.height]
            .map(|length| ((length as f32 * roi.scale).round() as usize).max(1) + GAP);
        let (index, _) = (self.free_rects.iter().enumerate())
            .filter(|(_, free)| free.width >= width && free.height >= height)
            .min_by_key(|(_, free)| (free.width - width).min(free.height - height))?;
        let free = self.free_rects.swap_remove(index);
        let mut right = Rect { left: free.left + width, width: free.width - width, ..free };
        let mut below = Rect { top: free.top + height, height: free.height - height, ..free };
        // The larger remainder gets the corner.
        if right.width * right.height > below.width * below.height {
            below.width = width;
        } else {
            right.height = height;
        }
        self.free_rects.extend([right, below]);
        let destination = Rect { width: width - GAP, height: height - GAP, ..free };
        Some(Placement { source, destination })
    }
}

/// Returns the pixels of `region` that `roi` touches, from even coordinates as chroma needs.
fn snap_to_pixels(roi: &Roi, region: Rect) -> Rect {
    let snap_axis = |start: f32, end: f32, min: usize, length: usize| {
        let start = (start as usize).clamp(min, min + length - 1) & !1;
        (start, (end.ceil() as usize).clamp(start + 1, min + length) - start)
    };
    let (left, width) = snap_axis(roi.bounds.left, roi.bounds.right, region.left, region.width);
    let (top, height) = snap_axis(roi.bounds.top, roi.bounds.bottom, region.top, region.height);
    Rect { left, top, width, height }
}
