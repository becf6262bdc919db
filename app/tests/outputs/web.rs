//! The API, its authentication and its request validation.

use std::io::{BufRead, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::{PASSWORD, parse_json_lines, run_expecting_success, wait_until};
use crate::{Camera, SIZE, create_run_command, has_label};

/// On a loaded machine a stage or the disk can be reported as stalled for a moment.
fn wait_until_healthy(camera: &Camera) -> Value {
    wait_until("status 200 from /api/health", || {
        let reply = camera.send_authenticated_request("/api/health", &[]);
        (reply.status == 200).then(|| serde_json::from_slice(&reply.body).unwrap())
    })
}

#[test]
fn api_serves_images_events_and_clips_and_requires_authentication() {
    let directory = tempfile::tempdir().unwrap();
    let mut camera = Camera::start(create_run_command().arg("--record").arg(directory.path()));
    let event = camera.wait_for_recorded_event();
    let route = format!("/api/events/{}", event["id"]);
    let [clip, snapshot, thumbnail] =
        ["clip", "snapshot", "thumbnail"].map(|key| event[key].as_str().unwrap());
    let keep_route = format!("{route}/keep");

    let static_routes = "/ /snapshot.jpg /stream.mjpg /stream.mp4 /metrics /api/status /api/health /api/events /api/groups \
         /api/arming /api/counts /api/detections /api/names /api/timeline /api/regions /api/clip /api/clip/video.mp4 /api/clip/detections /x";
    for route in
        static_routes.split(' ').chain([route.as_str(), clip, snapshot, thumbnail, &keep_route])
    {
        for method in ["GET", "PUT", "OPTIONS"] {
            let reply = camera.send_request(route, &["-X", method]);
            assert!(reply.status == 401 && reply.body.len() < 100, "{method} {route}");
        }
    }

    let get_image = |route| image::load_from_memory(&camera.get(route)).unwrap().into_rgb8();
    wait_until("a box in the snapshot", || has_label(&get_image("/snapshot.jpg")).then_some(()));
    // An attempt is repeated if a frame arrives between its requests.
    wait_until("one frame for more snapshot requests than there are worker threads", || {
        let responses = [(); 8].map(|()| camera.start_request("/snapshot.jpg"));
        let jpegs = responses.map(|mut response| {
            let mut jpeg = Vec::new();
            // Skips the head, which is ASCII, and the first byte of the JPEG.
            response.skip_until(0xff).unwrap();
            response.read_to_end(&mut jpeg).unwrap();
            jpeg
        });
        jpegs.iter().all(|jpeg| !jpeg.is_empty() && *jpeg == jpegs[0]).then_some(())
    });
    assert_eq!(get_image(snapshot).dimensions(), SIZE);
    assert!((200..=400).contains(&get_image(thumbnail).width()));
    let range_reply = camera.send_authenticated_request(clip, &["-r", "4-7"]);
    assert_eq!((range_reply.status, range_reply.body.as_slice()), (206, b"ftyp".as_slice()));
    assert_eq!(wait_until_healthy(&camera), json!({ "healthy": true, "problems": [] }));

    let list_events =
        |query: &str| camera.get_json(&format!("/api/events?{query}")).as_array().unwrap().clone();
    // An open event's label can change.
    let filtered_events = wait_until("an event with the label", || {
        let events = list_events(&format!("label={}", event["label"].as_str().unwrap()));
        (!events.is_empty()).then_some(events)
    });
    assert!(filtered_events.iter().all(|other| other["label"] == event["label"]));
    let newest = wait_until("two events", || list_events("").split_last()?.1.first().cloned());
    let get_start = |event: &Value| event["start"].as_str().unwrap().parse::<Timestamp>().unwrap();
    let page = list_events(&format!("before={}", newest["id"]));
    let is_older = |it: &Value| it["id"] != newest["id"] && get_start(it) <= get_start(&newest);
    assert!(!page.is_empty() && page.iter().all(is_older), "{page:?}");
    assert_eq!(list_events("limit=1").len(), 1);
    for query in ["zone=nowhere", "until=2001-01-01T00:00:00Z"] {
        assert!(list_events(query).is_empty(), "{query}");
    }
    for (route, status) in [
        ("/api/events?since=soon", 400),
        ("/api/events?lable=person", 400),
        ("/api/events/999999/clip.mp4", 404),
        (&format!("{clip}?part=last"), 400),
        (&format!("{clip}?part=99"), 404),
        ("/api/events/..%2Fpisight.db/clip.mp4", 404),
        ("/../pisight.db", 404),
        ("/api/groups?before=999999", 404),
        (&keep_route, 405),
    ] {
        let reply = camera.send_authenticated_request(route, &[]);
        assert!(reply.status == status && reply.body.starts_with(br#"{"error":"#), "{route}");
    }

    let same_origin = format!("Origin: http://{}", camera.web);
    for (method, header, status, is_kept) in [
        ("PUT", "Origin: http://elsewhere.example", 403, false),
        ("PUT", "Origin: null", 403, false),
        ("PUT", "Sec-Fetch-Site: same-site", 403, false),
        ("PUT", &same_origin, 204, true),
        ("DELETE", "Origin: http://127.0.0.1:1", 403, true),
        ("DELETE", "Accept: */*", 204, false),
    ] {
        assert_eq!(
            camera.send_authenticated_request(&keep_route, &["-X", method, "-H", header]).status,
            status,
            "{header}"
        );
        assert_eq!(camera.get_json(&route)["keep"], is_kept);
    }
    camera.process.stop();
}

#[test]
fn accepts_basic_and_digest_and_throttles_concurrent_failures() {
    let camera = Camera::start(&mut create_run_command());
    let get_status = |scheme, credentials: &str| {
        camera.send_request("/api/events?label=a,b", &[scheme, "-u", credentials]).status
    };
    for scheme in ["--basic", "--digest"] {
        assert_eq!(get_status(scheme, &format!("pisight:{PASSWORD}")), 200);
    }
    let start = Instant::now();
    let wrong_user = format!("root:{PASSWORD}");
    std::thread::scope(|scope| {
        for (scheme, credentials) in
            [("--basic", "pisight:"), ("--digest", "pisight:x"), ("--basic", &wrong_user)]
        {
            scope.spawn(move || assert_eq!(get_status(scheme, credentials), 401));
        }
    });
    assert!(start.elapsed() >= Duration::from_secs(3));
}

#[test]
fn oversized_request_head_gets_status_431() {
    let camera = Camera::start(create_run_command().arg("--no-password"));
    for (padding_length, expected) in [(20_000, "HTTP/1.1 200"), (100_000, "HTTP/1.1 431")] {
        let mut stream = TcpStream::connect(&camera.web).unwrap();
        let padding = "x".repeat(padding_length);
        let request = format!("GET /api/status HTTP/1.1\r\nX-Padding: {padding}\r\n\r\n");
        // The server may reply and close before it has received everything.
        let _ = stream.write_all(request.as_bytes());
        let mut status_line = [0; 12];
        stream.read_exact(&mut status_line).unwrap();
        assert_eq!(String::from_utf8_lossy(&status_line), expected);
    }
}

#[test]
fn foreign_host_is_rejected_only_without_password() {
    let camera = Camera::start(create_run_command().args([
        "--no-password",
        "--allowed-host",
        "Camera.example",
    ]));
    let request = |route, host: &str| camera.send_request(route, &["-H", &format!("Host: {host}")]);
    let host_name = rustix::system::uname().nodename().to_str().unwrap().to_owned();
    let mdns_name = format!("{}.local:8080", host_name.split('.').next().unwrap());
    for host in
        ["localhost:8080", "192.0.2.1", "[::1]:80", "camera.example", &host_name, &mdns_name]
    {
        assert_eq!(request("/api/status", host).status, 200, "{host}");
    }
    for route in ["/", "/snapshot.jpg", "/stream.mjpg", "/metrics", "/api/events", "/x"] {
        let reply = request(route, "other.example:8080");
        let message = String::from_utf8_lossy(&reply.body);
        assert!(
            reply.status == 403 && message.contains("--allowed-host other.example "),
            "{route}"
        );
    }
    let tunneled =
        camera.create_rtsp_client("http", "").args(["-frames:v", "1", "-f", "null", "-"]).output();
    assert!(String::from_utf8_lossy(&tunneled.unwrap().stderr).contains("403"));

    let camera = Camera::start(&mut create_run_command());
    assert_eq!(
        camera.send_authenticated_request("/api/status", &["-H", "Host: other.example"]).status,
        200
    );
}

#[test]
fn stalled_disk_times_out_and_does_not_block_live_routes() {
    let directory = tempfile::tempdir().unwrap();
    let camera = Camera::start(
        create_run_command().args(["--events", "-", "--record"]).arg(directory.path()),
    );
    let event = wait_until("an ended event with a snapshot", || {
        let mut messages = parse_json_lines(&camera.process.stdout()).into_iter();
        messages.find(|message| message["type"] == "end" && message["snapshot"].is_string())
    });
    let route = format!("/api/events/{}", event["id"]);
    wait_until("the stored end", || camera.get_json(&route)["end"].is_string().then_some(()));
    // Opening a FIFO that has no writer blocks, as on a stalled disk.
    let fifo = directory.path().join(event["snapshot"].as_str().unwrap());
    std::fs::remove_file(&fifo).unwrap();
    run_expecting_success(Command::new("mkfifo").arg(&fifo));
    let assert_all_time_out = |requests: &[(&str, &str)]| {
        std::thread::scope(|scope| {
            for (method, suffix) in requests {
                let (camera, route) = (&camera, format!("{route}{suffix}"));
                scope.spawn(move || {
                    let reply = camera.send_authenticated_request(&route, &["-X", method]);
                    let message = String::from_utf8_lossy(&reply.body);
                    assert!(reply.status == 503 && message.contains("disk"), "{route}: {message}");
                });
            }
        });
    };
    assert_all_time_out(&[[("GET", "/thumbnail.jpg"), ("GET", "/snapshot.jpg")]; 5].concat());
    // Every disk thread is now blocked.
    assert_all_time_out(&[("GET", ""), ("GET", "/clip.mp4"), ("PUT", "/keep")]);

    let lines = camera.start_viewer().split(b'\n').map(Result::unwrap);
    lines.filter(|line| line == b"--picture\r").nth(3).unwrap();
    image::load_from_memory(&camera.get("/snapshot.jpg")).unwrap();
    wait_until_healthy(&camera);

    let writer = std::fs::File::options().read(true).write(true).open(&fifo).unwrap();
    std::fs::remove_file(&fifo).unwrap();
    drop(writer);
    wait_until("recovery", || {
        (camera.send_authenticated_request(&route, &[]).status == 200).then_some(())
    });
    assert_eq!(camera.get_json(&route)["keep"], false, "a request ran after its timeout");
}

#[test]
fn promtool_accepts_the_metrics() {
    let directory = tempfile::tempdir().unwrap();
    let region_options = ["--zone", r#"a "b" \c: 0,0 1,0 1,1"#, "--line", "gate: 0.5,0 0.5,1"];
    let camera = Camera::start(
        create_run_command()
            .args(region_options)
            .arg("--record")
            .arg(directory.path().join("clips")),
    );
    let text = wait_until("a detection", || {
        let text = String::from_utf8(camera.get("/metrics")).unwrap();
        let has_detected = !text.contains("\npisight_frames_detected_total 0\n");
        (has_detected && text.contains("\npisight_signal 1\n")).then_some(text)
    });
    assert!(text.contains(r#"pisight_zone_objects{zone="a \"b\" \\c"} "#), "{text}");
    let path = directory.path().join("metrics");
    std::fs::write(&path, text).unwrap();
    run_expecting_success(
        Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(std::fs::File::open(path).unwrap()),
    );
}
