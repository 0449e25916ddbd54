//! What generated code needs from the kernel's BTF.
//!
//! Reading all of it takes milliseconds, so ask only when a script needs the answer. The offset of
//! a field comes cheaper from Linux 6.16, which lets the BTF be mapped: one pass finds the structs.

#![allow(unsafe_code)]

use std::fs::File;
use std::sync::OnceLock;

use libbpf_rs::libbpf_sys as sys;
use memmap2::{Mmap, MmapOptions};
pub use sonde_host::kernel_types::{are_read, function_id, struct_id};

use crate::object::Kfunc;

pub fn kfunc(name: &'static str) -> Option<Kfunc> {
    let btf_id = function_id(name)?;
    Some(Kfunc { name, btf_id })
}

/// In bytes. `path` may lead through embedded structs: `thread_info.status`.
pub fn field_offset(structure: &str, path: &str) -> Option<u32> {
    cheap_field_offset(structure, path)
        .or_else(|| sonde_host::kernel_types::field_offset(structure, path))
}

/// As [`field_offset`], unless that would mean reading all the BTF.
pub fn cheap_field_offset(structure: &str, field: &str) -> Option<u32> {
    static MAPPED: OnceLock<Option<Structs>> = OnceLock::new();
    if are_read() {
        return sonde_host::kernel_types::field_offset(structure, field);
    }
    MAPPED
        .get_or_init(Structs::of_kernel)
        .as_ref()?
        .field_offset(structure, field)
}

struct Structs {
    btf: Mmap,
    strings: usize,
    /// Where the entry of each struct is.
    entries: Vec<u32>,
}

impl Structs {
    fn of_kernel() -> Option<Self> {
        let file = File::open("/sys/kernel/btf/vmlinux").ok()?;
        // SAFETY: the kernel's BTF never changes.
        let btf = unsafe { MmapOptions::new().map_copy_read_only(&file) }.ok()?;
        let mut structs = Self {
            btf,
            strings: 0,
            entries: Vec::new(),
        };
        let [header, types, length, strings] = [4, 8, 12, 16].map(|at| structs.word(at));
        structs.strings = header? + strings?;
        let (mut at, end) = (header? + types?, header? + types? + length?);
        while at < end {
            let (kind, count) = structs.kind_and_count(at)?;
            if kind == sys::BTF_KIND_STRUCT {
                structs.entries.push(at as u32);
            }
            at += 12 + trailing_bytes(kind, count)?;
        }
        Some(structs)
    }

    fn word(&self, at: usize) -> Option<usize> {
        Some(u32::from_ne_bytes(*self.btf.get(at..)?.first_chunk()?) as usize)
    }

    fn kind_and_count(&self, entry: usize) -> Option<(u32, usize)> {
        let info = self.word(entry + 4)?;
        Some((info as u32 >> 24 & 0x7f, info & 0xff_ffff))
    }

    fn is_named(&self, entry: usize, name: &str) -> bool {
        let text = self
            .word(entry)
            .and_then(|offset| self.btf.get(self.strings + offset..));
        matches!(
            text.and_then(|text| text.strip_prefix(name.as_bytes())),
            Some([0, ..])
        )
    }

    /// Finds only the struct's own members.
    fn field_offset(&self, structure: &str, field: &str) -> Option<u32> {
        let mut entries = self.entries.iter().map(|&entry| entry as usize);
        let entry = entries.find(|&entry| self.is_named(entry, structure))?;
        let mut members = (1..=self.kind_and_count(entry)?.1).map(|index| entry + 12 * index);
        let member = members.find(|&member| self.is_named(member, field))?;
        Some((self.word(member + 8)? as u32 & 0xff_ffff) / 8)
    }
}

/// What follows the three words that start an entry. `None` for a kind that we do not know.
fn trailing_bytes(kind: u32, count: usize) -> Option<usize> {
    Some(match kind {
        sys::BTF_KIND_INT | sys::BTF_KIND_VAR | sys::BTF_KIND_DECL_TAG => 4,
        sys::BTF_KIND_ARRAY => 12,
        sys::BTF_KIND_ENUM | sys::BTF_KIND_FUNC_PROTO => 8 * count,
        sys::BTF_KIND_STRUCT
        | sys::BTF_KIND_UNION
        | sys::BTF_KIND_DATASEC
        | sys::BTF_KIND_ENUM64 => 12 * count,
        ..=sys::BTF_KIND_TYPE_TAG => 0,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mapped_offsets_are_those_that_libbpf_finds() {
        let Some(structs) = Structs::of_kernel() else {
            return assert!(
                crate::features::release() < (6, 16),
                "this kernel lets its BTF be mapped"
            );
        };
        for (name, field) in [
            ("task_struct", "comm"),
            ("task_struct", "tgid"),
            ("pid", "level"),
            ("pid", "nothing"),
        ] {
            let expected = sonde_host::kernel_types::field_offset(name, field);
            assert_eq!(
                structs.field_offset(name, field),
                expected,
                "{name}.{field}"
            );
        }
    }
}
