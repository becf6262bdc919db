//! What `detect` prints.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use pisight_pipeline::event::EventLog;
use pisight_pipeline::frame::FrameMetadata;
use pisight_pipeline::geometry::TrackedBox;
use pisight_pipeline::output::FrameLine;

use super::summary::ClassSummary;
use crate::config::Config;
use crate::system::logging;

#[derive(Clone, Copy, PartialEq, Eq)]
enum OutputFormat {
    /// One line for each frame.
    Json,
    /// One line for each file.
    Summary,
    /// Standard output is carrying events.
    Silent,
}

pub struct ResultPrinter {
    format: OutputFormat,
    names: Vec<String>,
    /// The current input.
    source: PathBuf,
    is_terminal: bool,
    line: Vec<u8>,
    summary: ClassSummary,
}

impl ResultPrinter {
    pub fn new(config: &Config, names: Vec<String>) -> Self {
        let format = match config.events.log {
            _ if config.json => OutputFormat::Json,
            Some(EventLog::Stdout) => OutputFormat::Silent,
            _ => OutputFormat::Summary,
        };
        let (source, line, summary) = Default::default();
        Self { format, names, source, is_terminal: io::stdout().is_terminal(), line, summary }
    }

    pub fn begin_file(&mut self, source: &Path) {
        source.clone_into(&mut self.source);
    }

    pub fn print_frame(
        &mut self,
        metadata: &FrameMetadata,
        size: (usize, usize),
        boxes: &[TrackedBox],
    ) -> io::Result<()> {
        if self.format != OutputFormat::Json {
            self.summary.add_frame(metadata.time, boxes.iter().map(|it| it.class));
            return Ok(());
        }
        let (source, names) = (&self.source.to_string_lossy(), &self.names);
        FrameLine { source, names, metadata, size, boxes }.write_json(&mut self.line);
        self.print_line()
    }

    pub fn end_file(&mut self) -> io::Result<()> {
        let (frame_count, max_counts) = std::mem::take(&mut self.summary).finish();
        if self.format != OutputFormat::Summary || frame_count == 0 {
            return Ok(());
        }
        let counts =
            max_counts.iter().map(|(&class, count)| format!("{count} {}", self.names[class]));
        let (counts, source) = (counts.collect::<Vec<_>>().join(", "), self.source.display());
        match (frame_count, counts.is_empty()) {
            (_, true) => write!(self.line, "{source}: nothing found"),
            (1, _) => write!(self.line, "{source}: {counts}"),
            _ => write!(self.line, "{source}: {frame_count} frames, with at most {counts}"),
        }?;
        self.print_line()
    }

    /// One write for each line, so that lines of events never land inside it.
    fn print_line(&mut self) -> io::Result<()> {
        self.line.push(b'\n');
        let write = || io::stdout().write_all(&self.line);
        let written =
            if self.is_terminal { logging::suspend_progress_bars(write) } else { write() };
        self.line.clear();
        written
    }
}
