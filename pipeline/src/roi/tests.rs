//! The planner, with the real motion detector and tracker, and a simulated detector.

use std::ops::Range;
use std::time::Duration;

use pisight_inference::{InputSize, InputTensor, ModelBox, Resampler};

use super::layout::Placement;
use super::*;
use crate::frame::{Colorimetry, Frame};
use crate::geometry::{Detection, Rect};
use crate::motion::{MotionDetector, MotionMap};
use crate::track::{Coverage, Tracker};

const REGION: Rect = Rect { left: 0, top: 0, width: 1280, height: 720 };

fn list_sizes() -> Vec<TensorSize> {
    list_tensor_sizes(InputSize::new(640, 384).unwrap(), |it| (it.width() * it.height()) as f32)
}

fn create_square(left: f32, top: f32, side: f32) -> ImageBox {
    ImageBox::from_edges([left, top, left + side, top + side])
}

struct Simulation {
    frame: Frame,
    motion_detector: MotionDetector,
    motion: MotionMap,
    planner: RoiPlanner,
    layout: AtlasLayout,
    tracker: Tracker,
    feedback: RoiFeedback,
    /// That of every detection.
    score: f32,
    interval: Duration,
}

impl Simulation {
    fn new() -> Self {
        Self {
            frame: Frame::new(REGION.width, REGION.height, Colorimetry::default()),
            motion_detector: MotionDetector::default(),
            motion: MotionMap::default(),
            planner: RoiPlanner::new(REGION, list_sizes()),
            layout: AtlasLayout::new(300),
            tracker: Tracker::new(vec![0.25]),
            feedback: RoiFeedback::default(),
            score: 0.8,
            interval: Duration::from_millis(100),
        }
    }

    /// Plans the next frame, which shows `objects`, and returns what its tensor covers.
    fn plan_frame(&mut self, objects: &[ImageBox]) -> Coverage {
        let Self { frame, motion, feedback, layout, .. } = self;
        frame.fill([120, 128, 128]);
        for [left, top, right, bottom] in objects.iter().map(|it| it.edges().map(|it| it as usize))
        {
            (top..bottom).for_each(|y| frame.planes_mut()[0].row_mut(y)[left..right].fill(180));
        }
        (frame.metadata.time, frame.metadata.interval) =
            (frame.metadata.time + self.interval, self.interval);
        let (bounds, known) =
            (ImageBox::from_rect(REGION), feedback.get_known_objects(frame.metadata.time));
        self.motion_detector.detect_motion(frame, &bounds, &Default::default(), known, motion);
        self.planner.plan_rois(&frame.metadata, motion, feedback, layout);
        for (index, Placement { source, destination }) in layout.placements.iter().enumerate() {
            let size = layout.size().unwrap().size;
            assert!(source.is_within(REGION.width, REGION.height));
            assert!(destination.is_within(size.width(), size.height()));
            let padded = ImageBox::from_rect(*destination).expand(1.0);
            let overlaps =
                |it: &Placement| padded.compute_iou(&ImageBox::from_rect(it.destination)) > 0.0;
            assert!(!layout.placements[..index].iter().any(overlaps), "{layout:?}");
        }
        let mut coverage = Coverage::default();
        layout.compute_coverage(&mut coverage);
        coverage
    }

    /// Also tracks the covered `objects`, and returns their indices.
    fn run_frame(&mut self, objects: &[ImageBox]) -> Vec<usize> {
        let coverage = self.plan_frame(objects);
        self.track_objects(objects, &coverage)
    }

    fn track_objects(&mut self, objects: &[ImageBox], coverage: &Coverage) -> Vec<usize> {
        let covered =
            Vec::from_iter((0..objects.len()).filter(|&it| coverage.covers(&objects[it])));
        let detections = Vec::from_iter(covered.iter().map(|&it| Detection {
            class: 0,
            score: self.score,
            bounds: objects[it],
        }));
        let tracks = self.tracker.update_tracks(&self.frame, &detections, coverage, &self.motion);
        self.feedback.load_tracks(self.frame.metadata.time, tracks, &[]);
        covered
    }

    fn get_cost(&self) -> f32 {
        self.layout.size().map_or(0.0, |size| size.cost)
    }
}

#[test]
fn static_scene_costs_little_and_its_small_objects_are_found_by_tiles() {
    let objects =
        [[600.0, 300.0, 200.0], [4.0, 4.0, 30.0], [1240.0, 680.0, 30.0], [300.0, 210.0, 30.0]]
            .map(|[left, top, side]| create_square(left, top, side));
    let (mut simulation, mut total_cost) = (Simulation::new(), 0.0);
    for _ in 0..700 {
        simulation.run_frame(&objects);
        total_cost += simulation.get_cost();
    }
    assert!(total_cost < 0.06 * 700.0, "{total_cost}");
    let tracks = &simulation.feedback.tracks;
    assert_eq!(tracks.len(), objects.len(), "{tracks:?}");
}

#[test]
fn stationary_object_below_the_threshold_is_not_examined_in_every_frame() {
    let (mut simulation, object) = (Simulation::new(), [create_square(600.0, 300.0, 100.0)]);
    simulation.score = 0.3;
    simulation.run_frame(&object);
    simulation.score = 0.15;
    let examination_count: usize = (0..60).map(|_| simulation.run_frame(&object).len()).sum();
    assert_eq!(simulation.feedback.tracks.len(), 1);
    assert!(examination_count < 15, "{examination_count}");
}

