//! What an annotator draws.

use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use pisight_overlay::Typeface;

use crate::event::EventBus;
use crate::frame::fit_size;
use crate::regions::RegionHandle;

/// A smaller frame is enlarged to fit this before a display's overlay is drawn, for sharp text.
const MIN_DISPLAY_SIZE: (usize, usize) = (1280, 720);

/// How objects are drawn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OverlayStyle {
    /// Not at all.
    None,
    /// Boxes in the color of their class, with scores.
    #[default]
    Boxes,
    /// A color and a trail for each track, large labels, zones, lines and a panel of statistics.
    Demo,
}

impl FromStr for OverlayStyle {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "none" => Ok(Self::None),
            "boxes" => Ok(Self::Boxes),
            "demo" => Ok(Self::Demo),
            _ => Err("use none, boxes or demo"),
        }
    }
}

/// What to draw.
#[derive(Clone, Debug, Default)]
pub struct OverlayConfig {
    /// The model's class names.
    pub names: Vec<String>,
    /// The fonts to draw them in.
    pub typeface: Typeface,
    /// That of every output but the display.
    pub style: OverlayStyle,
    /// That of the display.
    pub display_style: OverlayStyle,
    /// Adds a line with the time and the frame rates, and outlines the regions of interest. A
    /// window's key toggles it.
    pub show_statistics: Arc<AtomicBool>,
    /// Adds a line with the date, the time and `camera_name`.
    pub show_timestamp: bool,
    /// May be empty.
    pub camera_name: String,
    /// Drawn at the bottom of every frame, unless it is empty.
    pub caption: String,
    /// The width and height that frames are scaled to fit; by default their own.
    pub output_size: Option<(usize, usize)>,
    /// The zones and lines of [`OverlayStyle::Demo`].
    pub regions: RegionHandle,
    /// Has the counts of its panel.
    pub event_bus: EventBus,
    /// Whether the frames go only to a display.
    pub is_for_display: bool,
}

impl OverlayConfig {
    /// Returns the configuration for the display's frames.
    pub fn for_display(&self) -> Self {
        Self { style: self.display_style, is_for_display: true, ..self.clone() }
    }

    /// Whether the display shows a frame that has a signal just as the other outputs do.
    pub(crate) fn is_same_on_display(&self) -> bool {
        self.display_style == self.style && self.style != OverlayStyle::Demo
    }

    /// Returns the size that a frame of `size` is scaled to, if any.
    pub(super) fn get_output_size(&self, size: (usize, usize)) -> Option<(usize, usize)> {
        let is_too_small = self.is_for_display
            && self.style == OverlayStyle::Demo
            && size.0 < MIN_DISPLAY_SIZE.0
            && size.1 < MIN_DISPLAY_SIZE.1;
        self.output_size.or(is_too_small.then_some(MIN_DISPLAY_SIZE)).map(|it| fit_size(size, it))
    }
}
