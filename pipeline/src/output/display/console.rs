//! Disables the text console's output, cursor and blanking.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;

use rustix::fs::OFlags;
use rustix::ioctl::{Getter, IntegerSetter, Opcode, ioctl};

// From `linux/kd.h`.
const KDSETMODE: Opcode = 0x4B3A;
const KDGETMODE: Opcode = 0x4B3B;
const KD_GRAPHICS: u32 = 1;

/// A virtual console in graphics mode. Dropping it restores the previous mode.
#[derive(Debug)]
pub(super) struct GraphicsMode {
    console: File,
    previous_mode: u32,
}

impl GraphicsMode {
    /// Anyone may switch the console that they are logged in on; only root may switch another.
    pub fn enter() -> io::Result<Self> {
        Self::enter_on("/dev/tty").or_else(|_| Self::enter_on("/dev/tty0"))
    }

    fn enter_on(path: &str) -> io::Result<Self> {
        let console =
            File::options().write(true).custom_flags(OFlags::NOCTTY.bits() as i32).open(path)?;
        // SAFETY: the request writes one `int`.
        let previous_mode = unsafe { ioctl(&console, Getter::<KDGETMODE, u32>::new()) }?;
        set_mode(&console, KD_GRAPHICS)?;
        Ok(Self { console, previous_mode })
    }
}

impl Drop for GraphicsMode {
    fn drop(&mut self) {
        if let Err(error) = set_mode(&self.console, self.previous_mode) {
            tracing::warn!("cannot restore the text console: {error}");
        }
    }
}

fn set_mode(console: &File, mode: u32) -> io::Result<()> {
    // SAFETY: the request takes the mode by value.
    Ok(unsafe { ioctl(console, IntegerSetter::<KDSETMODE>::new_usize(mode as usize)) }?)
}