#[test]
fn atlas_limits_the_object_size_to_that_of_its_largest_track() {
    let (mut simulation, mut sizes) = (Simulation::new(), Vec::new());
    for index in 0..20 {
        let object = create_square(100.0 + 30.0 * index as f32, 60.0, 300.0);
        let is_covered = simulation.run_frame(&[object]) == [0];
        sizes.extend(is_covered.then_some(simulation.layout.max_object_size));
    }
    // A full frame, the verification at 118 pixels, and then 58. An atlas may shrink them by 0.88.
    let is_expected = matches!(sizes[..], [f32::INFINITY, 100.0..120.0, .., 50.0..60.0]);
    assert!(is_expected, "{sizes:?}");
}

#[test]
fn track_is_not_examined_in_every_frame_at_a_high_rate() {
    let mut simulation = Simulation { interval: Duration::from_millis(20), ..Simulation::new() };
    let mut count_examinations = |indices: Range<usize>| -> usize {
        let get_object = |index| create_square(100.0 + 8.0 * index as f32, 300.0, 60.0);
        indices.map(|index| simulation.run_frame(&[get_object(index)]).len()).sum()
    };
    count_examinations(0..40);
    let examination_count = count_examinations(40..100);
    assert!((14..=30).contains(&examination_count), "{examination_count}");
}

#[test]
fn motion_without_a_detection_is_examined_less_often_as_it_lasts() {
    let mut simulation = Simulation::new();
    (0..12).for_each(|_| drop(simulation.run_frame(&[])));
    let is_examined = Vec::from_iter((0..18).map(|index| {
        let shadow = create_square(300.0 + 10.0 * index as f32, 300.0, 60.0);
        let coverage = simulation.plan_frame(&[shadow]);
        simulation.track_objects(&[], &coverage);
        usize::from(coverage.covers(&shadow))
    }));
    let [first, last] = [0, 10].map(|start| is_examined[start..][..8].iter().sum::<usize>());
    assert!(first >= 4 && (2..=3).contains(&last), "{is_examined:?}");
}

#[test]
fn new_motion_is_covered_in_its_first_frame_and_survives_cancelled_plans() {
    let (mut simulation, object) = (Simulation::new(), [create_square(900.0, 100.0, 36.0)]);
    (0..12).for_each(|_| drop(simulation.run_frame(&[])));
    for _ in 0..8 {
        assert!(simulation.plan_frame(&object).covers(&object[0]));
        assert!(simulation.get_cost() < 0.1);
        simulation.planner.cancel_plan();
    }
    assert_eq!(simulation.run_frame(&object), [0]);
}

#[test]
fn crowd_is_bounded_by_one_tensor_and_starves_no_track() {
    let mut simulation = Simulation::new();
    let mut last_covered = [0; 150];
    for index in 0..60 {
        let objects = Vec::from_iter((0..150).map(|object| {
            // Rows move in opposite directions, or the camera would seem to.
            let left = 10 + object % 15 * 70 + 4 * [index, 60 - index][object / 15 % 2];
            create_square(left as f32, (10 + object / 15 * 70) as f32, 30.0)
        }));
        let planned = simulation.plan_frame(&objects);
        // The first frames start all tracks.
        let coverage = if index < 5 { Coverage::create_complete() } else { planned };
        let covered = simulation.track_objects(&objects, &coverage);
        assert!(index < 5 || covered.len() < objects.len(), "one tensor cannot hold them all");
        covered.iter().for_each(|&it| last_covered[it] = index);
    }
    assert!(last_covered.iter().all(|&index| index >= 50), "{last_covered:?}");
}

#[test]
fn detections_map_to_one_complete_box_for_each_object() {
    let create_rect = |left, top, side| Rect { left, top, width: side, height: side };
    let mut layout = AtlasLayout::new(300);
    layout.reset(list_sizes()[11], REGION);
    layout.placements.extend([
        Placement { source: create_rect(0, 100, 200), destination: create_rect(0, 0, 100) },
        Placement { source: create_rect(100, 100, 100), destination: create_rect(102, 0, 100) },
    ]);
    let frame = Frame::new(REGION.width, REGION.height, Colorimetry::default());
    let mut tensor = InputTensor::new(list_sizes()[0].size);
    layout.fill_tensor(frame.view(), &mut Resampler::default(), &mut tensor);
    let detections = [
        [60.0, 10.0, 80.0, 30.0],   // In both ROIs.
        [122.0, 20.0, 163.0, 60.0], // The same object.
        [-1.0, 40.0, 20.0, 60.0],   // At the border of the frame.
        [30.0, 80.0, 50.0, 101.0],  // Cut by the first ROI.
        [80.0, 60.0, 125.0, 90.0],  // Spans both.
    ]
    .map(|[left, top, right, bottom]| {
        let bounds = ModelBox { left, top, right, bottom };
        pisight_inference::Detection { class: 0, score: 0.5, bounds }
    });
    let (mut complete, mut truncated) = (Vec::new(), Vec::new());
    layout.map_to_frame(&detections, &mut complete, &mut truncated);
    let get_edges = |list: &[Detection]| Vec::from_iter(list.iter().map(|it| it.bounds.edges()));
    assert_eq!(get_edges(&complete), [[120.0, 120.0, 160.0, 160.0], [0.0, 180.0, 40.0, 220.0]]);
    assert_eq!(get_edges(&truncated), [[60.0, 260.0, 100.0, 300.0]]);
}
