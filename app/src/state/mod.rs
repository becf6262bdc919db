//! What is saved in the state directory: passwords, login sessions, regions and the arming state.

mod arming;
mod password;
mod regions;
mod sessions;

pub use arming::Arming;
pub use password::{
    VIEWER_PASSWORD_VARIABLE, load_credentials, read_existing_password, read_password,
    service_has_other_password,
};
pub use regions::{RegionChanges, RegionStore, RegionUpdateError};
pub use sessions::SessionStore;
