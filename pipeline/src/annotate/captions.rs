//! The lines of text on a frame: the timestamp, the statistics and the state of the signal.

use std::fmt::Write;

use jiff::tz::TimeZone;
use pisight_overlay::CaptionPosition::{self, Bottom, Center, Top};

use super::{OverlayConfig, OverlayStyle};
use crate::frame::FrameMetadata;
use crate::metrics::{Stats, StatsSnapshot};

/// Texts that change once a second, for legibility.
#[derive(Debug)]
pub(super) struct Captions {
    time_zone: TimeZone,
    /// The second and the signal's state that the texts are for.
    state: Option<(i64, bool)>,
    clock: String,
    statistics: String,
    signal_error: String,
}

impl Captions {
    pub fn new() -> Self {
        let [clock, statistics, signal_error] = [(); 3].map(|()| String::with_capacity(128));
        Self { time_zone: TimeZone::system(), state: None, clock, statistics, signal_error }
    }

    /// Returns the captions of the frame that has `metadata`. Those that do not apply are empty.
    pub fn update_captions<'a>(
        &'a mut self,
        &FrameMetadata { wall_time, no_signal, .. }: &FrameMetadata,
        config: &'a OverlayConfig,
        show_statistics: bool,
        stats: &Stats,
    ) -> [(CaptionPosition, &'a str); 4] {
        let has_clock = config.show_timestamp || show_statistics;
        let state = (has_clock || no_signal).then_some((wall_time.as_second(), no_signal));
        if std::mem::replace(&mut self.state, state) != state {
            let time = self.time_zone.to_datetime(wall_time);
            self.clock.clear();
            let _ =
                write!(self.clock, "{} {:.0}  {}", time.date(), time.time(), config.camera_name);
            let StatsSnapshot { capture_fps, detect_fps, inference, work_saved, .. } =
                stats.take_snapshot();
            self.statistics.clear();
            let _ = write!(
                self.statistics,
                "camera {capture_fps:.0} fps   detector {detect_fps:.0} fps, {:.1} ms, {:.0}% saved",
                inference.as_secs_f32() * 1000.0,
                work_saved * 100.0,
            );
            // The cause may name a host or a path, so it stays out of recordings and streams.
            if no_signal && config.is_for_display {
                self.signal_error = stats.get_signal_error().unwrap_or_default();
            }
        }
        let select = |is_shown: bool, text: &'a str| if is_shown { text } else { "" };
        let caption = select(config.style != OverlayStyle::None, &config.caption);
        [
            (Top, select(has_clock, self.clock.trim_end())),
            (Top, select(show_statistics, &self.statistics)),
            (Center, select(no_signal, "No signal")),
            (Bottom, if no_signal { &self.signal_error } else { caption }),
        ]
    }
}
