//! The sizes that a network can run at.

use std::fmt;
use std::str::FromStr;

/// The width and height of an input tensor, each a multiple of 32 from 32 to 1280.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InputSize {
    width: usize,
    height: usize,
}

/// A size that no network can run at.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0} is not a detector size; use multiples of {step} up to {max}, such as 640 or 640x384",
    step = InputSize::ALIGNMENT,
    max = InputSize::MAX_SIDE
)]
pub struct InputSizeError(String);

impl InputSize {
    /// The coarsest stride of a network, which every side is a multiple of.
    pub const ALIGNMENT: usize = 32;
    /// The longest side.
    pub const MAX_SIDE: usize = 1280;

    /// Validates `width` and `height`.
    pub fn new(width: usize, height: usize) -> Result<Self, InputSizeError> {
        if is_valid_side(width) && is_valid_side(height) {
            Ok(Self { width, height })
        } else {
            Err(InputSizeError(format!("{width}x{height}")))
        }
    }

    /// In pixels.
    pub fn width(self) -> usize {
        self.width
    }

    /// In pixels.
    pub fn height(self) -> usize {
        self.height
    }
}

fn is_valid_side(pixels: usize) -> bool {
    (InputSize::ALIGNMENT..=InputSize::MAX_SIDE).contains(&pixels)
        && pixels.is_multiple_of(InputSize::ALIGNMENT)
}

impl fmt::Display for InputSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

/// A requested input size, parsed from `640` or `640x384`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputSizeSpec {
    /// The long side of this size, with minimal padding of the short side.
    LongSideOf(InputSize),
    /// This size, whatever the image's shape.
    Exact(InputSize),
}

impl InputSizeSpec {
    /// The tensor size for an image of `width` by `height` pixels.
    pub fn resolve_size(self, width: usize, height: usize) -> InputSize {
        match self {
            Self::Exact(size) => size,
            Self::LongSideOf(size) => {
                let scale = size.width.max(size.height) as f64 / width.max(height).max(1) as f64;
                let side = |pixels: usize| {
                    ((pixels as f64 * scale).round() as usize)
                        .max(1)
                        .next_multiple_of(InputSize::ALIGNMENT)
                };
                InputSize { width: side(width), height: side(height) }
            }
        }
    }
}

impl fmt::Display for InputSizeSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LongSideOf(size) => size.width.max(size.height).fmt(f),
            Self::Exact(size) => size.fmt(f),
        }
    }
}

impl FromStr for InputSizeSpec {
    type Err = InputSizeError;

    fn from_str(text: &str) -> Result<Self, InputSizeError> {
        let size = |width: &str, height: &str| {
            InputSize::new(width.trim().parse().ok()?, height.trim().parse().ok()?).ok()
        };
        match text.split_once(['x', 'X', '×']) {
            Some((width, height)) => size(width, height).map(Self::Exact),
            None => size(text, text).map(Self::LongSideOf),
        }
        .ok_or_else(|| InputSizeError(text.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve_size(spec: &str, width: usize, height: usize) -> String {
        spec.parse::<InputSizeSpec>().unwrap().resolve_size(width, height).to_string()
    }

    #[test]
    fn long_side_spec_pads_short_side_to_alignment() {
        assert_eq!(resolve_size("640", 1920, 1080), "640x384");
        assert_eq!(resolve_size("640", 480, 640), "480x640");
        assert_eq!(resolve_size("640", 9000, 2), "640x32");
    }

    #[test]
    fn exact_spec_ignores_image_size() {
        assert_eq!(resolve_size("320×640", 1920, 1080), "320x640");
    }

    #[test]
    fn rejects_invalid_sizes() {
        for text in ["", "0", "650", "1312", "640x", "640x360", "-32", "640x640x3"] {
            assert_eq!(text.parse::<InputSizeSpec>(), Err(InputSizeError(text.to_owned())));
        }
    }
}
