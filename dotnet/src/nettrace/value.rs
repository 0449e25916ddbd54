//! Payloads, decoded as they are asked for and without copying.

use std::fmt;

use super::{Cursor, Field, FieldType, Length, Text};

#[derive(Debug, Clone, Copy)]
pub enum Value<'a> {
    Bool(bool),
    Int(i64),
    UInt(u64),
    Float(f64),
    Char(char),
    /// A string, or an array of characters.
    Text(Text<'a>),
    Guid([u8; 16]),
    /// In units of 100 ns since 1601.
    Time(i64),
    Struct(Values<'a>),
    Array(Elements<'a>),
}

impl<'a> Value<'a> {
    /// The bits of any integer.
    #[inline]
    pub fn as_u64(self) -> Option<u64> {
        match self {
            Self::Bool(it) => Some(it.into()),
            Self::Char(it) => Some(it.into()),
            Self::Int(it) | Self::Time(it) => Some(it as u64),
            Self::UInt(it) => Some(it),
            _ => None,
        }
    }

    #[inline]
    pub fn as_i64(self) -> Option<i64> {
        self.as_u64().map(|bits| bits as i64)
    }

    pub fn as_f64(self) -> Option<f64> {
        match self {
            Self::Float(it) => Some(it),
            Self::Int(it) => Some(it as f64),
            Self::UInt(it) => Some(it as f64),
            _ => None,
        }
    }

    #[inline]
    pub fn as_text(self) -> Option<Text<'a>> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// A field of a struct.
    pub fn field(self, name: &str) -> Option<Self> {
        let Self::Struct(mut values) = self else {
            return None;
        };
        values.find_map(|(field, value)| (field.name == name).then_some(value))
    }
}

/// The fields of a payload or a struct. It ends early if the bytes do.
#[derive(Debug, Clone, Copy)]
pub struct Values<'a> {
    fields: &'a [Field],
    next: usize,
    start: &'a [u8],
    cursor: Cursor<'a>,
    payload: &'a [u8],
}

impl<'a> Values<'a> {
    #[inline]
    pub(super) fn new(fields: &'a [Field], cursor: Cursor<'a>, payload: &'a [u8]) -> Self {
        Self {
            fields,
            next: 0,
            start: cursor.rest(),
            cursor,
            payload,
        }
    }

    /// What follows the last field, if all of them are there.
    pub(super) fn end(mut self) -> Option<Cursor<'a>> {
        let missing = self.fields.len() - self.next;
        (self.by_ref().count() == missing).then_some(self.cursor)
    }

    fn count_in(&self, index: usize) -> Option<usize> {
        let earlier = self.fields.get(..self.next)?;
        let start = Cursor::with_pointer_size(self.start, self.cursor.pointer_size);
        let (_, count) = Self::new(earlier, start, self.payload).nth(index)?;
        Some(count.as_u64()? as usize)
    }

    #[inline]
    fn decode(&mut self, ty: &'a FieldType) -> Option<Value<'a>> {
        match ty {
            FieldType::Array(element, Length::Field(index)) => {
                let count = self.count_in(*index)?;
                array(element, count, &mut self.cursor, self.payload)
            }
            _ => decode(ty, &mut self.cursor, self.payload),
        }
    }
}

impl<'a> Iterator for Values<'a> {
    type Item = (&'a Field, Value<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let field = self.fields.get(self.next)?;
        let value = self.decode(&field.ty);
        self.next = value.map_or(self.fields.len(), |_| self.next + 1);
        Some((field, value?))
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Elements<'a> {
    ty: &'a FieldType,
    cursor: Cursor<'a>,
    payload: &'a [u8],
}

impl<'a> Elements<'a> {
    /// Those of the elements that are left.
    pub fn bytes(&self) -> &'a [u8] {
        self.cursor.rest()
    }
}

impl<'a> Iterator for Elements<'a> {
    type Item = Value<'a>;

    fn next(&mut self) -> Option<Value<'a>> {
        let before = self.bytes().len();
        decode(self.ty, &mut self.cursor, self.payload).filter(|_| self.bytes().len() < before)
    }
}

