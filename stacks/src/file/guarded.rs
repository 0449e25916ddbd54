//! File mappings that survive the file's truncation.
//!
//! Touching a mapped page past the end of its file raises SIGBUS, and whoever owns a traced
//! program can truncate it at any time. The handler here puts zeros in place of the rest.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{io, mem, ptr};

use memmap2::{Mmap, MmapOptions};

/// Half of the mappings that Linux allows a process by default.
const MOST_MAPPINGS: usize = 32 << 10;

/// The start and end of each live mapping. A signal handler can take no lock, hence a fixed table.
static RANGES: [[AtomicUsize; 2]; MOST_MAPPINGS] =
    [const { [const { AtomicUsize::new(0) }; 2] }; MOST_MAPPINGS];
static PAGE_SIZE: AtomicUsize = AtomicUsize::new(0);

pub struct GuardedMap {
    map: Mmap,
    range: &'static [AtomicUsize; 2],
}

impl GuardedMap {
    pub fn new(file: &File, length: usize) -> io::Result<Self> {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(install_handler);
        // SAFETY: another process can change these bytes. They are only parsed, by safe code that
        // checks each offset as it uses it, and the handler covers truncation.
        let map = unsafe { MmapOptions::new().len(length).map(file)? };
        let start = map.as_ptr() as usize;
        let claim = |range: &&[AtomicUsize; 2]| {
            range[0].load(SeqCst) == 0
                && range[0].compare_exchange(0, start, SeqCst, SeqCst).is_ok()
        };
        let range = RANGES.iter().find(claim);
        let range = range.ok_or_else(|| io::Error::other("too many files are mapped"))?;
        range[1].store(start + map.len(), SeqCst);
        Ok(Self { map, range })
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.map
    }
}

impl Drop for GuardedMap {
    fn drop(&mut self) {
        self.range[1].store(0, SeqCst);
        self.range[0].store(0, SeqCst);
    }
}

fn install_handler() {
    PAGE_SIZE.store(rustix::param::page_size(), SeqCst);
    // SAFETY: zeros are a valid `sigaction`, and the handler has the signature of SA_SIGINFO.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_bus_error as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &action, ptr::null_mut());
    }
}

extern "C" fn on_bus_error(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`.
    let address = unsafe { (*info).si_addr() } as usize;
    let mut ranges = (RANGES.iter()).map(|[start, end]| start.load(SeqCst)..end.load(SeqCst));
    let page = address & !(PAGE_SIZE.load(SeqCst) - 1);
    let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // One page at a time could split the mapping into more pieces than the kernel allows.
    let lost = (ranges.find(|range| range.contains(&address))).map(|range| range.end - page);
    let page = page as *mut c_void;
    // SAFETY: the pages replaced belong to a live mapping of ours, which is only read. All three
    // calls are plain system calls, and so safe in a handler.
    unsafe {
        if lost.is_none_or(|size| libc::mmap(page, size, libc::PROT_READ, flags, -1, 0) != page) {
            libc::signal(libc::SIGBUS, libc::SIG_DFL);
            libc::raise(libc::SIGBUS);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    #[test]
    fn a_truncated_file_reads_as_zeros() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[7; 1 << 18]).unwrap();
        let map = super::GuardedMap::new(&file, 1 << 18).unwrap();
        assert_eq!(map.bytes()[200_000], 7);
        file.set_len(0).unwrap();
        assert!(
            std::hint::black_box(map.bytes())
                .iter()
                .all(|&byte| byte == 0)
        );
    }

    #[test]
    fn more_lost_pages_than_a_process_may_have_mappings() {
        const LENGTH: usize = 1 << 30;
        let map = super::GuardedMap::new(&tempfile::tempfile().unwrap(), LENGTH).unwrap();
        let mut every_other_page = std::hint::black_box(map.bytes()).iter().step_by(8 << 10);
        assert!(every_other_page.all(|&byte| byte == 0));
    }
}
