//! A host that has no room for large arrays. The allocator is the whole process's, so this test has
//! one of its own.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use wgrad::Error;
use wgrad::prelude::*;

const COUNT: usize = 300_000;

/// Of the allocations of `COUNT` bytes or more, this many succeed.
static LARGE_ALLOCATIONS_LEFT: AtomicUsize = AtomicUsize::new(usize::MAX);

struct Capped;

// SAFETY: all memory comes from the system's allocator and goes back to it, and null is how an
// allocator refuses.
unsafe impl GlobalAlloc for Capped {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let take_one =
            || LARGE_ALLOCATIONS_LEFT.fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1));
        if layout.size() >= COUNT && take_one().is_err() {
            return std::ptr::null_mut();
        }
        // SAFETY: by the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: by the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Capped = Capped;

/// Has each large allocation of `work` fail in turn, until there is room for all of them.
fn fails_cleanly<T>(name: &str, work: impl Fn(&Device) -> wgrad::Result<T>) -> T {
    // Shaders compile meanwhile.
    work(&wgrad::device(name).unwrap()).unwrap();
    for allowed in 0.. {
        let device = wgrad::device(name).unwrap();
        LARGE_ALLOCATIONS_LEFT.store(allowed, Relaxed);
        let result = work(&device);
        LARGE_ALLOCATIONS_LEFT.store(usize::MAX, Relaxed);
        match result {
            Ok(value) => return value,
            Err(error) => assert!(matches!(error, Error::OutOfMemory { .. }), "{name}: {error}"),
        }
    }
    unreachable!("the work makes only so many allocations")
}

#[test]
fn a_lack_of_host_memory_is_an_error() {
    let bytes: Vec<u8> = (0..COUNT).map(|i| (255 - i % 256) as u8).collect();
    let gpu = wgrad::adapters().first().map(|_| "gpu");
    for name in ["cpu", "reference", "checked:cpu"].into_iter().chain(gpu) {
        let upload = |device: &Device| Tensor::from_slice(&bytes, [COUNT], device);
        assert!(fails_cleanly(name, |device| upload(device).to_vec::<u8>()) == bytes);
        let order = fails_cleanly(name, |device| upload(device).argsort(0).to_vec::<i32>());
        assert_eq!(order[..2], [255, 511]);
        let products = fails_cleanly(name, |device| {
            let column = upload(device).float().unsqueeze(1);
            column.matmul(&Tensor::ones([1, 1], device)).to_vec::<f32>()
        });
        assert_eq!(products[..2], [255.0, 254.0]);
    }

    // Only the threads' workspaces are large here.
    let device = wgrad::device("cpu").unwrap();
    let product = Tensor::ones([8, 8], &device).matmul(&Tensor::ones([8, 1024], &device));
    LARGE_ALLOCATIONS_LEFT.store(0, Relaxed);
    let refused = product.realize();
    LARGE_ALLOCATIONS_LEFT.store(usize::MAX, Relaxed);
    assert!(matches!(refused, Err(Error::OutOfMemory { .. })), "{refused:?}");
    assert_eq!(product.to_vec::<f32>().unwrap(), [8.0; 8 * 1024]);

    // Sorting's working memory is the device's, and so counts toward its budget.
    let device = wgrad::device("cpu").unwrap();
    device.set_memory_budget(Some(12 * COUNT));
    let order = Tensor::rand([COUNT], &device).argsort(0).to_vec::<i32>();
    assert!(matches!(order, Err(Error::OutOfMemory { .. })));
}
