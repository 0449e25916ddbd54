//! A small hash table for each CPU, in front of a map that is only aggregated into.
//!
//! A hit calls no helper, hashes the key at its real length and touches no shared cache line. The
//! first keys to come take the room, until the map is cleared; the rest go to the pools. One key
//! may be in many places, and the reader adds them up.
//!
//! Each side is a lock for insertion, the bytes in use, an index, and a heap of entries: a cell and
//! then its key. An entry never moves, and it is complete before the index names it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::cell::{Cell, Search};
use super::key::{Key, KeyLayout};
use super::sides::{Sides, side_of};
use super::striped::Striped;
use crate::arch::STORES_ARE_ORDERED;
use crate::asm::{Alu, Atomic, Builder, Control, Label, Operand, Place, Var};
use crate::load::Loaded;
use crate::object::Object;

const LOCK: u32 = 0;
const USED: u32 = 8;
const INDEX: u32 = 16;
const INDEX_BITS: u32 = 10;
/// How many words of the index a key can be in.
const PROBES: u32 = 3;
const HEAP: u32 = INDEX + 8 * ((1 << INDEX_BITS) + PROBES);
const LARGEST_HEAP: u32 = 32 << 10;

/// A word of the index has 32 bits of the key's hash, then its size, then its entry's offset.
const SIZE_SHIFT: u32 = 16;
const HASH_SHIFT: u32 = 32;

/// The verifier walks each word of the longest key, and long keys are rare.
const LONGEST_KEY: u32 = 192;

/// 2^64 divided by the golden ratio.
pub const SCRAMBLE: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Debug, Clone, Copy)]
pub struct Cache {
    pub memory: Striped,
    /// The greatest offset of an entry.
    heap: u32,
    side_size: u32,
    longest_key: u32,
    cell_size: u32,
}

impl Cache {
    /// `None` if the keys are too long, or `budget` bytes are too few.
    pub fn plan(
        object: &mut Object,
        key: &KeyLayout,
        cell: &Cell,
        sides: Sides,
        budget: u32,
    ) -> Option<Self> {
        let (longest_key, cell_size) = (key.largest.min(LONGEST_KEY), cell.size());
        let entry = cell_size + longest_key;
        let heap = (entry << INDEX_BITS).min(LARGEST_HEAP);
        let side_size = HEAP + heap + entry;
        let bytes = side_size * sides.count();
        (key.fixed <= LONGEST_KEY && bytes <= budget).then(|| Self {
            memory: Striped::per_cpu(object, bytes, budget),
            heap,
            side_size,
            longest_key,
            cell_size,
        })
    }

    /// Falls through if the key has no place here.
    pub fn find_or_add(&self, b: &mut Builder, cell: &Cell, search: Search) {
        let Search {
            side, key, change, ..
        } = search;
        b.block(|b, elsewhere| {
            let size = key.size(b);
            b.jump_if(size.above(self.longest_key), elsewhere);
            let copy = self.memory.here(b);
            let table = side_of(b, copy, side, self.side_size);
            let (home, mark) = self.hash(b, key);
            let (slot, offset) = (b.add(table.plus(INDEX), home), b.unset());
            let (matched, vacant) = (b.label(), b.label());
            for _ in 0..PROBES {
                let word = b.load_word(slot.at(0));
                b.alu_into(offset, Alu::Xor, word.into(), mark.into());
                b.jump_if(offset.below(1 << SIZE_SHIFT), matched);
                b.jump_if(word.equals(0), vacant);
                b.update(slot, Alu::Add, 8);
            }
            b.jump(elsewhere);

            b.bind(vacant);
            self.add(b, table, (slot, mark), key, elsewhere, |b, at| {
                cell.start(b, at, change)
            });
            b.jump(search.done);

            b.bind(matched);
            let entry = self.entry(b, table, offset);
            key.each_word(b, self.longest_key, |b, at| {
                let (ours, theirs) = (
                    b.index(key.place, at),
                    b.index(entry.plus(self.cell_size), at),
                );
                let (ours, theirs) = (b.load_word(ours), b.load_word(theirs));
                b.jump_if(ours.differs(theirs), elsewhere);
            });
            b.set(search.pointer, entry);
            b.jump(search.found);
        });
    }

