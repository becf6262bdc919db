//! Writes the complete stream to one unfragmented video file.

use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use crossbeam_channel::Receiver;
use gstreamer::{self as gst, prelude::*};

use super::OutputError;
use crate::atomic_file::AtomicFile;
use crate::codec::encoder_thread::join_thread;
use crate::codec::gst_pipeline::{
    BAD_PLUGINS, GOOD_PLUGINS, PushPipeline, create_element, to_clock_time,
};
use crate::codec::{AccessUnit, CodecError, EncodedVideo};
use crate::frame::{Colorimetry, SharedFrame, resize_frame};
use crate::thread::ThreadHandle;

/// Leaves no file unless [`Self::finish`] is called.
#[derive(Debug)]
pub struct VideoWriter {
    /// The name that [`Self::finish`] gives the file. It may change within one directory.
    pub path: PathBuf,
    file: AtomicFile,
    /// The size and colorimetry of the first frame.
    format: Option<((usize, usize), Colorimetry)>,
    thread: Option<ThreadHandle<Result<(), CodecError>>>,
}

impl VideoWriter {
    pub fn create(path: &Path, video: &EncodedVideo) -> Result<Self, OutputError> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let muxer = match extension.to_str() {
            Some("mp4" | "m4v") => "mp4mux",
            Some("mov") => "qtmux",
            Some("mkv") => "matroskamux",
            _ => {
                let extensions = ".mp4, .mov or .mkv";
                return Err(OutputError::UnknownFormat { path: path.into(), extensions });
            }
        };
        let attach_path = |error| OutputError::write(path, error);
        let file = AtomicFile::create(path).map_err(attach_path)?;
        let descriptor = file.as_file().try_clone().map_err(attach_path)?;
        // By descriptor, since GStreamer takes only names that are UTF-8.
        let sink = create_element("fdsink", "libgstreamer1.0-0")?;
        sink.set_property("fd", descriptor.as_raw_fd());
        let elements =
            [create_element("h264parse", BAD_PLUGINS)?, create_element(muxer, GOOD_PLUGINS)?, sink];

        let subscription = video.subscribe(8);
        let thread = ThreadHandle::spawn("video file", move || {
            let _open_while_writing = descriptor;
            mux_stream(&elements, &subscription)
        });
        Ok(Self { path: path.into(), file, format: None, thread: Some(thread) })
    }

    /// Converts `frame` to the first frame's size and colorimetry, which a track cannot change.
    pub fn conform_frame(&mut self, frame: SharedFrame) -> SharedFrame {
        let frame_format = ((frame.width(), frame.height()), frame.colorimetry);
        match *self.format.get_or_insert(frame_format) {
            first if first == frame_format => frame,
            (size, colorimetry) => resize_frame(&frame, size).into_colorimetry(colorimetry).into(),
        }
    }

    /// Returns the error that stopped the writing, if one has.
    pub fn check_error(&mut self) -> Result<(), OutputError> {
        join_thread(self.thread.take_if(|thread| thread.is_finished()))
            .map_err(|error| self.attach_path(error))
    }

    /// Waits for the end of the stream, and commits the file unless it is empty.
    pub fn finish(mut self) -> Result<(), OutputError> {
        join_thread(self.thread.take()).map_err(|error| self.attach_path(error))?;
        if self.file.as_file().metadata().is_ok_and(|metadata| metadata.len() == 0) {
            return Ok(());
        }
        self.file.commit(&self.path).map_err(|error| OutputError::write(&self.path, error))
    }

    fn attach_path(&self, error: CodecError) -> OutputError {
        match error {
            CodecError::GStreamer(cause) => OutputError::write(&self.path, cause),
            other => other.into(),
        }
    }
}

fn mux_stream(
    elements: &[gst::Element; 3],
    subscription: &Receiver<AccessUnit>,
) -> Result<(), CodecError> {
    let Ok(first) = subscription.recv() else { return Ok(()) };
    let (start, mut caps) = (first.time, first.caps.clone());
    let pipeline = PushPipeline::new(&elements.each_ref(), &caps)?;
    for mut unit in std::iter::once(first).chain(subscription) {
        if unit.caps != caps {
            caps = unit.caps;
            pipeline.push_event(gst::event::Caps::new(&caps));
        }
        let (buffer, time) = (unit.data.make_mut(), to_clock_time(unit.time.saturating_sub(start)));
        buffer.set_pts(time);
        buffer.set_dts(time);
        buffer.set_duration(to_clock_time(unit.metadata.interval));
        pipeline.push(unit.data)?;
    }
    pipeline.finish()
}
