//! Reads frames from a pipeline's `appsink`.

use std::sync::Arc;
use std::time::Duration;

use gstreamer as gst;
use gstreamer::prelude::*;
use gstreamer::tags::ImageOrientation;
use gstreamer_app::AppSink;
use gstreamer_video::{VideoCapsBuilder, VideoInfo, VideoMeta};

use super::error_mapping::SourceKind;
use super::sample;
use crate::codec::CodecError;
use crate::codec::gst_pipeline::{BASE_PLUGINS, Pipeline, create_element, to_clock_time};
use crate::frame::Frame;
use crate::source::display_geometry::{AspectCorrector, deinterlace_frame};
use crate::source::timing::{Dejitter, FrameTimeout, POLL_INTERVAL};
use crate::source::{CaptureOptions, Orientation, Resolution, Source, SourceError};
use crate::thread::Shutdown;
use crate::time::MonotonicTime;

/// Called while a frame is awaited. An error, such as a timeout, ends the wait.
type WaitCheck<'a> = &'a mut dyn FnMut() -> Result<(), SourceError>;

/// Until [`Self::enable_live_mode`] it drops no frame, and its times are stream positions.
pub(in crate::source) struct AppSinkSource {
    name: Arc<str>,
    kind: SourceKind,
    // Dropped in this order, so that the sink releases its last buffer while the element that owns
    // the buffer is still open. Otherwise libcamera crashes.
    sink: AppSink,
    pub(super) pipeline: Pipeline,
    pending_sample: Option<gst::Sample>,
    format: Option<(gst::Caps, VideoInfo)>,
    aspect_corrector: Option<AspectCorrector>,
    interval: Duration,
    /// The previous frame's timestamp and position.
    last: Option<(Option<Duration>, Duration)>,
    live_dejitter: Option<Dejitter>,
}

impl AppSinkSource {
    /// Links `upstream` to a sink that accepts every supported format.
    pub(super) fn new(
        name: String,
        kind: SourceKind,
        upstream: &gst::Element,
        options: &CaptureOptions,
    ) -> Result<Self, SourceError> {
        let (sink, pipeline) = (create_frame_sink()?, Pipeline::default());
        pipeline.add_many([upstream, sink.upcast_ref()]).map_err(CodecError::gstreamer)?;
        upstream.link(&sink).map_err(CodecError::gstreamer)?;
        Ok(Self {
            name: name.into(),
            kind,
            pipeline,
            sink,
            pending_sample: None,
            format: None,
            aspect_corrector: None,
            interval: options.get_frame_interval(),
            last: None,
            live_dejitter: None,
        })
    }

    /// Returns once there is a first frame, so that a source which has none fails here.
    pub fn start(&mut self, shutdown: &Shutdown) -> Result<(), SourceError> {
        self.start_with(&mut self.create_timeout_check(), shutdown)
    }

    /// As [`Self::start`], with `check` in place of the default timeout.
    pub fn start_with(&mut self, check: WaitCheck, shutdown: &Shutdown) -> Result<(), SourceError> {
        if let Err(error) = self.pipeline.set_state(gst::State::Playing) {
            self.check_bus()?;
            return Err(CodecError::gstreamer(error).into());
        }
        self.pending_sample = self.pull_sample(check, shutdown)?;
        match self.pending_sample {
            Some(_) => Ok(()),
            None if shutdown.is_requested() => Err(SourceError::Interrupted),
            None => Err(SourceError::undecodable(&self.name, "it contains no frames")),
        }
    }

    /// Drops the oldest frames on overflow, uses monotonic times, and treats end-of-stream as an
    /// error.
    pub fn enable_live_mode(&mut self) {
        // libcamera has few buffers, while a network delivers in bursts.
        self.sink.set_max_buffers(if self.kind == SourceKind::Libcamera { 1 } else { 4 });
        self.sink.set_property("drop", true);
        self.live_dejitter = Some(Dejitter::default());
        // Pulling a sample wakes the streaming thread if it is blocked on the full sink.
        self.pending_sample =
            self.sink.try_pull_sample(gst::ClockTime::ZERO).or(self.pending_sample.take());
    }

    /// Restores backpressure on the decoder of a live source.
    pub fn stop_dropping(&self) {
        self.sink.set_property("drop", false);
    }

    /// As [`Source::read`], with `check` in place of the default timeout.
    pub fn read_with(
        &mut self,
        frame: &mut Frame,
        check: WaitCheck,
        shutdown: &Shutdown,
    ) -> Result<bool, SourceError> {
        loop {
            if self.pending_sample.is_none() {
                self.pending_sample = self.pull_sample(check, shutdown)?;
            }
            let Some(sample) = self.pending_sample.take() else { return Ok(false) };
            // A file's last frames precede its error.
            if self.live_dejitter.is_some() {
                self.check_bus()?;
            }
            if self.copy_sample(sample, frame)? {
                return Ok(true);
            }
            check()?;
        }
    }

    /// The sender's timestamp of the latest frame of a live source.
    pub fn get_timestamp(&self) -> Option<Duration> {
        self.live_dejitter.as_ref()?.get_sender_time()
    }

    pub fn query_duration(&self) -> Option<Duration> {
        let duration = self.pipeline.query_duration::<gst::ClockTime>()?;
        (!duration.is_zero()).then(|| duration.into())
    }

    /// Returns the value of a tag that preceded the first frame.
    pub fn find_tag<T>(&self, read: impl Fn(&gst::TagListRef) -> Option<T>) -> Option<T> {
        let pad = self.sink.static_pad("sink")?;
        let mut events = (0..).map_while(|index| pad.sticky_event::<gst::event::Tag>(index));
        events.find_map(|event| read(event.tag()))
    }

