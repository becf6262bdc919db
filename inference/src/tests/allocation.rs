//! Heap allocations during inference.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use super::create_session;
use crate::compiled_model::CompileOptions;
use crate::random_model::create_model_and_input;
use crate::tensor::{InputSize, InputTensor};

thread_local!(static ALLOCATION_COUNT: Cell<usize> = const { Cell::new(0) });

/// Counts each thread's allocations separately, so that concurrent tests do not interfere.
struct CountingAllocator;

// SAFETY: every call is forwarded to the system allocator.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATION_COUNT.set(ALLOCATION_COUNT.get() + 1);
        // SAFETY: the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

#[test]
fn switching_between_prepared_sizes_allocates_nothing() {
    let create_input = |columns: usize, rows: usize| {
        InputTensor::new(InputSize::new(32 * columns, 32 * rows).unwrap())
    };
    let mut session = create_session(&create_model_and_input(1).0, &CompileOptions::default());
    // More sizes than the session caches, in ascending order of arena size.
    let inputs: Vec<_> = (1..=10).map(|rows| create_input(1, rows)).collect();
    inputs.iter().for_each(|input| session.prepare_size(input.size()).unwrap());
    let mut count_allocations = |input: &InputTensor| {
        let initial_count = ALLOCATION_COUNT.get();
        session.run_inference(input, 0.1).unwrap();
        ALLOCATION_COUNT.get() - initial_count
    };
    assert_eq!(inputs.iter().map(&mut count_allocations).sum::<usize>(), 0);

    let unprepared = create_input(2, 1);
    assert!(count_allocations(&unprepared) > 0);
    assert_eq!(count_allocations(&unprepared) + count_allocations(&inputs[0]), 0);
}
