//! The kernel's framebuffer interface, as declared in `linux/fb.h`.

use std::fs::File;
use std::io;

use rustix::ioctl::{Getter, IntegerSetter, Opcode, Updater, ioctl, opcode};

const FBIOGET_VSCREENINFO: Opcode = 0x4600;
const FBIOGET_FSCREENINFO: Opcode = 0x4602;
const FBIOPAN_DISPLAY: Opcode = 0x4606;
const FBIOBLANK: Opcode = 0x4611;
const FBIO_WAITFORVSYNC: Opcode = opcode::write::<u32>(b'F', 0x20);
const FB_ACTIVATE_VBL: u32 = 16;
const FB_BLANK_UNBLANK: usize = 0;

/// `struct fb_bitfield`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Bitfield {
    pub offset: u32,
    pub length: u32,
    msb_right: u32,
}

/// `struct fb_var_screeninfo`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub(super) struct VariableInfo {
    pub xres: u32,
    pub yres: u32,
    xres_virtual: u32,
    pub yres_virtual: u32,
    pub xoffset: u32,
    pub yoffset: u32,
    pub bits_per_pixel: u32,
    grayscale: u32,
    /// Red, green, blue and transparency.
    pub channels: [Bitfield; 4],
    nonstd: u32,
    activate: u32,
    timings_and_reserved: [u32; 18],
}

/// `struct fb_fix_screeninfo`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub(super) struct FixedInfo {
    id: [u8; 16],
    smem_start: usize,
    pub smem_len: u32,
    type_and_visual: [u32; 3],
    xpanstep: u16,
    pub ypanstep: u16,
    ywrapstep: u16,
    pub line_length: u32,
    mmio_start: usize,
    mmio_len: u32,
    accel: u32,
    capabilities_and_reserved: [u16; 3],
}

const _: () = assert!(size_of::<VariableInfo>() == 160 && size_of::<FixedInfo>() == 80);

pub(super) fn read_screen_info(device: &File) -> io::Result<(VariableInfo, FixedInfo)> {
    // SAFETY: each request fills in exactly the structure named with it.
    unsafe {
        let variable = ioctl(device, Getter::<FBIOGET_VSCREENINFO, VariableInfo>::new())?;
        Ok((variable, ioctl(device, Getter::<FBIOGET_FSCREENINFO, FixedInfo>::new())?))
    }
}

/// From the next vertical blank, shows the part of the virtual screen that begins at row `top`.
pub(super) fn pan_display(device: &File, mut info: VariableInfo, top: u32) -> io::Result<()> {
    (info.yoffset, info.activate) = (top, FB_ACTIVATE_VBL);
    // SAFETY: the request reads and updates a `fb_var_screeninfo`.
    Ok(unsafe { ioctl(device, Updater::<FBIOPAN_DISPLAY, _>::new(&mut info)) }?)
}

/// Fails with `EBUSY` while a desktop owns the screen.
pub(super) fn wait_for_vertical_blank(
    device: &File,
    info: VariableInfo,
    fixed: &FixedInfo,
) -> io::Result<()> {
    // DRM's `FBIO_WAITFORVSYNC` checks only the first CRTC, which on a Pi is an idle writeback
    // block, and returns at once. A pan is a blocking commit on every active CRTC.
    if fixed.id.windows(3).any(|part| part == b"drm") {
        return pan_display(device, info, info.yoffset);
    }
    // SAFETY: the request reads a `u32`, the number of the display controller.
    Ok(unsafe { ioctl(device, Updater::<FBIO_WAITFORVSYNC, _>::new(&mut 0_u32)) }?)
}

pub(super) fn unblank(device: &File) -> io::Result<()> {
    // SAFETY: the request takes the blanking level by value.
    Ok(unsafe { ioctl(device, IntegerSetter::<FBIOBLANK>::new_usize(FB_BLANK_UNBLANK)) }?)
}
