use super::*;
use crate::image::{ColorMatrix, ColorRange, Colorimetry, Plane, Rect};

/// Bilinear sampling straight from its definition, at a position in pixels from the corner.
fn sample_bilinear(plane: &Plane, channels: usize, channel: usize, x: f64, y: f64) -> f64 {
    let (width, height) = (plane.width / channels, plane.height);
    let x = (x - 0.5).clamp(0.0, width as f64 - 1.0);
    let y = (y - 0.5).clamp(0.0, height as f64 - 1.0);
    let get_sample =
        |x: f64, y: f64| f64::from(plane.row(y as usize)[x as usize * channels + channel]);
    let sample_row =
        |y| get_sample(x.floor(), y) * (1.0 - x.fract()) + get_sample(x.ceil(), y) * x.fract();
    sample_row(y.floor()) * (1.0 - y.fract()) + sample_row(y.ceil()) * y.fract()
}

fn get_expected_rgb(image: &ImageView, x: f64, y: f64) -> [f64; 3] {
    let ([luma, u, v], colorimetry) = match image {
        ImageView::Rgb(plane) => {
            return [0, 1, 2].map(|channel| sample_bilinear(plane, 3, channel, x, y));
        }
        ImageView::Yuv(planes, colorimetry) => (planes, colorimetry),
    };
    let [u, v] = [u, v].map(|plane| sample_bilinear(plane, 1, 0, x / 2.0, y / 2.0) - 128.0);
    let y = sample_bilinear(luma, 1, 0, x, y);
    let (y, u, v) = match colorimetry.range {
        ColorRange::Limited => ((y - 16.0) * 255.0 / 219.0, u * 255.0 / 224.0, v * 255.0 / 224.0),
        ColorRange::Full => (y, u, v),
    };
    let [red_v, green_u, green_v, blue_u] = match colorimetry.matrix {
        ColorMatrix::Bt601 => [1.402, 0.344136, 0.714136, 1.772],
        ColorMatrix::Bt709 => [1.5748, 0.187324, 0.468124, 1.8556],
        ColorMatrix::Bt2020 => [1.4746, 0.164553, 0.571353, 1.8814],
    };
    [y + red_v * v, y - green_u * u - green_v * v, y + blue_u * u].map(|c| c.clamp(0.0, 255.0))
}

/// `tolerance` is in levels of 255.
fn assert_letterboxed(
    resampler: &mut Resampler,
    image: ImageView,
    size: InputSize,
    tolerance: f64,
) {
    let mut tensor = InputTensor::new(size);
    tensor.values_mut().fill(f16::NAN);
    let RoiTransform { horizontal, vertical } = resampler.letterbox_into(image, &mut tensor);
    assert!(
        horizontal.destination_length == size.width()
            || vertical.destination_length == size.height()
    );
    for (index, actual) in tensor.values().chunks(3).enumerate() {
        let center = |axis: AxisTransform, position: usize| {
            (position as f64 - axis.destination_start as f64 + 0.5) * axis.source_length as f64
                / axis.destination_length as f64
        };
        let (x, y) =
            (center(horizontal, index % size.width()), center(vertical, index / size.width()));
        let inside = (0.0..horizontal.source_length as f64).contains(&x)
            && (0.0..vertical.source_length as f64).contains(&y);
        let expected = if inside { get_expected_rgb(&image, x, y) } else { [114.0; 3] };
        for (actual, expected) in actual.iter().map(|value| value.to_f64() * 255.0).zip(expected) {
            assert!((actual - expected).abs() <= tolerance, "{actual} for {expected} at {x}, {y}");
        }
    }
}

