//! `--events`: one line of JSON for each message.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use crossbeam_channel::Receiver;

use super::journal::{Consumer, Journal, OpenEvents, update_open_events};
use super::{EventBus, EventIds, EventMessage, Message};
use crate::broadcast::OverflowPolicy;

/// A longer line is written unbuffered.
const MAX_LINE_LENGTH: usize = 64 * 1024;

/// Locks the regular `file` at `path`, advances `ids` past its events, and returns the latest
/// message of each event that has a `start` and no `end`.
pub fn resume_file(file: &mut File, path: &Path, ids: &EventIds) -> io::Result<OpenEvents<i64>> {
    file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => io::Error::other("another pisight is appending to it"),
        TryLockError::Error(error) => error,
    })?;
    let (mut reader, mut open_events) = (BufReader::new(File::open(path)?), OpenEvents::new());
    let (mut line, mut is_terminated) = (Vec::new(), true);
    while reader.read_until(b'\n', &mut line)? > 0 {
        if let Ok(message) = serde_json::from_slice::<EventMessage>(&line) {
            ids.skip_past(message.id);
            update_open_events(&mut open_events, message.id, &message);
        }
        is_terminated = line.ends_with(b"\n");
        line.clear();
    }
    if !is_terminated {
        file.write_all(b"\n")?;
    }
    Ok(open_events)
}

/// Writes `messages` to `output`. Under `OverflowPolicy::Drop`, a write error is logged once and
/// counted in `bus`, and does not stop later writes.
pub fn write_messages(
    messages: &Receiver<Arc<Message>>,
    output: impl Write,
    journal: &Journal,
    bus: &EventBus,
    overflow_policy: OverflowPolicy,
) -> io::Result<()> {
    // The buffer retains the rest of a line that a full disk cuts, and completes it before the next.
    let (mut output, mut has_failed) = (BufWriter::with_capacity(MAX_LINE_LENGTH, output), false);
    for message in messages {
        let result = output.flush().and_then(|()| output.write_all(&message.encode_line()));
        match result.and_then(|()| output.flush()) {
            Ok(()) => {
                journal.record_delivery(Consumer::Stream, &message);
                has_failed = false;
            }
            Err(error) if overflow_policy == OverflowPolicy::Block => return Err(error),
            Err(error) => {
                bus.count_dropped_messages(1);
                if !std::mem::replace(&mut has_failed, true) {
                    tracing::warn!("cannot write to --events: {error}; dropping messages");
                }
            }
        }
    }
    Ok(())
}
