//! The program's allocator. C's `malloc` is left alone: replacing it crashes under preloaded
//! libraries that allocate while mimalloc starts, such as libfaketime.

use libmimalloc_sys::{mi_free, mi_malloc, mi_realloc, mi_usable_size};
use libsqlite3_sys::{
    SQLITE_CONFIG_MALLOC, SQLITE_CONFIG_MEMSTATUS, SQLITE_OK, sqlite3_config, sqlite3_mem_methods,
};
use std::ffi::{c_int, c_void};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// SQLite allocates for every value that is bound or read, and the system's allocator is slow at
/// that.
///
/// # Safety
/// No other thread may be using SQLite.
pub unsafe fn share_with_sqlite() {
    let methods = sqlite3_mem_methods {
        xMalloc: Some(allocate_block),
        xFree: Some(mi_free),
        xRealloc: Some(resize_block),
        xSize: Some(get_block_size),
        xRoundup: Some(round_up_size),
        xInit: Some(initialize_allocator),
        xShutdown: None,
        pAppData: std::ptr::null_mut(),
    };
    // SAFETY: each option gets the one argument that it takes, and SQLite copies `methods`.
    unsafe {
        sqlite3_config(SQLITE_CONFIG_MALLOC, &raw const methods);
        // Counting its memory would make every allocation take one lock.
        sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
    }
}

unsafe extern "C" fn allocate_block(bytes: c_int) -> *mut c_void {
    // SAFETY: SQLite passes only positive sizes up to `c_int::MAX - 256`.
    unsafe { mi_malloc(bytes as usize) }
}

unsafe extern "C" fn resize_block(block: *mut c_void, bytes: c_int) -> *mut c_void {
    // SAFETY: `block` came from this allocator, and `bytes` is bounded as in `allocate_block`.
    unsafe { mi_realloc(block, bytes as usize) }
}

unsafe extern "C" fn get_block_size(block: *mut c_void) -> c_int {
    // SAFETY: `block` came from this allocator.
    unsafe { mi_usable_size(block) }
        .try_into()
        .unwrap_or(c_int::MAX)
}

extern "C" fn round_up_size(bytes: c_int) -> c_int {
    (bytes + 7) & !7
}

extern "C" fn initialize_allocator(_: *mut c_void) -> c_int {
    SQLITE_OK
}
