//! The paths and timing of the sprites.

use std::time::Duration;

use super::shape::{DrawContext, Point, Shape};
use super::sprites::Sprite;
use super::sprites::Sprite::{Ball, Bird, Car, Person};
use super::{SceneGeometry, TestScene};
use crate::geometry::ImageBox;

const RIGHT: f32 = 1.0;
const LEFT: f32 = -1.0;

const RED_COAT: Sprite = Person { coat: [232, 84, 76], skin: [244, 196, 160], hair: [74, 46, 38] };
const TEAL_COAT: Sprite = Person { coat: [20, 168, 160], skin: [150, 100, 72], hair: [28, 24, 28] };
const GOLD_COAT: Sprite =
    Person { coat: [250, 184, 44], skin: [226, 170, 130], hair: [168, 76, 40] };

/// Horizontal paths at constant speed, which start and end outside the frame: the sprite, its start
/// in seconds into the period (negative for the previous one), its duration, its direction, and its
/// y as a fraction of the frame height.
///
/// Farthest first. The first two cars cross at about 3 s, and the first two people at 5 s.
const TRAJECTORIES: [(Sprite, f64, f64, f32, f32); 9] = [
    (Bird([44, 70, 140]), -3.0, 11.0, RIGHT, 0.24),
    (Bird([176, 52, 84]), 6.0, 10.0, LEFT, 0.14),
    (Car([56, 132, 228]), 0.2, 8.0, LEFT, 0.685),
    (Car([250, 200, 60]), 10.5, 8.0, LEFT, 0.685),
    (Car([226, 70, 64]), -2.0, 7.5, RIGHT, 0.775),
    (RED_COAT, -3.5, 16.0, RIGHT, 0.83),
    (GOLD_COAT, 5.5, 14.0, RIGHT, 0.83),
    (TEAL_COAT, -3.0, 16.0, LEFT, 0.915),
    (Ball, 8.5, 10.0, LEFT, 0.92),
];

/// A sprite at one instant.
#[derive(Clone, Copy, Debug)]
pub struct SpriteInstance {
    pub id: u64,
    pub sprite: Sprite,
    origin: Point,
    scale: Point,
    seconds: f32,
}

/// Returns the sprites that are active at `time`, farthest first.
pub fn compute_instances(
    time: Duration,
    geometry: SceneGeometry,
) -> impl Iterator<Item = SpriteInstance> {
    let period = TestScene::PERIOD.as_secs_f64();
    TRAJECTORIES.iter().zip(0..).filter_map(
        move |(&(sprite, start, duration, direction, y), index)| {
            let elapsed = time.as_secs_f64() - start;
            let (cycle, seconds) = (elapsed.div_euclid(period), elapsed.rem_euclid(period));
            // Far enough from the center for the widest sprite to be outside the frame.
            let max_offset = geometry.width / 2.0 + 0.18 * geometry.unit;
            let progress = (2.0 * seconds / duration - 1.0) as f32;
            let x = geometry.width / 2.0 + direction * progress * max_offset;
            (seconds < duration).then_some(SpriteInstance {
                id: cycle as u64 * TRAJECTORIES.len() as u64 + index,
                sprite,
                origin: [x, y * geometry.height],
                scale: [direction * geometry.unit, geometry.unit],
                seconds: seconds as f32,
            })
        },
    )
}

impl SpriteInstance {
    pub fn draw(&self, sink: &mut dyn FnMut(Shape)) {
        let Self { sprite, origin, scale, seconds, .. } = *self;
        sprite.draw(&mut DrawContext { origin, scale, sink }, seconds);
    }

    /// The bounding box of all its shapes.
    pub fn bounds(&self) -> ImageBox {
        let [mut left, mut top, mut right, mut bottom] = [f32::MAX, f32::MAX, f32::MIN, f32::MIN];
        self.draw(&mut |shape| {
            let part = shape.bounds();
            (left, top) = (left.min(part.left), top.min(part.top));
            (right, bottom) = (right.max(part.right), bottom.max(part.bottom));
        });
        ImageBox { left, top, right, bottom }
    }
}
