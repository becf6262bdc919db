//! The frames of a network source that GStreamer decodes.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use url::Url;

use super::error::NetworkError;
use super::feed::{Feed, FeedKind};
use super::monitor::StreamMonitor;
use crate::frame::Frame;
use crate::source::gst::{AppSinkSource, SourceKind, build_feed_source, build_uri_source};
use crate::source::timing::Pacing;
use crate::source::{CaptureOptions, Source, SourceError};
use crate::thread::Shutdown;

/// A live stream is reopened if it falls this much further behind. A backlog from a slow start
/// of the decoder shrinks, so it does not count.
const MAX_BACKLOG_GROWTH: Duration = Duration::from_secs(5);
/// Between the frames of a source that arrives in segments or fragments.
const PACED_TIMEOUT: Duration = Duration::from_secs(12);

pub(super) fn open_feed(
    feed: Feed,
    kind: FeedKind,
    mut monitor: StreamMonitor,
    options: &CaptureOptions,
    shutdown: &Shutdown,
) -> Result<Box<dyn Source>, SourceError> {
    let mut sink_source = build_feed_source(monitor.receiver.name.clone(), &feed.source, options)?;
    sink_source.start_with(&mut || monitor.check_stream(), shutdown)?;
    let source = MonitoredSource { monitor, sink_source };
    Ok(match kind {
        FeedKind::Frames => {
            source.sink_source.get_orientation().wrap_source(read_live(source, feed))
        }
        FeedKind::Fragments => read_fragments(source),
        FeedKind::File => read_paced(source, Pacing::FILE),
    })
}

pub(super) fn open_download(
    url: &Url,
    mut monitor: StreamMonitor,
    options: &CaptureOptions,
    shutdown: &Shutdown,
) -> Result<Box<dyn Source>, SourceError> {
    let name = monitor.receiver.name.clone();
    let (mut sink_source, _) = build_uri_source(name, SourceKind::Network, url.as_str(), options)?;
    sink_source.start_with(&mut || monitor.check_stream(), shutdown)?;
    Ok(read_paced(MonitoredSource { monitor, sink_source }, Pacing::FILE))
}

struct MonitoredSource {
    monitor: StreamMonitor,
    sink_source: AppSinkSource,
}

impl Source for MonitoredSource {
    fn read(&mut self, frame: &mut Frame, shutdown: &Shutdown) -> Result<bool, SourceError> {
        self.monitor.restart_timeout();
        self.sink_source.read_with(frame, &mut || self.monitor.check_stream(), shutdown)
    }
}

fn read_paced(mut source: MonitoredSource, pacing: Pacing) -> Box<dyn Source> {
    source.monitor.fixed_timeout = Some(PACED_TIMEOUT);
    pacing.wrap_source(source.sink_source.get_orientation().wrap_source(Box::new(source)))
}

fn read_fragments(source: MonitoredSource) -> Box<dyn Source> {
    let name = source.monitor.receiver.name.clone();
    let mut source = read_paced(source, Pacing::LIVE);
    Box::new(move |frame: &mut Frame, shutdown: &Shutdown| {
        let has_frame = source.read(frame, shutdown)?;
        if has_frame || shutdown.is_requested() {
            return Ok(has_frame);
        }
        Err(SourceError::Network { name: name.clone(), cause: NetworkError::Closed.to_string() })
    })
}

fn read_live(mut source: MonitoredSource, feed: Feed) -> Box<dyn Source> {
    source.sink_source.enable_live_mode();
    let (mut frame_count, mut min_backlog) = (0, Duration::MAX);
    Box::new(move |frame: &mut Frame, shutdown: &Shutdown| {
        if frame_count == 0 {
            // The sink does not count what it drops, so from here on a burst waits in the feed.
            source.sink_source.stop_dropping();
        }
        let backlog = feed.get_backlog();
        min_backlog = min_backlog.min(backlog);
        if backlog - min_backlog > MAX_BACKLOG_GROWTH {
            let cause = "decoding cannot keep up; use the camera's sub-stream";
            return Err(source.monitor.receiver.create_error(cause.to_owned()));
        }
        if !source.read(frame, shutdown)? {
            return Ok(false);
        }
        let timestamp = source.sink_source.get_timestamp();
        source.monitor.record_frame(timestamp, shutdown);
        frame_count += 1;
        let activity = &source.monitor.receiver.activity;
        frame.metadata.index = frame_count + activity.lost_frame_count.load(Relaxed);
        if let Some(time) = timestamp.and_then(|it| activity.map_sender_time(it)) {
            frame.metadata.time = time;
        }
        Ok(true)
    })
}
