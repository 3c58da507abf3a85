//! A SQLite VFS that zeroes the unallocated region of each b-tree page as it is written to the
//! database file.
//!
//! `secure_delete` zeroes a row where it currently is. When SQLite rebalances a page (`rebuildPage`
//! in btree.c), it leaves old copies of the rows that it moved in that region, and they would
//! outlive the rows' deletion. The page layout is in
//! <https://sqlite.org/fileformat2.html#b_tree_pages>.

use libsqlite3_sys::{
    SQLITE_OK, SQLITE_OPEN_MAIN_DB, sqlite3_file, sqlite3_io_methods, sqlite3_vfs,
    sqlite3_vfs_find, sqlite3_vfs_register,
};
use std::{
    ffi::{CStr, c_char, c_int, c_void},
    ops::Range,
    ptr,
    sync::{
        Once,
        atomic::{AtomicPtr, Ordering},
    },
};

const NAME: &CStr = c"postern";
const INTERIOR_INDEX_PAGE: u8 = 0x02;
const LEAF_INDEX_PAGE: u8 = 0x0a;
const LEAF_TABLE_PAGE: u8 = 0x0d;

static PLATFORM_VFS: AtomicPtr<sqlite3_vfs> = AtomicPtr::new(ptr::null_mut());

/// Stored after the platform VFS's own file struct. The file's `pMethods` points to `methods`.
#[repr(C)]
struct FileMethods {
    methods: sqlite3_io_methods,
    platform_methods: sqlite3_io_methods,
}

/// Returns the VFS's name. If registration fails, opening a database with that name fails.
pub(super) fn register_vfs() -> &'static str {
    static REGISTRATION: Once = Once::new();
    // SAFETY: the default VFS lives as long as the process, and so does the leaked copy.
    REGISTRATION.call_once(|| unsafe {
        let platform_vfs = sqlite3_vfs_find(ptr::null());
        if platform_vfs.is_null() {
            return;
        }
        PLATFORM_VFS.store(platform_vfs, Ordering::Release);
        let vfs = sqlite3_vfs {
            szOsFile: (get_methods_offset(&*platform_vfs) + size_of::<FileMethods>()) as c_int,
            pNext: ptr::null_mut(),
            zName: NAME.as_ptr(),
            xOpen: Some(open_file),
            ..*platform_vfs
        };
        sqlite3_vfs_register(Box::leak(Box::new(vfs)), 0);
    });
    NAME.to_str().expect("NAME is ASCII")
}

fn get_methods_offset(platform_vfs: &sqlite3_vfs) -> usize {
    (platform_vfs.szOsFile as usize).next_multiple_of(align_of::<FileMethods>())
}

unsafe extern "C" fn open_file(
    _vfs: *mut sqlite3_vfs,
    name: *const c_char,
    file: *mut sqlite3_file,
    flags: c_int,
    output_flags: *mut c_int,
) -> c_int {
    let platform_vfs = PLATFORM_VFS.load(Ordering::Acquire);
    // SAFETY: SQLite allocates `szOsFile` 8-byte aligned bytes for `file`, and does not move them
    // while it is open.
    unsafe {
        let open = (*platform_vfs).xOpen.expect("every VFS has xOpen");
        let status = open(platform_vfs, name, file, flags, output_flags);
        // WAL frames have checksums, so they must be written unchanged.
        if status == SQLITE_OK && flags & SQLITE_OPEN_MAIN_DB != 0 {
            let platform_methods = *(*file).pMethods;
            let methods = sqlite3_io_methods {
                xWrite: Some(write_page),
                ..platform_methods
            };
            let storage = file
                .byte_add(get_methods_offset(&*platform_vfs))
                .cast::<FileMethods>();
            storage.write(FileMethods {
                methods,
                platform_methods,
            });
            (*file).pMethods = storage.cast();
        }
        status
    }
}

