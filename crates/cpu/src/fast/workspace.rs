//! What each thread works in.
//!
//! A run cannot fail halfway, since it overwrites its inputs. So workspaces grow when a plan is
//! compiled, where a lack of memory is still an error.

use std::cell::UnsafeCell;

use wgrad_core::Result;

use super::memory::Arena;
use super::product::Tables;
use super::routine::Machine;

/// What a thread keeps from task to task. It has a page to itself, since a core also prefetches
/// the lines near those that it uses, and so would take them from another.
#[derive(Default)]
#[repr(align(4096))]
pub(super) struct Workspace {
    pub machine: Machine,
    pub arena: Arena,
    pub tables: Tables,
}

/// The elements that a kernel needs in each arena of a workspace.
#[derive(Clone, Copy, Default)]
pub(super) struct Room {
    /// For a routine's registers.
    pub cells: usize,
    /// For the kernel's own sums and tiles.
    pub arena: usize,
    /// For a product's packed operand.
    pub packed: usize,
}

impl Room {
    /// Enough for either.
    pub fn max(self, other: Self) -> Self {
        Self {
            cells: self.cells.max(other.cells),
            arena: self.arena.max(other.arena),
            packed: self.packed.max(other.packed),
        }
    }
}

/// One device's workspaces, by thread.
pub(super) struct Workspaces(Vec<UnsafeCell<Workspace>>);

// SAFETY: a workspace's pointers are used only within the launch that set them.
unsafe impl Send for Workspaces {}
// SAFETY: a shared reference gives only raw pointers, and each use says why threads do not collide.
unsafe impl Sync for Workspaces {}

impl Workspaces {
    pub fn new(threads: usize) -> Self {
        Self((0..threads).map(|_| UnsafeCell::default()).collect())
    }

    #[inline(always)]
    pub fn of(&self, thread: usize) -> *mut Workspace {
        self.0[thread].get()
    }

    pub fn reserve(&mut self, room: Room) -> Result<()> {
        self.arenas(room).try_for_each(|(arena, length)| arena.reserve(length))
    }

    /// Every thread's arenas, each with its part of `room`.
    pub fn arenas(&mut self, room: Room) -> impl Iterator<Item = (&mut Arena, usize)> {
        self.0.iter_mut().flat_map(move |workspace| {
            let Workspace { machine, arena, tables } = workspace.get_mut();
            [
                (&mut machine.arena, room.cells),
                (arena, room.arena),
                (&mut tables.packed, room.packed),
            ]
        })
    }
}
