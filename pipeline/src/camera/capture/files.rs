//! Reads images and videos in order, with no frame lost.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{CaptureContext, CaptureItem, InputInfo};
use crate::frame::{FramePool, RgbImage};
use crate::geometry::Crop;
use crate::source::{CaptureOptions, InputFile, SourceError, VideoFile, is_image_file, read_image};
use crate::thread::ThreadHandle;

/// A large image takes longer to decode than to detect in, so each core decodes one, unless
/// together they would exceed this size.
const MAX_DECODING_BYTES: usize = 160_000_000;

type ImageDecoder = ThreadHandle<Result<RgbImage, SourceError>>;

pub struct FileCapture {
    options: CaptureOptions,
    context: CaptureContext,
    /// In the order of the inputs.
    decoders: VecDeque<(PathBuf, ImageDecoder)>,
    /// How many images to decode at once, estimated from the size of the last.
    max_decoder_count: usize,
    core_count: usize,
    pool: FramePool,
}

impl FileCapture {
    pub(super) fn new(options: CaptureOptions, context: CaptureContext) -> Self {
        let core_count = std::thread::available_parallelism().map_or(1, |count| count.get().min(4));
        // The queues bound the pool.
        let pool = FramePool::new(usize::MAX);
        Self { options, context, decoders: VecDeque::new(), max_decoder_count: 1, core_count, pool }
    }

    /// A file's own error is sent downstream, so this fails only with `Interrupted`.
    pub(super) fn run(mut self, inputs: &[InputFile]) -> Result<(), SourceError> {
        for InputFile { path, .. } in inputs {
            if is_image_file(path) {
                self.send_decoded_images(self.max_decoder_count - 1)?;
                self.start_decoder(path.clone());
            } else {
                self.send_decoded_images(0)?;
                let result = self.send_video(path);
                self.context.send_item(CaptureItem::InputEnd(result))?;
            }
        }
        self.send_decoded_images(0)
    }

    fn start_decoder(&mut self, path: PathBuf) {
        let (name, orientation, crop) = (path.clone(), self.options.orientation, self.context.crop);
        let decoder = ThreadHandle::spawn("decode", move || {
            let image = orientation.apply_to_image(read_image(&path)?);
            check_crop(crop, &path, image.width() as usize, image.height() as usize).map(|()| image)
        });
        self.decoders.push_back((name, decoder));
    }

    /// Waits for all but the newest `remaining_count` images.
    fn send_decoded_images(&mut self, remaining_count: usize) -> Result<(), SourceError> {
        while self.decoders.len() > remaining_count
            && let Some((path, decoder)) = self.decoders.pop_front()
        {
            let decoded = decoder.join_until(None);
            let decoded = decoded
                .unwrap_or_else(|error| Err(SourceError::undecodable(path.display(), error)));
            let result = decoded.and_then(|image| self.send_image(path, image));
            self.context.send_item(CaptureItem::InputEnd(result))?;
        }
        Ok(())
    }

    fn send_image(&mut self, path: PathBuf, mut image: RgbImage) -> Result<(), SourceError> {
        self.context.privacy.apply_to_image(&mut image);
        self.max_decoder_count = (MAX_DECODING_BYTES / image.len()).clamp(1, self.core_count);
        let input = InputInfo { path, is_video: false, duration: None };
        self.context.send_item(CaptureItem::InputStart(input))?;
        self.context.send_item(CaptureItem::Image(image))
    }

    fn send_video(&mut self, path: &Path) -> Result<(), SourceError> {
        let context = &mut self.context;
        let VideoFile { frames, duration, start_time } =
            VideoFile::open(path, &self.options, &context.shutdown)?;
        let mut frames = self.options.orientation.wrap_source(frames);
        let input = InputInfo { path: path.to_owned(), is_video: true, duration };
        context.send_item(CaptureItem::InputStart(input))?;
        let mut end = Duration::ZERO;
        for index in 0.. {
            let mut frame = self.pool.acquire_frame().expect("the pool has no limit");
            if !frames.read(&mut frame, &context.shutdown)? {
                break;
            }
            check_crop(context.crop, path, frame.width(), frame.height())?;
            (frame.metadata.index, end) = (index, frame.metadata.time.0 + frame.metadata.interval);
            frame.metadata.wall_time =
                start_time.saturating_add(frame.metadata.time.0).unwrap_or(start_time);
            context.privacy.apply_to_frame(&mut frame);
            context.stats.count_capture(&frame);
            context.send_item(CaptureItem::Frame(frame.into_shared()))?;
        }
        // Audio may be longer than video, so this is not an error.
        let is_short = |&stated: &Duration| end + Duration::from_secs(1) < stated.mul_f32(0.98);
        if let Some(stated) = duration.filter(is_short).filter(|_| !context.shutdown.is_requested())
        {
            let name = path.display();
            tracing::warn!(
                "{name}: its frames end at {end:.1?} of {stated:.1?}; it may be truncated"
            );
        }
        Ok(())
    }
}

fn check_crop(
    crop: Option<Crop>,
    path: &Path,
    width: usize,
    height: usize,
) -> Result<(), SourceError> {
    let region = Crop::resolve_region(crop, width, height);
    region.map(drop).map_err(|cause| SourceError::Crop { name: path.display().to_string(), cause })
}
