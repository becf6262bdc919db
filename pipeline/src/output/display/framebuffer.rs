//! Draws full screen on a framebuffer, and waits for one that is absent.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::console::GraphicsMode;
use super::fbdev::{FixedInfo, VariableInfo};
use super::{Blitter, PixelFormat, Surface, SurfaceLayout, fbdev};
use crate::frame::{Colorimetry, Frame, SharedFrame};
use crate::output::OutputError;

/// How often to check for a missing device, or for a mode change on an open one.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// A framebuffer that may be disconnected and reconnected.
pub(super) struct FramebufferSurface {
    path: PathBuf,
    // Declared first, so that the screen is cleared before the console draws its text again.
    device: Option<Framebuffer>,
    graphics_mode: Option<io::Result<GraphicsMode>>,
    last_check_time: Instant,
}

impl FramebufferSurface {
    pub fn open(path: PathBuf) -> Result<Self, OutputError> {
        let device = match Framebuffer::open(&path) {
            Ok(device) => Some(device),
            Err(cause) if is_absent(&cause) => {
                tracing::warn!("there is no display at {}; waiting for one", path.display());
                None
            }
            Err(cause) => return Err(OutputError::Framebuffer { path, cause }),
        };
        Ok(Self { path, device, graphics_mode: None, last_check_time: Instant::now() })
    }

    fn try_show_frame(&mut self, frame: &Frame) -> io::Result<()> {
        if self.last_check_time.elapsed() >= CHECK_INTERVAL {
            self.last_check_time = Instant::now();
            match &mut self.device {
                Some(device) => device.layout = Layout::read(&device.file)?,
                None => {
                    self.device = Framebuffer::open(&self.path).ok();
                    if self.device.is_some() {
                        tracing::info!("the display {} is connected", self.path.display());
                    }
                }
            }
        }
        let Some(device) = &mut self.device else { return Ok(()) };
        self.graphics_mode.get_or_insert_with(|| {
            GraphicsMode::enter().inspect_err(|error| {
                tracing::warn!(
                    "cannot hide the text console ({error}), so its cursor may show; \
                     log in on the console itself, or use the pisight-demo service"
                );
            })
        });
        device.show_frame(frame)
    }
}

impl Surface for FramebufferSurface {
    fn show_frame(&mut self, frame: Option<SharedFrame>) {
        if let Some(Err(error)) = frame.map(|frame| self.try_show_frame(&frame)) {
            tracing::warn!("lost the display {}: {error}; waiting for it", self.path.display());
            self.device = None;
        }
    }
}

fn is_absent(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound
        || rustix::io::Errno::from_io_error(error) == Some(rustix::io::Errno::NODEV)
}

/// An open device. It is written rather than mapped: a mapping raises SIGBUS on device removal.
struct Framebuffer {
    file: File,
    layout: Layout,
    initial_y_offset: u32,
    blitter: Option<Blitter>,
    /// Whether a desktop owned the screen at the last frame.
    is_occluded: bool,
}

struct Layout {
    info: VariableInfo,
    fixed: FixedInfo,
    screen: SurfaceLayout,
    /// Whether the virtual screen is large enough for double buffering.
    can_flip: bool,
}

impl Framebuffer {
    fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().write(true).open(path)?;
        let layout = Layout::read(&file)?;
        // Drivers that never blank reject this.
        let _ = fbdev::unblank(&file);
        let initial_y_offset = layout.info.yoffset;
        Ok(Self { file, layout, initial_y_offset, blitter: None, is_occluded: false })
    }

    fn show_frame(&mut self, frame: &Frame) -> io::Result<()> {
        let Layout { info, fixed, can_flip, .. } = self.layout;
        if can_flip {
            let back_buffer_row = if info.yoffset == 0 { info.yres } else { 0 };
            self.draw_frame(frame, back_buffer_row)?;
            if fbdev::pan_display(&self.file, info, back_buffer_row).is_ok() {
                self.layout.info.yoffset = back_buffer_row;
                return Ok(());
            }
            self.layout.can_flip = false;
        }
        // Drawing from the top then stays ahead of scanout. Drivers without vsync reject this.
        let wait_result = fbdev::wait_for_vertical_blank(&self.file, info, &fixed);
        let is_occluded =
            wait_result.is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy);
        if !std::mem::replace(&mut self.is_occluded, is_occluded) && is_occluded {
            tracing::warn!(
                "a desktop covers the framebuffer; use --display window from that desktop, \
                 or the pisight-demo service"
            );
        }
        if is_occluded { Ok(()) } else { self.draw_frame(frame, info.yoffset) }
    }

    fn draw_frame(&mut self, frame: &Frame, first_row: u32) -> io::Result<()> {
        let Layout { info, screen, .. } = self.layout;
        let x_offset_bytes = info.xoffset as usize * screen.format.bytes();
        let origin = first_row as usize * screen.stride + x_offset_bytes;
        Blitter::get_or_create(&mut self.blitter, frame, screen).blit_frame(frame, |start, rows| {
            self.file.write_all_at(&rows[..rows.len() - x_offset_bytes], (origin + start) as u64)
        })
    }
}

impl Drop for Framebuffer {
    /// Clears the screen, so that a stale frame is not mistaken for live video.
    fn drop(&mut self) {
        let _ = self.draw_frame(&Frame::new(2, 2, Colorimetry::default()), self.initial_y_offset);
        if self.layout.info.yoffset != self.initial_y_offset {
            let _ = fbdev::pan_display(&self.file, self.layout.info, self.initial_y_offset);
        }
    }
}

impl Layout {
    fn read(file: &File) -> io::Result<Self> {
        let (info, fixed) = fbdev::read_screen_info(file).map_err(|error| {
            if is_absent(&error) { error } else { io::Error::other("it is not a framebuffer") }
        })?;
        let channels = info.channels.map(|channel| (channel.offset, channel.length));
        let format = PixelFormat::new(info.bits_per_pixel, channels).ok_or_else(|| {
            io::Error::other(format!("its {}-bit pixels are not supported", info.bits_per_pixel))
        })?;
        let [width, height, stride] = [info.xres, info.yres, fixed.line_length].map(|n| n as usize);
        if width == 0 || height == 0 || stride < (info.xoffset as usize + width) * format.bytes() {
            return Err(io::Error::other("it has no usable mode"));
        }
        let can_flip = fixed.ypanstep > 0
            && info.yres.is_multiple_of(fixed.ypanstep.into())
            && info.yres_virtual / 2 >= info.yres
            && fixed.smem_len as usize >= 2 * height * stride;
        Ok(Self { info, fixed, screen: SurfaceLayout { width, height, stride, format }, can_flip })
    }
}
