//! The table of event types, and the three ways in which traces describe one.

use foldhash::HashMap;

use super::rows::{Encoding, Row};
use super::{Cursor, EventType, Fault, Field, FieldType, Length, Values};

const MOST_DEPTH: usize = 16;
/// Enough for 20,000 ordinary types.
const MOST_BYTES: usize = 96 << 20;
const BROKEN: Fault = "the description of an event is broken";

#[derive(Default)]
pub(super) struct Types {
    pub all: Vec<EventType>,
    /// Whether each type has had an event.
    is_used: Vec<bool>,
    ids: HashMap<u32, u32>,
    /// Version 6 may forget its types and describe them again, any number of times.
    descriptions: HashMap<Box<[u8]>, u32>,
    bytes: usize,
}

impl Types {
    pub fn add_block(&mut self, mut from: Cursor<'_>, version: u32) -> Result<(), Fault> {
        if version >= 6 {
            from.sized().ok_or(BROKEN)?;
            while !from.is_empty() {
                let mut row = from.sized().ok_or(BROKEN)?;
                self.add(row.varint().ok_or(BROKEN)? as u32, row, type_of_version_6)?;
            }
            return Ok(());
        }
        let encoding = Encoding::parse(&mut from, version).ok_or(BROKEN)?;
        let mut row = Row::default();
        while !from.is_empty() {
            row.update(&mut from, encoding).ok_or(BROKEN)?;
            let mut payload = Cursor::new(from.take(row.payload_size as usize).ok_or(BROKEN)?);
            from.skip(encoding.padding(row.payload_size));
            self.add(payload.u32().ok_or(BROKEN)?, payload, type_of_version_4)?;
        }
        Ok(())
    }

    fn add(
        &mut self,
        id: u32,
        description: Cursor<'_>,
        parse: fn(Cursor<'_>) -> Option<EventType>,
    ) -> Result<(), Fault> {
        let known = self.descriptions.get(description.rest()).copied();
        // The smallest field takes 4 bytes to describe, and a character may grow to three.
        let cost = size_of::<EventType>() + description.rest().len() * (4 + size_of::<Field>() / 4);
        if self.bytes + cost + 16 * self.ids.len() > MOST_BYTES {
            return Err("the descriptions of events take too much memory");
        }
        let index = known.unwrap_or(self.all.len() as u32);
        if known.is_none() {
            let mut ty = parse(description).ok_or(BROKEN)?;
            ty.index = self.all.len();
            // `EventSource.Write` wraps its fields in a struct.
            if let [
                Field {
                    name,
                    ty: FieldType::Struct(fields),
                },
            ] = &mut ty.fields[..]
                && name.is_empty()
            {
                ty.fields = std::mem::take(fields);
            }
            crate::manifest::complete(&mut ty);
            self.all.push(ty);
            self.is_used.push(false);
            self.descriptions.insert(description.rest().into(), index);
            self.bytes += cost;
        }
        self.ids.insert(id, index);
        Ok(())
    }

    pub fn forget_ids(&mut self) {
        self.ids.clear();
    }

    /// The index of the type of an event.
    #[inline]
    pub fn find(&mut self, id: u32, payload: Cursor<'_>) -> Option<u32> {
        let index = *self.ids.get(&id)?;
        if !std::mem::replace(&mut self.is_used[index as usize], true) {
            fit_to(&mut self.all[index as usize].fields, payload);
        }
        Some(index)
    }
}

/// An EventSource has two encodings, and describes both alike. The self-describing one writes a
/// bool in one byte and a decimal as a double. Only the size of a payload tells which is in use.
#[cold]
fn fit_to(fields: &mut Vec<Field>, payload: Cursor<'_>) {
    let fits = |fields: &[Field]| {
        let end = Values::new(fields, payload, payload.rest()).end();
        end.is_some_and(|rest| rest.is_empty())
    };
    if !fits(fields) {
        let mut other = fields.clone();
        other.iter_mut().for_each(|field| shrink(&mut field.ty));
        if fits(&other) {
            *fields = other;
        }
    }
}

fn shrink(ty: &mut FieldType) {
    match ty {
        FieldType::Bool => *ty = FieldType::Bool8,
        FieldType::Decimal => *ty = FieldType::F64,
        FieldType::Array(element, _) => shrink(element),
        FieldType::Struct(fields) => fields.iter_mut().for_each(|field| shrink(&mut field.ty)),
        _ => {}
    }
}

fn type_of_version_4(mut from: Cursor<'_>) -> Option<EventType> {
    let mut ty = EventType {
        provider: from.utf16()?.into(),
        id: from.u32()?,
        name: from.utf16()?.into(),
        keywords: from.u64()?,
        version: from.u32()?,
        level: from.u32()? as u8,
        ..EventType::default()
    };
    // Runtimes have described fields wrongly. Such events can still be counted.
    let Some(fields) = fields(&mut from, Layout::TypeFirst, 0) else {
        return Some(ty);
    };
    ty.fields = fields;
    while let (Some(size), Some(tag)) = (from.u32(), from.u8()) {
        let mut part = Cursor::new(from.take(size as usize).unwrap_or_default());
        match tag {
            1 => ty.opcode = part.u8().unwrap_or(0),
            2 => ty.fields = self::fields(&mut part, Layout::NameFirst, 0).unwrap_or_default(),
            _ => {}
        }
    }
    Some(ty)
}

fn type_of_version_6(mut from: Cursor<'_>) -> Option<EventType> {
    let mut ty = EventType {
        provider: from.counted_utf8()?.into(),
        id: from.varint()? as u32,
        name: from.counted_utf8()?.into(),
        fields: fields(&mut from, Layout::Compact, 0)?,
        ..EventType::default()
    };
    let mut options = from.sized().unwrap_or(Cursor::new(&[]));
    while let Some(kind) = options.u8() {
        match kind {
            1 => ty.opcode = options.u8()?,
            3 => ty.keywords = options.u64()?,
            4 | 5 => _ = options.counted_utf8()?,
            6 => _ = (options.counted_utf8()?, options.counted_utf8()?),
            7 => options.skip(16)?,
            8 => ty.level = options.u8()?,
            9 => ty.version = options.u8()?.into(),
            _ => break,
        }
    }
    Some(ty)
}

/// How fields are described: by version 4, by the tag that version 5 adds, or by version 6.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    TypeFirst,
    NameFirst,
    Compact,
}

