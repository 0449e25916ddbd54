//! Calls on memory.

use super::short::*;
use crate::constants::memory as c;

pub const CALLS: &[Signature] = calls! {
    brk(PTR).gives(ADDRESS);
    mmap(PTR, SIZE, flags(&c::PROTECTION), flags(&c::MAPPING), FD, HEX).gives(ADDRESS);
    munmap(PTR, SIZE);
    mremap(PTR, SIZE, SIZE, flags(&c::REMAP), If(3, libc::MREMAP_FIXED as u64, &PTR)).gives(ADDRESS);
    mprotect(PTR, SIZE, flags(&c::PROTECTION));
    pkey_mprotect(PTR, SIZE, flags(&c::PROTECTION), INT);
    madvise(PTR, SIZE, choice(c::ADVICE));
    msync(PTR, SIZE, flags(&c::SYNC));
    mincore(PTR, SIZE, PTR);
    mlock(PTR, SIZE);
    mlock2(PTR, SIZE, HEX);
    munlock(PTR, SIZE);
    mlockall(flags(&c::LOCK_ALL));
    munlockall();
    mseal(PTR, SIZE, HEX);
    map_shadow_stack(PTR, SIZE, HEX).gives(ADDRESS);
    remap_file_pages(PTR, SIZE, flags(&c::PROTECTION), SIZE, flags(&c::MAPPING));
    mbind(PTR, SIZE, INT, PTR, SIZE, HEX);
    get_mempolicy(PTR, PTR, SIZE, PTR, HEX);
    set_mempolicy(INT, PTR, SIZE);
    set_mempolicy_home_node(PTR, SIZE, SIZE, HEX);
    migrate_pages(INT, SIZE, PTR, PTR);
    move_pages(INT, SIZE, PTR, PTR, PTR, HEX);
};
