//! Enumerates and selects a camera's modes, and interprets the negotiated format.

use v4l::frameinterval::FrameIntervalEnum;
use v4l::framesize::FrameSizeEnum;
use v4l::v4l_sys as sys;
use v4l::video::Capture;
use v4l::{FourCC, Fraction};

use super::node::Node;
use crate::frame::raw::RawFormat;
use crate::frame::{ColorMatrix, ColorRange, Colorimetry};
use crate::source::{CaptureMode, CaptureOptions, Resolution};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encoding {
    Raw(RawFormat),
    Jpeg,
}

/// In order of conversion cost, with grayscale last.
const FORMATS: [(&str, Encoding); 11] = [
    ("YU12", Encoding::Raw(RawFormat::I420)),
    ("NV12", Encoding::Raw(RawFormat::Nv12)),
    ("NV21", Encoding::Raw(RawFormat::Nv21)),
    ("YUYV", Encoding::Raw(RawFormat::Yuyv)),
    ("UYVY", Encoding::Raw(RawFormat::Uyvy)),
    ("422P", Encoding::Raw(RawFormat::Planar(2, 1))),
    ("RGB3", Encoding::Raw(RawFormat::Rgb)),
    ("BGR3", Encoding::Raw(RawFormat::Bgr)),
    ("MJPG", Encoding::Jpeg),
    ("JPEG", Encoding::Jpeg),
    ("GREY", Encoding::Raw(RawFormat::Gray)),
];

pub(super) fn to_fourcc(name: &str) -> FourCC {
    FourCC::new(name.as_bytes().first_chunk().unwrap_or(b"    "))
}

pub(super) fn find_encoding(code: FourCC) -> Option<Encoding> {
    FORMATS.iter().find(|(name, _)| to_fourcc(name) == code).map(|&(_, encoding)| encoding)
}

/// Lists the supported modes, cheapest format first. A range of sizes or rates is represented by
/// the value nearest to the requested one.
pub(super) fn list_modes(node: &Node, requested: &CaptureOptions) -> Vec<CaptureMode> {
    let formats = node.device.enum_formats().unwrap_or_default();
    let is_offered = |name: &&str| formats.iter().any(|format| format.fourcc == to_fourcc(name));
    let names = FORMATS.iter().map(|&(name, _)| name).filter(is_offered);
    let mut modes = Vec::new();
    for name in names {
        for resolution in list_sizes(node, to_fourcc(name), requested.resolution) {
            let rates = list_rates(node, to_fourcc(name), resolution, requested.fps);
            modes.push(CaptureMode { format: name.to_owned(), resolution, rates });
        }
    }
    modes
}

fn list_sizes(node: &Node, code: FourCC, requested: Resolution) -> Vec<Resolution> {
    let Ok(sizes) = node.device.enum_framesizes(code) else { return vec![requested] };
    let nearest = |size: v4l::FrameSize| match size.size {
        FrameSizeEnum::Discrete(size) => Resolution { width: size.width, height: size.height },
        FrameSizeEnum::Stepwise(range) => Resolution {
            width: requested.width.max(range.min_width).min(range.max_width),
            height: requested.height.max(range.min_height).min(range.max_height),
        },
    };
    sizes.into_iter().map(nearest).collect()
}

fn list_rates(node: &Node, code: FourCC, size: Resolution, requested: f64) -> Vec<f64> {
    let intervals = node.device.enum_frameintervals(code, size.width, size.height);
    let nearest = |interval: v4l::FrameInterval| match interval.interval {
        FrameIntervalEnum::Discrete(interval) => to_frame_rate(interval),
        FrameIntervalEnum::Stepwise(range) => {
            Some(requested.max(to_frame_rate(range.max)?).min(to_frame_rate(range.min)?))
        }
    };
    intervals.unwrap_or_default().into_iter().filter_map(nearest).collect()
}

pub(super) fn to_frame_rate(interval: Fraction) -> Option<f64> {
    Some(f64::from(interval.denominator) / f64::from(interval.numerator)).filter(|r| r.is_normal())
}

/// Selects the mode and rate with the least shortfall from `requested`, then the least excess.
pub(super) fn select_mode<'a>(
    modes: &'a [CaptureMode],
    requested: &CaptureOptions,
) -> Option<(&'a CaptureMode, f64)> {
    let size = requested.resolution;
    let cost = |&(mode, rate): &(&CaptureMode, f64)| {
        let Resolution { width, height } = mode.resolution;
        let covered = Resolution { width: width.min(size.width), height: height.min(size.height) };
        let size_ratio = covered.get_pixel_count() as f64 / size.get_pixel_count() as f64;
        // 29.97 counts as 30.
        let rate_ratio = (rate * 1.01 / requested.fps).min(1.0);
        // Frame rate has more weight than size.
        let shortfall = 1.0 - size_ratio.sqrt() * rate_ratio;
        let is_gray = mode.format == "GREY";
        (is_gray, (shortfall * 1e4) as u32, mode.resolution.get_pixel_count(), rate as u32)
    };
    let choices = modes.iter().flat_map(|mode| {
        let fallback_rate = mode.rates.is_empty().then_some(requested.fps);
        mode.rates.iter().copied().chain(fallback_rate).map(move |rate| (mode, rate))
    });
    choices.min_by_key(cost)
}

