//! Captures libcamera's log. Only there does it say why a camera failed to register or to start,
//! or why a tuning file was rejected.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::AsRawFd;
use std::sync::{Mutex, MutexGuard, Once, OnceLock};
use std::{env, fs, thread};

use rustix::event::{PollFd, PollFlags, poll};

use crate::codec::CodecError;
use crate::source::SourceError;
use crate::thread::lock;

const LEVELS_VARIABLE: &str = "LIBCAMERA_LOG_LEVELS";
const FILE_VARIABLE: &str = "LIBCAMERA_LOG_FILE";
/// The first messages name the cause, and later ones its consequences.
const MAX_MESSAGE_COUNT: usize = 4;

static LOG: OnceLock<Log> = OnceLock::new();

struct Log {
    /// Non-blocking, and read only while `errors` is locked.
    reader: PipeReader,
    writer: PipeWriter,
    errors: Mutex<ErrorMessages>,
}

#[derive(Default)]
struct ErrorMessages {
    partial_line: Vec<u8>,
    messages: Vec<String>,
}

/// Redirects libcamera's errors to a pipe, unless the user has configured its log.
///
/// # Safety
///
/// No other thread may be running.
pub(super) unsafe fn redirect_to_pipe() -> io::Result<()> {
    if [LEVELS_VARIABLE, FILE_VARIABLE].iter().any(|name| env::var_os(name).is_some()) {
        return Ok(());
    }
    // Resolved, since a child process inherits the variable and would truncate a file of its own.
    let Ok(process_directory) = fs::canonicalize("/proc/self") else { return Ok(()) };
    let (reader, writer) = io::pipe()?;
    rustix::io::ioctl_fionbio(&reader, true)?;
    let log = LOG.get_or_init(|| Log { reader, writer, errors: Mutex::default() });
    let path = process_directory.join(format!("fd/{}", log.writer.as_raw_fd()));
    // SAFETY: the caller guarantees that nothing is reading the environment.
    unsafe {
        env::set_var(LEVELS_VARIABLE, "*:ERROR");
        env::set_var(FILE_VARIABLE, path);
    }
    Ok(())
}

/// Discards earlier messages, and from now on keeps the pipe from filling and blocking libcamera.
pub(super) fn start_capture() {
    static READER_THREAD: Once = Once::new();
    let Some(log) = LOG.get() else { return };
    log.drain_pipe().messages.clear();
    READER_THREAD.call_once(|| {
        let read_forever = move || {
            loop {
                // The only possible error is an interruption by a signal.
                let _ = poll(&mut [PollFd::new(&log.reader, PollFlags::IN)], None);
                drop(log.drain_pipe());
            }
        };
        let thread = thread::Builder::new().name("libcamera-log".into()).spawn(read_forever);
        thread.expect("a thread can be started");
    });
}

/// Adds the errors logged since [`start_capture`] to an `error` that does not name its cause.
pub(super) fn attach_logged_errors(error: SourceError) -> SourceError {
    let messages = LOG.get().map(|log| log.drain_pipe().messages.join("; ")).unwrap_or_default();
    let (name, summary) = match error {
        _ if messages.is_empty() => return error,
        SourceError::NoCamera => ("libcamera".to_owned(), "no sensor is registered".to_owned()),
        SourceError::CameraMissing(name) => (name, "no such camera is registered".to_owned()),
        SourceError::CameraFailed { name, cause } => (name, cause.trim_end_matches('.').to_owned()),
        SourceError::Stalled { name, timeout } => {
            (name, format!("no frame for {} s", timeout.as_secs()))
        }
        SourceError::Codec(CodecError::GStreamer(cause)) => ("libcamera".to_owned(), cause),
        _ => return error,
    };
    SourceError::CameraFailed { name, cause: format!("{summary} (libcamera: {messages})") }
}

impl Log {
    fn drain_pipe(&self) -> MutexGuard<'_, ErrorMessages> {
        let mut errors = lock(&self.errors);
        let mut bytes = std::mem::take(&mut errors.partial_line);
        // This ends with `WouldBlock`, and keeps what it has read.
        let _ = (&self.reader).read_to_end(&mut bytes);
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            match line.strip_suffix(b"\n") {
                Some(line) => errors.add_line(&String::from_utf8_lossy(line)),
                None => errors.partial_line = line.to_vec(),
            }
        }
        errors
    }
}

impl ErrorMessages {
    /// `line` is `[TIME] [THREAD] LEVEL CATEGORY FILE:LINE MESSAGE`.
    fn add_line(&mut self, line: &str) {
        let fields: Vec<&str> = line.splitn(6, ' ').collect();
        let [_, _, level @ ("ERROR" | "FATAL"), _, _, message] = fields[..] else { return };
        if level == "FATAL" {
            // libcamera aborts the process next.
            tracing::error!("libcamera: {message}");
        } else {
            tracing::debug!("libcamera: {message}");
        }
        let message = message.trim().trim_end_matches('.');
        let is_new = !self.messages.iter().any(|known| known == message);
        if is_new && self.messages.len() < MAX_MESSAGE_COUNT {
            self.messages.push(message.to_owned());
        }
    }
}
