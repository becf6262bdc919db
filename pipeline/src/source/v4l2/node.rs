//! One `/dev/video*` node, and the requests that the `v4l` crate cannot make safely: its own
//! versions drop the color matrix, and panic on names that are not UTF-8 and on new control types.

use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::{io, mem};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::ioctl::{Opcode, opcode};
use v4l::v4l_sys as sys;
use v4l::v4l2::vidioc;
use v4l::{Device, FourCC};

use crate::source::{Resolution, SourceError};

const CAPTURE_BUFFER_TYPE: u32 = sys::v4l2_buf_type_V4L2_BUF_TYPE_VIDEO_CAPTURE;
const VIDIOC_G_SELECTION: Opcode = opcode::read_write::<sys::v4l2_selection>(b'V', 94);
/// `V4L2_STD_525_60` and `V4L2_STD_625_50`, which the bindings lack.
const STANDARDS_525_LINES: sys::v4l2_std_id = 0x00_f900;
const STANDARDS_625_LINES: sys::v4l2_std_id = 0xff_06ff;

/// A device's pixel aspect ratio and frame size, before any cropping or scaling.
type Sampling = (f64, (u32, u32));

/// The function of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NodeKind {
    Capture,
    /// Part of a media graph, which only libcamera can set up.
    RawSensor,
    /// Metadata, a codec, an ISP or an output.
    Other,
}

pub(super) struct Node {
    pub device: Device,
    pub path: PathBuf,
    pub card: String,
    pub bus: String,
    pub kind: NodeKind,
}

impl Node {
    pub fn open(path: &Path) -> Result<Self, SourceError> {
        let name = path.display();
        // The crate panics on a path that contains NUL, which `metadata` rejects.
        let device = path.metadata().and_then(|_| Device::with_path(path));
        let device = device.map_err(|cause| SourceError::from_camera_error(&name, &cause))?;
        // SAFETY: `device` keeps the descriptor open.
        let descriptor = unsafe { BorrowedFd::borrow_raw(device.handle().fd()) };
        // An event program that inherited the descriptor would keep the camera busy.
        fcntl_setfd(descriptor, FdFlags::CLOEXEC)
            .map_err(|cause| SourceError::from_camera_error(&name, &cause.into()))?;

        // SAFETY: this is the request's structure.
        let capability = unsafe { call_ioctl(&device, vidioc::VIDIOC_QUERYCAP, |_| {}) };
        let capability: sys::v4l2_capability = capability.map_err(|_| SourceError::NotACamera {
            name: name.to_string(),
            reason: "it is not a video device".to_owned(),
        })?;
        let kind = classify_node(&decode_string(&capability.driver), capability.device_caps);
        let (card, bus) = (decode_string(&capability.card), decode_string(&capability.bus_info));
        Ok(Self { device, path: path.to_owned(), card, bus, kind })
    }

    /// Every node, in order of number.
    pub fn open_all() -> impl Iterator<Item = Result<Self, SourceError>> {
        let entries = std::fs::read_dir("/dev").into_iter().flatten().flatten();
        let mut numbers: Vec<u32> = entries
            .filter_map(|entry| entry.file_name().to_str()?.strip_prefix("video")?.parse().ok())
            .collect();
        numbers.sort_unstable();
        numbers.into_iter().map(|number| Self::open(Path::new(&format!("/dev/video{number}"))))
    }

    pub fn create_error(&self, cause: &io::Error) -> SourceError {
        SourceError::from_camera_error(self.path.display(), cause)
    }

    /// Requests a format and returns the negotiated one. It prefers progressive frames, and then
    /// interleaved fields.
    pub fn set_format(&self, fourcc: FourCC, size: Resolution) -> io::Result<sys::v4l2_pix_format> {
        let request_format = |field| {
            let prepare = |format: &mut sys::v4l2_format| {
                format.type_ = CAPTURE_BUFFER_TYPE;
                format.fmt.pix = v4l::Format::new(size.width, size.height, fourcc).into();
                format.fmt.pix.field = field;
            };
            // SAFETY: this is both requests' structure, and for this buffer type it holds `pix`.
            unsafe {
                call_ioctl(&self.device, vidioc::VIDIOC_S_FMT, prepare)?;
                Ok(call_ioctl(&self.device, vidioc::VIDIOC_G_FMT, prepare)?.fmt.pix)
            }
        };
        let granted = request_format(sys::v4l2_field_V4L2_FIELD_NONE)?;
        if granted.field <= sys::v4l2_field_V4L2_FIELD_NONE {
            return Ok(granted);
        }
        request_format(sys::v4l2_field_V4L2_FIELD_INTERLACED)
    }

    /// The width of a pixel of `format`, divided by its height.
    pub fn query_pixel_aspect_ratio(&self, format: &sys::v4l2_pix_format) -> f64 {
        let sampling = self.query_stated_sampling().or_else(|| self.query_standard_sampling());
        let Some((pixel_aspect_ratio, size)) = sampling else { return 1.0 };
        let (sampled_width, sampled_height) =
            self.query_selection(sys::V4L2_SEL_TGT_CROP).unwrap_or(size);
        let composed = self.query_selection(sys::V4L2_SEL_TGT_COMPOSE);
        let (scaled_width, scaled_height) = composed.unwrap_or((format.width, format.height));
        let horizontal_step = f64::from(sampled_width) / f64::from(scaled_width);
        let vertical_step = f64::from(sampled_height) / f64::from(scaled_height);
        pixel_aspect_ratio * horizontal_step / vertical_step
    }

