//! The running kernel's own BTF, read in place.
//!
//! libbpf checks every type as it parses and walks them all for each search, which would be a
//! quarter of a tool's start. This BTF is the kernel's, so one pass to number the types is enough.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::Read;

use libbpf_rs::libbpf_sys as sys;
use memmap2::{Mmap, MmapMut, MmapOptions};

const PATH: &str = "/sys/kernel/btf/vmlinux";

pub struct Image {
    bytes: Mmap,
    strings: usize,
    /// By id: the index of the type's first word, and its kind. Id 0 is `void`, which has no entry.
    starts: Vec<u32>,
    kinds: Vec<u8>,
}

impl Image {
    /// From Linux 6.16.
    pub fn mapped() -> Option<Self> {
        let file = File::open(PATH).ok()?;
        // SAFETY: the kernel's BTF never changes.
        Self::new(unsafe { MmapOptions::new().map_copy_read_only(&file) }.ok()?)
    }

    pub fn copied() -> Option<Self> {
        let mut file = File::open(PATH).ok()?;
        let mut bytes = MmapMut::map_anon(file.metadata().ok()?.len() as usize).ok()?;
        file.read_exact(&mut bytes).ok()?;
        Self::new(bytes.make_read_only().ok()?)
    }

    fn new(bytes: Mmap) -> Option<Self> {
        let words = words_of(&bytes);
        let [_, header, types, length, strings] = words.first_chunk()?.map(|word| word as usize);
        let (mut at, end) = ((header + types) / 4, (header + types + length) / 4);
        let most = length / 12 + 1;
        let (mut starts, mut kinds) = (Vec::with_capacity(most), Vec::with_capacity(most));
        starts.push(0);
        kinds.push(0);
        while at < end {
            let info = *words.get(at + 1)?;
            starts.push(at as u32);
            kinds.push(kind_of(info) as u8);
            at += 3 + trailing_words(info)?;
        }
        (at <= words.len()).then_some(Self {
            strings: header + strings,
            bytes,
            starts,
            kinds,
        })
    }

    /// One more than the last id.
    pub fn end(&self) -> u32 {
        self.starts.len() as u32
    }

    /// The type's three words, and those that follow them.
    pub fn entry(&self, id: u32) -> Option<([u32; 3], &[u32])> {
        if id == 0 {
            return Some(([0; 3], &[]));
        }
        let start = *self.starts.get(id as usize)? as usize;
        let (header, rest) = words_of(&self.bytes)[start..].split_first_chunk()?;
        Some((*header, &rest[..trailing_words(header[1])?]))
    }

    pub fn ids_of(&self, kind: u32) -> impl Iterator<Item = u32> {
        let numbered = (0..).zip(&self.kinds);
        numbered.filter_map(move |(id, &own)| (u32::from(own) == kind).then_some(id))
    }

    pub fn find(&self, kind: u32, name: &str) -> Option<u32> {
        let words = words_of(&self.bytes);
        let name_of = |id: u32| words[self.starts[id as usize] as usize];
        self.ids_of(kind).find(|&id| self.is_at(name_of(id), name))
    }

    /// Whether the string at `offset` is `name`.
    pub fn is_at(&self, offset: u32, name: &str) -> bool {
        // Few strings are of the same length, and that test needs no call.
        let start = self.strings + offset as usize;
        let end = start + name.len();
        self.bytes.get(end) == Some(&0) && self.bytes[start..end] == *name.as_bytes()
    }

    /// All the strings from `offset` on.
    pub fn strings_from(&self, offset: u32) -> &[u8] {
        let rest = self.bytes.get(self.strings + offset as usize..);
        rest.unwrap_or_default()
    }
}

fn words_of(bytes: &Mmap) -> &[u32] {
    // SAFETY: a mapping starts on a page, and any four bytes are a word.
    unsafe { std::slice::from_raw_parts(bytes.as_ptr().cast(), bytes.len() / 4) }
}

pub fn kind_of(info: u32) -> u32 {
    info >> 24 & 0x7f
}

/// What follows the three words that start an entry. `None` for a kind that we do not know.
pub fn trailing_words(info: u32) -> Option<usize> {
    let count = (info & 0xff_ffff) as usize;
    Some(match kind_of(info) {
        sys::BTF_KIND_INT | sys::BTF_KIND_VAR | sys::BTF_KIND_DECL_TAG => 1,
        sys::BTF_KIND_ARRAY => 3,
        sys::BTF_KIND_ENUM | sys::BTF_KIND_FUNC_PROTO => 2 * count,
        sys::BTF_KIND_STRUCT
        | sys::BTF_KIND_UNION
        | sys::BTF_KIND_DATASEC
        | sys::BTF_KIND_ENUM64 => 3 * count,
        ..=sys::BTF_KIND_TYPE_TAG => 0,
        _ => return None,
    })
}
