//! Positions labels so that none overlaps other text.

use crate::canvas::Rect;

/// The labels of a detector's most detections, and some captions.
const CAPACITY: usize = 320;

/// The text areas of the current image, and the positions that labels had in the last one.
#[derive(Debug)]
pub(crate) struct Layout {
    size: (usize, usize),
    occupied: Vec<Rect>,
    /// Each id with the index of its candidate position.
    choices: Vec<(u64, usize)>,
    previous_choices: Vec<(u64, usize)>,
}

impl Layout {
    pub fn new() -> Self {
        let [choices, previous_choices] = [(); 2].map(|()| Vec::with_capacity(CAPACITY));
        Self { size: (0, 0), occupied: Vec::with_capacity(CAPACITY), choices, previous_choices }
    }

    /// Frees all areas, for an image of `size`.
    pub fn start_image(&mut self, size: (usize, usize)) {
        self.size = size;
        self.occupied.clear();
        std::mem::swap(&mut self.choices, &mut self.previous_choices);
        self.choices.clear();
    }

    pub fn reserve_area(&mut self, area: Rect) {
        self.occupied.push(area);
    }

    /// Reserves an area of `size` that touches `target`, if any is free. Its corner is even.
    pub fn place_label(
        &mut self,
        id: Option<u64>,
        target: Rect,
        (width, height): (usize, usize),
    ) -> Option<Rect> {
        let Rect { left, top, right, bottom } = target;
        let (above, end) = (top.saturating_sub(height), right.saturating_sub(width));
        let (before, last_row) = (left.saturating_sub(width), bottom.saturating_sub(height));
        let inside = |row: usize| (left, last_row.min(top + row * height));
        let candidates = [
            (left, above),
            (left, top),
            (end, above),
            inside(1),
            (left, bottom),
            (end, bottom),
            (left, last_row),
            inside(2),
            inside(3),
            inside(4),
            (right, top),
            (before, top),
        ]
        .map(|(left, top)| {
            let left = left.min(self.size.0.saturating_sub(width)) & !1;
            let top = top.min(self.size.1.saturating_sub(height)) & !1;
            Rect { left, top, right: left + width, bottom: top + height }
        });
        let previous = self.previous_choices.iter().find(|choice| Some(choice.0) == id);
        // A label returns to the first position only once that is clear by a margin, or it flickers.
        let attempts =
            previous.map(|choice| [(0, height / 2), (choice.1, 0)]).into_iter().flatten();
        let (index, _) = attempts.chain((0..candidates.len()).map(|index| (index, 0))).find(
            |&(index, gap)| !self.occupied.iter().any(|it| it.overlaps(candidates[index], gap)),
        )?;
        self.choices.extend(id.map(|id| (id, index)));
        self.occupied.push(candidates[index]);
        Some(candidates[index])
    }
}
