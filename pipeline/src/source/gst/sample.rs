//! Reads GStreamer's raw video into frames.

use gstreamer as gst;
use gstreamer_video::prelude::*;
use gstreamer_video::{
    VideoBufferFlags, VideoColorMatrix, VideoColorRange, VideoFormat, VideoFrameRef, VideoInfo,
    VideoInterlaceMode, VideoMeta,
};

use crate::frame::raw::{RawFormat, RawImage};
use crate::frame::{ColorMatrix, ColorRange, Colorimetry, Frame};

/// In order of preference.
pub(super) const FORMATS: [(VideoFormat, RawFormat); 9] = [
    (VideoFormat::Nv12, RawFormat::Nv12),
    (VideoFormat::I420, RawFormat::I420),
    (VideoFormat::Nv21, RawFormat::Nv21),
    (VideoFormat::Y42b, RawFormat::Planar(2, 1)),
    (VideoFormat::Y444, RawFormat::Planar(1, 1)),
    (VideoFormat::Yuy2, RawFormat::Yuyv),
    (VideoFormat::Uyvy, RawFormat::Uyvy),
    (VideoFormat::Rgb, RawFormat::Rgb),
    (VideoFormat::Bgr, RawFormat::Bgr),
];

/// Returns `None` for a buffer that does not hold the frame that `info` describes.
pub(super) fn copy_to_frame(
    buffer: &gst::BufferRef,
    info: &VideoInfo,
    may_omit_stride: bool,
    frame: &mut Frame,
) -> Option<()> {
    let &(_, format) = FORMATS.iter().find(|(format, _)| *format == info.format())?;
    let (width, height, colorimetry) =
        (info.width() as usize, info.height() as usize, get_colorimetry(info));
    // Before 0.5.1, libcamera's plugin does not report the stride.
    if may_omit_stride && buffer.size() != info.size() && buffer.meta::<VideoMeta>().is_none() {
        let stride = info.stride()[0] as usize * buffer.size() / info.size();
        let bytes = buffer.map_readable().ok()?;
        let planes = format.split_planes(&bytes, stride, height);
        return RawImage { format, width, height, colorimetry, planes }.copy_to(frame);
    }
    let mapped = VideoFrameRef::from_buffer_ref_readable(buffer, info).ok()?;
    let planes = std::array::from_fn(|i| match mapped.plane_data(i as u32) {
        Ok(data) => (data, mapped.plane_stride()[i] as usize),
        Err(_) => (&[][..], 0),
    });
    RawImage { format, width, height, colorimetry, planes }.copy_to(frame)
}

/// Whether `buffer` holds two interleaved fields. In a mixed stream each buffer has a flag.
pub(super) fn is_interlaced(buffer: &gst::BufferRef, info: &VideoInfo) -> bool {
    match info.interlace_mode() {
        VideoInterlaceMode::Interleaved => true,
        VideoInterlaceMode::Mixed => buffer.video_flags().contains(VideoBufferFlags::INTERLACED),
        _ => false,
    }
}

fn get_colorimetry(info: &VideoInfo) -> Colorimetry {
    let matrix = match info.colorimetry().matrix() {
        VideoColorMatrix::Bt709 | VideoColorMatrix::Smpte240m => ColorMatrix::Bt709,
        VideoColorMatrix::Bt2020 => ColorMatrix::Bt2020,
        VideoColorMatrix::Unknown if info.height() > 576 => ColorMatrix::Bt709,
        _ => ColorMatrix::Bt601,
    };
    let is_full_range = info.colorimetry().range() == VideoColorRange::Range0_255;
    let range = if is_full_range { ColorRange::Full } else { ColorRange::Limited };
    Colorimetry { matrix, range }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn infers_stride_that_libcamera_does_not_report() {
        gst::init().unwrap();
        let (width, height, stride) = (1456, 1088, 1472);
        let info = VideoInfo::builder(VideoFormat::Nv12, width, height).build().unwrap();
        let row = (0..stride).map(|x| (x / 8) as u8);
        let bytes: Vec<u8> = row.clone().cycle().take(stride * height as usize * 3 / 2).collect();
        let mut frame = Frame::default();
        copy_to_frame(&gst::Buffer::from_slice(bytes), &info, true, &mut frame).unwrap();

        let expected: Vec<u8> = row.take(width as usize).collect();
        let [luma, u, _] = frame.planes();
        assert!(luma.rows().all(|row| row == expected));
        assert!(u.rows().all(|row| row.iter().eq(expected.iter().step_by(2))));
    }
}
