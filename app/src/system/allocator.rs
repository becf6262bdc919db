//! Keeps the resident memory close to what is in use.

/// Must be called before any other thread exists.
pub fn configure_allocator() {
    // A source that is reopened gets new threads. With a heap for each, glibc would keep the old
    // threads' frames: 30 MB after a few reconnections.
    #[cfg(target_env = "gnu")]
    // SAFETY: no other thread exists yet.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
    // x264 requests huge pages, which makes 4 MB of its unused buffers resident.
    let _ = rustix::thread::disable_transparent_huge_pages(true);
}

/// Returns the heap's free pages to the kernel, such as those of a model that has been compiled.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}
