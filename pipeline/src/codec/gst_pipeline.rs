//! The GStreamer wrapper: element creation, pipeline teardown and bus errors.

use std::ops::Deref;
use std::time::Duration;

use gstreamer::{self as gst, glib, prelude::*};

use super::error::CodecError;

pub(crate) const BASE_PLUGINS: &str = "gstreamer1.0-plugins-base";
pub(crate) const GOOD_PLUGINS: &str = "gstreamer1.0-plugins-good";
pub(crate) const BAD_PLUGINS: &str = "gstreamer1.0-plugins-bad";
pub(crate) const UGLY_PLUGINS: &str = "gstreamer1.0-plugins-ugly";

pub(crate) fn initialize_gstreamer() -> Result<(), CodecError> {
    gst::init().map_err(CodecError::gstreamer)
}

/// Creates the element `name`. If it is missing, the error names the Debian `package`.
pub(crate) fn create_element(
    name: &'static str,
    package: &'static str,
) -> Result<gst::Element, CodecError> {
    initialize_gstreamer()?;
    let missing = CodecError::MissingElement { element: name, package };
    gst::ElementFactory::make(name).build().or(Err(missing))
}

pub(crate) fn to_clock_time(duration: Duration) -> gst::ClockTime {
    gst::ClockTime::from_nseconds(duration.as_nanos() as u64)
}

/// A pipeline that stops and releases its devices when it is dropped.
#[derive(Debug)]
pub(crate) struct Pipeline(gst::Pipeline);

impl Default for Pipeline {
    /// Its bus queues only errors and end-of-stream, since a message stays until it is popped.
    fn default() -> Self {
        let pipeline = Self(gst::Pipeline::new());
        pipeline.get_bus().set_sync_handler(|_, message| match message.type_() {
            gst::MessageType::Error | gst::MessageType::Eos => gst::BusSyncReply::Pass,
            _ => gst::BusSyncReply::Drop,
        });
        pipeline
    }
}

impl Pipeline {
    pub fn get_bus(&self) -> gst::Bus {
        self.bus().expect("a pipeline has a bus")
    }

    /// Returns the first error on the bus, and discards the messages before it.
    pub fn pop_error(&self) -> Option<glib::Error> {
        get_error(&self.get_bus().pop_filtered(&[gst::MessageType::Error])?)
    }
}

impl Deref for Pipeline {
    type Target = gst::Pipeline;

    fn deref(&self) -> &gst::Pipeline {
        &self.0
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        // A transition to `Null` cannot fail.
        let _ = self.set_state(gst::State::Null);
    }
}

fn get_error(message: &gst::Message) -> Option<glib::Error> {
    let gst::MessageView::Error(error) = message.view() else { return None };
    Some(error.error())
}

/// Linked, playing elements without a source element, so they run on the caller's thread.
#[derive(Debug)]
pub(crate) struct PushPipeline {
    pipeline: Pipeline,
    input: gst::Pad,
}

impl PushPipeline {
    /// The last of `elements` is a sink, and `caps` describes the input of the first.
    pub fn new(elements: &[&gst::Element], caps: &gst::Caps) -> Result<Self, CodecError> {
        let input = gst::Pad::new(gst::PadDirection::Src);
        let this = Self { pipeline: Pipeline::default(), input };
        this.pipeline.add_many(elements).map_err(CodecError::gstreamer)?;
        gst::Element::link_many(elements).map_err(CodecError::gstreamer)?;
        let first_pad = elements[0].static_pad("sink").expect("the first element has a sink pad");
        this.input.link(&first_pad).map_err(CodecError::gstreamer)?;
        this.input.set_active(true).map_err(CodecError::gstreamer)?;
        let sink = elements[elements.len() - 1];
        sink.set_property("sync", false);
        sink.set_property("async", false);
        sink.set_property("enable-last-sample", false);
        this.pipeline.set_state(gst::State::Playing).map_err(|error| this.create_error(error))?;

        this.push_event(gst::event::StreamStart::new("pisight"));
        this.push_event(gst::event::Caps::new(caps));
        this.push_event(gst::event::Segment::new(&gst::FormattedSegment::<gst::ClockTime>::new()));
        Ok(this)
    }

    pub fn push(&self, buffer: gst::Buffer) -> Result<(), CodecError> {
        self.input.push(buffer).map(drop).map_err(|error| self.create_error(error))
    }

    pub fn push_event(&self, event: gst::Event) {
        self.input.push_event(event);
    }

    /// Sends end-of-stream and waits until it reaches the sink.
    pub fn finish(self) -> Result<(), CodecError> {
        self.push_event(gst::event::Eos::new());
        let types = [gst::MessageType::Eos, gst::MessageType::Error];
        let message = self.pipeline.get_bus().timed_pop_filtered(gst::ClockTime::NONE, &types);
        message.as_ref().and_then(get_error).map(CodecError::gstreamer).map_or(Ok(()), Err)
    }

    /// Returns the error on the bus, or else `fallback`.
    pub(super) fn create_error(&self, fallback: impl ToString) -> CodecError {
        let error = self.pipeline.pop_error();
        error.map_or_else(|| CodecError::gstreamer(fallback), CodecError::gstreamer)
    }
}