fn fields(from: &mut Cursor<'_>, layout: Layout, depth: usize) -> Option<Vec<Field>> {
    let count = match layout {
        Layout::Compact => from.u16()?.into(),
        _ => from.u32()?,
    };
    let mut fields = Vec::new();
    for _ in 0..count {
        let (name, ty) = match layout {
            Layout::TypeFirst => {
                let ty = field_type(from, layout, depth)?;
                (from.utf16()?, ty)
            }
            Layout::NameFirst => {
                let size = from.u32()?.checked_sub(4)?;
                let mut part = Cursor::new(from.take(size as usize)?);
                (part.utf16()?, field_type(&mut part, layout, depth)?)
            }
            Layout::Compact => {
                let mut part = from.sized()?;
                (part.counted_utf8()?, field_type(&mut part, layout, depth)?)
            }
        };
        // With these gone, the time to decode a payload follows its size.
        if !takes_no_bytes(&ty) {
            fields.push(Field::new(name, ty));
        }
    }
    Some(fields)
}

fn takes_no_bytes(ty: &FieldType) -> bool {
    match ty {
        FieldType::Struct(fields) => fields.is_empty(),
        FieldType::Array(element, Length::Fixed(count)) => *count == 0 || takes_no_bytes(element),
        _ => false,
    }
}

fn field_type(from: &mut Cursor<'_>, layout: Layout, depth: usize) -> Option<FieldType> {
    use FieldType as Type;
    if depth > MOST_DEPTH {
        return None;
    }
    let code = match layout {
        Layout::Compact => from.u8()?.into(),
        _ => from.u32()?,
    };
    Some(match code {
        1 => Type::Struct(fields(from, layout, depth + 1)?),
        3 => Type::Bool,
        4 => Type::Char16,
        5 => Type::I8,
        6 => Type::U8,
        7 => Type::I16,
        8 => Type::U16,
        9 => Type::I32,
        10 => Type::U32,
        11 => Type::I64,
        12 => Type::U64,
        13 => Type::F32,
        14 => Type::F64,
        15 => Type::Decimal,
        16 => Type::DateTime,
        17 => Type::Guid,
        18 => Type::Utf16,
        20 => Type::VarInt,
        21 => Type::VarUInt,
        23 => Type::Char8,
        26 => Type::Bool8,
        19 | 22 | 24 | 25 if layout != Layout::TypeFirst => {
            let element = field_type(from, layout, depth + 1)?;
            let length = match code {
                19 => Length::Prefixed,
                22 => Length::Fixed(from.u16()?.into()),
                24 => Length::RelativeLocation,
                _ => Length::AbsoluteLocation,
            };
            // Elements that point elsewhere could all point at one another.
            match takes_no_bytes(&element) && code != 22 || is_located(&element) {
                true => Type::Unknown,
                false => Type::Array(element.into(), length),
            }
        }
        _ => Type::Unknown,
    })
}

fn is_located(ty: &FieldType) -> bool {
    match ty {
        FieldType::Array(_, Length::RelativeLocation | Length::AbsoluteLocation) => true,
        FieldType::Struct(fields) => fields.iter().any(|field| is_located(&field.ty)),
        _ => false,
    }
}
