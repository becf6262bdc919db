//! Cache-line-aligned memory, which kernels access through raw pointers.

use std::cell::UnsafeCell;

use crate::program::ALIGNMENT;

/// Zeroed bytes. Code that dereferences [`Self::start`] must prevent data races.
pub struct AlignedBytes(Box<[UnsafeCell<u8>]>);

// SAFETY: the bytes are accessed only through raw pointers, whose users prevent races.
unsafe impl Sync for AlignedBytes {}

impl AlignedBytes {
    /// The pages are not touched until they are used.
    pub fn zeroed(length: usize) -> Self {
        // SAFETY: zero is a valid byte.
        Self(unsafe { Box::new_zeroed_slice(length + ALIGNMENT).assume_init() })
    }

    pub fn len(&self) -> usize {
        self.0.len() - ALIGNMENT
    }

    pub fn start(&self) -> *mut u8 {
        UnsafeCell::raw_get(self.0.as_ptr()).map_addr(|address| address.next_multiple_of(ALIGNMENT))
    }
}