    /// The offset of the key's first word in the index, and what such a word starts with.
    fn hash(&self, b: &mut Builder, key: Key) -> (Var, Var) {
        let hash = b.var(0);
        key.each_word(b, self.longest_key, |b, at| {
            let word = b.index(key.place, at);
            let word = b.load_word(word);
            b.update(hash, Alu::Add, word);
            b.update(hash, Alu::Mul, SCRAMBLE);
        });
        let high = b.shr(hash, 32);
        b.update(hash, Alu::Xor, high);
        b.update(hash, Alu::Mul, SCRAMBLE);
        let home = b.shr(hash, 64 - INDEX_BITS);
        let size = key.size(b);
        let (mark, size) = (b.shl(hash, HASH_SHIFT), b.shl(size, SIZE_SHIFT));
        (b.shl(home, 3), b.or(mark, size))
    }

    fn entry(&self, b: &mut Builder, table: Place, offset: Var) -> Place {
        let words = b.shr(offset, 3);
        let words = b.clamp(words, self.heap / 8);
        let offset = b.shl(words, 3);
        b.index(table.plus(HEAP), offset)
    }

    fn add(
        &self,
        b: &mut Builder,
        table: Place,
        (slot, mark): (Var, Var),
        key: Key,
        refused: Label,
        start: impl FnOnce(&mut Builder, Place),
    ) {
        let used = b.load_word(table.plus(USED));
        b.jump_if(used.above(self.heap), refused);
        let others = b.try_claim(table.plus(LOCK));
        b.jump_if(others.differs(0), refused);
        let (used, taken) = (b.load_word(table.plus(USED)), b.load_word(slot.at(0)));
        // A word that is taken is far greater than any offset.
        let obstacle = b.or(used, taken);
        b.when(obstacle.above(self.heap), |b| {
            b.release(table.plus(LOCK));
            b.jump(refused);
        });
        let entry = self.entry(b, table, used);
        start(b, entry);
        let size = key.size_up_to(b, self.longest_key);
        match size {
            Operand::Imm(size) => b.copy(entry.plus(self.cell_size), key.place, size as u32),
            size => b.copy_some(entry.plus(self.cell_size), key.place, size),
        }
        let end = b.add(used, size);
        let end = b.add(end, self.cell_size);
        b.store_word(table.plus(USED), end);
        let word = b.or(mark, used);
        if STORES_ARE_ORDERED {
            b.store_word(slot.at(0), word);
        } else {
            b.fetch(Atomic::Exchange, slot.at(0), word);
        }
        b.release(table.plus(LOCK));
    }

    fn tables(self, loaded: &Loaded, side: usize) -> impl Iterator<Item = &[AtomicU64]> {
        let words = self.side_size as usize / 8;
        let copies = self.memory.each(loaded);
        let tables = copies.map(move |copy| &copy[side * words..][..words]);
        tables.filter(|table| table[USED as usize / 8].load(Acquire) != 0)
    }

    /// Visits the key and the cell of each entry.
    pub fn read(self, loaded: &Loaded, side: usize, visit: &mut impl FnMut(&[u8], &[u8])) {
        for table in self.tables(loaded, side) {
            let (head, heap) = table.split_at(HEAP as usize / 8);
            let words = head[INDEX as usize / 8..]
                .iter()
                .map(|word| word.load(Acquire));
            for word in words.filter(|&word| word != 0) {
                let (offset, size) = (
                    usize::from(word as u16),
                    usize::from((word >> SIZE_SHIFT) as u16),
                );
                let entry = &heap[offset / 8..][..(self.cell_size as usize + size) / 8];
                let entry = super::read::bytes_of(entry);
                let (cell, key) = entry.split_at(self.cell_size as usize);
                visit(key, cell);
            }
        }
    }

    /// No probe may be using `side`.
    pub fn empty(self, loaded: &Loaded, side: usize) {
        for table in self.tables(loaded, side) {
            let head = &table[..HEAP as usize / 8];
            head.iter().for_each(|word| word.store(0, Relaxed));
        }
    }
}
