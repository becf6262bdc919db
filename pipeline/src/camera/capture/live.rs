//! Reads a live source, and reopens it when it fails.

use std::time::{Duration, Instant};

use super::passthrough::PassthroughSwitch;
use super::{CaptureContext, CaptureItem};
use crate::frame::{Frame, FramePool};
use crate::health::get_freeze_timeout;
use crate::metrics::Heartbeat;
use crate::source::{RETRY_INTERVAL, RetryBackoff, Source, SourceError, SourceFactory, SourceSpec};
use crate::time::MonotonicTime;

/// More than all later stages together can hold. Only frames in use are allocated.
pub const FRAME_POOL_CAPACITY: usize = 24;

pub struct LiveCapture {
    factory: SourceFactory,
    repeat: bool,
    context: CaptureContext,
    pool: FramePool,
    frame_count: u64,
    last_time: MonotonicTime,
    /// The error that was last logged, until frames arrive again.
    last_error: Option<String>,
    backoff: RetryBackoff,
    heartbeat: Heartbeat,
    passthrough: PassthroughSwitch,
}

enum ReadEnd {
    /// By the end of a file, or by the shutdown.
    Finished,
    /// Frames must now come from the camera's other stream.
    StreamChanged,
}

impl LiveCapture {
    pub(super) fn new(mut factory: SourceFactory, repeat: bool, context: CaptureContext) -> Self {
        let heartbeat = context.stats.register_heartbeat("capture");
        factory.set_heartbeat(heartbeat.clone());
        Self {
            factory,
            repeat,
            context,
            pool: FramePool::new(FRAME_POOL_CAPACITY),
            frame_count: 0,
            last_time: MonotonicTime::default(),
            last_error: None,
            backoff: RetryBackoff::default(),
            heartbeat,
            passthrough: PassthroughSwitch::default(),
        }
    }

    pub(super) fn run(
        mut self,
        mut open_source: Option<Box<dyn Source>>,
    ) -> Result<(), SourceError> {
        let is_file = matches!(self.factory.spec(), SourceSpec::File(_));
        if open_source.is_none() {
            self.context.send_item(CaptureItem::SignalLost)?;
        }
        while !self.context.shutdown.is_requested() {
            self.heartbeat.set_busy();
            if self.passthrough.update_mode(&mut self.factory) {
                open_source = None;
            }
            let source = open_source
                .take()
                .map_or_else(|| self.factory.open_source(&self.context.shutdown), Ok);
            // The source is dropped after its failure is reported, since closing it can be slow.
            let (result, source) = match source {
                Ok(mut source) => (self.read_frames(source.as_mut()), Some(source)),
                Err(error) => (Err(error), None),
            };
            match result {
                Ok(ReadEnd::StreamChanged) => {}
                Ok(ReadEnd::Finished) if self.repeat => {}
                Ok(ReadEnd::Finished) | Err(SourceError::Interrupted) => break,
                Err(error) if is_file && source.is_some() && !self.repeat => return Err(error),
                Err(error) => {
                    self.report_signal_loss(&error)?;
                    drop(source);
                    self.wait_before_retry(&error)?;
                }
            }
        }
        self.heartbeat.set_idle();
        Ok(())
    }

    fn read_frames(&mut self, source: &mut dyn Source) -> Result<ReadEnd, SourceError> {
        let freeze_timeout = get_freeze_timeout(self.factory.spec());
        let context = &mut self.context;
        let (mut overflow_frame, mut last_sequence) = (Frame::default(), 0);
        loop {
            self.heartbeat.set_busy();
            let mut pooled_frame = self.pool.acquire_frame();
            let frame = pooled_frame.as_deref_mut().unwrap_or(&mut overflow_frame);
            frame.metadata.index = 0;
            if !source.read(frame, &context.shutdown)? {
                return Ok(ReadEnd::Finished);
            } else if self.passthrough.update_mode(&mut self.factory) {
                return Ok(ReadEnd::StreamChanged);
            }
            let sequence = std::mem::replace(&mut frame.metadata.index, self.frame_count);
            if last_sequence > 0 {
                context.stats.count_dropped_frames(sequence.saturating_sub(last_sequence + 1));
            }
            (last_sequence, self.frame_count) = (sequence, self.frame_count + 1);
            self.last_time = frame.metadata.time.max(self.last_time + Duration::from_millis(1));
            let age = context.clock.get_monotonic_time() - self.last_time;
            frame.metadata.time = self.last_time;
            frame.metadata.wall_time = context.clock.get_wall_time() - age;
            context.health.check_frame(frame, freeze_timeout);
            context.privacy.apply_to_frame(frame);
            context.stats.count_capture(frame);

            match pooled_frame {
                Some(frame) => context.send_item(CaptureItem::Frame(frame.into_shared()))?,
                None => context.stats.count_dropped_frames(1),
            }
            if self.last_error.take().is_some() {
                self.backoff.record_success();
                tracing::info!("{}: signal restored", self.factory.spec());
            }
        }
    }

    /// Waits for the delay after `error` in steps, since the watchdog, the health check and the
    /// passthrough switch each need regular updates.
    fn wait_before_retry(&mut self, error: &SourceError) -> Result<(), SourceError> {
        let deadline = Instant::now() + self.backoff.record_failure(error);
        while !self.context.shutdown.wait(RETRY_INTERVAL) && Instant::now() < deadline {
            self.heartbeat.set_busy();
            self.report_signal_loss(error)?;
            if self.passthrough.update_mode(&mut self.factory) {
                break;
            }
        }
        Ok(())
    }

    fn report_signal_loss(&mut self, error: &SourceError) -> Result<(), SourceError> {
        let message = error.to_string();
        self.context.health.record_signal_loss(self.context.clock.get_monotonic_time(), &message);
        if self.last_error.as_ref() == Some(&message) {
            return Ok(());
        }
        tracing::warn!("no signal, still trying: {message}");
        self.context.stats.count_signal_loss(&message);
        self.last_error = Some(message);
        self.context.send_item(CaptureItem::SignalLost)
    }
}
