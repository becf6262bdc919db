//! Detects a lack of memory before a C library would abort on it.

use bytesize::ByteSize;

/// Frames of this size need more memory than the process can get.
#[derive(Debug, thiserror::Error)]
#[error(
    "{width}x{height} video needs {} more memory than is in use, which is not available; \
     scale it down or raise the memory limit",
    ByteSize(*.bytes as u64).display().si()
)]
pub struct InsufficientMemory {
    width: usize,
    height: usize,
    bytes: usize,
}

/// Fails unless `frame_count` 4:2:0 frames fit in the address space. It touches no page.
pub fn check_frame_memory(
    (width, height): (usize, usize),
    frame_count: usize,
) -> Result<(), InsufficientMemory> {
    let bytes = (width * height / 2).saturating_mul(3 * frame_count);
    let mut probe = Vec::<u8>::new();
    std::hint::black_box(&mut probe).try_reserve_exact(bytes).map_err(|_| InsufficientMemory {
        width,
        height,
        bytes,
    })
}
