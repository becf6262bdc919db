//! The recorder's thread: receives the video and the events of every camera.

use std::time::Duration;

use crossbeam_channel::{Receiver, Select, TryRecvError};

use super::camera_stream::CameraStream;
use super::handle::{Message, RecorderHandle};
use super::supervisor::WriterSupervisor;
use super::{RecorderConfig, StorageError};
use crate::event::EventBus;

/// How often periodic tasks run while no input arrives.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct Worker {
    supervisor: WriterSupervisor,
    streams: Vec<CameraStream>,
}

impl Worker {
    pub fn new(
        config: RecorderConfig,
        handle: &RecorderHandle,
        bus: EventBus,
    ) -> Result<Self, StorageError> {
        let cameras = config.cameras.iter().cloned().enumerate();
        let streams = cameras.map(|(index, camera)| CameraStream::new(index, camera)).collect();
        Ok(Self { supervisor: WriterSupervisor::new(config, handle, bus)?, streams })
    }

    pub fn run(mut self, messages: &Receiver<(usize, Message)>) -> Result<(), StorageError> {
        let mut had_units = Vec::new();
        loop {
            let mut select = Select::new();
            select.recv(messages);
            self.streams.iter().for_each(|stream| _ = select.recv(&stream.access_units));
            select.ready_timeout(POLL_INTERVAL).ok();
            let Self { supervisor, streams } = &mut self;
            supervisor.status.set_busy(true);
            // Messages sent before a frame was encoded must be handled before its access unit.
            had_units.extend(streams.iter().map(|stream| !stream.access_units.is_empty()));
            for _ in 0..messages.len().max(1) {
                let (index, message) = match messages.try_recv() {
                    Ok(item) => item,
                    Err(TryRecvError::Disconnected) => return self.finish(),
                    Err(TryRecvError::Empty) => break,
                };
                let stream = &mut streams[index];
                match message {
                    Message::Video(access_units) => stream.begin_video(access_units, supervisor),
                    Message::Detections(detections) => stream.handle_detections(detections),
                    Message::Event { record, jpeg, reply } => {
                        stream.pending_events.update_event(record, jpeg, reply)
                    }
                    Message::Crossing(crossing) => stream.crossings.push_crossing(crossing),
                    Message::Finish => return self.finish(),
                }
            }
            for (stream, had_unit) in streams.iter_mut().zip(had_units.drain(..)) {
                if had_unit || messages.is_empty() {
                    stream.receive_access_unit(supervisor);
                }
                stream.flush_pending(supervisor);
            }
            if supervisor.reopen_if_due() {
                streams.iter_mut().for_each(|stream| stream.pending_events.mark_all_dirty());
            }
            supervisor.run_periodic_tasks();
            supervisor.status.set_busy(false);
        }
    }

    fn finish(mut self) -> Result<(), StorageError> {
        self.streams.iter_mut().for_each(|stream| stream.end_video(&mut self.supervisor));
        self.supervisor.finish()
    }
}
