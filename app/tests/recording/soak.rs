//! Every stage and output at 500 small frames per second, beside a second camera, while clients
//! reconnect and the source fails. `make soak` runs it for 500,000 frames.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use pisight_pipeline::time::MonotonicTime;

use crate::support::camera::Camera;
use crate::support::desktop::Desktop;
use crate::support::mock_server::MockServer;
use crate::support::{
    ChildProcess, PASSWORD, find_free_port, run_expecting_success, start_mosquitto, wait_until,
};
use crate::{get_iteration_count, scene, storage};

/// At this monotonic time, 32-bit counters of milliseconds and of 1/90000 s both wrap.
/// RTP and MP4 timestamps have other origins, and their own tests.
const WRAP_TIME: Duration = Duration::from_millis(1 << 32);
/// The clock wraps no later than this after pisight starts.
const TIME_UNTIL_WRAP: Duration = Duration::from_secs(5);
/// The tolerance for allocator fragmentation between two equivalent states.
const MEMORY_SLACK_KB: u64 = 4096;
const VIEWER_ROUTES: [&str; 3] = ["/stream.mjpg", "/stream.mp4", "/api/detections"];

/// The resources that the process uses.
#[derive(Clone, Copy, Debug)]
struct ResourceUsage {
    memory_kb: u64,
    thread_count: u64,
    descriptor_count: u64,
}

#[test]
fn memory_threads_and_descriptors_do_not_leak() {
    let temporary_directory = tempfile::tempdir().unwrap();
    let [video, moved_video, directory] =
        ["scene.mp4", "moved.mp4", "recordings"].map(|name| temporary_directory.path().join(name));
    scene::write_video(&video, 200, "-vf scale=160:90,setpts=PTS/5,fps=500");
    let (screen, broker_port) = (Desktop::start((160, 90)), find_free_port());
    let start_broker =
        || start_mosquitto(temporary_directory.path(), broker_port, "allow_anonymous true");
    let mut broker = start_broker();
    let [webhook, ntfy] = [(); 2].map(|()| MockServer::start(&[503]));
    let servers = format!(
        "--mqtt mqtt://127.0.0.1:{broker_port} --webhook {} --ntfy {}/topic",
        webhook.url, ntfy.url
    );
    let (start_time, mut camera) =
        (Instant::now(), start_cameras(&video, &directory, &screen.display, &servers));
    // Its RTP sequence numbers wrap every 65,536 packets.
    let mut persistent_client = camera.create_rtsp_client("tcp", PASSWORD);
    let mut persistent_client =
        ChildProcess::start(persistent_client.args("-c copy -f null -".split(' ')));

    let frame_count = get_iteration_count("PISIGHT_SOAK_FRAMES", 3000);
    let step_count = (frame_count / 5000).max(4);
    let mut samples = Vec::new();
    for step in 1..=step_count {
        let stalled_viewers = VIEWER_ROUTES.map(|route| camera.start_request(route));
        run_transient_clients(&camera, if step % 2 == 0 { "tcp" } else { "udp" });
        // A loaded machine may be slow, but the frame count must keep increasing.
        let target_count = get_delivered_count(&camera) + frame_count / step_count;
        while let current_count = get_delivered_count(&camera)
            && current_count < target_count
        {
            wait_until("frames", || {
                (get_delivered_count(&camera) > current_count + 100).then_some(())
            });
        }
        drop(stalled_viewers);
        // A single sample may fall between two loops of the video, when no decoder exists.
        let read_after_frames = |_| {
            let count = get_delivered_count(&camera);
            wait_until("a frame", || (get_delivered_count(&camera) > count).then_some(()));
            read_resource_usage(&camera)
        };
        samples.extend((0..3).map(read_after_frames).max_by_key(|usage| usage.thread_count));
        eprintln!("{} frames: {:?}", get_delivered_count(&camera), samples[samples.len() - 1]);
        if step % 4 == 1 {
            let recovery_count = camera.process.stderr().matches("signal restored").count();
            fs::rename(&video, &moved_video).unwrap();
            drop(broker);
            camera.process.wait_for_log("no signal", recovery_count + 1);
            fs::rename(&moved_video, &video).unwrap();
            broker = start_broker();
            camera.process.wait_for_log("signal restored", recovery_count + 1);
            broker.wait_for_log("New client connected", 1);
        }
    }

    // The first quarter of the samples is warm-up, and the second is the baseline.
    let baseline = &samples[samples.len() / 4..samples.len() / 2];
    let get_baseline_max =
        |field: fn(&ResourceUsage) -> u64| baseline.iter().map(field).max().unwrap();
    wait_until("resource usage to return to the baseline", || {
        let usage = read_resource_usage(&camera);
        let is_within_baseline = usage.memory_kb
            <= get_baseline_max(|it| it.memory_kb) + MEMORY_SLACK_KB
            && usage.thread_count <= get_baseline_max(|it| it.thread_count)
            && usage.descriptor_count <= get_baseline_max(|it| it.descriptor_count);
        is_within_baseline.then_some(())
    });
    let [detected_count, events] =
        ["frames_detected_total", "events_total"].map(|it| camera.get_metric(it));
    let [post_count, notification_count] = [&webhook, &ntfy].map(|server| {
        wait_until("an alert after the failed one", || {
            Some(server.list_requests().len()).filter(|&count| count > 1)
        })
    });
    eprintln!(
        "{} frames, {detected_count} detected, {events} events, {post_count} posts, \
         {notification_count} notifications",
        get_delivered_count(&camera)
    );
    assert!(events > 0 && start_time.elapsed() > TIME_UNTIL_WRAP);
    persistent_client.send_signal(rustix::process::Signal::KILL);
    assert_eq!(persistent_client.wait().code(), None, "the persistent client was disconnected");
    camera.process.stop();
    storage::run_recovery(&directory);
    storage::assert_consistent(&directory);
    assert!(storage::get_total_size(&directory) < 3_000_000);
}

