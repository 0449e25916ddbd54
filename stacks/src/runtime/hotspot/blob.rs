//! The code cache, and the blobs in it: compiled methods and stubs.

use std::ops::Range;

use super::layout::Layout;
use super::method::{Method, Numbers};
use crate::runtime::{Call, Inspector};

const MOST_HEAPS: u64 = 8;
/// The segment map leads back to a block's start in hops of up to 254.
const MOST_HOPS: usize = 4096;
const FREE: u64 = 0xff;
const LONGEST_PROLOGUE: u64 = 192;
const DEEPEST_INLINING: usize = 256;

pub struct Heap {
    pub range: Range<u64>,
    segment_map: u64,
    segment_shift: u64,
}

impl Heap {
    pub fn all(process: &Inspector, layout: &Layout) -> Option<Vec<Self>> {
        let layout = &layout.cache;
        let array = process.pointer(layout.heaps)?;
        let count = process.u32(array + layout.array_length)?.min(MOST_HEAPS);
        let data = process.pointer(array + layout.array_data)?;
        let heaps = (0..count).map(|index| {
            let heap = process.pointer(data + 8 * index)?;
            Some(Self {
                range: process.pointer(heap + layout.heap_start)?
                    ..process.pointer(heap + layout.heap_end)?,
                segment_map: process.pointer(heap + layout.segment_map)?,
                segment_shift: process.u32(heap + layout.segment_shift)?.min(16),
            })
        });
        heaps.collect()
    }
}

pub struct Blob<'a> {
    process: &'a Inspector,
    layout: &'a Layout,
    address: u64,
    pub name: String,
    pub code: u64,
    /// In bytes, with the return address. 0 for a stub that keeps a frame pointer or has no frame.
    pub frame_size: i64,
}

/// What was recorded for one instruction of a compiled method.
pub struct Descriptor {
    scope: u64,
    pub is_exact: bool,
    /// The instruction is past the last record, so that only the outermost method is sure.
    is_past: bool,
}

impl<'a> Blob<'a> {
    pub fn at(process: &'a Inspector, layout: &'a Layout, heap: &Heap, pc: u64) -> Option<Self> {
        let first_segment = (pc - heap.range.start) >> heap.segment_shift;
        let mut segment = first_segment;
        for _ in 0..MOST_HOPS {
            match process.u8(heap.segment_map + segment)? {
                0 => break,
                FREE => return None,
                back => segment = segment.checked_sub(back)?,
            }
        }
        let address = heap.range.start + (segment << heap.segment_shift) + layout.cache.block_size;
        let fields = &layout.blob;
        let blob = Self {
            process,
            layout,
            address,
            name: process.text(process.pointer(address + fields.name)?)?,
            code: fields.code.of(process, address)?,
            frame_size: 8 * process.i32(address + fields.frame_words)?.max(0),
        };
        if blob.is_method() {
            process.anchor(address + fields.compile_id)?;
            // A smaller method can come to lie within this one, and leave its record as it is.
            process.anchor(heap.segment_map + (first_segment & !7))?;
        }
        (blob.code..address + process.u32(address + fields.size)?)
            .contains(&pc)
            .then_some(blob)
    }

    pub fn is_method(&self) -> bool {
        self.name == "nmethod" || self.name == "native nmethod"
    }

    /// Where the frame is complete, if that is recorded.
    pub fn prologue_end(&self) -> Option<u64> {
        // It has 16 bits in later versions, and is small or -1 in all.
        let offset = (self.process).u16(self.address + self.layout.blob.frame_complete)?;
        (offset < 0x8000).then_some(self.code + offset)
    }

    /// The first address at which the frame has its full size. The rest of a prologue may make calls.
    pub fn frame_sized_at(&self) -> Option<u64> {
        let end = self.prologue_end();
        let length = end.map_or(LONGEST_PROLOGUE, |end| end - self.code);
        let code = (self.is_method()).then(|| self.process.some_bytes(self.code, length));
        let code = code.flatten().unwrap_or_default();
        // push %rbp; sub $SIZE, %rsp
        let mut starts = code.windows(4).zip(self.code..);
        let sized = starts.find_map(|(bytes, address)| match bytes {
            [0x55, 0x48, 0x83, 0xec] => Some(address + 5),
            [0x55, 0x48, 0x81, 0xec] => Some(address + 8),
            _ => None,
        });
        sized.or(end)
    }

    /// If a frame that returns to `pc` has been deoptimised: where in it the true address is.
    pub fn displaced_return(&self, pc: u64) -> Option<u64> {
        let mut handlers = self.layout.blob.deoptimisers.iter();
        let is_handler = handlers.any(|part| part.of(self.process, self.address) == Some(pc));
        is_handler.then(|| (self.process).u32(self.address + self.layout.blob.original_pc))?
    }

    /// The record for `pc`, or else the nearest. Each covers the instructions before it.
    pub fn descriptor(&self, pc: u64) -> Option<Descriptor> {
        let fields = &self.layout.blob;
        let [start, end] = (fields.descriptors).map(|part| part.of(self.process, self.address));
        let table = self.process.bytes(start?, end?.checked_sub(start?)?)?;
        let records = table.chunks_exact(fields.descriptor_size as usize);
        let mut records = records.filter_map(|record| {
            let [offset, scope, ..] = *record.as_chunks().0 else {
                return None;
            };
            let [offset, scope] = [offset, scope].map(i32::from_ne_bytes);
            (scope > 0).then_some((i64::from(offset), scope as u64))
        });
        let wanted = (pc - self.code) as i64;
        let next = records.clone().find(|&(offset, _)| offset >= wanted);
        let (offset, scope) = next.or_else(|| records.next_back())?;
        Some(Descriptor {
            scope,
            is_exact: offset == wanted,
            is_past: next.is_none(),
        })
    }

    /// Innermost first. Without a descriptor, the method is at its start.
    pub fn calls(&self, descriptor: Option<&Descriptor>) -> Option<Vec<Call>> {
        let (process, fields) = (self.process, &self.layout.blob);
        let call =
            |field, index| Method::read(process, self.layout, process.pointer(field)?)?.call(index);
        let Some(descriptor) = descriptor else {
            return Some(vec![call(self.address + fields.method, 0)?]);
        };
        let scopes = fields.scopes.of(process, self.address)?;
        let metadata = fields.metadata.of(process, self.address)?;
        let (mut scope, mut calls) = (descriptor.scope, Vec::new());
        while scope != 0 && calls.len() < DEEPEST_INLINING {
            let bytes = process.some_bytes(scopes + scope, 15)?;
            let mut numbers = Numbers {
                bytes: &bytes,
                lowest_byte: self.layout.lowest_byte,
            };
            scope = numbers.unsigned()?.into();
            // Both count from 1. A place of 0 is the method's entry.
            let method = u64::from(numbers.unsigned()?.checked_sub(1)?);
            let index = numbers.unsigned()?.saturating_sub(1);
            if scope == 0 || !descriptor.is_past {
                calls.push(call(metadata + 8 * method, index.into())?);
            }
        }
        Some(calls)
    }
}
