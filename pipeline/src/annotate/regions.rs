//! The outlines and names of zones and lines.

use std::sync::Arc;

use pisight_overlay::{Rgb, Stroke, Tag};

use crate::geometry::{LineSegment, NormalizedPoint};
use crate::regions::{RegionHandle, RegionSet};

const ZONE_COLOR: Rgb = [255, 255, 255];
const LINE_COLOR: Rgb = [255, 224, 64];
const OPACITY: f32 = 0.8;

/// The regions of one camera, in the pixels of one frame size.
#[derive(Debug, Default)]
pub(super) struct RegionDrawing {
    pub strokes: Vec<Stroke>,
    pub tags: Vec<Tag>,
    regions: Arc<RegionSet>,
    size: (usize, usize),
}

impl RegionDrawing {
    /// Redraws if the regions of `handle` or the frame's `size` have changed.
    pub fn update_drawing(&mut self, handle: &RegionHandle, size: (usize, usize)) {
        let is_resized = std::mem::replace(&mut self.size, size) != size;
        if !handle.refresh_regions(&mut self.regions) && !is_resized {
            return;
        }
        self.strokes.clear();
        self.tags.clear();
        let regions = Arc::clone(&self.regions);
        for (name, zone) in &regions.zones {
            self.add_shape(name, zone.points.get_edges(), ZONE_COLOR);
        }
        for (name, line) in &regions.lines {
            self.add_shape(name, std::iter::once(*line.points), LINE_COLOR);
        }
    }

    fn add_shape(&mut self, name: &str, edges: impl Iterator<Item = LineSegment>, color: Rgb) {
        let (width, height) = (self.size.0 as f32, self.size.1 as f32);
        let to_pixels = |point: NormalizedPoint| [point.x * width, point.y * height];
        let first_index = self.strokes.len();
        self.strokes.extend(edges.map(|LineSegment { from, to }| Stroke {
            ends: [from, to].map(to_pixels),
            color,
            opacity: OPACITY,
        }));
        // The lowest point, since the panel covers the top of the frame.
        let points = self.strokes[first_index..].iter().flat_map(|stroke| stroke.ends);
        let position = points.max_by(|a, b| a[1].total_cmp(&b[1]).then(b[0].total_cmp(&a[0])));
        self.tags.extend(position.map(|position| Tag { text: name.to_owned(), position }));
    }
}
