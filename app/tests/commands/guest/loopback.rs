//! A V4L2 loopback camera that shows the test scene in a given pixel format.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use pisight_pipeline::thread::Shutdown;

use super::{KernelModule, run_in_guest};
use crate::scene;
use crate::scene::{HEIGHT, WIDTH};
use crate::support::{create_ffmpeg_command, run_expecting_success};

pub const DEVICE: &str = "/dev/video9";

/// Each V4L2 format, the colorimetry that the device declares, and ffmpeg's output options.
pub const FORMATS: [(&str, &str, &str); 8] = [
    ("YUYV", "ycbcr=601", "-pix_fmt yuyv422 -f rawvideo"),
    ("UYVY", "quantization=full-range", "-vf scale=out_range=full -pix_fmt uyvy422 -f rawvideo"),
    ("NV12", "ycbcr=709", "-vf scale=out_color_matrix=bt709 -pix_fmt nv12 -f rawvideo"),
    ("YU12", "ycbcr=default", "-pix_fmt yuv420p -f rawvideo"),
    ("RGB3", "ycbcr=601", "-pix_fmt rgb24 -f rawvideo"),
    ("BGR3", "ycbcr=601", "-pix_fmt bgr24 -f rawvideo"),
    ("GREY", "quantization=full-range", "-pix_fmt gray -f rawvideo"),
    ("MJPG", "ycbcr=601", "-pix_fmt yuvj422p -huffman default -q:v 2 -f mjpeg"),
];

/// Writes one frame for each format to a file of that name. Runs on the host, where ffmpeg is fast.
pub fn write_inputs(directory: &Path) {
    scene::render_busy_image().save(directory.join("scene.png")).unwrap();
    let mut ffmpeg = create_ffmpeg_command();
    ffmpeg.current_dir(directory).args(["-i", "scene.png"]);
    for (format, _, options) in FORMATS {
        ffmpeg.args(options.split(' ')).arg(format);
    }
    run_expecting_success(&mut ffmpeg);
}

pub struct Loopback {
    shutdown: Shutdown,
    writer: Option<JoinHandle<()>>,
    _module: KernelModule,
}

impl Loopback {
    pub fn start(format: &str, colorimetry: &str) -> Self {
        let module = KernelModule::load("v4l2loopback", "video_nr=9 max_buffers=4");
        let mut device = File::options().write(true).open(DEVICE).unwrap();
        let format_options =
            format!("width={WIDTH},height={HEIGHT},pixelformat={format},{colorimetry}");
        run_in_guest(&format!("v4l2-ctl -d {DEVICE} -c keep_format=1"));
        run_in_guest(&format!("v4l2-ctl -d {DEVICE} --set-fmt-video-out={format_options}"));

        let frame = fs::read(format).unwrap();
        let frames = if format == "MJPG" { create_webcam_frames(frame) } else { vec![frame] };
        device.write_all(&frames[0]).unwrap();
        let shutdown = Shutdown::default();
        let writer_shutdown = shutdown.clone();
        let writer = thread::spawn(move || {
            for frame in frames
                .iter()
                .cycle()
                .take_while(|_| !writer_shutdown.wait(Duration::from_millis(100)))
            {
                device.write_all(frame).unwrap();
            }
        });
        Self { shutdown, writer: Some(writer), _module: module }
    }
}

impl Drop for Loopback {
    fn drop(&mut self) {
        self.shutdown.request();
        let _ = self.writer.take().unwrap().join();
    }
}

/// Two frames without Huffman tables, as webcams send: one padded with zeros, and one truncated.
fn create_webcam_frames(mut jpeg: Vec<u8>) -> Vec<Vec<u8>> {
    let table_offset = jpeg.windows(2).position(|marker| marker == [0xFF, 0xC4]).unwrap();
    let length = u16::from_be_bytes([jpeg[table_offset + 2], jpeg[table_offset + 3]]);
    jpeg.drain(table_offset..table_offset + 2 + usize::from(length));
    assert!(!jpeg.windows(2).any(|marker| marker == [0xFF, 0xC4]));
    vec![[&jpeg[..], &[0; 100]].concat(), jpeg[..jpeg.len() / 2].to_vec()]
}
