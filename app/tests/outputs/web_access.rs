//! Sessions, the read-only user, and what `--no-password` allows.

use serde_json::json;

use crate::Camera;
use crate::support::{
    PASSWORD, create_ffmpeg_command, create_pisight_command, find_free_port, get_scene_model_path,
    run_expecting_success,
};
use crate::web_page::create_small_command;

const JSON_TYPE: &str = "Content-Type: application/json";
const ZONE_CHANGE: &str = r#"{"zones":{"yard":{"points":"0,0 1,0 1,1"}}}"#;

#[test]
fn session_survives_a_restart_and_ends_at_logout_or_a_password_change() {
    let directory = tempfile::tempdir().unwrap();
    let start = |password| {
        Camera::start(create_small_command(directory.path()).env("PISIGHT_PASSWORD", password))
    };
    let jars = ["first", "second"].map(|it| directory.path().join(it).display().to_string());
    let get_statuses = |camera: &Camera| {
        jars.each_ref().map(|jar| camera.send_request("/api/status", &["-b", jar]).status)
    };
    let camera = start(PASSWORD);
    let body = json!({ "user": "pisight", "password": PASSWORD }).to_string();
    let log_in = |options: &[&str]| {
        camera.send_request("/api/session", &[&["-H", JSON_TYPE, "-d", &body], options].concat())
    };
    assert_eq!(log_in(&["-H", "Origin: http://elsewhere.example"]).status, 403);
    for jar in &jars {
        let headers = String::from_utf8(log_in(&["-i", "-c", jar]).body).unwrap();
        assert!(headers.contains("HttpOnly") && headers.contains("SameSite=Lax"), "{headers}");
    }
    assert_eq!(camera.send_request("/api/session", &["-X", "DELETE", "-b", &jars[0]]).status, 204);
    assert_eq!(get_statuses(&camera), [401, 200]);
    // A challenge would make the browser prompt for a password.
    for (options, has_challenge) in [
        (["-b", &jars[0]], false),
        (["-H", "X-Requested-With: fetch"], false),
        (["-H", "Accept: */*"], true),
    ] {
        let reply = camera.send_request("/api/status", &[&["-i"], &options[..]].concat());
        assert_eq!(
            String::from_utf8_lossy(&reply.body).contains("www-authenticate"),
            has_challenge
        );
    }
    // A login to another process on this host leaves the session alone.
    let options = ["-d", &body, "-b", &jars[1]];
    assert_eq!(start(PASSWORD).send_request("/api/session", &options).status, 204);
    drop(camera);
    assert_eq!(get_statuses(&start(PASSWORD)), [401, 200]);
    assert_eq!(get_statuses(&start("another password")), [401, 401]);
}

#[test]
fn viewer_reads_every_output_and_changes_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let camera = Camera::start(&mut create_small_command(directory.path()));
    let mut command = create_pisight_command();
    let password = run_expecting_success(
        command.env("XDG_STATE_HOME", directory.path()).args(["password", "--viewer"]),
    );
    let login = format!("viewer:{}", password.trim());
    for (scheme, route) in [("--basic", "/metrics"), ("--digest", "/snapshot.jpg")] {
        assert_eq!(camera.send_request(route, &[scheme, "-u", &login]).status, 200, "{route}");
    }
    for url in [
        format!("rtsp://{login}@{}/live", camera.rtsp),
        format!("http://{login}@{}/stream.mp4", camera.web),
    ] {
        let mut ffmpeg = create_ffmpeg_command();
        ffmpeg.env_remove("http_proxy").args(["-xerror", "-probesize", "32", "-i", &url]);
        run_expecting_success(ffmpeg.args(["-frames:v", "3", "-f", "null", "-"]));
    }
    for (method, route) in [
        ("DELETE", "/api/events/1"),
        ("PUT", "/api/events/1/keep"),
        ("PATCH", "/api/regions"),
        ("POST", "/api/events"),
        ("PUT", "/api/arming"),
    ] {
        let options = ["-u", &login, "-X", method, "-H", JSON_TYPE, "-d", ZONE_CHANGE];
        assert_eq!(camera.send_request(route, &options).status, 403, "{route}");
    }
    let wrong_login = format!("pisight:{}", password.trim());
    assert_eq!(camera.send_request("/metrics", &["-u", &wrong_login]).status, 401);
}

#[test]
fn nothing_is_deleted_redrawn_or_disarmed_without_a_password() {
    let directory = tempfile::tempdir().unwrap();
    let camera = Camera::start(create_small_command(directory.path()).arg("--no-password"));
    for (method, route) in
        [("DELETE", "/api/events/1"), ("PATCH", "/api/regions"), ("PUT", "/api/arming")]
    {
        let reply = camera.send_request(route, &["-X", method, "-H", JSON_TYPE, "-d", ZONE_CHANGE]);
        assert_eq!(reply.status, 403, "{route}");
    }
    assert_eq!(camera.get_json("/api/regions")["regions"]["zones"], json!({}));
}

