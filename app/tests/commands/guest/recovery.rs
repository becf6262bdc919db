//! Cameras that fail, stall and are unplugged.

use super::{KernelModule, run_in_guest};
use crate::scene::create_scene_command;
use crate::support::{ChildProcess, create_pisight_command, run_expecting_failure};

#[test]
#[ignore = "runs inside the virtual machine"]
fn recovers_from_driver_errors_stalls_and_device_renumbering() {
    let camera = KernelModule::load_vivid(0);
    let arguments = "-v --source /dev/video0 --resolution 320x180 --fps 10 --size 32";
    let mut process = ChildProcess::start(create_scene_command("run").args(arguments.split(' ')));
    process.wait_for_log("debug: 320x180 at", 1);
    assert!(
        run_expecting_failure(create_pisight_command().arg("run"), 1)
            .contains("the camera is in use")
    );

    let inject_faults =
        |controls: &str| run_in_guest(&format!("v4l2-ctl -d /dev/video0 -c {controls}"));
    // The second set of faults affects the attempts to reopen the device.
    for faults in [
        "inject_v4l2_buf_flag_error=1,inject_fatal_streaming_error=1",
        "inject_vidioc_reqbufs_error=1,inject_vidioc_streamon_error=1,inject_vidioc_qbuf_error=1",
    ] {
        let recovery_count = process.stderr().matches("signal restored").count();
        inject_faults(faults);
        process.wait_for_log("signal restored", recovery_count + 1);
    }

    let (stall_count, recovery_count) = {
        let log = process.stderr();
        (log.matches("no frame for").count(), log.matches("signal restored").count())
    };
    inject_faults("percentage_of_dropped_buffers=100");
    process.wait_for_log("no frame for", stall_count + 1);
    inject_faults("percentage_of_dropped_buffers=0");
    process.wait_for_log("signal restored", recovery_count + 1);

    // vivid reconnects as soon as it is closed, so its device node is renamed first.
    run_in_guest("mv /dev/video0 /dev/unplugged");
    run_in_guest("v4l2-ctl -d /dev/unplugged -c disconnect=1");
    process.wait_for_log("no such camera", 1);
    let recovery_count = process.stderr().matches("signal restored").count();
    drop(camera);
    let camera = KernelModule::load_vivid(5);
    let reconnect_time = std::time::Instant::now();
    process.wait_for_log("signal restored", recovery_count + 1);
    println!("capture resumed {:.1?} after the camera was reconnected", reconnect_time.elapsed());
    assert!(process.stderr().contains("/dev/video5: vivid"));
    process.stop();
    drop(camera);
}