/// Starts pisight in a time namespace whose monotonic clock is about to wrap.
fn start_cameras(video: &Path, directory: &Path, display: &str, servers: &str) -> Camera {
    let offset = (WRAP_TIME - TIME_UNTIL_WRAP).as_secs() as i64
        - MonotonicTime::now().0.as_secs() as i64
        + 1;
    let pisight = scene::create_scene_command("run");
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--time", "--monotonic", &offset.to_string()]);
    command.arg(pisight.get_program()).args(pisight.get_args());
    for (name, value) in pisight.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    let settings_path = directory.with_extension("toml");
    let settings = format!(
        "[camera.drive]\nsource = {video:?}\nloop = true\ndetect-fps = 250\n\
         [camera.garden]\nsource = 'test'\nresolution = '160x90'\nfps = 10"
    );
    fs::write(&settings_path, settings).unwrap();
    let options = format!(
        "{servers} --alert-cooldown 0s --display window --stats --events /dev/null --on-event true \
         --bitrate 400k --record-mode events --segment-length 2s --max-size 2MB"
    );
    command.args(options.split_whitespace()).arg("--config").arg(settings_path);
    command.arg("--record").arg(directory);
    command.args(["--line", "gate: 0.5,0 0.5,1", "--zone", "yard: 0,0 0.5,0 0.5,1 0,1"]);
    command.args(["--privacy-mask", "0,0 0.1,0 0,0.1"]);
    Camera::start(command.env("XDG_STATE_HOME", directory).env("DISPLAY", display))
}

fn run_transient_clients(camera: &Camera, transport: &str) {
    run_expecting_success(
        camera.create_rtsp_client(transport, PASSWORD).args("-frames:v 50 -f null -".split(' ')),
    );
    assert!(camera.get("/snapshot.jpg").starts_with(b"\xff\xd8"));
    // Retention may delete an event between the listing and the requests for its files.
    wait_until("an event's files", || {
        let events = camera.get_json("/api/events");
        let is_served = |route| camera.send_authenticated_request(route, &[]).status == 200;
        ["snapshot", "clip"]
            .iter()
            .all(|key| events[0][key].as_str().is_some_and(is_served))
            .then_some(())
    });
}

/// The first camera's frames that reached every output.
fn get_delivered_count(camera: &Camera) -> u64 {
    camera
        .get_metric("frames_captured_total")
        .saturating_sub(camera.get_metric("frames_dropped_total"))
}

fn read_resource_usage(camera: &Camera) -> ResourceUsage {
    let process = Path::new("/proc").join(camera.process.pid().to_string());
    let status = fs::read_to_string(process.join("status")).unwrap();
    let parse_field = |name| {
        status.split(name).nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    };
    let descriptor_count = process.join("fd").read_dir().unwrap().count() as u64;
    ResourceUsage {
        memory_kb: parse_field("RssAnon:"),
        thread_count: parse_field("Threads:"),
        descriptor_count,
    }
}
