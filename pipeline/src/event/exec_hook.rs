//! `--on-event`: runs the user's program for each message.

use std::collections::HashSet;
use std::io::{self, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};

use super::journal::Consumer;
use super::{EventBus, EventKind, Message};

/// A program that runs for longer than this is killed, so that the next message is delivered.
const PROGRAM_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Debug, Default)]
pub struct ExecHook {
    pub program: PathBuf,
    pub bus: EventBus,
    /// Set at shutdown: the time at which sequential delivery stops.
    pub drain_deadline: Arc<OnceLock<Instant>>,
}

impl ExecHook {
    /// Runs the program for one message at a time. A failure is logged unless it repeats the last.
    pub fn deliver_messages(&self, messages: &Receiver<Arc<Message>>) {
        let mut last_failure = None;
        while !self.is_past_deadline()
            && let Ok(message) = messages.recv()
        {
            let result = self
                .spawn_program(&message)
                .and_then(|child| self.wait_for_exit(child, PROGRAM_TIMEOUT));
            let failure = result.err().map(|error| error.to_string());
            if let Some(failure) = failure.as_ref().filter(|_| failure != last_failure) {
                self.log_failure(failure);
            }
            last_failure = failure;
        }
        self.deliver_remaining_ends(messages);
    }

    /// Delivers, concurrently, the `end` of each event whose `start` was delivered and each
    /// `recording`, and drops the other `messages`.
    fn deliver_remaining_ends(&self, messages: &Receiver<Arc<Message>>) {
        let (mut skipped_ids, mut children, mut dropped_count) = (HashSet::new(), Vec::new(), 0);
        for message in messages {
            let is_required = match &*message {
                Message::Event(event) => {
                    skipped_ids.extend((event.kind == EventKind::Start).then_some(event.id));
                    event.kind == EventKind::End && !skipped_ids.contains(&event.id)
                }
                Message::Health(_) => false,
                Message::Recording(_) => true,
            };
            if is_required {
                match self.spawn_program(&message) {
                    Ok(child) => children.push(child),
                    Err(error) => self.log_failure(&error.to_string()),
                }
            } else {
                dropped_count += 1;
            }
        }
        if dropped_count > 0 {
            self.bus.count_dropped_messages(dropped_count);
            tracing::warn!("dropped {dropped_count} messages still queued for --on-event");
        }
        for mut child in children {
            child.wait().ok();
        }
    }

    fn spawn_program(&self, message: &Message) -> io::Result<Child> {
        let spawn_child = || {
            // A pipe could fill, if the program does not read it.
            let mut stdin = std::fs::File::from(memfd_create("event", MemfdFlags::CLOEXEC)?);
            stdin.write_all(&message.encode_line())?;
            stdin.rewind()?;
            Command::new(&self.program)
                .env_remove("PISIGHT_PASSWORD")
                .stdin(stdin)
                .stdout(io::stderr())
                // In pisight's group, Ctrl-C would kill it in the middle of a message.
                .process_group(0)
                .spawn()
        };
        let child = spawn_child().inspect_err(|_| self.bus.count_dropped_messages(1))?;
        self.bus.journal.record_delivery(Consumer::Hook, message);
        Ok(child)
    }

    /// Kills the process group of `child` after `timeout`. At the drain deadline it returns and
    /// leaves `child` running.
    fn wait_for_exit(&self, mut child: Child, timeout: Duration) -> io::Result<()> {
        let start = Instant::now();
        while start.elapsed() < timeout {
            match child.try_wait()? {
                Some(status) if status.success() => return Ok(()),
                Some(status) => return Err(io::Error::other(status.to_string())),
                None if self.is_past_deadline() => return Ok(()),
                // In proportion to the elapsed time, so that a short program delays no later message.
                None => std::thread::sleep((start.elapsed() / 8).min(MAX_POLL_INTERVAL)),
            }
        }
        kill_process_group(Pid::from_child(&child), Signal::KILL)?;
        child.wait()?;
        Err(io::Error::other(format!("it was killed after {} s", timeout.as_secs())))
    }

    fn is_past_deadline(&self) -> bool {
        self.drain_deadline.get().is_some_and(|deadline| Instant::now() >= *deadline)
    }

    fn log_failure(&self, cause: &str) {
        tracing::warn!("the --on-event program {} failed: {cause}", self.program.display());
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::process::Stdio;

    use super::*;

    #[test]
    fn timeout_also_kills_the_children_of_the_program() {
        let mut command = Command::new("sh");
        command.args(["-c", "(printf a; sleep 60; printf b) & wait"]);
        let mut child = command.stdout(Stdio::piped()).process_group(0).spawn().unwrap();
        let mut stdout = child.stdout.take().unwrap();
        stdout.read_exact(&mut [0]).unwrap();
        assert!(ExecHook::default().wait_for_exit(child, Duration::ZERO).is_err());
        assert_eq!(io::read_to_string(stdout).unwrap(), "");
    }
}