#[test]
fn invalid_region_changes_are_rejected_and_the_settings_override_older_edits() {
    let directory = tempfile::tempdir().unwrap();
    let start = |zone| {
        Camera::start(create_small_command(directory.path()).args([
            "--privacy-mask",
            "0,0 0.2,0 0,0.2",
            "--zone",
            zone,
        ]))
    };
    let camera = start("yard: 0,0 1,1 0,1");
    let original = camera.get_json("/api/regions");
    let send_change = |body| {
        camera
            .send_authenticated_request(
                "/api/regions",
                &["-X", "PATCH", "-H", JSON_TYPE, "-d", body],
            )
            .status
    };
    for (body, status) in [
        (r#"{"privacy_masks":{"mask 1":null}}"#, 403),
        (r#"{"privacy_masks":{"mask 1":"0,0 0.01,0 0,0.01"}}"#, 403),
        (r#"{"zones":{"YARD":{"points":"0,0 1,0 1,1"}}}"#, 422),
        (r#"{"zones":{"a":{"points":"0,0 2,0 1,1"}}}"#, 422),
        (r#"{"zones":{"a":{"points":"0,0 1,0 1,1","classes":["unicorn"]}}}"#, 422),
        (r#"{"areas":{"a":"0,0 1,0 1,1"}}"#, 422),
        ("{", 400),
    ] {
        assert_eq!(send_change(body), status, "{body}");
    }
    assert_eq!(camera.get_json("/api/regions"), original);
    assert_eq!(send_change(ZONE_CHANGE), 200);
    drop(camera);
    let get_points =
        |zone| start(zone).get_json("/api/regions")["regions"]["zones"]["yard"]["points"].take();
    assert_eq!(get_points("yard: 0,0 1,1 0,1"), "0,0 1,0 1,1");
    assert_eq!(get_points("yard: 0,0 0.5,1 0,1"), "0,0 0.5,1 0,1");
}

#[test]
fn privacy_masks_of_the_name_the_source_and_the_settings_all_apply() {
    let directory = tempfile::tempdir().unwrap();
    let start =
        |options: &[&str]| Camera::start(create_small_command(directory.path()).args(options));
    let points = ["0,0 0.1,0 0,0.1", "0,0 0.2,0 0,0.2", "0,0 0.3,0 0,0.3"];
    let body = json!({ "privacy_masks": { "mask 1": points[0] } }).to_string();
    let options = ["-X", "PATCH", "-d", &body];
    assert_eq!(
        start(&["--name=old"]).send_authenticated_request("/api/regions", &options).status,
        200
    );
    // As if it had been drawn while another source had this camera name.
    let edits = json!([{ "kind": "privacy_masks", "name": "mask 1", "region": points[1] }]);
    let path = directory.path().join("pisight/regions/new.json");
    std::fs::write(path, edits.to_string()).unwrap();
    let regions = start(&["--name=new", "--privacy-mask", points[2]]).get_json("/api/regions");
    assert_eq!(
        regions["regions"]["privacy_masks"],
        json!({ "mask 1 (drawn) (drawn)": points[0], "mask 1 (drawn)": points[1], "mask 1": points[2] })
    );
}

#[test]
fn streams_of_one_host_have_their_own_privacy_masks() {
    let (directory, port) = (tempfile::tempdir().unwrap(), find_free_port());
    let settings_path = directory.path().join("pisight.toml");
    let masks = [("a", "0,0 0.1,0 0,0.1"), ("b", "0,0 0.2,0 0,0.2")];
    let sections = masks
        .map(|(name, _)| format!("[camera.{name}]\nsource = 'rtsp://127.0.0.1:{port}/{name}'\n"));
    std::fs::write(&settings_path, sections.concat()).unwrap();
    let start = || {
        let mut command = create_pisight_command();
        command.args(["run", "--threads", "1", "--model"]).arg(get_scene_model_path());
        Camera::start(
            command.env("XDG_STATE_HOME", directory.path()).arg("--config").arg(&settings_path),
        )
    };
    let camera = start();
    for (name, points) in masks {
        let body = json!({ "privacy_masks": { "window": points } }).to_string();
        let route = format!("/api/regions?camera={name}");
        assert_eq!(
            camera.send_authenticated_request(&route, &["-X", "PATCH", "-d", &body]).status,
            200
        );
    }
    drop(camera);
    let camera = start();
    for (name, points) in masks {
        let regions = camera.get_json(&format!("/api/regions?camera={name}"));
        assert_eq!(regions["regions"]["privacy_masks"], json!({ "window": points }));
    }
}
