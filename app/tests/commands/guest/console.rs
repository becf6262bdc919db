//! The text console of a hot-plugged display, on a DRM driver like the Pi's.

use std::fs;

use super::KernelModule;
use crate::support::{ChildProcess, create_pisight_command, wait_until};

const DRIVER: &str = "/sys/bus/pci/drivers/bochs-drm";

#[test]
#[ignore = "runs inside the virtual machine"]
fn hot_plugged_display_is_acquired_and_console_is_restored() {
    let arguments = "run --source test --resolution 320x180 --fps 4 --size 32 --display";
    let mut process = ChildProcess::start(create_pisight_command().args(arguments.split(' ')));
    process.wait_for_log("there is no display", 1);
    let _driver = KernelModule::load("bochs", "");
    let names = fs::read_dir(DRIVER).unwrap().map(|entry| entry.unwrap().file_name());
    let card = names.flat_map(|name| name.into_string()).find(|name| name.contains(':')).unwrap();
    let write_driver_attribute =
        |attribute| fs::write(format!("{DRIVER}/{attribute}"), &card).unwrap();
    let wait_for_frame = || {
        wait_until("a frame on the display", || (compute_non_black_fraction()? > 0.8).then_some(()))
    };
    wait_for_frame();

    write_driver_attribute("unbind");
    process.wait_for_log("lost the display", 1);
    write_driver_attribute("bind");
    process.wait_for_log("is connected", 2);
    wait_for_frame();

    // The first process to open the card becomes DRM master, as a desktop does.
    let card_node = fs::read_dir("/dev/dri").unwrap().next().unwrap().unwrap().path();
    let desktop = fs::File::open(card_node).unwrap();
    process.wait_for_log("a desktop covers the framebuffer", 1);
    drop(desktop);
    wait_for_frame();

    // In text mode this would clear the screen before the write returns.
    process.send_signal(rustix::process::Signal::STOP);
    fs::write("/dev/tty1", "\x1b[2J\x1b[Hlogin: ").unwrap();
    assert!(compute_non_black_fraction().unwrap() > 0.8);
    process.send_signal(rustix::process::Signal::CONT);
    process.stop();
    let text_fraction = compute_non_black_fraction().unwrap();
    assert!(text_fraction > 0.0 && text_fraction < 0.01, "non-black fraction: {text_fraction}");
    write_driver_attribute("unbind");
}

/// The fraction of the framebuffer's 32-bit pixels that are not black.
fn compute_non_black_fraction() -> Option<f64> {
    let memory = fs::read("/dev/fb0").ok()?;
    let pixels = memory.as_chunks::<4>().0;
    Some(pixels.iter().filter(|pixel| pixel[..3] != [0; 3]).count() as f64 / pixels.len() as f64)
}
