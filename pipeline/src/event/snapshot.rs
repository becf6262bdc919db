//! The best frame of an event, and its JPEG encoding.

use std::sync::{Arc, OnceLock};

use crate::codec::encode_jpeg;
use crate::frame::{Colorimetry, Frame, SharedFrame};

/// High enough for training data.
const JPEG_QUALITY: u8 = 90;

/// A retained capture frame. Events with the same best frame share one.
#[derive(Debug, Default)]
pub struct Snapshot {
    /// With the pool's permit. `None` if nothing consumes JPEGs.
    frame: Option<(SharedFrame, Arc<()>)>,
    jpeg: OnceLock<Option<Arc<[u8]>>>,
}

impl Snapshot {
    /// Returns the JPEG, which the first call encodes, converting the colors in `scratch`.
    pub fn get_jpeg(&self, scratch: &mut Frame) -> Option<Arc<[u8]>> {
        let encode = || {
            scratch.copy_from(&self.frame.as_ref()?.0);
            *scratch = std::mem::take(scratch).into_colorimetry(Colorimetry::JPEG);
            let warn = |error: &_| tracing::warn!("an event has no snapshot: {error}");
            encode_jpeg(scratch, JPEG_QUALITY).inspect_err(warn).ok().map(Arc::from)
        };
        self.jpeg.get_or_init(encode).clone()
    }
}

/// Creates snapshots, and limits how many capture frames they retain.
#[derive(Debug, Default)]
pub struct SnapshotPool {
    /// Otherwise snapshots retain no frame.
    pub needs_jpegs: bool,
    permits: Arc<()>,
    latest: std::sync::Weak<Snapshot>,
}

impl SnapshotPool {
    /// The limit on retained frames when a snapshot replaces another.
    const MAX_FRAMES_FOR_REPLACEMENT: usize = 3;
    /// The limit for an event's first snapshot.
    const MAX_FRAMES: usize = 6;

    /// Whether even a new event would get no snapshot.
    pub fn is_exhausted(&self) -> bool {
        Arc::strong_count(&self.permits) > Self::MAX_FRAMES
    }

    /// Returns a snapshot of `frame`, or `None` at the limit.
    pub fn create_snapshot(
        &mut self,
        frame: &SharedFrame,
        is_first: bool,
    ) -> Option<Arc<Snapshot>> {
        if !self.needs_jpegs {
            return Some(Arc::default());
        }
        let is_same = |it: &Arc<Snapshot>| it.frame.iter().any(|it| Arc::ptr_eq(&it.0, frame));
        let existing = self.latest.upgrade().filter(is_same);
        let limit = if is_first { Self::MAX_FRAMES } else { Self::MAX_FRAMES_FOR_REPLACEMENT };
        if existing.is_some() || Arc::strong_count(&self.permits) > limit {
            return existing;
        }
        let frame = Some((Arc::clone(frame), Arc::clone(&self.permits)));
        let snapshot = Arc::new(Snapshot { frame, jpeg: OnceLock::new() });
        self.latest = Arc::downgrade(&snapshot);
        Some(snapshot)
    }
}
