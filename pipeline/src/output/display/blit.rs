//! Fits a frame to a screen and converts it to the screen's pixels.
//!
//! It processes one band of rows at a time, so the only full-size memory traffic is reading the
//! frame and writing the screen.

use super::PixelFormat;
use crate::frame::{Frame, FrameScaler, fit_size, to_yuv_matrix, to_yuv_range};
use crate::geometry::Rect;

/// A multiple of four, for zoomed chroma. A band of a 4K screen fits in a Pi's L2 cache.
const BAND_ROWS: usize = 8;
/// A wider screen is rendered at half resolution, which is a quarter of the work, provided that the
/// frame loses no detail.
const MAX_FULL_RESOLUTION_WIDTH: usize = 2560;

/// The layout of a screen's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SurfaceLayout {
    /// In pixels.
    pub width: usize,
    /// In pixels.
    pub height: usize,
    /// Bytes from one row to the next: at least `width` times the pixel size.
    pub stride: usize,
    /// How a pixel is stored.
    pub format: PixelFormat,
}

/// Draws frames of one size on one screen, scaled to fit, with black bars.
#[derive(Debug)]
pub struct Blitter {
    screen: SurfaceLayout,
    frame_size: (usize, usize),
    destination: Rect,
    /// Screen pixels per scaled pixel along each axis: 1 or 2.
    zoom: usize,
    scaler: FrameScaler,
    scaled: Frame,
    converted: Vec<u32>,
    /// A row of the screen's pixels, before the zoom.
    packed_row: Vec<u8>,
    band: Vec<u8>,
    black_band: Vec<u8>,
}

impl Blitter {
    /// `frame` and `screen` must not be empty.
    pub fn new(frame: &Frame, screen: SurfaceLayout) -> Self {
        let frame_size = (frame.width(), frame.height());
        let half_size = fit_size(frame_size, (screen.width / 2, screen.height / 2));
        let is_zoomed = screen.width > MAX_FULL_RESOLUTION_WIDTH && half_size.0 >= frame_size.0;
        let zoom = if is_zoomed { 2 } else { 1 };
        let scaled = fit_size(frame_size, (screen.width / zoom, screen.height / zoom));
        let (width, height) = (zoom * scaled.0, zoom * scaled.1);
        let (left, top) = ((screen.width - width) / 2, (screen.height - height) / 2);
        let mut black_row = vec![0; screen.stride];
        let visible = &mut black_row[..screen.width * screen.format.bytes];
        screen.format.pack_pixels(&vec![0; screen.width], visible);
        Self {
            screen,
            frame_size,
            destination: Rect { left, top, width, height },
            zoom,
            scaler: FrameScaler::new(frame_size, scaled),
            scaled: Frame::default(),
            converted: vec![0; scaled.0 * BAND_ROWS],
            packed_row: vec![0; scaled.0 * screen.format.bytes],
            band: black_row.repeat(BAND_ROWS),
            black_band: black_row.repeat(BAND_ROWS),
        }
    }

    /// Returns the blitter in `slot`, replacing one made for another frame size or screen.
    pub(super) fn get_or_create<'a>(
        slot: &'a mut Option<Self>,
        frame: &Frame,
        screen: SurfaceLayout,
    ) -> &'a mut Self {
        slot.take_if(|it| (it.screen, it.frame_size) != (screen, (frame.width(), frame.height())));
        slot.get_or_insert_with(|| Self::new(frame, screen))
    }

    /// Calls `write` with a byte offset and complete rows, from the top of the screen down.
    pub fn blit_frame<E>(
        &mut self,
        frame: &Frame,
        mut write: impl FnMut(usize, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (Rect { top, height, .. }, stride) = (self.destination, self.screen.stride);
        self.scaler.start_frame();
        for (first_row, rows) in split_into_bands(0, top) {
            write(first_row * stride, &self.black_band[..rows * stride])?;
        }
        for (first_row, rows) in split_into_bands(0, height) {
            self.render_band(frame, first_row, rows);
            write((top + first_row) * stride, &self.band[..rows * stride])?;
        }
        for (first_row, rows) in split_into_bands(top + height, self.screen.height) {
            write(first_row * stride, &self.black_band[..rows * stride])?;
        }
        Ok(())
    }

    fn render_band(&mut self, frame: &Frame, first_row: usize, rows: usize) {
        let (Rect { left, width, .. }, format) = (self.destination, self.screen.format);
        let (stride, zoom) = (self.screen.stride, self.zoom);
        let visible_bytes = left * format.bytes..(left + width) * format.bytes;
        let (width, first_row, rows) = (width / zoom, first_row / zoom, rows / zoom);
        self.scaled.reshape(width, rows, frame.colorimetry);
        self.scaler.scale_rows(frame, first_row, &mut self.scaled);

        let converted = &mut self.converted[..width * rows];
        let (range, matrix) = (to_yuv_range(frame.colorimetry), to_yuv_matrix(frame.colorimetry));
        let bytes = bytemuck::cast_slice_mut(converted);
        yuv::yuv420_to_bgra(&self.scaled.as_yuv(), bytes, 4 * width as u32, range, matrix)
            .expect("the buffers have the band's size");

        for (pixels, row) in converted.chunks(width).zip(self.band.chunks_mut(zoom * stride)) {
            if zoom == 1 {
                format.pack_pixels(pixels, &mut row[visible_bytes.clone()]);
            } else {
                format.pack_pixels(pixels, &mut self.packed_row);
                format.duplicate_pixels(&self.packed_row, &mut row[visible_bytes.clone()]);
                row.copy_within(..stride, stride);
            }
        }
    }
}

