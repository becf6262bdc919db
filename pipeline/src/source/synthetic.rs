//! Sources that generate their frames: the test scene and image files.

use std::time::Duration;

use super::{CaptureOptions, Source};
use crate::frame::{Colorimetry, Frame, RgbImage};
use crate::test_scene::TestScene;
use crate::thread::Shutdown;
use crate::time::MonotonicTime;

/// The playback duration of an image file.
const IMAGE_CLIP_DURATION: Duration = Duration::from_secs(5);

pub(super) fn open_test_scene(options: &CaptureOptions) -> Box<dyn Source> {
    let size = options.resolution;
    let scene = TestScene::new(size.width as usize, size.height as usize);
    create_source(options, Duration::MAX, move |time, frame| scene.render_frame(time, frame))
}

pub(super) fn open_image_clip(image: &RgbImage, options: &CaptureOptions) -> Box<dyn Source> {
    let image_frame = Frame::from_rgb(image, Colorimetry::default());
    create_source(options, IMAGE_CLIP_DURATION, move |_, frame| frame.copy_from(&image_frame))
}

fn create_source(
    options: &CaptureOptions,
    duration: Duration,
    mut render: impl FnMut(Duration, &mut Frame) + Send + 'static,
) -> Box<dyn Source> {
    let (mut position, interval) = (Duration::ZERO, options.get_frame_interval());
    Box::new(move |frame: &mut Frame, _: &Shutdown| {
        if position >= duration {
            return Ok(false);
        }
        render(position, frame);
        (frame.metadata.time, frame.metadata.interval) = (MonotonicTime(position), interval);
        position += interval;
        Ok(true)
    })
}