#[inline]
fn decode<'a>(ty: &'a FieldType, from: &mut Cursor<'a>, payload: &'a [u8]) -> Option<Value<'a>> {
    use FieldType as Type;
    let character = |code: u32| char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER);
    Some(match ty {
        Type::Bool => Value::Bool(from.u32()? != 0),
        Type::Bool8 => Value::Bool(from.u8()? != 0),
        Type::Char8 => Value::Char(from.u8()?.into()),
        Type::Char16 => Value::Char(character(from.u16()?.into())),
        Type::I8 => Value::Int((from.u8()? as i8).into()),
        Type::I16 => Value::Int((from.u16()? as i16).into()),
        Type::I32 => Value::Int((from.u32()? as i32).into()),
        Type::I64 => Value::Int(from.u64()? as i64),
        Type::U8 => Value::UInt(from.u8()?.into()),
        Type::U16 => Value::UInt(from.u16()?.into()),
        Type::U32 => Value::UInt(from.u32()?.into()),
        Type::U64 => Value::UInt(from.u64()?),
        Type::F32 => Value::Float(f32::from_bits(from.u32()?).into()),
        Type::F64 => Value::Float(f64::from_bits(from.u64()?)),
        Type::VarUInt => Value::UInt(from.varint()?),
        Type::VarInt => Value::Int(
            from.varint()
                .map(|it| (it >> 1) as i64 ^ -(it as i64 & 1))?,
        ),
        Type::Pointer => Value::UInt(from.pointer()?),
        Type::DateTime => Value::Time(from.u64()? as i64),
        Type::Guid => Value::Guid(from.array()?),
        Type::Utf16 => Value::Text(from.utf16()?),
        Type::Utf8 => Value::Text(from.utf8()?),
        Type::Decimal | Type::Struct(_) | Type::Array(..) | Type::Unknown => {
            return decode_compound(ty, from, payload);
        }
    })
}

#[inline(never)]
fn decode_compound<'a>(
    ty: &'a FieldType,
    from: &mut Cursor<'a>,
    payload: &'a [u8],
) -> Option<Value<'a>> {
    match ty {
        FieldType::Decimal => {
            let (flags, high, low) = (from.u32()?, from.u32()?, from.u64()?);
            let digits = (u128::from(high) << 64 | u128::from(low)) as f64;
            let size = digits / 10f64.powi((flags >> 16 & 0xff) as i32);
            Some(Value::Float(if flags >> 31 == 1 { -size } else { size }))
        }
        FieldType::Struct(fields) => {
            let values = Values::new(fields, *from, payload);
            *from = values.end()?;
            Some(Value::Struct(values))
        }
        FieldType::Array(element, length) => {
            let count = match length {
                Length::Prefixed => from.u16()?.into(),
                Length::Fixed(count) => *count as usize,
                Length::Field(_) => return None,
                Length::RelativeLocation | Length::AbsoluteLocation => {
                    let (offset, size) = (usize::from(from.u16()?), from.u16()?);
                    let is_relative = *length == Length::RelativeLocation;
                    let base = if is_relative { from.rest() } else { payload };
                    let bytes = base.get(offset..offset + usize::from(size))?;
                    return Some(elements(element, bytes, from.pointer_size, payload));
                }
            };
            array(element, count, from, payload)
        }
        _ => None,
    }
}

fn array<'a>(
    element: &'a FieldType,
    count: usize,
    from: &mut Cursor<'a>,
    payload: &'a [u8],
) -> Option<Value<'a>> {
    let start = from.rest();
    match element.scalar_size(from.pointer_size) {
        Some(size) => from.skip(size.checked_mul(count)?)?,
        None if count > start.len() => return None,
        None => (0..count).try_for_each(|_| decode(element, from, payload).map(drop))?,
    }
    let bytes = &start[..start.len() - from.rest().len()];
    Some(elements(element, bytes, from.pointer_size, payload))
}

fn elements<'a>(
    ty: &'a FieldType,
    bytes: &'a [u8],
    pointer_size: u8,
    payload: &'a [u8],
) -> Value<'a> {
    let mut cursor = Cursor::with_pointer_size(bytes, pointer_size);
    match ty {
        FieldType::Char8 => Value::Text(cursor.utf8().unwrap_or(Text::Utf8(bytes))),
        FieldType::Char16 => {
            Value::Text(cursor.utf16().unwrap_or(Text::Utf16(bytes.as_chunks().0)))
        }
        _ => Value::Array(Elements {
            ty,
            cursor,
            payload,
        }),
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |index| if index == 0 { "" } else { ", " };
        match *self {
            Self::Bool(it) => it.fmt(f),
            Self::Int(it) | Self::Time(it) => it.fmt(f),
            Self::UInt(it) => it.fmt(f),
            Self::Float(it) => it.fmt(f),
            Self::Char(it) => it.fmt(f),
            Self::Text(it) => it.fmt(f),
            Self::Guid(bytes) => {
                // The first three groups are little-endian numbers.
                let (low, high) = (u128::from_le_bytes(bytes), u128::from_be_bytes(bytes));
                let (a, b, c) = (low as u32, (low >> 32) as u16, (low >> 48) as u16);
                let (d, e) = ((high >> 48) as u16, high as u64 & 0xffff_ffff_ffff);
                write!(f, "{a:08x}-{b:04x}-{c:04x}-{d:04x}-{e:012x}")
            }
            Self::Struct(values) => {
                f.write_str("{")?;
                for (index, (field, value)) in values.enumerate() {
                    write!(f, "{}{}: {value}", comma(index), field.name)?;
                }
                f.write_str("}")
            }
            Self::Array(elements) => {
                f.write_str("[")?;
                for (index, value) in elements.enumerate() {
                    write!(f, "{}{value}", comma(index))?;
                }
                f.write_str("]")
            }
        }
    }
}
