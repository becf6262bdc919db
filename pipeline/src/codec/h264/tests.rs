use super::RateControl::{CappedQuality, ConstantQuality};
use super::*;
use crate::time::MonotonicTime;

fn create_frame(width: usize, index: u32) -> SharedFrame {
    let mut frame = Frame::new(width, 49, Colorimetry::default());
    frame.metadata.interval = Duration::from_millis(100);
    frame.metadata.time = MonotonicTime(index * frame.metadata.interval);
    Arc::new(frame)
}

#[test]
fn emits_keyframes_each_second_on_request_and_on_resize() {
    let mut encoder = H264Encoder::default();
    let mut keyframes = Vec::new();
    for index in 0..35 {
        let width = if index < 30 { 65 } else { 96 };
        let unit = encoder.encode_frame(create_frame(width, index), index == 13).unwrap();
        assert_eq!((unit.width, unit.height), (width & !1, 48));
        let bytes = unit.data.map_readable().unwrap();
        let has_nal_unit =
            |nal_type| bytes.windows(4).any(|w| w[..3] == [0, 0, 1] && w[3] & 0x1f == nal_type);
        let (idr, sps, pps) = (has_nal_unit(5), has_nal_unit(7), has_nal_unit(8));
        assert_eq!([idr, sps, pps], [unit.is_keyframe; 3]);
        keyframes.extend(unit.is_keyframe.then_some(index));
    }
    assert_eq!(keyframes, [0, 10, 13, 23, 30]);
}

#[test]
fn file_has_a_keyframe_every_three_seconds() {
    let mut encoder = H264Encoder::new(ConstantQuality);
    let is_keyframe =
        |&index: &u32| encoder.encode_frame(create_frame(64, index), false).unwrap().is_keyframe;
    assert_eq!(Vec::from_iter((0..65).filter(is_keyframe)), [0, 30, 60]);
}

#[test]
fn capped_quality_is_limited_only_while_noisy_and_keeps_its_parameter_sets() {
    let (mut encoder, mut random) = (H264Encoder::default(), fastrand::Rng::with_seed(1));
    let (mut modes, mut parameter_sets, mut noisy_bits) = (Vec::new(), Vec::new(), 0);
    // One quiet second, five noisy ones, and seven quiet ones.
    for index in 0..130 {
        let mut frame = Frame::new(640, 360, Colorimetry::default());
        frame.metadata = create_frame(2, index).metadata;
        let is_noisy = (10..60).contains(&index);
        if is_noisy {
            frame.planes_mut()[0].data[..640 * 90].fill_with(|| random.u8(100..140));
        }
        let unit = encoder.encode_frame(Arc::new(frame), false).unwrap();
        noisy_bits += if is_noisy { 8 * unit.data.size() as u32 } else { 0 };
        modes.push(encoder.codec.as_ref().unwrap().0.rate_control);
        let bytes = unit.data.map_readable().unwrap();
        let starts =
            memchr::memmem::find_iter(&bytes, &[0, 0, 1]).map(|it| it + 3).collect::<Vec<_>>();
        let nal_units = starts.array_windows().map(|&[start, end]| &bytes[start..end - 3]);
        let headers = nal_units.filter(|it| matches!(it[0] & 0x1f, 7 | 8));
        let without_zeros =
            headers.flatten().copied().filter(|&byte| byte != 0).collect::<Vec<_>>();
        parameter_sets.extend(unit.is_keyframe.then_some((without_zeros, unit.caps.clone())));
    }
    modes.dedup();
    assert_eq!(modes, [ConstantQuality, CappedQuality, ConstantQuality]);
    assert!(noisy_bits < 7 * CappedQuality.get_bitrate(640 * 360, 10.0), "{noisy_bits}");
    parameter_sets.dedup();
    assert!(parameter_sets.len() == 1 && !parameter_sets[0].0.is_empty(), "{parameter_sets:?}");
}

#[test]
fn hardware_level_follows_macroblock_rate_and_count() {
    for (size, fps, expected) in [
        ((1280, 720), 60, Some("4")),
        ((1920, 1080), 30, Some("4")),
        ((1080, 1920), 30, Some("4")),
        ((1920, 1080), 31, Some("4.2")),
        ((1640, 1232), 41, Some("4.2")),
        ((1280, 720), 120, Some("4.2")),
        ((1920, 1080), 65, None),
        ((1920, 1440), 10, None),
        ((2048, 512), 10, None),
    ] {
        let format = EncoderFormat {
            size,
            colorimetry: Colorimetry::default(),
            rate: fps.into(),
            rate_control: CappedQuality,
        };
        assert_eq!(format.find_hardware_level(), expected, "{size:?} at {fps} fps");
    }
}

#[test]
fn separates_equal_timestamps_and_restarts_after_backward_jump() {
    let mut encoder = H264Encoder::default();
    let [first, second, third] =
        [5, 5, 0].map(|i| encoder.encode_frame(create_frame(64, i), false).unwrap());
    assert!(first.time < second.time && !second.is_keyframe);
    assert!(third.time.is_zero() && third.is_keyframe);
}
