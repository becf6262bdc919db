//! Sensor modes with the full field of view. libcamera selects the mode nearest to the requested
//! size, and the small modes of the Pi's cameras are center crops.

use crate::source::{CaptureOptions, Resolution};

/// A sensor's fastest mode with the full field of view.
pub(super) struct FullFovMode {
    pub size: Resolution,
    pub bit_depth: i32,
    pub max_fps: f64,
    /// An output size for which libcamera selects this mode by default, without row padding.
    pub default_output_size: Resolution,
}

/// A sensor's name, and the fields of its [`FullFovMode`].
type ModeRow = (&'static str, [u32; 2], i32, f64, [u32; 2]);

const FULL_FOV_MODES: [ModeRow; 4] = [
    ("ov5647", [1296, 972], 10, 43.0, [1280, 960]),
    ("imx219", [1640, 1232], 10, 41.0, [1600, 1200]),
    ("imx708", [2304, 1296], 10, 56.0, [1920, 1080]),
    ("imx477", [2028, 1520], 12, 40.0, [1920, 1440]),
];

impl FullFovMode {
    /// The mode for the camera with this libcamera id.
    pub fn find_by_camera_id(camera_id: &str) -> Option<Self> {
        let (_, size, bit_depth, max_fps, output_size) =
            FULL_FOV_MODES.into_iter().find(|(sensor, ..)| camera_id.contains(sensor))?;
        let [size, default_output_size] =
            [size, output_size].map(|[width, height]| Resolution { width, height });
        Some(Self { size, bit_depth, max_fps, default_output_size })
    }

    /// Whether the mode has at least the `requested` size and frame rate.
    pub fn supports_options(&self, requested: &CaptureOptions) -> bool {
        let Resolution { width, height } = requested.resolution;
        width <= self.size.width && height <= self.size.height && requested.fps <= self.max_fps
    }

    /// Returns the size of the full field of view at `width`.
    pub fn scale_to_width(&self, width: u32) -> Resolution {
        let height = width * self.default_output_size.height / self.default_output_size.width;
        Resolution { width: width & !1, height: height & !1 }
    }
}
