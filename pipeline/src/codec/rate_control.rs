//! How the H.264 encoder trades quality for size.

use std::time::Duration;

use gstreamer::{self as gst, prelude::*};

pub(super) const PIXELS_720P: usize = 1280 * 720;
const BITRATE_720P30: f64 = 3e6;
/// About 43 dB of PSNR. A lower one spends bits and time on noise that cannot be seen.
const DEFAULT_QUANTIZER: u32 = 25;

/// The hardware encoder has no quality mode, and uses the default bitrate for both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RateControl {
    /// The default quality, lowered as far as needed to stay within the default bitrate.
    #[default]
    CappedQuality,
    /// The default quality at any bitrate. It saves x264's lookahead, a third of its time.
    ConstantQuality,
    /// In bits per second.
    Bitrate(u32),
}

impl RateControl {
    /// The default is sublinear in size and rate, since redundancy grows with both.
    pub(super) fn get_bitrate(self, pixel_count: usize, fps: f64) -> u32 {
        if let Self::Bitrate(bitrate) = self {
            return bitrate;
        }
        let size = pixel_count as f64 / PIXELS_720P as f64;
        (BITRATE_720P30 * size.powf(0.75) * (fps / 30.0).sqrt()).max(1e5) as u32
    }

    /// For the configured mode, which is `ConstantQuality` only for a file. That needs keyframes just
    /// for seeking; in a stream they bound the wait of a decoder that joins it or has lost data.
    pub(super) fn get_keyframe_interval(self) -> Duration {
        Duration::from_secs(if self == Self::ConstantQuality { 3 } else { 1 })
    }

    /// `bitrate` is the result of [`Self::get_bitrate`].
    pub(super) fn configure_x264(self, encoder: &gst::Element, bitrate: u32) {
        encoder.set_property("bitrate", bitrate.div_ceil(1000));
        match self {
            Self::CappedQuality => encoder.set_property("qp-min", DEFAULT_QUANTIZER),
            Self::ConstantQuality => {
                encoder.set_property_from_str("pass", "quant");
                encoder.set_property("quantizer", DEFAULT_QUANTIZER);
                // The picture parameter set is then that of the other modes.
                encoder.set_property("option-string", "stitchable=1");
            }
            Self::Bitrate(_) => {}
        }
    }
}

/// Runs [`RateControl::CappedQuality`] at a constant quality while that stays within the bitrate.
/// It is a token bucket, whose unit is one second at that bitrate.
#[derive(Debug, Default)]
pub(super) struct BitrateMonitor {
    is_limiting: bool,
    /// By how much the stream has exceeded the bitrate, or while limiting, stayed below it.
    seconds: f64,
    last_time: Option<Duration>,
}

impl BitrateMonitor {
    const MAX_EXCESS_SECONDS: f64 = 1.0;
    /// Each change restarts the encoder, so this makes changes rare.
    const MIN_SAVED_SECONDS: f64 = 5.0;
    /// In smaller frames the bitrate can raise the H.264 level, which would change the parameter sets.
    const MIN_PIXEL_COUNT: usize = 640 * 360;

    /// Returns the mode in which to encode the next frame.
    pub fn select_mode(&self, pixel_count: usize) -> RateControl {
        let is_within_cap = !self.is_limiting && pixel_count >= Self::MIN_PIXEL_COUNT;
        if is_within_cap { RateControl::ConstantQuality } else { RateControl::CappedQuality }
    }

    /// Counts an encoded frame of `byte_count` bytes at `time`.
    pub fn record_frame(&mut self, time: Duration, byte_count: usize, bitrate: u32) {
        let elapsed = time.saturating_sub(self.last_time.replace(time).unwrap_or(time));
        let excess = 8.0 * byte_count as f64 / f64::from(bitrate) - elapsed.as_secs_f64();
        let (change, threshold) = match self.is_limiting {
            true => (-excess, Self::MIN_SAVED_SECONDS),
            false => (excess, Self::MAX_EXCESS_SECONDS),
        };
        self.seconds = (self.seconds + change).max(0.0);
        if self.seconds > threshold {
            (self.is_limiting, self.seconds) = (!self.is_limiting, 0.0);
        }
    }
}
