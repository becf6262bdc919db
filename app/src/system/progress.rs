//! Progress bars.

use std::path::Path;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::logging;

const STEPS_PER_FILE: u64 = 10_000;

/// A bar of `length` steps, which is cleared when it is dropped.
pub fn create_progress_bar(label: &'static str, length: u64) -> ProgressBar {
    let template = "{prefix:12} {bar:30} {percent:>3}% {eta:>3} left  {wide_msg}";
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = ProgressBar::new(length).with_style(style).with_prefix(label);
    logging::add_progress_bar(bar.with_finish(ProgressFinish::AndClear))
}

/// A bar in which every file has the same length.
pub struct FileProgress {
    bar: ProgressBar,
    completed_file_count: u64,
    /// The duration of the current video, if its container has one.
    duration: Option<Duration>,
}

impl FileProgress {
    pub fn new(label: &'static str, file_count: usize) -> Self {
        let bar = create_progress_bar(label, file_count as u64 * STEPS_PER_FILE);
        Self { bar, completed_file_count: 0, duration: None }
    }

    pub fn start_video(&mut self, path: &Path, duration: Option<Duration>) {
        self.duration = duration;
        self.bar.set_message(path.display().to_string());
    }

    pub fn set_position(&self, position: Duration) {
        let fraction = self.duration.map_or(0.0, |total| position.div_duration_f64(total).min(1.0));
        let file_count = self.completed_file_count as f64 + fraction;
        self.bar.set_position((file_count * STEPS_PER_FILE as f64) as u64);
    }

    pub fn end_file(&mut self) {
        self.completed_file_count += 1;
        if self.duration.take().is_some() {
            self.bar.set_message("");
        }
        self.set_position(Duration::ZERO);
    }
}
