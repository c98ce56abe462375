//! A server frees much on one thread that it allocated on another, which mimalloc does faster and
//! with less waste than the C library. But the keeper forks while it has threads, and its children
//! allocate, which only the C library allows.

#![expect(unsafe_code, reason = "an allocator is an unsafe trait")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::LazyLock;

use mimalloc::MiMalloc;

#[global_allocator]
static ALLOCATOR: ForThisProcess = ForThisProcess(LazyLock::new(berth_host::keeper::is_keeper));

/// An allocator that chooses once, by whether this process is a keeper.
struct ForThisProcess(LazyLock<bool>);

impl ForThisProcess {
    fn chosen(&self) -> &'static dyn GlobalAlloc {
        if *self.0 { &System } else { &MiMalloc }
    }
}

// SAFETY: the choice is made once and allocates nothing, so all calls go to the same allocator.
unsafe impl GlobalAlloc for ForThisProcess {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.chosen().alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.chosen().alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.chosen().realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.chosen().dealloc(block, layout) }
    }
}
