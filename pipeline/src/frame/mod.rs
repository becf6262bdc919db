//! Frames, which stay planar YUV 4:2:0 from camera to encoder.

mod convert;
mod pool;
pub(crate) mod raw;
mod scale;
pub(crate) mod simd;

use std::sync::{Arc, Weak};
use std::time::Duration;

pub use convert::view_image;
pub(crate) use convert::{to_yuv_matrix, to_yuv_range};
pub use image::RgbImage;
use jiff::Timestamp;
pub use pisight_inference::image::{
    ColorMatrix, ColorRange, Colorimetry, ImageView, Plane, PlaneMut,
};
pub(crate) use pool::FramePool;
pub use scale::shrink_frame;
pub(crate) use scale::{FrameScaler, Resizer, fit_size, resize_frame};

use crate::time::MonotonicTime;

/// An immutable frame, which any number of stages may read.
pub type SharedFrame = Arc<Frame>;

/// A frame's index and timing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FrameMetadata {
    /// Counts from 0, through a live run or through one file in batch mode.
    pub index: u64,
    /// Never decreases. It is [`MonotonicTime::now`] at capture when live, and the position in the
    /// file in batch mode.
    pub time: MonotonicTime,
    /// The wall-clock time of capture, which may jump in either direction.
    pub wall_time: Timestamp,
    /// The source's nominal time from one frame to the next.
    pub interval: Duration,
    /// Marks the blank frames that the outputs receive while the source is disconnected.
    pub no_signal: bool,
}

/// An I420 frame of any size, odd ones included, in one allocation.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    /// Its index and timing.
    pub metadata: FrameMetadata,
    /// The matrix and range of its samples.
    pub colorimetry: Colorimetry,
    width: usize,
    height: usize,
    data: Vec<u8>,
    /// The pool that last shared it.
    pool: Weak<pool::PooledFrames>,
}

impl Frame {
    /// Luma rows are padded to a multiple of this many bytes, and chroma rows to half of it.
    pub const ROW_ALIGNMENT: usize = 64;

    /// A black frame.
    pub fn new(width: usize, height: usize, colorimetry: Colorimetry) -> Self {
        let mut frame = Self::default();
        frame.reshape(width, height, colorimetry);
        frame.fill(colorimetry.get_black_yuv());
        frame
    }

    /// Sets the size and colorimetry, allocating only to grow. Pixel values are then unspecified.
    pub fn reshape(&mut self, width: usize, height: usize, colorimetry: Colorimetry) {
        (self.width, self.height, self.colorimetry) = (width, height, colorimetry);
        // It never shrinks, so that a frame whose size alternates is not cleared each time.
        let length = self.get_byte_count().max(self.data.len());
        self.data.reserve_exact(length - self.data.len());
        self.data.resize(length, 0);
    }

    /// Becomes a copy of `other`, allocating only to grow.
    pub fn copy_from(&mut self, other: &Self) {
        self.reshape(other.width, other.height, other.colorimetry);
        self.metadata = other.metadata;
        self.data[..other.get_byte_count()].copy_from_slice(other.bytes());
    }

    /// Sets every pixel to one Y, U and V.
    pub fn fill(&mut self, yuv: [u8; 3]) {
        for (plane, value) in self.planes_mut().into_iter().zip(yuv) {
            plane.data.fill(value);
        }
    }

    /// In pixels.
    pub fn width(&self) -> usize {
        self.width
    }

    /// In pixels.
    pub fn height(&self) -> usize {
        self.height
    }

    /// All three planes, at [`Self::offsets`] and with [`Self::strides`].
    pub fn bytes(&self) -> &[u8] {
        &self.data[..self.get_byte_count()]
    }

    /// Bytes from one row to the next in Y, U and V.
    pub fn strides(&self) -> [usize; 3] {
        let luma = self.width.next_multiple_of(Self::ROW_ALIGNMENT);
        [luma, luma / 2, luma / 2]
    }

    /// Where Y, U and V start in [`Self::bytes`].
    pub fn offsets(&self) -> [usize; 3] {
        let [luma, chroma, _] = self.strides();
        let u = luma * self.height;
        [0, u, u + chroma * self.height.div_ceil(2)]
    }

    /// Y, U and V.
    pub fn planes(&self) -> [Plane<'_>; 3] {
        let (offsets, strides, sizes) = (self.offsets(), self.strides(), self.get_plane_sizes());
        std::array::from_fn(|i| {
            let ((width, height), stride) = (sizes[i], strides[i]);
            Plane { data: &self.data[offsets[i]..][..stride * height], stride, width, height }
        })
    }

    /// Y, U and V.
    pub fn planes_mut(&mut self) -> [PlaneMut<'_>; 3] {
        let (strides, sizes) = (self.strides(), self.get_plane_sizes());
        let mut remaining = self.data.as_mut_slice();
        std::array::from_fn(|i| {
            let ((width, height), stride) = (sizes[i], strides[i]);
            let data = remaining.split_off_mut(..stride * height).expect("`reshape` sized it");
            PlaneMut { data, stride, width, height }
        })
    }

    /// Borrows the full frame for the resampler.
    pub fn view(&self) -> ImageView<'_> {
        ImageView::Yuv(self.planes(), self.colorimetry)
    }

    fn get_byte_count(&self) -> usize {
        self.offsets()[2] + self.strides()[2] * self.height.div_ceil(2)
    }

    fn get_plane_sizes(&self) -> [(usize, usize); 3] {
        let chroma = (self.width.div_ceil(2), self.height.div_ceil(2));
        [(self.width, self.height), chroma, chroma]
    }
}
