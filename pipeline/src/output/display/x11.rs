//! What `minifb` lacks: the screen's size, and full screen. Wayland desktops have both in XWayland.

use std::ptr::NonNull;

use x11_dl::xlib::{self, Xlib};

/// A connection to `$DISPLAY`. An X server resets when its last one closes, so this one is opened
/// before the window's and kept.
pub(super) struct X11Connection {
    library: Box<Xlib>,
    display: NonNull<xlib::Display>,
}

impl X11Connection {
    pub fn open() -> Option<Self> {
        let library = Box::new(Xlib::open().ok()?);
        // SAFETY: a null name means `$DISPLAY`. `XInitThreads` must precede any other Xlib call, as
        // in `minifb`.
        let display = unsafe {
            (library.XInitThreads)();
            (library.XOpenDisplay)(std::ptr::null())
        };
        Some(Self { display: NonNull::new(display)?, library })
    }

    pub fn get_screen_size(&self) -> (usize, usize) {
        let (xlib, display) = (&self.library, self.display.as_ptr());
        // SAFETY: the connection is open.
        unsafe {
            let screen = (xlib.XDefaultScreen)(display);
            let width = (xlib.XDisplayWidth)(display, screen);
            (width as usize, (xlib.XDisplayHeight)(display, screen) as usize)
        }
    }

    /// Asks the window manager to change the state of the mapped `window`, as EWMH specifies.
    pub fn set_fullscreen(&self, window: xlib::Window, is_fullscreen: bool) {
        let (xlib, display) = (&self.library, self.display.as_ptr());
        // SAFETY: the connection is open, the names end with a null byte, and zero is valid for
        // every field of an event.
        unsafe {
            let [state, fullscreen] = [c"_NET_WM_STATE", c"_NET_WM_STATE_FULLSCREEN"]
                .map(|name| (xlib.XInternAtom)(display, name.as_ptr(), xlib::False));
            let message = xlib::XClientMessageEvent {
                type_: xlib::ClientMessage,
                window,
                message_type: state,
                format: 32,
                // The action, up to two properties, and an application as the source.
                data: [is_fullscreen.into(), fullscreen as std::ffi::c_long, 0, 1, 0].into(),
                ..std::mem::zeroed()
            };
            let mask = xlib::SubstructureRedirectMask | xlib::SubstructureNotifyMask;
            let root = (xlib.XDefaultRootWindow)(display);
            (xlib.XSendEvent)(display, root, xlib::False, mask, &mut message.into());
            (xlib.XFlush)(display);
        }
    }
}

impl Drop for X11Connection {
    fn drop(&mut self) {
        // SAFETY: the connection is open, and is not used again.
        unsafe { (self.library.XCloseDisplay)(self.display.as_ptr()) };
    }
}
