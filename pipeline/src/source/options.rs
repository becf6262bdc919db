//! Capture options.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::{Orientation, SourceError};
use crate::certificate::CertificateFingerprint;

/// The requested mode of a camera, and the orientation of any source.
#[derive(Clone, Debug)]
pub struct CaptureOptions {
    /// A camera uses its nearest supported resolution.
    pub resolution: Resolution,
    /// Also the rate of a file that states none.
    pub fps: f64,
    /// Set in order, each time the camera is opened.
    pub controls: Vec<Control>,
    /// Applied before any other stage receives the frame.
    pub orientation: Orientation,
    /// The only certificate to accept from an `rtsps://` or `https://` source.
    pub fingerprint: Option<CertificateFingerprint>,
}

impl Default for CaptureOptions {
    fn default() -> Self {
        Self {
            resolution: Resolution { width: 1280, height: 720 },
            fps: 30.0,
            controls: Vec::new(),
            orientation: Orientation::default(),
            fingerprint: None,
        }
    }
}

impl CaptureOptions {
    pub(super) fn get_frame_interval(&self) -> Duration {
        Duration::from_secs_f64(1.0 / self.fps)
    }
}

/// The size of a video's frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resolution {
    /// In pixels.
    pub width: u32,
    /// In pixels.
    pub height: u32,
}

impl Resolution {
    const MIN_SIDE: u32 = 32;
    const MAX_SIDE: u32 = 8192;

    pub(super) fn get_pixel_count(self) -> u64 {
        u64::from(self.width) * u64::from(self.height)
    }

    pub(super) fn check_limit(self, name: &str) -> Result<(), SourceError> {
        if self.width.max(self.height) <= Self::MAX_SIDE {
            return Ok(());
        }
        let Self { width, height } = self;
        Err(SourceError::TooLarge { name: name.into(), width, height, limit: "8192 pixels a side" })
    }
}

impl fmt::Display for Resolution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

impl FromStr for Resolution {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (min, max) = (Self::MIN_SIDE, Self::MAX_SIDE);
        let parse_side = |text: &str| text.trim().parse().ok().filter(|n| (min..=max).contains(n));
        let sides = text.split_once(['x', 'X', '×']);
        let size = sides.and_then(|(width, height)| parse_side(width).zip(parse_side(height)));
        size.map(|(width, height)| Self { width, height }).ok_or_else(|| {
            format!("write WIDTHxHEIGHT, each from {min} to {max}, such as 1280x720")
        })
    }
}

/// A camera control and its value, as in `power_line_frequency=1`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Control {
    /// The V4L2 or libcamera name. Case and punctuation are ignored.
    pub name: String,
    /// A number, `true`, `false` or the name of a choice.
    pub value: String,
}

impl Control {
    /// Whether two spellings differ only in case and punctuation.
    pub(super) fn is_same_name(first: &str, second: &str) -> bool {
        let normalize =
            |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        normalize(first) == normalize(second)
    }

    pub(super) fn create_error(&self, camera: &str, reason: String) -> SourceError {
        SourceError::Control { name: camera.to_owned(), control: self.name.clone(), reason }
    }

    pub(super) fn create_unknown_error(&self, camera: &str, known_names: &[String]) -> SourceError {
        let known_names =
            if known_names.is_empty() { "none".to_owned() } else { known_names.join(", ") };
        let reason = format!("there is no such control; this camera has {known_names}");
        self.create_error(camera, reason)
    }
}

impl FromStr for Control {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('=').map(|(name, value)| (name.trim(), value.trim())) {
            Some((name, value)) if !name.is_empty() && !value.is_empty() => {
                Ok(Self { name: name.to_owned(), value: value.to_owned() })
            }
            _ => Err("write NAME=VALUE, such as power_line_frequency=1"),
        }
    }
}
