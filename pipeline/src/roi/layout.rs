//! The contents of one input tensor, and the mapping of its detections to the frame.

use pisight_inference::{ImageView, InputTensor, PADDING, Resampler, RoiTransform};

use super::{
    FULL_RESOLUTION_SCALE, MAX_ROI_COUNT, MIN_DETECTABLE_SIZE, TensorSize, compute_fit_scale,
};
use crate::geometry::{BoxExt, Detection, ImageBox, Rect};
use crate::track::Coverage;

/// A box that ends within this many tensor pixels of an ROI's edge is cut by it.
const EDGE_TOLERANCE: f32 = 2.0;
/// A box with less of its area in one ROI spans several, and is discarded.
const MIN_FRACTION_IN_ROI: f32 = 0.8;
/// Boxes from two ROIs with a higher IoU are one object.
const DUPLICATE_IOU: f32 = 0.55;

/// A rectangle of the frame, and its position in the tensor.
#[derive(Clone, Copy, Debug)]
pub(super) struct Placement {
    pub source: Rect,
    pub destination: Rect,
}

/// What a tensor holds: nothing, the letterboxed frame, or an atlas of ROIs.
#[derive(Debug)]
pub struct AtlasLayout {
    /// The tensor's size, and the part of the frame that objects are detected in.
    target: Option<(TensorSize, Rect)>,
    /// Whether no ROI will follow a full frame soon, so that even a small track counts as missed.
    pub covers_small_objects: bool,
    /// The size in tensor pixels of the largest object that it is expected to hold.
    pub max_object_size: f32,
    /// Empty for a full frame.
    pub(super) placements: Vec<Placement>,
    /// One for each placement, or one for the full frame.
    transforms: Vec<RoiTransform>,
    /// For each mapped detection, the index of its placement.
    placement_indices: Vec<usize>,
}

impl AtlasLayout {
    /// An empty layout, which allocates nothing for up to `max_detection_count` detections.
    pub fn new(max_detection_count: usize) -> Self {
        Self {
            target: None,
            covers_small_objects: false,
            max_object_size: f32::INFINITY,
            placements: Vec::with_capacity(MAX_ROI_COUNT),
            transforms: Vec::with_capacity(MAX_ROI_COUNT),
            placement_indices: Vec::with_capacity(max_detection_count),
        }
    }

    /// The detector is not to run.
    pub fn clear(&mut self) {
        self.target = None;
        self.placements.clear();
    }

    /// Letterboxes `region` of the frame to `size`, unless placements are added.
    pub fn reset(&mut self, size: TensorSize, region: Rect) {
        (self.target, self.max_object_size) = (Some((size, region)), f32::INFINITY);
        self.placements.clear();
    }

    /// The tensor's size, or `None` if the detector is not to run.
    pub fn size(&self) -> Option<TensorSize> {
        self.target.map(|(size, _)| size)
    }

    /// Returns the parts of the frame that an atlas holds.
    pub fn get_rois(&self) -> impl Iterator<Item = Rect> {
        self.placements.iter().map(|placement| placement.source)
    }

    /// Returns the parts of the frame that the tensor holds, each with its scale. They extend beyond
    /// the borders of the frame, so that a track which has left is covered.
    pub(super) fn get_areas(&self) -> impl Iterator<Item = (ImageBox, f32)> {
        let full_frame = self.target.filter(|_| self.placements.is_empty());
        let get_scale = |it: &Placement| it.destination.width as f32 / it.source.width as f32;
        (self.placements.iter().map(move |it| (it.source, get_scale(it))))
            .chain(full_frame.map(|(TensorSize { size, .. }, region)| {
                (region, compute_fit_scale(&ImageBox::from_rect(region), size))
            }))
            .map(|(source, scale)| (self.extend_past_borders(source), scale))
    }

