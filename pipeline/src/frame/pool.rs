//! Reuses frames once their last reference is dropped.

use std::mem::swap;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};

use super::{Frame, SharedFrame};
use crate::thread::lock;

/// A pool's own reference to each of its frames, except one that is being written.
pub(super) type PooledFrames = Mutex<Vec<SharedFrame>>;

/// A bounded set of frames. Each is allocated when first needed, and is free again as soon as its
/// last [`SharedFrame`] is dropped.
#[derive(Debug)]
pub struct FramePool {
    frames: Arc<PooledFrames>,
    capacity: usize,
}

/// An exclusively borrowed frame, with unspecified pixels and the metadata of its previous use.
#[derive(Debug)]
pub struct WritableFrame<'a> {
    frame: SharedFrame,
    pool: &'a mut FramePool,
}

impl FramePool {
    /// A pool that never grows past `capacity` frames.
    pub fn new(capacity: usize) -> Self {
        Self { frames: Arc::default(), capacity }
    }

    /// Returns a frame to fill, or `None` while all are in use.
    pub fn acquire_frame(&mut self) -> Option<WritableFrame<'_>> {
        let mut frames = lock(&self.frames);
        // The most recently written is the most likely to be in the cache.
        let frame = match frames.iter_mut().rposition(|frame| Arc::get_mut(frame).is_some()) {
            Some(index) => frames.remove(index),
            None => (frames.len() < self.capacity).then(SharedFrame::default)?,
        };
        drop(frames);
        Some(WritableFrame { frame, pool: self })
    }
}

impl WritableFrame<'_> {
    /// Returns a shared, read-only reference to the frame.
    pub fn into_shared(mut self) -> SharedFrame {
        self.deref_mut().pool = Arc::downgrade(&self.pool.frames);
        Arc::clone(&self.frame)
    }
}

impl Drop for WritableFrame<'_> {
    fn drop(&mut self) {
        lock(&self.pool.frames).push(Arc::clone(&self.frame));
    }
}

impl Deref for WritableFrame<'_> {
    type Target = Frame;

    fn deref(&self) -> &Frame {
        &self.frame
    }
}

impl DerefMut for WritableFrame<'_> {
    fn deref_mut(&mut self) -> &mut Frame {
        Arc::get_mut(&mut self.frame).expect("a writable frame has one owner")
    }
}

impl Frame {
    /// Becomes equal to `source`. If only its pool also references `source`, the two exchange their
    /// pixels. Otherwise the pixels are copied.
    pub fn take_from(&mut self, source: SharedFrame) {
        if let Some(pool) = source.pool.upgrade()
            && let Some(pooled) = lock(&pool).iter_mut().find(|it| Arc::ptr_eq(it, &source))
            && Arc::strong_count(&source) == 2
        {
            self.metadata = source.metadata;
            drop(source);
            return self.swap_pixels(Arc::get_mut(pooled).expect("the pool is locked"));
        }
        self.copy_from(&source);
    }

    fn swap_pixels(&mut self, other: &mut Self) {
        swap(&mut self.data, &mut other.data);
        swap(&mut self.width, &mut other.width);
        swap(&mut self.height, &mut other.height);
        swap(&mut self.colorimetry, &mut other.colorimetry);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reuses_frame_after_last_reference_is_dropped() {
        let mut pool = FramePool::new(2);
        let first = pool.acquire_frame().unwrap().into_shared();
        let (address, copy) = (Arc::as_ptr(&first), Arc::clone(&first));
        let _second = pool.acquire_frame().unwrap().into_shared();
        drop(first);
        assert!(pool.acquire_frame().is_none());
        drop(copy);
        assert_eq!(Arc::as_ptr(&pool.acquire_frame().unwrap().into_shared()), address);
    }

    #[test]
    fn take_from_copies_a_shared_frame_and_moves_an_unshared_one() {
        let (mut pool, expected) = (FramePool::new(1), Frame::new(8, 8, Default::default()));
        let mut source = pool.acquire_frame().unwrap();
        source.copy_from(&expected);
        source.metadata.index = 7;
        let source = source.into_shared();
        let (address, metadata) = (source.bytes().as_ptr(), source.metadata);

        let [mut copied, mut moved] = [(); 2].map(|()| Frame::default());
        copied.take_from(Arc::clone(&source));
        assert_eq!([copied.bytes(), source.bytes()], [expected.bytes(); 2]);
        moved.metadata.no_signal = true;
        moved.take_from(source);
        assert_eq!((moved.bytes(), moved.bytes().as_ptr()), (expected.bytes(), address));
        assert_eq!([moved.metadata, pool.acquire_frame().unwrap().metadata], [metadata; 2]);
    }
}
