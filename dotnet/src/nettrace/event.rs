//! Events and their types.

use super::{Cursor, Value, Values};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum FieldType {
    /// Four bytes.
    Bool,
    Bool8,
    Char8,
    Char16,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F32,
    F64,
    VarInt,
    VarUInt,
    /// Of the traced process's size.
    Pointer,
    DateTime,
    Decimal,
    Guid,
    /// Ends with a zero.
    Utf16,
    /// Ends with a zero.
    Utf8,
    Struct(Vec<Field>),
    Array(Box<FieldType>, Length),
    /// Its size is unknown too, so it hides the fields after it.
    Unknown,
}

/// How many elements an array has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Length {
    /// The count comes first, in two bytes.
    Prefixed,
    Fixed(u32),
    /// The value of the earlier field with this index, in the same struct.
    Field(usize),
    /// The field holds the elements' size and their offset from its own end.
    RelativeLocation,
    /// The field holds the elements' size and their offset in the payload.
    AbsoluteLocation,
}

impl FieldType {
    /// The size of a number, or of another simple type that has just one.
    #[inline]
    pub fn scalar_size(&self, pointer_size: u8) -> Option<usize> {
        Some(match self {
            Self::Bool8 | Self::Char8 | Self::I8 | Self::U8 => 1,
            Self::Char16 | Self::I16 | Self::U16 => 2,
            Self::Bool | Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 | Self::DateTime => 8,
            Self::Decimal | Self::Guid => 16,
            Self::Pointer => pointer_size.into(),
            _ => return None,
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Field {
    pub name: String,
    pub ty: FieldType,
}

impl Field {
    pub fn new(name: impl Into<String>, ty: FieldType) -> Self {
        let name = name.into();
        Self { name, ty }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct EventType {
    /// Counts up from 0 in each trace, so work done for a type can be kept in a `Vec`.
    pub index: usize,
    pub provider: String,
    pub id: u32,
    pub version: u32,
    /// Empty if nothing describes the event.
    pub name: String,
    pub keywords: u64,
    pub level: u8,
    pub opcode: u8,
    pub fields: Vec<Field>,
}

impl EventType {
    /// `PROVIDER/NAME`, with the id for a name if it has none.
    pub fn full_name(&self) -> String {
        match &*self.name {
            "" => format!("{}/{}", self.provider, self.id),
            name => format!("{}/{name}", self.provider),
        }
    }

    pub fn field_index(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.name == name)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Event<'a> {
    pub ty: &'a EventType,
    /// Nanoseconds on the trace's clock, which on Linux is `CLOCK_MONOTONIC`.
    pub time: u64,
    /// As the process itself sees it, like `thread`.
    pub pid: u32,
    pub thread: u64,
    pub processor: u32,
    pub activity: [u8; 16],
    pub related_activity: [u8; 16],
    /// The leaf comes first.
    pub stack: &'a [u64],
    /// Events of one trace with the same id have the same stack. The reverse does not hold.
    pub stack_id: u64,
    pub payload: &'a [u8],
    pub pointer_size: u8,
}

impl<'a> Event<'a> {
    /// The payload, to decode by hand.
    #[inline]
    pub fn raw(&self) -> Cursor<'a> {
        Cursor::with_pointer_size(self.payload, self.pointer_size)
    }

    #[inline]
    pub fn values(&self) -> Values<'a> {
        Values::new(&self.ty.fields, self.raw(), self.payload)
    }

    #[inline]
    pub fn value_at(&self, index: usize) -> Option<Value<'a>> {
        self.values().nth(index).map(|(_, value)| value)
    }

    pub fn value(&self, name: &str) -> Option<Value<'a>> {
        self.value_at(self.ty.field_index(name)?)
    }
}
