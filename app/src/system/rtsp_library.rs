//! Delay-loads GStreamer's RTSP server, so that the program starts without it.
//!
//! Debian's package of that library depends on `gstreamer1.0-plugins-bad`, and through it on
//! Mesa and LLVM: over 500 MB that a recorder does not use. Each function that the bindings call is
//! therefore defined here, as a jump through a table that [`load_library`] fills. `packaging/build-deb.sh`
//! fails if the list lacks a function.

use std::ffi::{CStr, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use anyhow::{Result, ensure};

/// The Debian package that contains the library.
pub const PACKAGE: &str = "libgstrtspserver-1.0-0";
const FILE_NAME: &CStr = c"libgstrtspserver-1.0.so.0";

/// Loads the library at the first call. It must succeed before an RTSP server is created.
pub fn load_library() -> Result<()> {
    static IS_LOADED: OnceLock<bool> = OnceLock::new();
    let is_loaded = *IS_LOADED.get_or_init(fill_jump_table);
    ensure!(is_loaded, "--rtsp needs GStreamer's RTSP server; run `sudo apt install {PACKAGE}`");
    Ok(())
}

fn fill_jump_table() -> bool {
    // SAFETY: `FILE_NAME` is a C string, and the library's initializers have no preconditions.
    let library = unsafe { libc::dlopen(FILE_NAME.as_ptr(), libc::RTLD_NOW) };
    !library.is_null()
        && JUMP_TABLE.iter().all(|(name, slot)| {
            // SAFETY: `library` is never closed, and `name` ends with a NUL.
            let address = unsafe { libc::dlsym(library, name.as_ptr().cast()) };
            if !address.is_null() {
                slot.store(address, Ordering::Release);
            }
            !address.is_null()
        })
}

/// The target of every jump until [`load_library`] succeeds.
extern "C" fn exit_without_library() -> ! {
    if let Err(error) = load_library() {
        tracing::error!("{error}");
    }
    std::process::exit(1)
}

macro_rules! define_trampolines {
    ($($name:ident)*) => {
        static JUMP_TABLE: &[(&str, &AtomicPtr<c_void>)] =
            &[$((concat!(stringify!($name), "\0"), &$name::SLOT)),*];

        $(mod $name {
            use super::{*};

            pub static SLOT: AtomicPtr<c_void> = AtomicPtr::new(exit_without_library as *mut c_void);

            // SAFETY: the jump preserves the stack and every argument register, so the library's
            // function of this name receives the call unchanged. x16 is reserved for such jumps.
            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name() {
                #[cfg(target_arch = "x86_64")]
                std::arch::naked_asm!("jmp qword ptr [rip + {slot}]", slot = sym SLOT);
                #[cfg(target_arch = "aarch64")]
                std::arch::naked_asm!(
                    "adrp x16, {slot}",
                    "ldr x16, [x16, :lo12:{slot}]",
                    "br x16",
                    slot = sym SLOT,
                );
            }
        })*
    };
}

define_trampolines! {
    gst_rtsp_address_pool_add_range
    gst_rtsp_address_pool_new
    gst_rtsp_auth_add_digest
    gst_rtsp_auth_get_type
    gst_rtsp_auth_set_realm
    gst_rtsp_auth_set_supported_methods
    gst_rtsp_client_close
    gst_rtsp_client_get_connection
    gst_rtsp_client_session_filter
    gst_rtsp_media_factory_add_role_from_structure
    gst_rtsp_media_factory_new
    gst_rtsp_media_factory_set_address_pool
    gst_rtsp_media_factory_set_buffer_size
    gst_rtsp_media_factory_set_launch
    gst_rtsp_media_factory_set_protocols
    gst_rtsp_media_get_element
    gst_rtsp_mount_points_add_factory
    gst_rtsp_server_create_source
    gst_rtsp_server_get_bound_port
    gst_rtsp_server_get_mount_points
    gst_rtsp_server_get_session_pool
    gst_rtsp_server_get_thread_pool
    gst_rtsp_server_new
    gst_rtsp_server_set_address
    gst_rtsp_server_set_auth
    gst_rtsp_server_set_backlog
    gst_rtsp_server_set_content_length_limit
    gst_rtsp_server_set_service
    gst_rtsp_session_pool_cleanup
    gst_rtsp_session_pool_set_max_sessions
    gst_rtsp_thread_pool_set_max_threads
    gst_rtsp_token_is_allowed
    gst_rtsp_token_new_empty
    gst_rtsp_token_writable_structure
}
