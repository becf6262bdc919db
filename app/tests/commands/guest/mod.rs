//! Cameras and framebuffers against real kernel drivers. One test boots the virtual machine, and
//! this same binary runs the others inside it.

mod console;
mod formats;
mod framebuffer;
mod libcamera;
mod loopback;
mod recovery;

use std::ffi::OsStr;
use std::process::Command;

use pisight_pipeline::frame::Frame;
use pisight_pipeline::source::{CaptureOptions, SourceFactory, SourceSpec};
use pisight_pipeline::thread::Shutdown;

use crate::support::{run_in_virtual_machine, run_shell, wait_until};

#[test]
#[ignore = "`make test-vm` runs it"]
fn vm_cameras_and_framebuffers() {
    let directory = tempfile::tempdir().unwrap();
    loopback::write_inputs(directory.path());
    let test_binary = std::env::current_exe().unwrap();
    let test_filter = std::env::var("PISIGHT_GUEST_TESTS").unwrap_or_default();
    let script = format!(
        "IN_GUEST=1 '{}' --ignored --test-threads 1 --show-output --color never guest::{test_filter} --skip vm_ \
         | tee log && grep -q 'test result: ok. [1-9]' log",
        test_binary.display()
    );
    run_in_virtual_machine(&["--limit", "400"], &script, directory.path());
}

/// Runs a command line that is split at whitespace, without quoting.
fn run_in_guest(line: &str) -> String {
    assert!(std::env::var_os("IN_GUEST").is_some(), "this runs only in the virtual machine");
    run_shell(line)
}

/// A kernel module, loaded until this is dropped.
struct KernelModule(&'static str);

impl KernelModule {
    fn load(name: &'static str, parameters: &str) -> Self {
        run_in_guest(&format!("modprobe {name} {parameters}"));
        Self(name)
    }

    /// Loads one webcam, with a metadata node and an output node that are not cameras.
    fn load_vivid(device_number: u32) -> Self {
        let nodes = "n_devs=1 node_types=0x20101 num_inputs=1 input_types=0";
        Self::load(
            "vivid",
            &format!("{nodes} vid_cap_nr={device_number} vid_out_nr=20 meta_cap_nr=21"),
        )
    }
}

impl Drop for KernelModule {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let try_unload =
                || Command::new("rmmod").arg(self.0).output().unwrap().status.success();
            wait_until("the module to unload", || try_unload().then_some(()));
        } else {
            let _ = Command::new("rmmod").arg(self.0).output();
        }
    }
}

/// The first frames of a source, through the library.
fn capture_frames(source: &str, options: CaptureOptions, frame_count: usize) -> Vec<Frame> {
    let (spec, shutdown) = (SourceSpec::parse(OsStr::new(source)).unwrap(), Shutdown::default());
    let mut source = SourceFactory::new(spec, options).open_source(&shutdown).unwrap();
    let mut frames = vec![Frame::default(); frame_count];
    frames.iter_mut().for_each(|frame| assert!(source.read(frame, &shutdown).unwrap()));
    frames
}

/// Requires the kernel's 75% color bars, upright, on a row below the text that it writes.
#[track_caller]
fn assert_color_bars(frame: &Frame, context: &str) {
    let image = frame.to_rgb();
    let bars = [0b111, 0b110, 0b011, 0b010, 0b101, 0b100, 0b001, 0b000];
    for (index, bar) in bars.into_iter().enumerate() {
        let expected = [4, 2, 1].map(|channel| if bar & channel == 0 { 0 } else { 191_u8 });
        let x = image.width() * (2 * index as u32 + 1) / 16;
        let actual = image[(x, image.height() - 2)].0;
        let is_close =
            actual.iter().zip(expected).all(|(actual, expected)| actual.abs_diff(expected) <= 4);
        assert!(is_close, "{context}: bar {index} is {actual:?}, not {expected:?}");
    }
}
