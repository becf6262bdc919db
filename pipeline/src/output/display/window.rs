//! A resizable window, with keys for quit, pause, full screen, snapshot and the statistics line.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crossbeam_channel::{Receiver, Sender};
use jiff::ZonedDateTime;
use minifb::{InputCallback, Key, ScaleMode, Window, WindowOptions};

use super::x11::X11Connection;
use super::{Blitter, PixelFormat, Surface, SurfaceLayout};
use crate::frame::{Frame, SharedFrame, fit_size};
use crate::output::OutputError;
use crate::output::image_writer::save_jpeg;
use crate::thread::Shutdown;

const TITLE: &str = "pisight  -  Q quit, Space pause, F full screen, S snapshot, I statistics";
const PAUSED_TITLE: &str = "pisight (paused)  -  Space resume";
/// That of most cameras and screens. The window opens before the first frame is known.
const ASPECT_RATIO: (usize, usize) = (16, 9);

pub(super) struct WindowSurface {
    window: Window,
    connection: X11Connection,
    is_fullscreen: bool,
    keys: Receiver<Key>,
    frame: Option<SharedFrame>,
    is_paused: bool,
    blitter: Option<Blitter>,
    pixels: Vec<u32>,
    show_statistics: Vec<Arc<AtomicBool>>,
    quit: Shutdown,
}

/// Reports each press. Polling would miss a key that goes down and up between two frames.
struct KeyPressSender(Sender<Key>);

impl InputCallback for KeyPressSender {
    fn add_char(&mut self, _: u32) {}

    fn set_key_state(&mut self, key: Key, is_pressed: bool) {
        if is_pressed {
            let _ = self.0.try_send(key);
        }
    }
}

impl WindowSurface {
    pub fn open(
        is_fullscreen: bool,
        show_statistics: Vec<Arc<AtomicBool>>,
        quit: Shutdown,
    ) -> Result<Self, OutputError> {
        let options =
            WindowOptions { resize: true, scale_mode: ScaleMode::UpperLeft, ..Default::default() };
        let reason = "cannot connect to an X server; under Wayland, install xwayland";
        let connection = X11Connection::open().ok_or(OutputError::Window(reason.to_owned()))?;
        // A tenth is left for the title bar and the desktop's panel.
        let screen = connection.get_screen_size();
        let (width, height) = fit_size(ASPECT_RATIO, (screen.0 * 9 / 10, screen.1 * 9 / 10));
        let opened = Window::new(TITLE, width, height, options);
        let mut window = opened.map_err(|error| match error {
            minifb::Error::WindowCreate(cause) => OutputError::Window(cause),
            other => OutputError::Window(other.to_string()),
        })?;
        // The source determines the frame rate.
        window.set_target_fps(0);
        let (key_sender, keys) = crossbeam_channel::bounded(16);
        window.set_input_callback(Box::new(KeyPressSender(key_sender)));
        // This waits for the server, so the other connection's request follows the window's mapping.
        window.update();
        let mut surface = Self {
            window,
            connection,
            is_fullscreen: false,
            keys,
            frame: None,
            is_paused: false,
            blitter: None,
            pixels: Vec::new(),
            show_statistics,
            quit,
        };
        if is_fullscreen {
            surface.toggle_fullscreen();
        }
        Ok(surface)
    }

    fn toggle_fullscreen(&mut self) {
        self.is_fullscreen = !self.is_fullscreen;
        self.window.set_cursor_visibility(!self.is_fullscreen);
        self.connection.set_fullscreen(self.window.get_window_handle() as _, self.is_fullscreen);
    }

    fn handle_key(&mut self, key: Key) {
        match key {
            Key::Q | Key::Escape => self.quit.request(),
            Key::Space | Key::P => {
                self.is_paused = !self.is_paused;
                self.window.set_title(if self.is_paused { PAUSED_TITLE } else { TITLE });
            }
            Key::F | Key::F11 => self.toggle_fullscreen(),
            Key::S => self.frame.as_deref().map_or((), save_snapshot),
            Key::I => self.show_statistics.iter().for_each(|flag| _ = flag.fetch_not(Relaxed)),
            _ => {}
        }
    }
}

impl Surface for WindowSurface {
    fn show_frame(&mut self, frame: Option<SharedFrame>) {
        let new_frame = frame.filter(|_| !self.is_paused);
        let (width, height) = self.window.get_size();
        let needs_redraw = new_frame.is_some() || self.pixels.len() != width * height;
        self.frame = new_frame.or(self.frame.take());
        match &self.frame {
            Some(frame) if width > 0 && height > 0 => {
                if needs_redraw {
                    self.pixels.resize(width * height, 0);
                    let memory: &mut [u8] = bytemuck::cast_slice_mut(&mut self.pixels);
                    let format = PixelFormat::XRGB8888;
                    let screen =
                        SurfaceLayout { width, height, stride: width * format.bytes(), format };
                    let blitter = Blitter::get_or_create(&mut self.blitter, frame, screen);
                    let Ok(()) = blitter.blit_frame(frame, |offset, rows| {
                        memory[offset..][..rows.len()].copy_from_slice(rows);
                        Ok::<_, Infallible>(())
                    });
                }
                if let Err(error) = self.window.update_with_buffer(&self.pixels, width, height) {
                    tracing::debug!("the window rejected a frame: {error}");
                }
            }
            _ => self.window.update(),
        }
        while let Ok(key) = self.keys.try_recv() {
            self.handle_key(key);
        }
        if !self.window.is_open() {
            self.quit.request();
        }
    }
}

/// Saves `frame` as a JPEG in the working directory.
fn save_snapshot(frame: &Frame) {
    let path =
        PathBuf::from(ZonedDateTime::now().strftime("pisight-%Y-%m-%d-%H%M%S%.3f.jpg").to_string());
    match save_jpeg(frame.clone(), &path) {
        Ok(()) => tracing::info!("saved {}", path.display()),
        Err(error) => tracing::warn!("{error}"),
    }
}
