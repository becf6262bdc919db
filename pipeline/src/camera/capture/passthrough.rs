//! Switches a camera between passthrough and re-encoding, and keeps its main stream open while
//! frames come from its substream.

use crate::source::{PacketStream, RetryBackoff, SourceError, SourceFactory};
use crate::thread::{Shutdown, ThreadHandle};

#[derive(Default)]
pub struct PassthroughSwitch {
    /// `None` before the first update, and then why the video is re-encoded, if it is.
    restriction: Option<Option<&'static str>>,
    main_stream: Option<(Shutdown, ThreadHandle<()>)>,
}

impl PassthroughSwitch {
    /// Logs and applies any change. Returns whether an open source must be reopened, because frames
    /// must now come from the camera's other stream.
    pub fn update_mode(&mut self, factory: &mut SourceFactory) -> bool {
        let Some(passthrough) = &factory.passthrough else { return false };
        let restriction = passthrough.check_restriction();
        if self.restriction.replace(restriction) == Some(restriction) {
            return false;
        }
        match restriction {
            Some(reason) => tracing::info!("re-encoding {}, since {reason}", factory.spec()),
            None => tracing::info!("passing {} through without re-encoding", factory.spec()),
        }
        self.stop_main_stream();
        let was_decoded =
            std::mem::replace(&mut factory.decodes_main_stream, restriction.is_some());
        let open_stream = factory.packet_stream.take();
        if let Some(start_stream) = factory.get_packet_stream_starter() {
            let (stop, span) = (Shutdown::default(), tracing::Span::current());
            let thread_stop = stop.clone();
            let run =
                move || span.in_scope(|| keep_stream_open(open_stream, start_stream, &thread_stop));
            self.main_stream = Some((stop, ThreadHandle::spawn("main stream", run)));
        }
        factory.has_substream() && was_decoded != restriction.is_some()
    }

    fn stop_main_stream(&mut self) {
        if let Some((stop, thread)) = self.main_stream.take() {
            stop.request();
            // It ends the RTSP session first, since cameras allow few.
            thread.join_until(None).ok();
        }
    }
}

impl Drop for PassthroughSwitch {
    fn drop(&mut self) {
        self.stop_main_stream();
    }
}

fn keep_stream_open(
    mut stream: Option<PacketStream>,
    start_stream: impl Fn() -> PacketStream,
    stop: &Shutdown,
) {
    let (mut last_error, mut backoff) = (None, RetryBackoff::default());
    loop {
        match stream.get_or_insert_with(&start_stream).wait_for_data(stop) {
            Ok(()) if last_error.take().is_some() => {
                backoff.record_success();
                tracing::info!("the main stream is restored");
            }
            Ok(()) => {}
            Err(SourceError::Interrupted) => return,
            Err(error) => {
                let message = error.to_string();
                if last_error.replace(message.clone()).as_ref() != Some(&message) {
                    tracing::warn!("no main stream to record, still trying: {message}");
                }
                stream = None;
                if stop.wait(backoff.record_failure(&error)) {
                    return;
                }
            }
        }
    }
}
