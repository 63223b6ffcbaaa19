//! The memory of dead nodes, kept for the next step's.
//!
//! A step frees dozens of nodes at once, which overflows the allocator's own fast list.

use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::sync::Arc;

use super::Node;

const MOST_KEPT: usize = 1024;

thread_local! {
    /// Nothing else refers to these, not even weakly.
    static SPARE: RefCell<Vec<Arc<MaybeUninit<Node>>>> = const { RefCell::new(Vec::new()) };
}

/// `Arc::new(node)`.
#[inline(always)]
pub(crate) fn allocate(node: Node) -> Arc<Node> {
    let spare = SPARE.try_with(|spare| spare.borrow_mut().pop());
    let memory = spare.ok().flatten().unwrap_or_else(Arc::new_uninit);
    // SAFETY: this is the only reference to the memory, which the write initialises.
    unsafe {
        Arc::as_ptr(&memory).cast::<Node>().cast_mut().write(node);
        memory.assume_init()
    }
}

/// `drop(node)`.
pub(crate) fn release(mut node: Arc<Node>) {
    if Arc::strong_count(&node) > 1 || Arc::get_mut(&mut node).is_none() {
        return;
    }
    let address = Arc::into_raw(node);
    // SAFETY: it was the only reference, and `MaybeUninit` has the node's layout and drops nothing.
    let memory = unsafe {
        address.cast_mut().drop_in_place();
        Arc::from_raw(address.cast::<MaybeUninit<Node>>())
    };
    let _ = SPARE.try_with(|spare| {
        let mut spare = spare.borrow_mut();
        if spare.len() < MOST_KEPT {
            spare.push(memory);
        }
    });
}
