//! A main stream that is passed through and never decoded.

use std::sync::Arc;
use std::time::Duration;

use super::monitor::StreamMonitor;
use super::receiver::{Receiver, StreamRole};
use super::{Passthrough, rtsp};
use crate::metrics::Heartbeat;
use crate::source::{CaptureOptions, SourceError, StreamUrl};
use crate::thread::Shutdown;
use crate::time::MonotonicTime;

const CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// Its packets are passed through by the receiver thread, until this is dropped.
pub(crate) struct PacketStream {
    monitor: StreamMonitor,
    passthrough: Arc<Passthrough>,
    last_data_time: Option<MonotonicTime>,
}

impl PacketStream {
    /// Starts connecting to the RTSP `url`.
    pub fn start(
        url: &StreamUrl,
        options: &CaptureOptions,
        passthrough: &Arc<Passthrough>,
    ) -> Self {
        let role = StreamRole::Packets(Arc::clone(passthrough));
        let receiver = Receiver::spawn(url, role, options, rtsp::receive_rtsp);
        Self {
            monitor: StreamMonitor::new(receiver, Heartbeat::default()),
            passthrough: Arc::clone(passthrough),
            last_data_time: None,
        }
    }

    /// Waits until more data has arrived. Fails if the stream has failed or stalled.
    pub fn wait_for_data(&mut self, shutdown: &Shutdown) -> Result<(), SourceError> {
        self.monitor.restart_timeout();
        while !shutdown.wait(CHECK_INTERVAL) {
            let result = self.monitor.check_stream();
            result.inspect_err(|error| self.passthrough.report_error(error.to_string()))?;
            let time = self.monitor.receiver.activity.get_last_data_time();
            if std::mem::replace(&mut self.last_data_time, time) != time {
                self.monitor.record_frame(None, shutdown);
                return Ok(());
            }
        }
        Err(SourceError::Interrupted)
    }
}
