//! Access control that the RTSP and web servers share.

mod connection_limit;
mod credentials;

pub use connection_limit::{ConnectionLimiter, ConnectionSlot};
pub use credentials::{Account, Credentials, LoginAttempt, LoginOutcome, Role};
