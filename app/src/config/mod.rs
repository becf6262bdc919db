//! Flags and the settings file, parsed into one typed and validated [`Config`]. Nothing here starts
//! a thread or writes a file.

mod alerts;
mod file;
mod load;
mod names;
mod origin;
mod parse;
mod rules;
mod schedule;
mod sections;
mod setting;
pub mod settings;
mod time;
mod types;

pub use alerts::{AlertConfig, EndpointConfig};
pub use load::load_config;
pub use names::{find_classes, find_closest_match};
pub use parse::parse_address;
pub use schedule::Schedule;
pub use setting::Group;
pub use time::{CountPeriod, TimeBound, format_local_time};
pub use types::{Config, ModelConfig, MqttConfig, ServerConfig, SourceSettings};