unsafe extern "C" fn write_page(
    file: *mut sqlite3_file,
    buffer: *const c_void,
    length: c_int,
    offset: i64,
) -> c_int {
    // SAFETY: only `open_file` installs this function, and SQLite passes a `buffer` of `length`
    // bytes.
    unsafe {
        let platform_methods = &(*(*file).pMethods.cast::<FileMethods>()).platform_methods;
        let write = platform_methods.xWrite.expect("every file has xWrite");
        let get_file_size = platform_methods
            .xFileSize
            .expect("every file has xFileSize");
        let page = std::slice::from_raw_parts(buffer.cast::<u8>(), length as usize);
        let mut file_size = 0;
        if let Some(region) = find_stale_region(page, offset)
            && get_file_size(file, &raw mut file_size) == SQLITE_OK
            && is_page_type_unambiguous(page[0], file_size.max(offset) / i64::from(length))
        {
            let mut zeroed_page = page.to_vec();
            zeroed_page[region].fill(0);
            return write(file, zeroed_page.as_ptr().cast(), length, offset);
        }
        write(file, buffer, length, offset)
    }
}

/// The bytes between the cell pointer array and the cell content area, unless they are all zero.
fn find_stale_region(page: &[u8], offset: i64) -> Option<Range<usize>> {
    if page.len() < 512 || !page.len().is_power_of_two() || offset % page.len() as i64 != 0 {
        return None;
    }
    let read_u16 = |index: usize| usize::from(u16::from_be_bytes([page[index], page[index + 1]]));
    let cell_count = read_u16(3);
    let header_size = match page[0] {
        LEAF_TABLE_PAGE | LEAF_INDEX_PAGE => 8,
        // With `auto_vacuum`, a pointer-map page can start with the same byte. Its next four bytes
        // are then zero.
        INTERIOR_INDEX_PAGE if cell_count > 0 => 12,
        _ => return None,
    };
    let content_start = if read_u16(5) == 0 {
        65_536
    } else {
        read_u16(5)
    };
    let region = header_size + 2 * cell_count..content_start;
    let combined_bits = page
        .get(region.clone())?
        .iter()
        .fold(0, |bits, byte| bits | byte);
    (combined_bits != 0).then_some(region)
}

/// Overflow and freelist pages start with a big-endian page number, whose first byte can equal
/// `page_type` only in a database of `page_type << 24` pages. The factor of two allows for pages
/// that are still only in the WAL.
fn is_page_type_unambiguous(page_type: u8, file_page_count: i64) -> bool {
    file_page_count * 2 < i64::from(page_type) << 24
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_page(header: [u8; 7]) -> Vec<u8> {
        let mut page = vec![0xff; 4096];
        page[..7].copy_from_slice(&header);
        page
    }

    #[test]
    fn only_the_unallocated_region_of_a_b_tree_page_is_stale() {
        for (description, header, expected) in [
            ("table leaf", [0x0d, 0, 0, 0, 3, 0x0f, 0], Some(14..3840)),
            (
                "empty table leaf",
                [0x0d, 0, 0, 0, 0, 0x10, 0],
                Some(8..4096),
            ),
            (
                "interior index",
                [0x02, 0, 0, 0, 3, 0x0f, 0],
                Some(18..3840),
            ),
            ("overflow", [0, 0, 0, 9, 3, 0x0f, 0], None),
            (
                "pointer map, free page first",
                [0x02, 0, 0, 0, 0, 0x05, 0],
                None,
            ),
            (
                "pointer map, b-tree page first",
                [0x05, 0, 0, 0, 3, 0x05, 0],
                None,
            ),
            (
                "content area beyond the page",
                [0x0d, 0, 0, 0, 3, 0x20, 0],
                None,
            ),
            (
                "content area inside the pointer array",
                [0x0d, 0, 0, 1, 0, 0, 0x20],
                None,
            ),
        ] {
            assert_eq!(
                find_stale_region(&build_page(header), 8192),
                expected,
                "{description}"
            );
        }
    }

    #[test]
    fn a_page_type_that_can_start_a_page_number_is_ambiguous() {
        assert!(is_page_type_unambiguous(INTERIOR_INDEX_PAGE, 1 << 23));
        assert!(!is_page_type_unambiguous(INTERIOR_INDEX_PAGE, 1 << 24));
        assert!(is_page_type_unambiguous(LEAF_TABLE_PAGE, 1 << 26));
    }
}
