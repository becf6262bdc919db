//! GStreamer sources. Pipelines are built from elements and properties, so user input is never
//! parsed as a pipeline description.

mod appsink_source;
mod decode;
mod demux;
mod dhav;
mod error_mapping;
mod file;
mod libcamera;
mod sample;
mod sensors;

pub(super) use appsink_source::AppSinkSource;
pub(super) use decode::{build_feed_source, build_uri_source};
pub(super) use error_mapping::SourceKind;
pub use file::VideoFile;
pub(super) use libcamera::{list_libcamera, open_libcamera};