/// Whether alternate rows belong to two fields.
pub(super) fn is_interlaced(format: &sys::v4l2_pix_format) -> bool {
    matches!(
        format.field,
        sys::v4l2_field_V4L2_FIELD_INTERLACED
            | sys::v4l2_field_V4L2_FIELD_INTERLACED_TB
            | sys::v4l2_field_V4L2_FIELD_INTERLACED_BT
    )
}

/// Follows `V4L2_MAP_YCBCR_ENC_DEFAULT` and `V4L2_MAP_QUANTIZATION_DEFAULT`.
pub(super) fn get_colorimetry(format: &sys::v4l2_pix_format) -> Colorimetry {
    // SAFETY: both members of the union are plain integers.
    let encoding = unsafe { format.__bindgen_anon_1.ycbcr_enc };
    let matrix = match encoding {
        sys::v4l2_ycbcr_encoding_V4L2_YCBCR_ENC_DEFAULT => match format.colorspace {
            sys::v4l2_colorspace_V4L2_COLORSPACE_REC709
            | sys::v4l2_colorspace_V4L2_COLORSPACE_DCI_P3
            | sys::v4l2_colorspace_V4L2_COLORSPACE_SMPTE240M => ColorMatrix::Bt709,
            sys::v4l2_colorspace_V4L2_COLORSPACE_BT2020 => ColorMatrix::Bt2020,
            _ => ColorMatrix::Bt601,
        },
        sys::v4l2_ycbcr_encoding_V4L2_YCBCR_ENC_709
        | sys::v4l2_ycbcr_encoding_V4L2_YCBCR_ENC_XV709
        | sys::v4l2_ycbcr_encoding_V4L2_YCBCR_ENC_SMPTE240M => ColorMatrix::Bt709,
        sys::v4l2_ycbcr_encoding_V4L2_YCBCR_ENC_BT2020
        | sys::v4l2_ycbcr_encoding_V4L2_YCBCR_ENC_BT2020_CONST_LUM => ColorMatrix::Bt2020,
        _ => ColorMatrix::Bt601,
    };
    let is_full_range = match format.quantization {
        sys::v4l2_quantization_V4L2_QUANTIZATION_DEFAULT => {
            format.colorspace == sys::v4l2_colorspace_V4L2_COLORSPACE_JPEG
        }
        stated => stated == sys::v4l2_quantization_V4L2_QUANTIZATION_FULL_RANGE,
    };
    let range = if is_full_range { ColorRange::Full } else { ColorRange::Limited };
    Colorimetry { matrix, range }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe_selection(modes: &[(&str, &str, &[f64])], size: &str, fps: f64) -> String {
        let mode = |&(format, size, rates): &(&str, &str, &[f64])| CaptureMode {
            format: format.to_owned(),
            resolution: size.parse().unwrap(),
            rates: rates.to_vec(),
        };
        let modes: Vec<CaptureMode> = modes.iter().map(mode).collect();
        let requested =
            CaptureOptions { resolution: size.parse().unwrap(), fps, ..Default::default() };
        let (mode, rate) = select_mode(&modes, &requested).unwrap();
        format!("{} {} {rate}", mode.format, mode.resolution)
    }

    #[test]
    fn selects_mjpeg_only_when_raw_is_too_slow() {
        let webcam: [(&str, &str, &[f64]); 6] = [
            ("YUYV", "640x480", &[30.0, 15.0]),
            ("YUYV", "1280x720", &[10.0, 5.0]),
            ("MJPG", "640x480", &[30.0]),
            ("MJPG", "1280x720", &[60.0, 29.97, 15.0]),
            ("MJPG", "1920x1080", &[30.0]),
            ("GREY", "3840x2160", &[30.0]),
        ];
        assert_eq!(describe_selection(&webcam, "1280x720", 30.0), "MJPG 1280x720 29.97");
        assert_eq!(describe_selection(&webcam, "1280x720", 10.0), "YUYV 1280x720 10");
        assert_eq!(describe_selection(&webcam, "640x480", 30.0), "YUYV 640x480 30");
        assert_eq!(describe_selection(&webcam, "800x600", 30.0), "MJPG 1280x720 29.97");
        assert_eq!(describe_selection(&webcam, "3840x2160", 30.0), "MJPG 1920x1080 30");
        assert_eq!(describe_selection(&webcam[..2], "1280x720", 30.0), "YUYV 640x480 30");
    }
}
