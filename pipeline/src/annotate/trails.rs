//! Smooths the boxes of tracks, and keeps the path of each.

use std::collections::VecDeque;
use std::time::Duration;

use pisight_overlay::{LabeledBox, Rgb, Stroke};

use crate::time::MonotonicTime;

/// The time constant of the smoothing, in seconds. A detection otherwise makes a box jump.
const SMOOTHING_TIME: f32 = 0.05;
/// The time over which a trail fades out.
const TRAIL_DURATION: Duration = Duration::from_millis(1600);
/// The time between its points.
const POINT_INTERVAL: Duration = Duration::from_millis(160);

#[derive(Debug)]
struct Trail {
    id: u64,
    color: Rgb,
    /// The smoothed box, and when it was last drawn.
    edges: [f32; 4],
    last_time: MonotonicTime,
    /// The middle of its bottom edge, newest first.
    points: VecDeque<([f32; 2], MonotonicTime)>,
}

/// The trails of one camera.
#[derive(Debug, Default)]
pub(super) struct Trails(Vec<Trail>);

impl Trails {
    /// Replaces the edges of `boxes` by smoothed ones, and adds every trail to `strokes`.
    pub fn follow_boxes(
        &mut self,
        now: MonotonicTime,
        boxes: &mut [LabeledBox],
        strokes: &mut Vec<Stroke>,
    ) {
        self.0.retain(|trail| now - trail.last_time < TRAIL_DURATION);
        for LabeledBox { id, color, edges, .. } in boxes {
            let Some(id) = *id else { continue };
            let index = self.0.iter().position(|trail| trail.id == id).unwrap_or_else(|| {
                let points = VecDeque::new();
                self.0.push(Trail { id, color: *color, edges: *edges, last_time: now, points });
                self.0.len() - 1
            });
            *edges = self.0[index].move_box(*edges, now);
        }
        for trail in &self.0 {
            let mut end = trail.get_position();
            for &(point, time) in &trail.points {
                let opacity = 1.0 - (now - time).div_duration_f32(TRAIL_DURATION);
                let ends = [point, std::mem::replace(&mut end, point)];
                strokes.push(Stroke { ends, color: trail.color, opacity });
            }
        }
    }
}

impl Trail {
    /// Returns the box, moved toward `target`.
    fn move_box(&mut self, target: [f32; 4], now: MonotonicTime) -> [f32; 4] {
        let seconds = (now - std::mem::replace(&mut self.last_time, now)).as_secs_f32();
        let remainder = (-seconds / SMOOTHING_TIME).exp();
        self.edges = std::array::from_fn(|i| target[i] + remainder * (self.edges[i] - target[i]));
        self.points.retain(|&(_, time)| now - time < TRAIL_DURATION);
        if self.points.front().is_none_or(|&(_, time)| now - time >= POINT_INTERVAL) {
            self.points.push_front((self.get_position(), now));
        }
        self.edges
    }

    fn get_position(&self) -> [f32; 2] {
        [self.edges[0].midpoint(self.edges[2]), self.edges[3]]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn box_follows_a_jump_gradually_and_its_trail_fades_out() {
        let (mut trails, mut strokes) = (Trails::default(), Vec::new());
        let mut draw_frame = |index: u32, left: Option<f32>| {
            let mut boxes = Vec::from_iter(left.map(|left| LabeledBox {
                id: Some(7),
                class: 0,
                score: None,
                color: [9; 3],
                edges: [left, 0.0, left + 10.0, 20.0],
            }));
            strokes.clear();
            let time = MonotonicTime(Duration::from_millis(40) * index);
            trails.follow_boxes(time, &mut boxes, &mut strokes);
            (boxes.first().map(|it| it.edges[0]), strokes.clone())
        };
        assert_eq!(draw_frame(0, Some(0.0)).0, Some(0.0));
        assert!((30.0..70.0).contains(&draw_frame(1, Some(100.0)).0.unwrap()));
        let (left, strokes) = (2..10).map(|index| draw_frame(index, Some(100.0))).last().unwrap();
        assert!(left.unwrap() > 99.0);
        assert!(strokes.is_sorted_by(|newer, older| newer.opacity > older.opacity));
        assert_eq!(strokes.last().unwrap().ends[0], [5.0, 20.0]);
        assert!(draw_frame(30, None).1[0].opacity < strokes[0].opacity);
        assert_eq!(draw_frame(60, None).1, []);
    }
}
