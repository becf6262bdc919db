//! The path from an RGB buffer to labeled boxes.

use half::f16;

use super::create_session;
use crate::compiled_model::CompileOptions;
use crate::detector::Detector;
use crate::image::ImageView;
use crate::random_model::create_model_and_input;
use crate::tensor::{InputSize, InputTensor};

#[test]
fn detects_labeled_boxes_in_image_coordinates() {
    let (mut model, _) = create_model_and_input(1);
    model.export_size = InputSize::new(64, 64).unwrap();
    // Each tensor pixel is a uniform 2×2 square of the image, so downscaling is exact.
    let get_level = |x: usize, y: usize, channel: usize| (37 * x + 101 * y + 59 * channel) as u8;
    let rgb: Vec<_> =
        (0..128 * 64 * 3).map(|i| get_level(i / 3 % 128 / 2, i / 3 / 128 / 2, i % 3)).collect();
    let mut input = InputTensor::new(InputSize::new(64, 32).unwrap());
    for (i, value) in input.values_mut().iter_mut().enumerate() {
        *value = f16::from_f32(f32::from(get_level(i / 3 % 64, i / 3 / 64, i % 3)) / 255.0);
    }
    let mut session = create_session(&model, &CompileOptions::default());
    let expected = session.run_inference(&input, 0.4).unwrap();

    let mut detector = Detector::new(&model).unwrap();
    detector.min_score = 0.4;
    let actual = detector.detect_objects(ImageView::from_rgb(&rgb, 128, 64).unwrap()).unwrap();
    assert!(!expected.is_empty() && actual.len() == expected.len());
    for (actual, expected) in actual.iter().zip(expected) {
        assert_eq!((actual.label, actual.score), (&*model.names[expected.class], expected.score));
        assert_eq!(actual.bounds.right, (2.0 * expected.bounds.right).clamp(0.0, 128.0));
        assert_eq!(actual.bounds.top, (2.0 * expected.bounds.top).clamp(0.0, 64.0));
    }
}

#[test]
fn rejects_rgb_buffer_of_wrong_length() {
    for (length, width, height) in [(0, 0, 0), (11, 2, 2), (13, 2, 2), (3, usize::MAX, 2)] {
        assert!(ImageView::from_rgb(&vec![0; length], width, height).is_err());
    }
}
