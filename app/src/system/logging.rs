//! Standard error: log lines, and below them a progress bar or the status line.

use std::fmt;
use std::io::{self, Write};
use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, FormattedFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

static PROGRESS_BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Enables pisight's own messages of `level` and above.
pub fn init_logging(level: Level) {
    let layer = tracing_subscriber::fmt::layer()
        .event_format(LogFormatter { is_journal: is_stderr_journal() })
        .with_writer(|| ProgressAwareWriter);
    let filter = Targets::new().with_target("pisight", level);
    tracing_subscriber::registry().with(layer.with_filter(filter)).init();
}

/// Keeps `bar` below the log lines. It shows only on a terminal, and not with `--quiet`.
pub fn add_progress_bar(bar: ProgressBar) -> ProgressBar {
    if tracing::enabled!(Level::INFO) { PROGRESS_BARS.add(bar) } else { ProgressBar::hidden() }
}

/// Runs `print` while the progress bars are hidden.
pub fn suspend_progress_bars<T>(print: impl FnOnce() -> T) -> T {
    PROGRESS_BARS.suspend(print)
}

/// systemd identifies the journal's stream by device and inode, since the variable is inherited.
fn is_stderr_journal() -> bool {
    let stream = rustix::fs::fstat(io::stderr()).map(|it| format!("{}:{}", it.st_dev, it.st_ino));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}

struct LogFormatter {
    is_journal: bool,
}

impl<S, N> FormatEvent<S, N> for LogFormatter
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut line: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let (priority, prefix) = match *event.metadata().level() {
            Level::ERROR => ("<3>", "error: "),
            Level::WARN => ("<4>", "warning: "),
            Level::INFO => ("<6>", ""),
            _ => ("<7>", "debug: "),
        };
        write!(line, "{}{prefix}", if self.is_journal { priority } else { "" })?;
        // A camera's span has its name as the only field.
        for span in context.event_scope().into_iter().flatten() {
            if let Some(name) = span.extensions().get::<FormattedFields<N>>() {
                write!(line, "{name}: ")?;
            }
        }
        context.format_fields(line.by_ref(), event)?;
        writeln!(line)
    }
}

struct ProgressAwareWriter;

impl Write for ProgressAwareWriter {
    /// Ignores write errors, so that a closed terminal does not stop the recording.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let _ = suspend_progress_bars(|| io::stderr().write_all(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
