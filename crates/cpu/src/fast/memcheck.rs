//! Tells valgrind's memcheck which bytes a kernel may touch.
//!
//! By itself it sees only whole allocations, and ours are larger than what they hold: they are
//! aligned, rounded up to a size class, and reused for smaller values.

// The numbers of the client requests, from `valgrind.h` and `memcheck.h`.
const RUNNING_ON_VALGRIND: usize = 0x1001;
const MAKE_MEM_NOACCESS: usize = 0x4d43_0000;
const MAKE_MEM_DEFINED: usize = MAKE_MEM_NOACCESS + 2;

pub(super) fn is_running() -> bool {
    request(RUNNING_ON_VALGRIND, std::ptr::null(), 0) != 0
}

pub(super) fn forbid(start: *const u8, bytes: usize) {
    request(MAKE_MEM_NOACCESS, start, bytes);
}

pub(super) fn allow(start: *const u8, bytes: usize) {
    request(MAKE_MEM_DEFINED, start, bytes);
}

/// Valgrind's answer, or 0 without it.
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
fn request(code: usize, start: *const u8, bytes: usize) -> usize {
    let arguments = [code, start.addr(), bytes, 0, 0, 0];
    let mut answer = 0;
    // SAFETY: on a processor this changes only the flags, since the rotations add up to 128 bits.
    // Valgrind knows the sequence, reads `arguments`, and changes only its own records and `rdx`.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") arguments.as_ptr(),
            inout("rdx") answer,
            options(nostack),
        );
    }
    answer
}

#[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
fn request(_: usize, _: *const u8, _: usize) -> usize {
    0
}
