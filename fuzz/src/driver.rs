//! Runs one target under libFuzzer.
//!
//! A panic does not end the run: the first input to reach each panicking line is saved, so one run
//! finds many faults. An input that takes too much time or memory is saved too, and does end it.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::HashSet;
use std::ffi::{CString, OsString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::{fs, panic};

use crate::Target;

/// Beyond what was allocated before the input, whether it is touched or not.
const MOST_BYTES: isize = 256 << 20;

/// The target, and the folder for what it finds.
static CHOSEN: OnceLock<(&Target, PathBuf)> = OnceLock::new();
static ROOM: AtomicIsize = AtomicIsize::new(isize::MAX / 2);
static NEW_PANIC: Mutex<Option<String>> = Mutex::new(None);

unsafe extern "C" {
    fn LLVMFuzzerRunDriver(
        count: *mut c_int,
        words: *mut *mut *const c_char,
        run: extern "C" fn(*const u8, usize) -> c_int,
    ) -> c_int;
}

/// With no `words`, lists the targets. Otherwise they are a target's name, a folder with `corpus`
/// and `findings` in it, and libFuzzer's own arguments.
pub fn main(tables: &[&'static [Target]], words: &[OsString]) -> u8 {
    let mut targets = tables.iter().copied().flatten();
    let [name, folder, rest @ ..] = words else {
        targets.for_each(|target| println!("{}", target.name));
        return 0;
    };
    let target = targets.find(|it| it.name == name).expect("a target's name");
    let (seeds, folder) = ((target.seeds)(), PathBuf::from(folder));
    for (index, seed) in seeds.iter().enumerate() {
        fs::write(folder.join(format!("corpus/seed-{index}")), seed).expect("a writable corpus");
    }
    // The first call may start a runtime, which no limit should count.
    (target.run)(&seeds[0]);
    CHOSEN.get_or_init(|| (target, folder.join("findings")));
    note_new_panics();

    let words = [name].into_iter().chain(rest);
    let words = Vec::from_iter(words.filter_map(|word| CString::new(word.as_bytes()).ok()));
    let mut pointers = Vec::from_iter(words.iter().map(|word| word.as_ptr()));
    let mut count = pointers.len() as c_int;
    pointers.push(std::ptr::null());
    // SAFETY: these are arguments as `main` gets them, and they outlive the call.
    unsafe { LLVMFuzzerRunDriver(&mut count, &mut pointers.as_mut_ptr(), run) as u8 }
}

fn note_new_panics() {
    let (show, seen) = (panic::take_hook(), Mutex::new(HashSet::new()));
    panic::set_hook(Box::new(move |panic| {
        let place = panic.location().map(ToString::to_string);
        let place = place.unwrap_or_default().replace(['/', ':'], "-");
        if seen.lock().unwrap().insert(place.clone()) {
            show(panic);
            *NEW_PANIC.lock().unwrap() = Some(place);
        }
    }));
}

extern "C" fn run(start: *const u8, length: usize) -> c_int {
    // SAFETY: libFuzzer passes `length` bytes, at an address that is never null.
    let input = unsafe { std::slice::from_raw_parts(start, length) };
    let (target, findings) = CHOSEN.get().expect("a target was chosen");
    ROOM.store(MOST_BYTES, Relaxed);
    let _ = panic::catch_unwind(|| (target.run)(input));
    if let Some(place) = NEW_PANIC.lock().unwrap().take() {
        fs::write(findings.join(format!("panic-{place}")), input).expect("a writable folder");
    }
    0
}

/// Fails past the limit, upon which Rust aborts and libFuzzer saves the input.
struct Limited;

#[global_allocator]
static ALLOCATOR: Limited = Limited;

fn within_limit(more: isize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
    if ROOM.fetch_sub(more, Relaxed) >= more {
        return allocate();
    }
    // Reporting the failure takes memory too.
    ROOM.store(MOST_BYTES, Relaxed);
    std::process::abort()
}

// SAFETY: every call is passed on to the system's allocator as it is.
unsafe impl GlobalAlloc for Limited {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the same.
        within_limit(layout.size() as isize, || unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        within_limit(layout.size() as isize, || unsafe {
            System.alloc_zeroed(layout)
        })
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let more = size as isize - layout.size() as isize;
        // SAFETY: as above.
        within_limit(more, || unsafe { System.realloc(old, layout, size) })
    }

    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        ROOM.fetch_add(layout.size() as isize, Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(old, layout) }
    }
}
