//! The process and its environment.

pub mod allocator;
pub mod directories;
pub mod files;
pub mod logging;
pub mod panic;
pub mod progress;
pub mod rtsp_library;
pub mod signals;
pub mod systemd;
pub mod temperature;
pub mod tls;
