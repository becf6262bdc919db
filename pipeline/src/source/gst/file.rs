//! Video files.

use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use gstreamer as gst;
use gstreamer::prelude::*;
use gstreamer_app::AppSrc;
use jiff::Timestamp;

use super::decode::build_uri_source;
use super::dhav::DhavReader;
use super::error_mapping::SourceKind;
use crate::codec::CodecError;
use crate::codec::gst_pipeline::create_element;
use crate::source::{CaptureOptions, Source, SourceError};
use crate::thread::Shutdown;

/// A video file that is decoded on demand, without dropping frames.
pub struct VideoFile {
    /// Oriented by the file's rotation tag. Their times are stream positions, from zero.
    pub frames: Box<dyn Source>,
    /// `None` if the file does not state it.
    pub duration: Option<Duration>,
    /// The wall-clock time of the first frame, from the file's tag or else its modification time.
    pub start_time: Timestamp,
}

impl VideoFile {
    /// Loads the decoders that `path` probably needs, which takes most of the time of a first
    /// [`Self::open`]. That reports any error.
    pub fn preload_decoders(path: &Path) {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        if matches!(extension.to_str(), Some("mp4" | "mov" | "mkv")) {
            let _ = create_element("avdec_h264", "gstreamer1.0-libav");
        }
    }

    /// Of `options`, only the rate is used, and only if the file states none.
    pub fn open(
        path: &Path,
        options: &CaptureOptions,
        shutdown: &Shutdown,
    ) -> Result<Self, SourceError> {
        let name = path.display().to_string();
        let map_io_error = |cause| SourceError::Unreadable { name: name.clone(), cause };
        let metadata = path.metadata().map_err(map_io_error)?;
        if metadata.is_dir() {
            return Err(map_io_error(std::io::ErrorKind::IsADirectory.into()));
        }
        rustix::fs::access(path, rustix::fs::Access::READ_OK)
            .map_err(|e| map_io_error(e.into()))?;
        let absolute = std::path::absolute(path).map_err(map_io_error)?;
        let dhav_reader = DhavReader::open(path);
        let uri = match dhav_reader {
            Some(_) => "appsrc://".into(),
            None => gst::glib::filename_to_uri(absolute, None).map_err(CodecError::gstreamer)?,
        };
        let (mut sink_source, decoder) = build_uri_source(name, SourceKind::File, &uri, options)?;
        if let Some(reader) = dhav_reader {
            let reader = Mutex::new(Some(reader));
            decoder.connect("source-setup", false, move |arguments| {
                reader.lock().ok()?.take()?.feed_source(&arguments[1].get::<AppSrc>().ok()?);
                None
            });
        }
        sink_source.start(shutdown)?;

        let duration = sink_source.query_duration();
        let modified_time =
            metadata.modified().ok().and_then(|time| Timestamp::try_from(time).ok());
        let start_time = sink_source
            .find_tag(read_creation_time)
            .or_else(|| modified_time?.checked_sub(duration.unwrap_or_default()).ok())
            .unwrap_or_default();
        let frames = sink_source.get_orientation().wrap_source(Box::new(sink_source));
        Ok(Self { frames, duration, start_time })
    }
}

fn read_creation_time(tags: &gst::TagListRef) -> Option<Timestamp> {
    let time = tags.get::<gst::tags::DateTime>()?.get();
    // Recorders with no clock write the start of their epoch.
    let is_set = time.has_second() && time.year() > 2001;
    Timestamp::from_second(time.to_g_date_time().ok().filter(|_| is_set)?.to_unix()).ok()
}