/// Returns the first row and the height of each band from `top` to `bottom`.
fn split_into_bands(top: usize, bottom: usize) -> impl Iterator<Item = (usize, usize)> {
    (top..bottom).step_by(BAND_ROWS).map(move |row| (row, BAND_ROWS.min(bottom - row)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::{Colorimetry, RgbImage};

    const QUADRANT_COLORS: [[u8; 3]; 4] =
        [[250, 10, 10], [10, 250, 10], [10, 10, 250], [200, 150, 100]];

    /// Blits four colored quadrants, and returns a function that reads a screen pixel.
    fn blit_quadrants(
        size: (u32, u32),
        colorimetry: Colorimetry,
        screen: SurfaceLayout,
    ) -> impl Fn(usize, usize) -> [u8; 4] {
        let get_quadrant_color =
            |x, y| image::Rgb(QUADRANT_COLORS[(2 * x / size.0 + 2 * (2 * y / size.1)) as usize]);
        let frame =
            Frame::from_rgb(&RgbImage::from_fn(size.0, size.1, get_quadrant_color), colorimetry);
        let mut memory = Vec::new();
        let written = Blitter::new(&frame, screen).blit_frame(&frame, |offset, rows| {
            assert_eq!(offset, memory.len());
            memory.extend_from_slice(rows);
            Ok::<_, ()>(())
        });
        assert_eq!((written, memory.len()), (Ok(()), screen.stride * screen.height));
        move |x, y| {
            let bytes =
                &memory[y * screen.stride + x * screen.format.bytes..][..screen.format.bytes];
            let pixel = bytes.iter().rev().fold(0, |pixel, &byte| pixel << 8 | u32::from(byte));
            screen.format.channels.map(|(offset, bits)| ((pixel >> offset) << (8 - bits)) as u8)
        }
    }

    #[test]
    fn blits_correct_colors_for_every_depth_and_channel_order() {
        let formats = [
            (16, [(11, 5), (5, 6), (0, 5), (0, 0)]),
            (16, [(0, 5), (5, 5), (10, 5), (15, 1)]),
            (24, [(16, 8), (8, 8), (0, 8), (0, 0)]),
            (24, [(0, 8), (8, 8), (16, 8), (0, 0)]),
            (32, [(16, 8), (8, 8), (0, 8), (0, 0)]),
            (32, [(0, 8), (8, 8), (16, 8), (24, 8)]),
        ];
        for (bits, channels) in formats {
            let format = PixelFormat::new(bits, channels).unwrap();
            let screen =
                SurfaceLayout { width: 201, height: 203, stride: 201 * format.bytes + 13, format };
            let opaque = (0xff00_u16 >> channels[3].1) as u8;
            for (size, colorimetry) in
                [((91, 45), Colorimetry::JPEG), ((1000, 500), Colorimetry::default())]
            {
                let read_pixel = blit_quadrants(size, colorimetry, screen);
                for ((x, y), expected) in
                    [(0, 53), (200, 53), (0, 149), (200, 149)].into_iter().zip(QUADRANT_COLORS)
                {
                    let actual = read_pixel(x, y);
                    let is_close = actual.iter().zip(expected).all(|(a, e)| a.abs_diff(e) <= 10);
                    assert!(
                        is_close && actual[3] == opaque,
                        "{format:?} shows {actual:?} at {x}, {y}"
                    );
                }
                assert_eq!([read_pixel(100, 49), read_pixel(100, 153)], [[0, 0, 0, opaque]; 2]);
            }
        }
    }

    #[test]
    fn output_at_4k_is_1080p_output_doubled() {
        let rgb888 = PixelFormat::new(24, [(16, 8), (8, 8), (0, 8), (0, 0)]).unwrap();
        for format in [PixelFormat::RGB565, rgb888, PixelFormat::XRGB8888] {
            let [small, large] = [(1920, 1080), (3840, 2160)].map(|(width, height)| {
                let screen =
                    SurfaceLayout { width, height, stride: width * format.bytes + 64, format };
                blit_quadrants((640, 480), Colorimetry::JPEG, screen)
            });
            for (x, y) in (0..3840).map(|x| (x, x * 9 / 16)) {
                assert_eq!(large(x, y), small(x / 2, y / 2), "{format:?} at {x}, {y}");
            }
        }
    }

    #[test]
    fn portrait_frame_is_pillarboxed() {
        let screen =
            SurfaceLayout { width: 160, height: 90, stride: 640, format: PixelFormat::XRGB8888 };
        let read_pixel = blit_quadrants((20, 30), Colorimetry::JPEG, screen);
        assert_eq!(
            [49, 50, 109, 110].map(|x| read_pixel(x, 0) == [0; 4]),
            [true, false, false, true]
        );
    }
}
