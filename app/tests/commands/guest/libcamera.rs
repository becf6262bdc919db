//! A sensor that only libcamera can drive.

use pisight_pipeline::source::CaptureOptions;

use super::{KernelModule, assert_color_bars, capture_frames, run_in_guest};
use crate::support::{create_pisight_command, run_expecting_failure, run_expecting_success};

#[test]
#[ignore = "runs inside the virtual machine"]
fn raw_sensor_is_listed_once_and_read_through_libcamera() {
    // libcamera finds devices through udev. With no rules it only keeps the list.
    run_in_guest("mount -t tmpfs tmpfs /lib/udev/rules.d");
    run_in_guest("start-stop-daemon --start --background --exec /lib/systemd/systemd-udevd");
    crate::support::wait_until("udev", || std::fs::metadata("/run/udev/control").ok());
    let _sensor = KernelModule::load("vimc", "");
    run_in_guest("udevadm settle");

    let listing = run_expecting_success(create_pisight_command().arg("cameras"));
    assert!(listing.contains("Sensor B\n  --source libcamera:0\n"), "{listing}");
    assert_eq!(listing.matches("--source").count(), 1, "{listing}");
    let get_error = |source: &str| {
        run_expecting_failure(create_pisight_command().args(["run", "--source", source]), 1)
    };
    assert!(get_error("/dev/video2").contains("use --source libcamera"));
    assert!(get_error("libcamera:1").contains("no such camera"));

    // libcamera's vimc handler uses a request after completing it. On one core, without wakeup
    // preemption, that use ends before the plugin can free the request.
    let thread = std::fs::read_link("/proc/thread-self").unwrap();
    let thread = thread.file_name().unwrap().display();
    run_in_guest(&format!("taskset -p 1 {thread}"));
    run_in_guest(&format!("chrt --batch -p 0 {thread}"));

    // The second has rows that GStreamer would pad, and the sensor does not.
    for (source, size) in [("libcamera", "192x144"), ("libcamera:sensor b", "198x144")] {
        let options = CaptureOptions { resolution: size.parse().unwrap(), ..Default::default() };
        let frame = capture_frames(source, options, 2).remove(1);
        assert_eq!(format!("{}x{}", frame.width(), frame.height()), size);
        assert_color_bars(&frame, source);
    }
}
