//! Shows the frames on the console's framebuffer or in a desktop window.

mod blit;
mod console;
mod fbdev;
mod framebuffer;
mod grid;
mod pixel;
mod window;
mod x11;

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::{Duration, Instant};

pub use blit::{Blitter, SurfaceLayout};
pub use pixel::PixelFormat;

use super::{CameraOutputs, OutputError};
use crate::frame::SharedFrame;
use crate::thread::{Shutdown, ThreadHandle};

const DEFAULT_FRAMEBUFFER: &str = "/dev/fb0";
/// How long shutdown waits for an unresponsive display.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

/// The value of `--display`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DisplayTarget {
    /// A window on a desktop, and otherwise the first framebuffer.
    Auto,
    /// A window under X11, or under Wayland through XWayland.
    Window,
    /// This framebuffer device, full screen.
    Framebuffer(PathBuf),
}

impl DisplayTarget {
    /// Whether [`Self::Auto`] would currently find a display.
    pub fn is_any_available() -> bool {
        is_desktop_session() || Path::new(DEFAULT_FRAMEBUFFER).exists()
    }
}

impl FromStr for DisplayTarget {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "auto" => Ok(Self::Auto),
            "window" => Ok(Self::Window),
            path if path.starts_with('/') => Ok(Self::Framebuffer(path.into())),
            _ => Err("use auto, window, or a framebuffer such as /dev/fb0"),
        }
    }
}

/// Under a desktop the framebuffer exists but is not what the screen shows.
fn is_desktop_session() -> bool {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    is_set("WAYLAND_DISPLAY") || is_set("DISPLAY")
}

/// A display's thread. Dropping this releases the screen.
#[derive(Debug)]
pub struct Display {
    stop: Shutdown,
    thread: Option<ThreadHandle<()>>,
}

impl Display {
    /// Shows one camera, or a grid of several. `is_fullscreen` is the initial state of a window,
    /// and closing that requests `shutdown`.
    pub fn start(
        target: &DisplayTarget,
        is_fullscreen: bool,
        cameras: &[CameraOutputs],
        shutdown: &Shutdown,
    ) -> Result<Self, OutputError> {
        let show_statistics = cameras.iter().map(|it| it.show_statistics.clone()).collect();
        let device = match target {
            DisplayTarget::Framebuffer(path) => Some(path.clone()),
            DisplayTarget::Auto if !is_desktop_session() => Some(DEFAULT_FRAMEBUFFER.into()),
            _ => None,
        };
        let (open_sender, open_result) = crossbeam_channel::bounded(1);
        let mut display = Self { stop: Shutdown::default(), thread: None };
        let (stop, quit) = (display.stop.clone(), shutdown.clone());
        let frames = match cameras {
            [camera] => camera.display_frames.subscribe_latest(),
            _ => grid::start_grid(cameras),
        };
        // A window belongs to the thread that opened it.
        let thread = ThreadHandle::spawn("display", move || {
            let opened: Result<Box<dyn Surface>, _> = match device {
                Some(path) => framebuffer::FramebufferSurface::open(path)
                    .map(|surface| Box::new(surface) as _),
                None => window::WindowSurface::open(is_fullscreen, show_statistics, quit)
                    .map(|surface| Box::new(surface) as _),
            };
            let mut surface = match opened {
                Ok(surface) => surface,
                Err(error) => return drop(open_sender.send(Err(error))),
            };
            let _ = open_sender.send(Ok(()));
            loop {
                crossbeam_channel::select! {
                    recv(frames) -> frame => match frame {
                        Ok(frame) => surface.show_frame(Some(frame)),
                        Err(_) => break,
                    },
                    recv(stop.receiver()) -> _ => break,
                    default(Duration::from_millis(50)) => surface.show_frame(None),
                }
            }
        });
        display.thread = Some(thread);
        open_result.recv().unwrap_or(Ok(()))?;
        Ok(display)
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.stop.request();
        if let Some(thread) = self.thread.take() {
            thread.join_until(Some(Instant::now() + CLOSE_TIMEOUT)).ok();
        }
    }
}

/// A window or a framebuffer.
trait Surface {
    /// Called with each new frame, and periodically with `None` while no frame arrives.
    fn show_frame(&mut self, frame: Option<SharedFrame>);
}
