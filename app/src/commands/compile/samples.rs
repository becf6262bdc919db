//! Takes evenly spaced frames from files or a camera, as the detector would receive them.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pisight_inference::{ImageBox, InputSizeSpec, InputTensor, ModelBox, Resampler};
use pisight_pipeline::broadcast::OverflowPolicy;
use pisight_pipeline::camera::{CameraPipeline, InputInfo, Sink, SourceConfig};
use pisight_pipeline::frame::{ImageView, RgbImage, SharedFrame, view_image};
use pisight_pipeline::geometry::{Crop, Detection, TrackedBox};
use pisight_pipeline::runtime::{Runtime, RuntimeConfig};
use pisight_pipeline::source::{
    InputFile, SourceError, SourceFactory, SourceSpec, is_image_file, list_inputs,
};
use pisight_pipeline::thread::Shutdown;

use crate::commands::pipeline_config::build_camera_config;
use crate::config::Config;
use crate::model_loader::LoadedModel;
use crate::system::files;
use crate::system::progress::{self, FileProgress};

/// More frames than this barely change the calibration.
const MAX_SAMPLE_COUNT: usize = 80;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// One preprocessed frame.
pub struct Sample {
    pub tensor: InputTensor,
    /// The part of the tensor that is not padding.
    pub content: ModelBox,
}

/// The sink that turns frames into samples.
struct Sampler {
    size: InputSizeSpec,
    crop: Option<Crop>,
    resampler: Resampler,
    /// The samples of images and of completed videos.
    samples: Vec<Sample>,
    video: VideoSamples,
    max_samples_per_video: usize,
    /// Whether an input that cannot be read is skipped, and is not an error.
    skips_bad_inputs: bool,
    progress: Option<FileProgress>,
}

/// Every frame is kept at first, and the spacing doubles whenever there are too many samples.
#[derive(Default)]
struct VideoSamples {
    samples: Vec<Sample>,
    frame_count: usize,
    spacing_log2: u32,
}

/// Reads a file or directory, which must not include the output, or else a live source.
pub fn collect_samples(
    spec: SourceSpec,
    size: InputSizeSpec,
    config: &Config,
    model: &LoadedModel,
) -> Result<Vec<Sample>> {
    let options = config.source.get_capture_options();
    let mut sampler = Sampler {
        size,
        crop: config.source.crop,
        resampler: Resampler::default(),
        samples: Vec::new(),
        video: VideoSamples::default(),
        max_samples_per_video: MAX_SAMPLE_COUNT,
        skips_bad_inputs: false,
        progress: None,
    };
    let (source, overflow_policy, duration) = if let SourceSpec::File(path) = spec {
        let inputs = sampler.select_inputs(&path, config.output.as_deref())?;
        (SourceConfig::Files { inputs, options }, OverflowPolicy::Block, None)
    } else {
        let mut factory = SourceFactory::new(spec, options);
        let source = Some(factory.open_source(&Shutdown::default())?);
        let source = SourceConfig::Live { factory, source, repeat: false };
        (source, OverflowPolicy::Drop, config.duration)
    };

    let runtime = Runtime::start(RuntimeConfig::new(overflow_policy, model.thread_pool.clone()))?;
    let camera =
        CameraPipeline::new(build_camera_config(config, source, None)?, runtime.resources());
    let (camera, start) = (camera.start(sampler)?, Instant::now());
    let bar =
        duration.map(|duration| progress::create_progress_bar("Watching", duration.as_secs()));
    while !camera.wait_until_stopped(PROGRESS_INTERVAL)
        && duration.is_none_or(|it| start.elapsed() < it)
    {
        bar.iter().for_each(|bar| bar.set_position(start.elapsed().as_secs()));
    }
    runtime.finish(camera)
}

impl Sampler {
    /// Divides the samples between the images together and each video.
    fn select_inputs(&mut self, path: &Path, output: Option<&Path>) -> Result<Vec<InputFile>> {
        let mut listing = list_inputs(&[path.to_owned()], &[]);
        listing.log_skipped_files();
        listing.errors.pop().map_or(Ok(()), Err)?;
        files::protect_inputs(listing.inputs.iter().map(|input| input.path.as_path()), output)?;
        self.skips_bad_inputs = listing.inputs.len() > 1;
        let (images, videos): (Vec<_>, Vec<_>) =
            listing.inputs.into_iter().partition(|input| is_image_file(&input.path));
        let images =
            select_evenly(&images, MAX_SAMPLE_COUNT / if videos.is_empty() { 1 } else { 2 });
        let remaining_count = MAX_SAMPLE_COUNT - images.len();
        let videos = select_evenly(&videos, remaining_count / 2);
        self.max_samples_per_video = remaining_count / videos.len().max(1);
        self.progress = Some(FileProgress::new("Reading", images.len() + videos.len()));
        Ok([images, videos].concat())
    }

    fn create_sample(&mut self, image: ImageView) -> Result<Sample> {
        let image = image.crop(Crop::resolve_region(self.crop, image.width(), image.height())?);
        let (width, height) = (image.width(), image.height());
        let mut tensor = InputTensor::new(self.size.resolve_size(width, height));
        let full_image =
            ImageBox { left: 0.0, top: 0.0, right: width as f32, bottom: height as f32 };
        let content = self.resampler.letterbox_into(image, &mut tensor).map_to_model(full_image);
        Ok(Sample { tensor, content })
    }
}

impl Sink for Sampler {
    type Summary = Vec<Sample>;
    type Error = anyhow::Error;

    fn begin_input(&mut self, input: &InputInfo) -> Result<()> {
        if let Some(progress) = self.progress.as_mut().filter(|_| input.is_video) {
            progress.start_video(&input.path, input.duration);
        }
        Ok(())
    }

    fn accept_image(&mut self, image: RgbImage, _: &[Detection]) -> Result<()> {
        let sample = self.create_sample(view_image(&image))?;
        self.samples.push(sample);
        Ok(())
    }

    fn accept_frame(&mut self, frame: SharedFrame, _: &[TrackedBox]) -> Result<()> {
        ensure!(!frame.metadata.no_signal, "the source failed, so no model was written");
        self.progress.iter().for_each(|progress| progress.set_position(frame.metadata.time.0));
        if self.video.frame_count.trailing_zeros() >= self.video.spacing_log2 {
            let sample = self.create_sample(frame.view())?;
            self.video.samples.push(sample);
        }
        let video = &mut self.video;
        if video.samples.len() > self.max_samples_per_video {
            video.samples = video.samples.drain(..).step_by(2).collect();
            video.spacing_log2 += 1;
        }
        video.frame_count += 1;
        Ok(())
    }

    fn end_input(&mut self, result: Result<(), SourceError>) -> Result<()> {
        let video = std::mem::take(&mut self.video);
        match result {
            Ok(()) => self.samples.extend(video.samples),
            Err(error) if self.skips_bad_inputs => tracing::warn!("skipped: {error}"),
            Err(error) => return Err(error.into()),
        }
        self.progress.iter_mut().for_each(FileProgress::end_file);
        Ok(())
    }

    fn finish(mut self) -> Result<Vec<Sample>> {
        self.samples.extend(self.video.samples);
        Ok(self.samples)
    }
}

/// Returns at most `max_count` evenly spaced inputs.
fn select_evenly(inputs: &[InputFile], max_count: usize) -> Vec<InputFile> {
    let count = max_count.min(inputs.len());
    (0..count).map(|index| inputs[index * inputs.len() / count].clone()).collect()
}
