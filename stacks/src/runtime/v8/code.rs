//! Machine code that V8 compiled: finding its record, and the functions in it at an address.

use super::function::{Clues, Function, Sources, bytecode_of};
use super::heap::{Heap, Object};
use super::maglev;
use super::positions::{Position, baseline_bytecode};
use crate::runtime::Call;

/// In `InstructionStream`, and back from `Code`.
const CODE: u64 = 8;
const INSTRUCTIONS: u64 = 32;
const KIND_MASK: u64 = 15;
const PATTERN_KIND: u64 = 3;
const LARGEST_CODE: u64 = 1 << 20;
const DEEPEST_INLINING: usize = 256;
/// A position, and the index of the function among the literals.
const INLINING_SIZE: usize = 16;

pub struct Code {
    object: Object,
    /// Of the address that it was found by.
    pub offset: u64,
    kind: u64,
}

impl Code {
    /// The instructions follow a header, which is the first that is met on the way down.
    pub fn around(heap: Heap<'_>, pc: u64, lowest: u64) -> Option<Self> {
        let lowest = lowest.max(pc.saturating_sub(LARGEST_CODE));
        let code = heap.process.search_down(lowest..pc, |address, word| {
            let is_header = heap.type_of_map(Object::of(word)?)? == heap.layout.types.instructions;
            is_header.then(|| Self::of(heap, Object(address)))?
        });
        Self::at(heap, code?, pc)
    }

    fn of(heap: Heap<'_>, instructions: Object) -> Option<Object> {
        let code = heap.expect(heap.field(instructions, CODE)?, heap.layout.types.code)?;
        (heap.field(code, INSTRUCTIONS)? == instructions).then_some(())?;
        heap.anchored(instructions, CODE)
    }

    fn at(heap: Heap<'_>, object: Object, pc: u64) -> Option<Self> {
        let (process, version) = (heap.process, heap.layout.version);
        let offset = pc.checked_sub(process.pointer(object.0 + version.instruction_start)?)?;
        let kind = process.u8(object.0 + version.code_flags)? & KIND_MASK;
        (offset < process.u32(object.0 + version.instruction_size)?).then_some(Self {
            object,
            offset,
            kind,
        })
    }

    pub fn is_javascript(&self, heap: Heap<'_>) -> bool {
        self.kind > heap.layout.first_javascript_kind
    }

    pub fn is_pattern(&self) -> bool {
        self.kind == PATTERN_KIND
    }

    pub fn is_baseline(&self, heap: Heap<'_>) -> bool {
        self.kind == heap.layout.baseline_kind
    }

    /// Baseline code starts with two loads and a call to the builtin that makes its frame.
    pub fn is_framed(&self, heap: Heap<'_>) -> bool {
        const FIRST_CALL: u64 = 15;
        !self.is_baseline(heap) || self.offset > FIRST_CALL
    }

    /// Baseline code does not lead to its function, so that takes clues from the frame.
    pub fn baseline_call(
        &self,
        heap: Heap<'_>,
        sources: &mut Sources,
        clues: Clues,
    ) -> Option<Call> {
        let layout = heap.layout;
        let data = heap.anchored(self.object, layout.version.deoptimisation_data)?;
        let bytecode = bytecode_of(heap, data)?;
        let place = || {
            let lengths = heap.bytes(self.object, layout.version.code_positions)?;
            let start = bytecode.0 + layout.bytecode_data;
            let bytes = heap.process.bytes(start, heap.length(bytecode)?)?;
            baseline_bytecode(&lengths, self.offset, &bytes, &layout.bytecode_sizes)
        };
        bytecode_call(heap, sources, clues, bytecode, place())
    }

    /// Innermost first.
    pub fn optimised_calls(
        &self,
        heap: Heap<'_>,
        sources: &mut Sources,
        is_return: bool,
    ) -> Option<Vec<Call>> {
        let layout = heap.layout;
        let data = heap.anchored(self.object, layout.version.deoptimisation_data)?;
        (heap.process).anchor(data.0 + heap.slot(data, layout.optimisation_id)?)?;
        heap.process.without_anchors(|| {
            let is_maglev = self.kind == layout.baseline_kind + 1;
            let translated =
                is_maglev.then(|| self.translated_calls(heap, sources, data, is_return));
            translated
                .flatten()
                .or_else(|| self.inlined_calls(heap, sources, data))
        })
    }

