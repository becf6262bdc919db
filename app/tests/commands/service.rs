//! The units and the packages. `make test-vm` and `make test-arm` run the ignored tests.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::agreement::compute_agreement;
use crate::support::{
    ChildProcess, TIMEOUT, create_ffmpeg_command, create_pisight_command, find_free_port,
    find_test_data, get_project_directory, get_scene_model_path, run_expecting_success,
    run_in_virtual_machine,
};

fn get_package_path(architecture: &str) -> PathBuf {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let path =
        target.join(format!("debian/pisight_{}_{architecture}.deb", env!("CARGO_PKG_VERSION")));
    assert!(path.exists(), "{} is missing; run `make deb`", path.display());
    path
}

#[test]
fn notifies_systemd_of_readiness_status_and_shutdown() {
    let directory = tempfile::tempdir().unwrap();
    let address = directory.path().join("notify");
    let systemd = UnixDatagram::bind(&address).unwrap();
    systemd.set_read_timeout(Some(TIMEOUT)).unwrap();
    let wait_for_message = |expected: &[&str]| loop {
        let mut message = [0; 1000];
        let length = systemd.recv(&mut message).unwrap();
        let message = String::from_utf8_lossy(&message[..length]);
        if expected.iter().all(|fragment| message.contains(fragment)) {
            break;
        }
    };
    let mut command = create_pisight_command();
    command.env("NOTIFY_SOCKET", &address).env("WATCHDOG_USEC", "60000000");
    let mut run =
        ChildProcess::start(command.args(["run", "--source", "test", "--duration", "60s"]));
    wait_for_message(&["READY=1"]);
    wait_for_message(&["STATUS=1280x720", "WATCHDOG=1"]);
    run.stop();
    wait_for_message(&["STOPPING=1"]);
}

#[test]
fn every_sample_setting_is_accepted() {
    let directory = tempfile::tempdir().unwrap();
    let sample = fs::read_to_string(get_project_directory().join("systemd/config.toml")).unwrap();
    let lines = sample.lines().map(|line| line.trim_start_matches("# "));
    let mut settings =
        Vec::from_iter(lines.filter(|line| line.contains(" = ") || line.starts_with('[')))
            .join("\n");
    // Only values that name a device, a file or a host outside the test are replaced.
    for (original, replacement) in [
        ("usb-046d_C270_HD_WEBCAM", "missing"),
        ("/etc/pisight/", ""),
        ("/var/lib/pisight/", ""),
        ("ntfy.sh", &format!("127.0.0.1:{}", find_free_port())),
        ("garden.local", &format!("127.0.0.1:{}", find_free_port())),
        ("homeassistant.local", &format!("127.0.0.1:{}", find_free_port())),
    ] {
        assert!(settings.contains(original), "the sample lacks {original}");
        settings = settings.replace(original, replacement);
    }
    fs::copy(get_scene_model_path(), directory.path().join("birds.onnx")).unwrap();
    let check_settings = |settings: &str| {
        fs::write(directory.path().join("all.toml"), settings).unwrap();
        let mut command = create_pisight_command();
        command.current_dir(&directory).args(["doctor", "--config", "all.toml"]);
        // Without plugins the later checks of `doctor` end quickly.
        command.env("GST_PLUGIN_SYSTEM_PATH_1_0", "").env("GST_REGISTRY", "registry");
        let output = command.output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let report = check_settings(&settings);
    assert!(report.starts_with("ok    settings "), "{report}");
    // Class names are validated last, after the model is loaded.
    let report = check_settings(&settings.replace("person", "persn"));
    assert!(report.starts_with("FAIL  settings ") && report.contains("persn"), "{report}");
}

#[test]
#[ignore = "needs the packages"]
fn arm64_package_detects_under_emulation() {
    let Some(data) = find_test_data("") else { return };
    let directory = tempfile::tempdir().unwrap();
    run_expecting_success(
        Command::new("dpkg-deb").arg("-x").arg(get_package_path("arm64")).arg(directory.path()),
    );
    // Emulated fp16 takes half a minute for an image of full size.
    let detect = |command: &mut Command| {
        command.args("detect --json --confidence 0.1 --size 256".split(' ')).current_dir(&data);
        command.args(["--model", "models/yolo26n.onnx"]);
        run_expecting_success(
            command.args([139, 785].map(|id| format!("coco-val128/images/{id:012}.jpg"))),
        )
    };
    let expected = detect(&mut create_pisight_command());
    for cpu in ["cortex-a76", "cortex-a72"] {
        let mut command = Command::new(get_project_directory().join("tools/for-arm.sh"));
        command.args(["sh", "-c", "$CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER \"$@\"", "sh"]);
        let actual =
            detect(command.arg(directory.path().join("usr/bin/pisight")).env("QEMU_CPU", cpu));
        assert!(compute_agreement(&expected, &actual) >= 0.95, "{cpu}: {actual}");
    }
}

#[test]
#[ignore = "needs the packages and the virtual machine"]
fn vm_installed_service_records_and_recovers() {
    let directory = tempfile::tempdir().unwrap();
    let output_directory = directory.path();
    run_expecting_success(
        Command::new("apt-get").args(["--simulate", "install"]).arg(get_package_path("amd64")),
    );
    fs::copy(get_package_path("amd64"), output_directory.join("pisight.deb")).unwrap();
    fs::copy(get_scene_model_path(), output_directory.join("model.onnx")).unwrap();
    run_in_virtual_machine(&["--systemd"], include_str!("service.sh"), output_directory);

    let files = walkdir::WalkDir::new(output_directory.join("recordings")).into_iter().flatten();
    let videos: Vec<_> =
        files.filter(|file| file.path().extension() == Some("mp4".as_ref())).collect();
    assert!(videos.len() >= 2, "expected a recording before SIGSTOP and one after the restart");
    for video in videos {
        let decoded = create_ffmpeg_command()
            .arg("-i")
            .arg(video.path())
            .args(["-f", "framecrc", "-"])
            .output()
            .unwrap();
        assert!(decoded.status.success() && decoded.stderr.is_empty(), "{video:?}: {decoded:?}");
        assert!(
            String::from_utf8_lossy(&decoded.stdout).lines().any(|line| line.starts_with("0,"))
        );
    }

    // The camera shows color bars, and the console gray text on black.
    let compute_saturated_fraction = |name: &str| {
        let screen = fs::read(output_directory.join(name)).unwrap();
        let is_saturated =
            |pixel: &[u8]| pixel.iter().max().unwrap() - pixel.iter().min().unwrap() > 100;
        screen.rchunks(3).filter(|pixel| is_saturated(pixel)).count() as f64
            / (screen.len() / 3) as f64
    };
    let fractions = ["demo.ppm", "console.ppm"].map(compute_saturated_fraction);
    assert!(fractions[0] > 0.3 && fractions[1] < 0.01, "saturated fractions: {fractions:?}");
}
