//! A synthetic street with people, cars, birds and a ball at known positions, and a small detector
//! trained only on this scene. Together they run every stage with no camera, model or network.

mod background;
mod shape;
mod sprites;
#[cfg(test)]
mod tests;
mod trajectories;

use std::time::Duration;

use pisight_inference::Model;

use crate::frame::{Colorimetry, Frame};
use crate::geometry::ImageBox;

/// The classes of the scene and of its detector.
pub const NAMES: [&str; 4] = ["person", "car", "bird", "ball"];

/// The detector for the scene, which `tools/train_test_scene.py` makes.
pub fn load_model() -> Model {
    Model::from_bytes(include_bytes!("detector.onnx")).expect("the built-in model is valid")
}

/// An object's true position. Tests compare detections with it; the detector never receives it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GroundTruth {
    /// Constant while the object crosses the scene, and never reused.
    pub id: u64,
    /// An index into [`NAMES`].
    pub class: usize,
    /// The part of its box that is inside the frame.
    pub bounds: ImageBox,
    /// The fraction of its full box that is inside the frame and not occluded by a nearer box.
    pub visible: f32,
}

/// The scene at one size. Every frame is a function of the time alone.
#[derive(Debug)]
pub struct TestScene {
    background_frame: Frame,
    geometry: SceneGeometry,
}

/// The frame's dimensions, in pixels.
#[derive(Clone, Copy, Debug)]
struct SceneGeometry {
    width: f32,
    height: f32,
    /// The unit of sprite sizes: the height of the largest 16:9 rectangle that fits.
    unit: f32,
}

impl TestScene {
    /// The period of the animation.
    pub const PERIOD: Duration = Duration::from_secs(20);

    /// Renders the background.
    pub fn new(width: usize, height: usize) -> Self {
        let mut background_frame = Frame::new(width, height, Colorimetry::default());
        let (width, height) = (width as f32, height as f32);
        let geometry = SceneGeometry { width, height, unit: height.min(width * 9.0 / 16.0) };
        background::draw_background(&mut background_frame, geometry);
        Self { background_frame, geometry }
    }

    /// Renders the scene at `time` into `frame`, and preserves its metadata.
    pub fn render_frame(&self, time: Duration, frame: &mut Frame) {
        let metadata = frame.metadata;
        frame.copy_from(&self.background_frame);
        frame.metadata = metadata;
        for instance in trajectories::compute_instances(time, self.geometry) {
            instance.draw(&mut |shape| shape.paint(frame));
        }
    }

    /// The objects that are at least partly in the frame at `time`, farthest first.
    pub fn get_ground_truth(&self, time: Duration) -> Vec<GroundTruth> {
        let SceneGeometry { width, height, .. } = self.geometry;
        let instances: Vec<_> = trajectories::compute_instances(time, self.geometry)
            .map(|instance| (instance, instance.bounds()))
            .collect();
        let objects = instances.iter().enumerate().map(|(depth, (instance, full_box))| {
            let [left, right] = [full_box.left, full_box.right].map(|x| x.clamp(0.0, width));
            let [top, bottom] = [full_box.top, full_box.bottom].map(|y| y.clamp(0.0, height));
            let bounds = ImageBox { left, top, right, bottom };
            let occluded_area: f32 =
                instances[depth + 1..].iter().map(|(_, b)| b.compute_intersection(&bounds)).sum();
            let visible = (bounds.area() - occluded_area).max(0.0) / full_box.area();
            GroundTruth { id: instance.id, class: instance.sprite.class(), bounds, visible }
        });
        objects.filter(|object| object.bounds.area() > 0.0).collect()
    }
}