    /// The rotation tag, once the source has started.
    pub fn get_orientation(&self) -> Orientation {
        let tag = self.find_tag(|tags| Some(tags.get::<ImageOrientation>()?.get().to_owned()));
        Orientation::from_tag(&tag.unwrap_or_default())
    }

    fn create_timeout_check(&self) -> impl FnMut() -> Result<(), SourceError> + use<> {
        let timeout = FrameTimeout::new(self.live_dejitter.is_some().then_some(self.interval));
        // A file may be a pipe, or on a disk that is waking up.
        let name = (self.kind != SourceKind::File).then(|| Arc::clone(&self.name));
        move || name.as_ref().map_or(Ok(()), |name| timeout.check_expiry(name))
    }

    fn pull_sample(
        &self,
        check: WaitCheck,
        shutdown: &Shutdown,
    ) -> Result<Option<gst::Sample>, SourceError> {
        while !shutdown.is_requested() {
            if let Some(sample) = self.sink.try_pull_sample(to_clock_time(POLL_INTERVAL)) {
                return Ok(Some(sample));
            }
            self.check_bus()?;
            if self.sink.is_eos() {
                let (name, cause) = (self.name.to_string(), "the stream ended; check the camera");
                return match self.live_dejitter {
                    Some(_) => Err(SourceError::Stream { name, cause }),
                    None => Ok(None),
                };
            }
            check()?;
        }
        Ok(None)
    }

    fn check_bus(&self) -> Result<(), SourceError> {
        let error = self.pipeline.pop_error();
        error.map_or(Ok(()), |error| Err(self.kind.map_error(&self.name, &error)))
    }

    /// Returns false if `sample` does not contain a valid frame.
    fn copy_sample(&mut self, sample: gst::Sample, frame: &mut Frame) -> Result<bool, SourceError> {
        let (Some(buffer), Some(caps)) = (sample.buffer(), sample.caps_owned()) else {
            return Ok(false);
        };
        if self.format.as_ref().is_none_or(|(cached, _)| cached.as_ptr() != caps.as_ptr()) {
            let info = VideoInfo::from_caps(&caps).map_err(CodecError::gstreamer)?;
            let size = Resolution { width: info.width(), height: info.height() };
            size.check_limit(&self.name)?;
            let pixel_aspect_ratio = f64::from(info.par().numer()) / f64::from(info.par().denom());
            self.aspect_corrector = AspectCorrector::new(&self.name, size, pixel_aspect_ratio)?;
            let rate = f64::from(info.fps().numer()) / f64::from(info.fps().denom());
            if (0.01..=1000.0).contains(&rate) {
                self.interval = Duration::from_secs_f64(1.0 / rate);
            }
            self.format = Some((caps, info));
        }
        let (_, info) = self.format.as_ref().expect("it was just set");
        let may_omit_stride = self.kind == SourceKind::Libcamera;
        if sample::copy_to_frame(buffer, info, may_omit_stride, frame).is_none() {
            return Ok(false);
        }
        if sample::is_interlaced(buffer, info) {
            deinterlace_frame(frame);
        }
        if let Some(corrector) = &mut self.aspect_corrector {
            corrector.correct_frame(frame);
        }
        frame.metadata.interval = self.interval;
        frame.metadata.time = self.map_time(buffer.pts().map(Duration::from));
        Ok(true)
    }

    fn map_time(&mut self, timestamp: Option<Duration>) -> MonotonicTime {
        if let Some(dejitter) = &mut self.live_dejitter {
            return dejitter.map_time(timestamp, MonotonicTime::now());
        }
        // Raw H.264 has no timestamps, and those of concatenated files can decrease.
        let position = self.last.map_or(Duration::ZERO, |(last, position)| {
            let step = timestamp.zip(last).and_then(|(now, last)| now.checked_sub(last));
            position + step.filter(|step| !step.is_zero()).unwrap_or(self.interval)
        });
        self.last = Some((timestamp, position));
        MonotonicTime(position)
    }
}

impl Source for AppSinkSource {
    fn read(&mut self, frame: &mut Frame, shutdown: &Shutdown) -> Result<bool, SourceError> {
        self.read_with(frame, &mut self.create_timeout_check(), shutdown)
    }
}

impl Drop for AppSinkSource {
    fn drop(&mut self) {
        self.pending_sample = None;
        // Messages keep references to the elements that posted them.
        self.pipeline.get_bus().set_flushing(true);
        let _ = self.pipeline.set_state(gst::State::Ready);
        let _ = self.sink.set_state(gst::State::Null);
        let _ = self.pipeline.remove(&self.sink);
    }
}

/// Creates a sink of every supported format that queues one frame and ignores the clock.
fn create_frame_sink() -> Result<AppSink, SourceError> {
    let sink =
        create_element("appsink", BASE_PLUGINS)?.downcast::<AppSink>().expect("it is an appsink");
    let formats = sample::FORMATS.map(|(format, _)| format);
    sink.set_caps(Some(&VideoCapsBuilder::new().format_list(formats).build()));
    sink.set_max_buffers(1);
    sink.set_sync(false);
    sink.set_property("enable-last-sample", false);
    // Without this, decoders and libcamera copy every padded frame to remove the padding.
    let pad = sink.static_pad("sink").expect("a sink has a sink pad");
    pad.add_probe(gst::PadProbeType::QUERY_DOWNSTREAM, |_, probe| {
        match probe.query_mut().map(|query| query.view_mut()) {
            Some(gst::QueryViewMut::Allocation(query)) => {
                query.add_allocation_meta::<VideoMeta>(None);
                gst::PadProbeReturn::Handled
            }
            _ => gst::PadProbeReturn::Ok,
        }
    });
    Ok(sink)
}