    fn translated_calls(
        &self,
        heap: Heap<'_>,
        sources: &mut Sources,
        data: Object,
        is_return: bool,
    ) -> Option<Vec<Call>> {
        let (process, layout) = (heap.process, heap.layout);
        let maglev = layout.version.maglev.as_ref()?;
        let start = process.pointer(self.object.0 + layout.version.instruction_start)?;
        let sizes = self.object.0 + layout.version.instruction_size;
        let (size, tables) = (process.u32(sizes)?, process.u32(sizes + 4)?);
        let bytes = process.bytes(start, size + tables)?;
        let (code, table) = bytes.split_at(size as usize);
        let calls = maglev::calls(maglev, table)?;
        // After three counts, each point has its bytecode offset, its translation and its exit.
        let first = layout.inlining_positions + 4;
        let length = heap.length(data)?.checked_sub(first)?;
        let points = process.bytes(data.0 + heap.slot(data, first)?, 8 * length)?;
        let points = points.as_chunks::<8>().0.as_chunks::<3>().0;
        let number = |word: [u8; 8]| u64::from_ne_bytes(word) >> 32;
        let exits: Vec<_> = points.iter().map(|point| number(point[2])).collect();
        // A frame that is due to be deoptimised returns to its exit.
        let returning = || {
            maglev::at_return(&calls, self.offset + 1)
                .or_else(|| exits.iter().position(|&exit| exit == self.offset + 1))
        };
        let point = is_return.then(returning).flatten().or_else(|| {
            maglev::next_point(code, self.offset + u64::from(is_return), &calls, &exits)
        })?;
        let translations = heap.bytes(data, heap.slot(data, 0)?)?;
        let scopes = maglev::scopes(
            maglev,
            &translations,
            number(points.get(point)?[1]) as usize,
        )?;
        let literals = heap.element(data, layout.literals)?;
        let calls = scopes.iter().rev().take(DEEPEST_INLINING).map(|scope| {
            let function = Function::new(heap, heap.element(literals, scope.function)?)?;
            function.call(
                heap,
                sources,
                function.position(heap, scope.bytecode_offset),
            )
        });
        calls.collect()
    }

    fn inlined_calls(
        &self,
        heap: Heap<'_>,
        sources: &mut Sources,
        data: Object,
    ) -> Option<Vec<Call>> {
        let layout = heap.layout;
        let outer = Function::new(heap, heap.element(data, layout.outer_function)?)?;
        let table = heap.bytes(self.object, layout.version.code_positions);
        let position = table.and_then(|table| Position::at(&table, self.offset as i64));
        let (mut position, mut calls) = (position.unwrap_or_default(), Vec::new());
        while let Some(inlining) = position.inlining() {
            let all = heap.bytes(data, heap.slot(data, layout.inlining_positions)?)?;
            let record = all.as_chunks::<INLINING_SIZE>().0.get(inlining)?;
            let (caller, rest) = record.split_first_chunk()?;
            let function = match u64::try_from(i32::from_ne_bytes(*rest.first_chunk()?)) {
                Ok(literal) => {
                    let literals = heap.element(data, layout.literals)?;
                    Function::new(heap, heap.element(literals, literal)?)?
                }
                Err(_) => outer,
            };
            calls.push(function.call(heap, sources, position.in_script())?);
            position = Position(u64::from_ne_bytes(*caller));
            (calls.len() < DEEPEST_INLINING).then_some(())?;
        }
        calls.push(outer.call(heap, sources, position.in_script())?);
        Some(calls)
    }
}

pub fn bytecode_call(
    heap: Heap<'_>,
    sources: &mut Sources,
    clues: Clues,
    bytecode: Object,
    place: Option<i64>,
) -> Option<Call> {
    let function = sources.function(heap, bytecode, clues)?;
    function.call(
        heap,
        sources,
        place.and_then(|place| function.position(heap, place)),
    )
}
