//! Objects in V8's heap. The collector may have moved any of them, so each is checked by its type.

use super::layout::Layout;
use crate::runtime::Inspector;
use crate::runtime::inspector::as_pointer;

/// In a map.
const INSTANCE_TYPE: u64 = 12;
/// In any array.
const LENGTH: u64 = 8;
const ELEMENTS: u64 = 16;

/// A string's instance type is below this, and is made of these bits.
const FIRST_NON_STRING: u64 = 128;
const REPRESENTATION: u64 = 7;
const ONE_BYTE: u64 = 8;
const UNCACHED: u64 = 16;
/// In a string.
const STRING_LENGTH: u64 = 12;
const FIRST: u64 = 16;
const SECOND: u64 = 24;
const MOST_PIECES: usize = 4096;

/// An object's address, without its tag.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Object(pub u64);

impl Object {
    /// Weak references count too.
    pub fn of(word: u64) -> Option<Self> {
        (word & 5 == 1).then(|| as_pointer(word & !3).map(Self))?
    }
}

/// A part of a string.
#[derive(Clone, Copy)]
pub enum Piece<'a> {
    Latin1(&'a [u8]),
    Utf16(&'a [[u8; 2]]),
}

/// A small integer.
pub fn smi(word: u64) -> Option<i64> {
    (word as u32 == 0).then_some(word as i64 >> 32)
}

#[derive(Clone, Copy)]
pub struct Heap<'a> {
    pub process: &'a Inspector,
    pub layout: &'a Layout,
}

impl Heap<'_> {
    pub fn type_of(self, object: Object) -> Option<u64> {
        self.type_of_map(self.field(object, 0)?)
    }

    pub fn type_of_map(self, map: Object) -> Option<u64> {
        self.process.u16(map.0 + INSTANCE_TYPE)
    }

    pub fn expect(self, object: Object, kind: u64) -> Option<Object> {
        (self.type_of(object)? == kind).then_some(object)
    }

    pub fn field(self, object: Object, offset: u64) -> Option<Object> {
        Object::of(self.process.word(object.0 + offset)?)
    }

    pub fn anchored(self, object: Object, offset: u64) -> Option<Object> {
        Object::of(self.process.anchor(object.0 + offset)?)
    }

    pub fn number(self, object: Object, offset: u64) -> Option<i64> {
        smi(self.process.word(object.0 + offset)?)
    }

    pub fn length(self, array: Object) -> Option<u64> {
        self.number(array, LENGTH)?.try_into().ok()
    }

    /// The offset of an element that the array has.
    pub fn slot(self, array: Object, index: u64) -> Option<u64> {
        (index < self.length(array)?).then(|| ELEMENTS + 8 * index)
    }

    pub fn element(self, array: Object, index: u64) -> Option<Object> {
        self.field(array, self.slot(array, index)?)
    }

    /// The contents of the array of bytes in a field.
    pub fn bytes(self, owner: Object, offset: u64) -> Option<Vec<u8>> {
        let array = self.field(owner, offset)?;
        let is_bytes = (self.layout.types.bytes).contains(&Some(self.type_of(array)?));
        is_bytes.then(|| self.process.bytes(array.0 + ELEMENTS, self.length(array)?))?
    }

    pub fn string_length(self, string: Object) -> Option<u64> {
        let is_string = self.type_of(string)? < FIRST_NON_STRING;
        is_string.then(|| self.process.u32(string.0 + STRING_LENGTH))?
    }

    /// Visits the first `limit` UTF-16 units of a string, however it is put together.
    pub fn visit_string(
        self,
        string: Object,
        limit: u64,
        mut visit: impl FnMut(Piece<'_>),
    ) -> Option<()> {
        let mut pending = vec![(string, 0, self.string_length(string)?.min(limit))];
        for _ in 0..MOST_PIECES {
            let Some((string, start, count)) = pending.pop() else {
                return Some(());
            };
            let kind = self.type_of(string).filter(|&it| it < FIRST_NON_STRING)?;
            let data = match kind & REPRESENTATION {
                _ if count == 0 => continue,
                0 => string.0 + FIRST,
                2 if kind & UNCACHED == 0 => self.process.pointer(string.0 + SECOND)?,
                1 => {
                    let first = self.field(string, FIRST)?;
                    let split = self.string_length(first)?;
                    let in_first = split.saturating_sub(start).min(count);
                    let second = self.field(string, SECOND)?;
                    pending.push((second, start.saturating_sub(split), count - in_first));
                    pending.push((first, start, in_first));
                    continue;
                }
                3 => {
                    let offset = u64::try_from(self.number(string, SECOND)?).ok()?;
                    pending.push((self.field(string, FIRST)?, start + offset, count));
                    continue;
                }
                5 => {
                    pending.push((self.field(string, FIRST)?, start, count));
                    continue;
                }
                _ => return None,
            };
            if kind & ONE_BYTE != 0 {
                visit(Piece::Latin1(&self.process.bytes(data + start, count)?));
            } else {
                let bytes = self.process.bytes(data + 2 * start, 2 * count)?;
                visit(Piece::Utf16(bytes.as_chunks().0));
            }
        }
        None
    }
}
