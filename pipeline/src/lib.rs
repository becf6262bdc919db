//! Cameras, from source to outputs and storage.

// The modules are ordered layers: each imports only earlier ones.

// Monotonic time and the clock.
pub mod time;

// Thread handles and cancellation.
pub mod thread;

// The publish-subscribe channel and its overflow policy.
pub mod broadcast;

// Files that appear only when complete.
pub mod atomic_file;

// Modes of private files.
mod permissions;

// Number, time and path formats in JSON.
mod json;

// A check for available memory.
pub mod memory;

// TLS certificate fingerprints.
pub mod certificate;

// Credentials and connection limits of the servers.
pub mod access;

// Boxes, polygons and regions.
pub mod geometry;

// Class names.
pub mod labels;

// Zones, lines and masks.
pub mod regions;

// YUV frames and their pools.
pub mod frame;

// Counters, rates and heartbeats.
pub mod metrics;

// The GStreamer wrapper, JPEG and H.264.
pub mod codec;

// The built-in scene and its detector.
pub mod test_scene;

// Cameras, streams and files to frames.
pub mod source;

// Frames to motion maps.
pub mod motion;

// Detections to tracks.
pub mod track;

// Motion and tracks to an atlas of regions of interest, and back.
pub mod roi;

// Shares the detector among cameras.
pub mod scheduler;

// Tracks to event messages.
pub mod event;

// A lost signal, and a covered or frozen image.
mod health;

// Draws tracks on frames.
pub mod annotate;

// Displays, RTSP and files.
pub mod output;

// Recordings, their database and retention.
pub mod storage;

// The four stages of one camera.
pub mod camera;

// What cameras share, and the shutdown order.
pub mod runtime;