    /// Sets [`Self::max_object_size`] of an atlas from the `objects` that its ROIs may detect.
    pub(super) fn limit_object_size(&mut self, objects: impl Iterator<Item = ImageBox>) {
        let get_tensor_size = |object: ImageBox| {
            (self.get_areas())
                .filter(move |(area, _)| object.compute_fraction_within(area) > 0.5)
                .map(move |(_, scale)| scale * object.get_size())
        };
        self.max_object_size = objects.flat_map(get_tensor_size).fold(0.0, f32::max);
    }

    /// Resizes the parts of `image` into `tensor`.
    pub fn fill_tensor(
        &mut self,
        image: ImageView,
        resampler: &mut Resampler,
        tensor: &mut InputTensor,
    ) {
        let Some((TensorSize { size, .. }, region)) = self.target else { return };
        tensor.resize(size);
        self.transforms.clear();
        if self.placements.is_empty() {
            return self.transforms.push(resampler.letterbox_into(image.crop(region), tensor));
        }
        tensor.values_mut().fill(PADDING);
        self.transforms.extend(self.placements.iter().map(|&Placement { source, destination }| {
            resampler.resize_into(image, source, tensor, destination)
        }));
    }

    /// Replaces `coverage` with what the tensor holds.
    pub fn compute_coverage(&self, coverage: &mut Coverage) {
        coverage.clear();
        coverage.reserve(MAX_ROI_COUNT + 1);
        for (area, scale) in self.get_areas() {
            let is_reduced = scale < FULL_RESOLUTION_SCALE && !self.covers_small_objects;
            coverage.add_area(area, if is_reduced { MIN_DETECTABLE_SIZE / scale } else { 0.0 });
        }
    }

    /// Replaces `complete` with the `detections` of the filled tensor in frame coordinates, once for
    /// each object, and `truncated` with those that the edge of an ROI cuts.
    pub fn map_to_frame(
        &mut self,
        detections: &[pisight_inference::Detection],
        complete: &mut Vec<Detection>,
        truncated: &mut Vec<Detection>,
    ) {
        complete.clear();
        truncated.clear();
        self.placement_indices.clear();
        let Some((_, region)) = self.target else { return };
        for &pisight_inference::Detection { class, score, bounds: model_box } in detections {
            if self.placements.is_empty() {
                let offset = [region.left as f32, region.top as f32];
                let bounds = self.transforms[0].map_to_image(model_box).translate(offset);
                // A box that was entirely in the padding has no area.
                complete.extend((bounds.area() > 0.0).then_some(Detection {
                    class,
                    score,
                    bounds,
                }));
                continue;
            }
            let edges = [model_box.left, model_box.top, model_box.right, model_box.bottom];
            let Some(index) = self.placements.iter().position(|it| {
                let destination = ImageBox::from_rect(it.destination);
                ImageBox::from_edges(edges).compute_fraction_within(&destination)
                    >= MIN_FRACTION_IN_ROI
            }) else {
                continue;
            };
            let Placement { source, destination } = self.placements[index];
            let bounds = self.transforms[index].map_to_image(model_box);
            let tolerance = EDGE_TOLERANCE * source.width as f32 / destination.width as f32;
            let interior = self.extend_past_borders(source).expand(-tolerance);
            let is_duplicate = |(better, &other_index): (&Detection, &usize)| {
                other_index != index && better.bounds.compute_iou(&bounds) > DUPLICATE_IOU
            };
            if bounds.unite(&interior) != interior {
                truncated.push(Detection { class, score, bounds });
            } else if !complete.iter().zip(&self.placement_indices).any(is_duplicate) {
                complete.push(Detection { class, score, bounds });
                self.placement_indices.push(index);
            }
        }
    }

    fn extend_past_borders(&self, source: Rect) -> ImageBox {
        let borders = self.target.map(|(_, region)| ImageBox::from_rect(region).edges());
        let edges = ImageBox::from_rect(source).edges();
        let limits = Coverage::UNBOUNDED.edges();
        ImageBox::from_edges(std::array::from_fn(|side| {
            if borders.is_some_and(|it| it[side] == edges[side]) {
                limits[side]
            } else {
                edges[side]
            }
        }))
    }
}