    /// Ignores a square pixel aspect: it is the kernel's default, and a webcam may crop to another
    /// aspect ratio without reporting it.
    fn query_stated_sampling(&self) -> Option<Sampling> {
        let capture = |query: &mut sys::v4l2_cropcap| query.type_ = CAPTURE_BUFFER_TYPE;
        // SAFETY: this is the request's structure.
        let limits = unsafe { call_ioctl(&self.device, vidioc::VIDIOC_CROPCAP, capture) }.ok()?;
        // V4L2 states height over width.
        let sys::v4l2_fract { numerator: height, denominator: width } = limits.pixelaspect;
        let pixel_aspect_ratio = f64::from(width) / f64::from(height);
        let size = (limits.defrect.width, limits.defrect.height);
        (width != height).then_some((pixel_aspect_ratio, size))
    }

    /// BT.601's sampling of the current TV standard, for cards that cannot crop and so state none.
    fn query_standard_sampling(&self) -> Option<Sampling> {
        // SAFETY: the request takes a `v4l2_std_id`.
        let standard: sys::v4l2_std_id =
            unsafe { call_ioctl(&self.device, vidioc::VIDIOC_G_STD, |_| {}) }.ok()?;
        match (standard & STANDARDS_525_LINES != 0, standard & STANDARDS_625_LINES != 0) {
            (true, false) => Some((10.0 / 11.0, (720, 480))),
            (false, true) => Some((59.0 / 54.0, (720, 576))),
            // v4l2loopback claims every standard.
            _ => None,
        }
    }

    /// Returns the width and height of the rectangle `target`.
    fn query_selection(&self, target: u32) -> Option<(u32, u32)> {
        let select = |query: &mut sys::v4l2_selection| {
            (query.type_, query.target) = (CAPTURE_BUFFER_TYPE, target);
        };
        // SAFETY: this is the request's structure.
        let area = unsafe { call_ioctl(&self.device, VIDIOC_G_SELECTION as _, select) }.ok()?.r;
        Some((area.width, area.height))
    }

    /// The controls that hold one value.
    pub fn query_controls(&self) -> impl Iterator<Item = sys::v4l2_queryctrl> {
        let query_next = |id: u32| {
            let next =
                |query: &mut sys::v4l2_queryctrl| query.id = id | sys::V4L2_CTRL_FLAG_NEXT_CTRL;
            // SAFETY: this is the request's structure.
            unsafe { call_ioctl(&self.device, vidioc::VIDIOC_QUERYCTRL, next) }.ok()
        };
        std::iter::successors(query_next(0), move |control| query_next(control.id))
    }

    /// The name of one choice of a control whose type is a menu. Menus may have holes.
    pub fn query_menu_item(&self, id: u32, index: u32) -> Option<String> {
        let item = |query: &mut sys::v4l2_querymenu| (query.id, query.index) = (id, index);
        // SAFETY: this is the request's structure, and any bytes are a valid `name`.
        unsafe {
            let item_query = call_ioctl(&self.device, vidioc::VIDIOC_QUERYMENU, item).ok()?;
            Some(decode_string(&{ item_query.__bindgen_anon_1.name }))
        }
    }

    pub fn set_control(&self, id: u32, value: i32) -> io::Result<()> {
        let set = |control: &mut sys::v4l2_control| (control.id, control.value) = (id, value);
        // SAFETY: this is the request's structure.
        unsafe { call_ioctl(&self.device, vidioc::VIDIOC_S_CTRL, set) }.map(drop)
    }
}

/// # Safety
///
/// `T` must be the C structure that `code` takes, and hold no pointers.
unsafe fn call_ioctl<T>(
    device: &Device,
    code: vidioc::_IOC_TYPE,
    prepare: impl FnOnce(&mut T),
) -> io::Result<T> {
    // SAFETY: zeros are valid in such a structure, and the kernel writes only within it.
    unsafe {
        let mut argument: T = mem::zeroed();
        prepare(&mut argument);
        v4l::v4l2::ioctl(device.handle().fd(), code, (&raw mut argument).cast())?;
        Ok(argument)
    }
}

/// Decodes a NUL-terminated string in one of the kernel's fixed-size fields.
pub(super) fn decode_string(field: &[u8]) -> String {
    String::from_utf8_lossy(field.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

fn classify_node(driver: &str, capabilities: u32) -> NodeKind {
    let has_capabilities = |flags: u32| capabilities & flags == flags;
    if !has_capabilities(sys::V4L2_CAP_VIDEO_CAPTURE | sys::V4L2_CAP_STREAMING)
        || driver == "bcm2835-isp"
    {
        NodeKind::Other
    } else if has_capabilities(sys::V4L2_CAP_IO_MC) || matches!(driver, "unicam" | "rp1-cfe") {
        NodeKind::RawSensor
    } else {
        NodeKind::Capture
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classifies_raspberry_pi_nodes() {
        for (driver, capabilities, expected) in [
            ("uvcvideo", 0x0420_0001, NodeKind::Capture),
            ("uvcvideo", 0x04a0_0000, NodeKind::Other),
            ("unicam", 0x2520_0001, NodeKind::RawSensor),
            ("rp1-cfe", 0x24a0_0001, NodeKind::RawSensor),
            ("bcm2835-isp", 0x0420_0001, NodeKind::Other),
            ("bcm2835-codec", 0x0420_4000, NodeKind::Other),
            ("pispbe", 0x0420_1000, NodeKind::Other),
        ] {
            assert_eq!(classify_node(driver, capabilities), expected, "{driver}");
        }
    }
}
