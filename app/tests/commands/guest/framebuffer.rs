//! From a V4L2 device, through the detector, to `/dev/fb0`.

use std::fs;

use pisight_pipeline::frame::RgbImage;

use super::loopback::{DEVICE, Loopback};
use super::{KernelModule, run_in_guest};
use crate::scene;
use crate::scene::{HEIGHT, WIDTH, create_scene_command};
use crate::support::{ChildProcess, wait_until};

/// Greater than the frame's height, so that the frame is letterboxed.
const SCREEN_HEIGHT: usize = 480;

#[test]
#[ignore = "runs inside the virtual machine"]
fn detections_are_drawn_at_every_color_depth() {
    let _screen = KernelModule::load("vfb", "vfb_enable=1 videomemorysize=8388608");
    let _camera = Loopback::start("YUYV", "ycbcr=601");
    let is_flipped = || fs::read_to_string("/sys/class/graphics/fb0/pan").unwrap() != "0,0\n";
    for (depth, page_count) in [(16, 1), (24, 1), (32, 2)] {
        // The virtual width pads each row.
        let row_count = page_count * SCREEN_HEIGHT;
        run_in_guest(&format!(
            "fbset -fb /dev/fb0 -g {WIDTH} {SCREEN_HEIGHT} 704 {row_count} {depth}"
        ));
        let mut command = create_scene_command("run");
        command.args(["--source", DEVICE, "--display", "/dev/fb0", "--json"]);
        let mut process = ChildProcess::start(&mut command);
        scene::wait_for_busy_frame(&process);
        for flipped in [true, false, true, false].into_iter().filter(|_| page_count == 2) {
            wait_until("a page flip", || (is_flipped() == flipped).then_some(()));
        }
        let top = (SCREEN_HEIGHT - HEIGHT) as u32 / 2;
        let screen = wait_until("outlines on the screen", || {
            let screen = read_framebuffer(depth);
            let image = image::imageops::crop_imm(&screen, 0, top, WIDTH as u32, HEIGHT as u32);
            scene::check_outlines(&image.to_image()).is_ok().then_some(screen)
        });
        process.stop();
        assert!(!is_flipped());
        assert!(screen.rows().take(top as usize).flatten().all(|pixel| pixel.0 == [0; 3]));
    }
}

/// Reads the screen by the layout that `fbset` reports, as in `rgba 5/11,6/5,5/0,0/0`.
fn read_framebuffer(depth: usize) -> RgbImage {
    let report = run_in_guest("fbset -fb /dev/fb0");
    let layout = report.split("rgba ").nth(1).unwrap().split([',', '/']);
    let layout: Vec<u32> = layout.take(6).map(|number| number.parse().unwrap()).collect();
    let stride: usize =
        fs::read_to_string("/sys/class/graphics/fb0/stride").unwrap().trim().parse().unwrap();
    let memory = fs::read("/dev/fb0").unwrap();
    RgbImage::from_fn(WIDTH as u32, SCREEN_HEIGHT as u32, |x, y| {
        let start = y as usize * stride + x as usize * depth / 8;
        let word = u32::from_le_bytes(*memory[start..].first_chunk().unwrap());
        image::Rgb(std::array::from_fn(|channel| {
            let max_value = (1 << layout[2 * channel]) - 1;
            ((word >> layout[2 * channel + 1] & max_value) * 255 / max_value) as u8
        }))
    })
}
