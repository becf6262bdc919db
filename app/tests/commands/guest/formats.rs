//! Colors, geometry, modes and controls of V4L2 cameras.

use std::os::unix::process::CommandExt;
use std::process::Command;

use pisight_pipeline::source::CaptureOptions;

use super::loopback::{DEVICE, FORMATS, Loopback};
use super::{KernelModule, assert_color_bars, capture_frames, run_in_guest};
use crate::scene;
use crate::support::{create_pisight_command, run_expecting_failure, run_expecting_success};

#[test]
#[ignore = "runs inside the virtual machine"]
fn every_pixel_format_decodes_to_the_input_image() {
    let scene = scene::render_busy_image();
    for (format, colorimetry, _) in FORMATS {
        let mut expected = scene.clone();
        for pixel in expected.pixels_mut().filter(|_| format == "GREY") {
            let [red, green, blue] = pixel.0.map(f32::from);
            pixel.0 = [(0.299 * red + 0.587 * green + 0.114 * blue).round() as u8; 3];
        }
        let _camera = Loopback::start(format, colorimetry);
        for frame in capture_frames(DEVICE, CaptureOptions::default(), 3) {
            let difference = scene::compute_difference(&frame.to_rgb(), &expected);
            println!("{format}: {difference:.2}");
            assert!(difference < 2.0, "{format} has a mean difference of {difference}");
        }
    }
}

#[test]
#[ignore = "runs inside the virtual machine"]
fn uses_the_color_matrix_range_and_mode_of_the_driver() {
    let _camera = KernelModule::load_vivid(0);
    for encoding in ["ITU-R 601", "Rec. 709"] {
        for range in ["limited range", "full range"] {
            let controls = [format!("y_cbcr_encoding={encoding}"), format!("Quantization={range}")];
            let options = CaptureOptions {
                resolution: "600x300".parse().unwrap(),
                fps: 12.0,
                controls: controls.iter().map(|control| control.parse().unwrap()).collect(),
                ..CaptureOptions::default()
            };
            let frame = capture_frames("/dev/video0", options, 1).remove(0);
            assert_eq!(
                (frame.width(), frame.height(), frame.metadata.interval.as_millis()),
                (640, 360, 80)
            );
            let colorimetry = format!("{:?}", frame.colorimetry).to_lowercase();
            assert!(
                colorimetry.contains(&encoding[encoding.len() - 3..])
                    && colorimetry.contains(&range[..4])
            );
            assert_color_bars(&frame, &colorimetry);
        }
    }
}

#[test]
#[ignore = "runs inside the virtual machine"]
fn unaligned_width_uses_the_correct_stride() {
    let _capture_card =
        KernelModule::load("vivid", "node_types=1 num_inputs=1 input_types=3 ccs_cap_mode=4");
    let options = CaptureOptions { resolution: "1456x1088".parse().unwrap(), ..Default::default() };
    let frame = capture_frames("/dev/video0", options, 1).remove(0);
    assert_eq!((frame.width(), frame.height()), (1456, 1088));
    assert_color_bars(&frame, "1456x1088");
}

#[test]
#[ignore = "runs inside the virtual machine"]
fn analog_video_is_deinterlaced_and_scaled_to_square_pixels() {
    // In mode 0 the driver reports only its TV standard. In mode 5 it states its pixel aspect
    // ratio, and scales.
    for (mode, resolution, standard, expected_size) in [
        (0, "720x576", "pal", (786, 576)),
        (0, "720x480", "ntsc", (654, 480)),
        (5, "360x576", "pal", (786, 576)),
    ] {
        let parameters = format!("node_types=1 num_inputs=1 input_types=2 ccs_cap_mode={mode}");
        let _capture_card = KernelModule::load("vivid", &parameters);
        run_in_guest(&format!("v4l2-ctl --set-standard {standard}"));
        // Moving vertical bars are at different positions in the two fields.
        let controls = ["horizontal_movement=Move Left Fast", "osd_text_mode=None"];
        let options = CaptureOptions {
            resolution: resolution.parse().unwrap(),
            controls: controls.map(|control| control.parse().unwrap()).to_vec(),
            ..CaptureOptions::default()
        };
        let frame = capture_frames("/dev/video0", options, 1).remove(0);
        assert_eq!((frame.width(), frame.height()), expected_size, "{standard} at {resolution}");
        let [luma, ..] = frame.planes();
        let rows: Vec<_> = luma.rows().skip(100).take(2).collect();
        assert!(rows[0].iter().min() < rows[0].iter().max());
        assert!(rows[0] == rows[1], "{standard} at {resolution}: the fields differ");
    }
}

#[test]
#[ignore = "runs inside the virtual machine"]
fn only_cameras_are_listed_and_errors_name_their_cause() {
    assert!(
        run_expecting_failure(create_pisight_command().arg("run"), 1).contains("no camera found")
    );
    let _camera = KernelModule::load_vivid(0);
    let listing = run_expecting_success(create_pisight_command().arg("cameras"));
    assert!(
        listing.starts_with("vivid\n  --source /dev/video0\n") && listing.contains("1280x720@"),
        "{listing}"
    );
    assert_eq!(listing.matches("--source").count(), 1, "{listing}");

    let get_error = |arguments: &str| {
        run_expecting_failure(create_pisight_command().arg("run").args(arguments.split(' ')), 1)
    };
    assert!(get_error("--source /dev/video21").contains("metadata"));
    assert!(get_error("--control brightnes=1").contains("this camera has brightness, contrast"));
    assert!(get_error("--control brightness=999").contains("from 0 to 255"));

    run_in_guest(&format!("install -m 755 {} /run/pisight", env!("CARGO_BIN_EXE_pisight")));
    let permission_error =
        run_expecting_failure(Command::new("/run/pisight").uid(65534).gid(65534).arg("run"), 1);
    assert!(permission_error.contains("usermod -aG video"), "{permission_error}");
}