#[test]
fn letterbox_matches_bilinear_reference_for_any_shape() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut resampler = Resampler::default();
    let mut shapes = vec![(1, 1), (2, 300), (700, 1), (64, 64), (192, 108)];
    shapes.extend((0..25).map(|_| (random.usize(1..260), random.usize(1..200))));
    for (width, height) in shapes {
        let size = InputSize::new(32 * random.usize(1..4), 32 * random.usize(1..4)).unwrap();
        let buffers = [(); 3]
            .map(|()| (0..(3 * width + 5) * height).map(|_| random.u8(..)).collect::<Vec<_>>());
        let create_plane = |index: usize, width, height| Plane {
            data: &buffers[index],
            stride: width + 5,
            width,
            height,
        };
        // Half a level each from the vertical weights and from rounding, and fp16's own step.
        assert_letterboxed(
            &mut resampler,
            ImageView::Rgb(create_plane(0, 3 * width, height)),
            size,
            1.1,
        );

        let matrix =
            random.choice([ColorMatrix::Bt601, ColorMatrix::Bt709, ColorMatrix::Bt2020]).unwrap();
        let range = random.choice([ColorRange::Limited, ColorRange::Full]).unwrap();
        let [u, v] = [1, 2].map(|index| create_plane(index, width.div_ceil(2), height.div_ceil(2)));
        let yuv =
            ImageView::Yuv([create_plane(0, width, height), u, v], Colorimetry { matrix, range });
        // Half a level in luma and in chroma, times the matrix's largest gains.
        assert_letterboxed(&mut resampler, yuv, size, 1.75);

        let (left, top) = (width / 4 * 2, height / 6 * 2);
        let rect = Rect { left, top, width: width - left, height: height - top };
        assert_letterboxed(&mut resampler, yuv.crop(rect), size, 1.75);
    }
}

#[test]
fn unscaled_rgb_image_is_converted_exactly() {
    let rgb: Vec<_> = (0..32 * 32).flat_map(|index| [index as u8, 0, 255]).collect();
    let mut tensor = InputTensor::new(InputSize::new(32, 32).unwrap());
    Resampler::default().letterbox_into(
        ImageView::Rgb(Plane { data: &rgb, stride: 96, width: 96, height: 32 }),
        &mut tensor,
    );
    let exact = rgb.iter().map(|&level| f16::from_f32(f32::from(level) / 255.0));
    assert!(exact.eq(tensor.values().iter().copied()));
}

#[test]
fn boxes_map_to_image_coordinates_and_are_clamped() {
    let (rgb, mut tensor) =
        (vec![0; 3 * 1920 * 1080], InputTensor::new(InputSize::new(640, 384).unwrap()));
    let image = ImageView::from_rgb(&rgb, 1920, 1080).unwrap();
    let transform = Resampler::default().letterbox_into(image, &mut tensor);
    let bounds =
        transform.map_to_image(ModelBox { left: 100.0, top: 2.0, right: 700.0, bottom: 192.0 });
    assert_eq!(
        [bounds.left, bounds.top, bounds.right, bounds.bottom].map(f32::round),
        [300.0, 0.0, 1920.0, 540.0]
    );
}

#[test]
fn resize_into_writes_only_destination_and_maps_boxes_both_ways() {
    let mut random = fastrand::Rng::with_seed(2);
    let rgb: Vec<_> = (0..3 * 90 * 70).map(|_| random.u8(..)).collect();
    let image = ImageView::from_rgb(&rgb, 90, 70).unwrap();
    let source = Rect { left: 11, top: 20, width: 60, height: 10 };
    let destination = Rect { left: 5, top: 3, width: 30, height: 20 };
    let mut tensor = InputTensor::new(InputSize::new(64, 32).unwrap());
    tensor.values_mut().fill(f16::NAN);
    let transform = Resampler::default().resize_into(image, source, &mut tensor, destination);

    for (index, actual) in tensor.values().chunks(3).enumerate() {
        let (x, y) = ((index % 64) as f64 - 4.5, (index / 64) as f64 - 2.5);
        if (0.0..30.0).contains(&x) && (0.0..20.0).contains(&y) {
            let expected = get_expected_rgb(&image.crop(source), 2.0 * x, y / 2.0);
            assert!((0..3).all(|i| (actual[i].to_f64() * 255.0 - expected[i]).abs() <= 1.1));
        } else {
            assert!(actual.iter().all(|value| value.is_nan()), "pixel {index} was overwritten");
        }
    }
    let model_box = ModelBox { left: 10.0, top: 7.0, right: 35.0, bottom: 23.0 };
    let image_box = ImageBox { left: 21.0, top: 22.0, right: 71.0, bottom: 30.0 };
    assert_eq!(transform.map_to_image(ModelBox { right: 60.0, ..model_box }), image_box);
    assert_eq!(transform.map_to_model(image_box), model_box);
}
