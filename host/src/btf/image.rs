//! The running kernel's own BTF, read in place.
//!
//! libbpf checks every type as it parses and walks them all for each search, which would be a
//! quarter of a tool's start. This BTF is the kernel's, so one pass to number the types is enough.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::sync::OnceLock;

use libbpf_rs::libbpf_sys as sys;
use memmap2::{Mmap, MmapMut, MmapOptions};

const PATH: &str = "/sys/kernel/btf/vmlinux";

/// Types are numbered this many at a time, since those that most scripts need come early.
const BLOCK: usize = 4096;

pub struct Image {
    bytes: Mmap,
    /// In words.
    types: Range<usize>,
    strings: usize,
    blocks: Box<[OnceLock<Block>]>,
}

/// For consecutive ids from 1 on: the index of the type's first word, and its kind.
struct Block {
    starts: Vec<u32>,
    kinds: Vec<u8>,
    /// Where the next block starts.
    end: usize,
}

impl Image {
    /// From Linux 6.16.
    pub fn mapped() -> Option<Self> {
        let file = File::open(PATH).ok()?;
        // SAFETY: the kernel's BTF never changes.
        Self::new(unsafe { MmapOptions::new().map_copy_read_only(&file) }.ok()?)
    }

    pub fn copied() -> Option<Self> {
        let file = File::open(PATH).ok()?;
        Self::read(&file, file.metadata().ok()?.len() as usize)
    }

    pub fn read(mut source: impl Read, length: usize) -> Option<Self> {
        let mut bytes = MmapMut::map_anon(length).ok()?;
        source.read_exact(&mut bytes).ok()?;
        Self::new(bytes.make_read_only().ok()?)
    }

    fn new(bytes: Mmap) -> Option<Self> {
        let words = words_of(&bytes);
        let [_, header, types, length, strings] = words.first_chunk()?.map(|word| word as usize);
        let types = (header + types) / 4..(header + types + length) / 4;
        let blocks = (0..=types.len() / 3 / BLOCK).map(|_| OnceLock::new());
        let image = (types.end <= words.len()).then(|| Self {
            blocks: blocks.collect(),
            types,
            strings: header + strings,
            bytes,
        })?;
        // A longer header may announce kinds that only libbpf can pass over.
        let is_known = header == size_of::<[u32; 6]>()
            || (image.blocks().last()).is_some_and(|last| last.end == image.types.end);
        is_known.then_some(image)
    }

    /// The types end at one of a kind that we do not know, since its length is unknown too.
    fn number(&self, mut at: usize) -> Block {
        let words = &words_of(&self.bytes)[..self.types.end];
        let (mut starts, mut kinds) = (Vec::with_capacity(BLOCK), Vec::with_capacity(BLOCK));
        while starts.len() < BLOCK
            && let Some(&info) = words.get(at + 1)
            && let Some(trailing) = trailing_words(info)
            && at + 3 + trailing <= words.len()
        {
            starts.push(at as u32);
            kinds.push(kind_of(info) as u8);
            at += 3 + trailing;
        }
        Block {
            starts,
            kinds,
            end: at,
        }
    }

    /// Numbers the types only as far as it is followed.
    fn blocks(&self) -> impl Iterator<Item = &Block> {
        let blocks = self.blocks.iter().scan(self.types.start, |at, slot| {
            let block = slot.get_or_init(|| self.number(*at));
            *at = block.end;
            Some(block)
        });
        blocks.take_while(|block| !block.starts.is_empty())
    }

    /// One more than the last id.
    pub fn end(&self) -> u32 {
        1 + self.blocks().map(|block| block.starts.len()).sum::<usize>() as u32
    }

    /// The type's three words, and those that follow them.
    pub fn entry(&self, id: u32) -> Option<([u32; 3], &[u32])> {
        // Id 0 is `void`, which has no entry.
        let Some(index) = (id as usize).checked_sub(1) else {
            return Some(([0; 3], &[]));
        };
        let numbered = self.blocks.get(index / BLOCK)?.get();
        let block = numbered.or_else(|| self.blocks().nth(index / BLOCK))?;
        let start = *block.starts.get(index % BLOCK)? as usize;
        let (header, rest) = words_of(&self.bytes)[start..].split_first_chunk()?;
        Some((*header, &rest[..trailing_words(header[1])?]))
    }

    /// Each id, with the index of the type's first word.
    fn of_kind(&self, kind: u32) -> impl Iterator<Item = (u32, usize)> {
        let numbered = (1..).step_by(BLOCK).zip(self.blocks());
        numbered.flat_map(move |(first, block)| {
            let found = memchr::memchr_iter(kind as u8, &block.kinds);
            found.map(move |index| (first + index as u32, block.starts[index] as usize))
        })
    }

    pub fn ids_of(&self, kind: u32) -> impl Iterator<Item = u32> {
        self.of_kind(kind).map(|(id, _)| id)
    }

    pub fn find(&self, kind: u32, name: &str) -> Option<u32> {
        let words = words_of(&self.bytes);
        let is_named = |&(_, start): &(u32, usize)| self.is_at(words[start], name);
        let search = || Some(self.of_kind(kind).find(is_named)?.0);
        self.find_by_halving(kind, name).or_else(search)
    }

    /// Newer kernels have their types in order of name, the nameless first. Nothing promises that,
    /// so a miss proves nothing.
    fn find_by_halving(&self, kind: u32, name: &str) -> Option<u32> {
        let header = |id| Some(self.entry(id)?.0);
        let is_nameless = |id| header(id).is_some_and(|[name, ..]| name == 0);
        (1..=64).all(is_nameless).then_some(())?;
        let (mut low, mut high) = (1, self.end());
        while low < high {
            let middle = low.midpoint(high);
            match self.strings_from(header(middle)?[0]) < name.as_bytes() {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        let namesakes = (low..).map_while(|id| {
            let [its_name, info, _] = header(id)?;
            self.is_at(its_name, name).then_some((id, kind_of(info)))
        });
        let mut namesakes = namesakes.filter(|&(_, its_kind)| its_kind == kind);
        Some(namesakes.next()?.0)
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
    /// By kind: the words that it always has, and those for each of its members. A branch here
    /// would be mispredicted for most types.
    const WORDS: [[u8; 2]; sys::BTF_KIND_ENUM64 as usize + 1] = {
        let mut words = [[0; 2]; _];
        words[sys::BTF_KIND_INT as usize] = [1, 0];
        words[sys::BTF_KIND_VAR as usize] = [1, 0];
        words[sys::BTF_KIND_DECL_TAG as usize] = [1, 0];
        words[sys::BTF_KIND_ARRAY as usize] = [3, 0];
        words[sys::BTF_KIND_ENUM as usize] = [0, 2];
        words[sys::BTF_KIND_FUNC_PROTO as usize] = [0, 2];
        words[sys::BTF_KIND_STRUCT as usize] = [0, 3];
        words[sys::BTF_KIND_UNION as usize] = [0, 3];
        words[sys::BTF_KIND_DATASEC as usize] = [0, 3];
        words[sys::BTF_KIND_ENUM64 as usize] = [0, 3];
        words
    };
    let [always, each] = WORDS.get(kind_of(info) as usize)?.map(usize::from);
    Some(always + each * (info & 0xff_ffff) as usize)
}
