//! Objects and what their fields and elements hold.

use std::rc::Rc;

use sonde_stacks::assembly::Table;

use super::Runtime;
use super::names::one_line;
use super::types::{Field, Kind, Type};
use crate::dac::Sos;
use crate::dac::records::ObjectData;
use crate::record::decode_all;

/// The collector may be using the low bits of an object's pointer to its type.
pub const TYPE_MASK: u64 = !7;

#[derive(Clone)]
pub struct Object {
    pub address: u64,
    pub ty: Rc<Type>,
    /// Of an array or a string; otherwise 0.
    pub length: u32,
}

impl Object {
    #[inline]
    pub fn size(&self) -> u64 {
        let data = &self.ty.data;
        let size = u64::from(data.component_size) * u64::from(self.length);
        (size + u64::from(data.base_size)).max(24)
    }
}

#[derive(Clone)]
pub enum Value {
    Null,
    Bool(bool),
    Char(u16),
    Integer(i128),
    Float(f64),
    /// Also a reference to an object that is not in the dump.
    Pointer(u64),
    Enum(i128, Rc<Type>),
    Object(Object),
    Struct(u64, Rc<Type>),
}

impl Value {
    pub fn integer(&self) -> Option<i64> {
        match *self {
            Self::Integer(number) | Self::Enum(number, _) => Some(number as i64),
            Self::Pointer(address) => Some(address as i64),
            _ => None,
        }
    }

    pub fn object(self) -> Option<Object> {
        match self {
            Self::Object(object) => Some(object),
            _ => None,
        }
    }

    /// Where its fields start, and the type that has them.
    pub fn body(&self) -> Option<(u64, &Rc<Type>)> {
        match self {
            Self::Object(object) => Some((object.address + 8, &object.ty)),
            Self::Struct(address, ty) => Some((*address, ty)),
            _ => None,
        }
    }
}

impl From<&Object> for Value {
    fn from(object: &Object) -> Self {
        Self::Object(object.clone())
    }
}

impl Runtime {
    pub fn object(&self, address: u64) -> Option<Object> {
        let ty = self
            .dump
            .word(address)
            .filter(|_| address.is_multiple_of(8))?;
        let ty = self.ty(ty & TYPE_MASK)?;
        let length = match ty.data.component_size {
            0 => 0,
            _ => self.dump.get(address + 8)?,
        };
        Some(Object {
            address,
            ty,
            length,
        })
    }

    /// What is stored at `address`. `ty` matters for structs and enums.
    pub fn value(&self, address: u64, kind: Kind, ty: u64) -> Option<Value> {
        let dump = &self.dump;
        Some(match kind.0 {
            _ if kind.is_reference() => match dump.word(address)? {
                0 => Value::Null,
                target => (self.object(target)).map_or(Value::Pointer(target), Value::Object),
            },
            0x02 => Value::Bool(dump.get::<u8>(address)? != 0),
            0x03 => Value::Char(dump.get(address)?),
            0x04 => Value::Integer(dump.get::<i8>(address)?.into()),
            0x05 => Value::Integer(dump.get::<u8>(address)?.into()),
            0x06 => Value::Integer(dump.get::<i16>(address)?.into()),
            0x07 => Value::Integer(dump.get::<u16>(address)?.into()),
            0x08 => Value::Integer(dump.get::<i32>(address)?.into()),
            0x09 => Value::Integer(dump.get::<u32>(address)?.into()),
            0x0a => Value::Integer(dump.get::<i64>(address)?.into()),
            0x0b => Value::Integer(dump.get::<u64>(address)?.into()),
            // By way of its digits, so that 0.1f stays 0.1.
            0x0c => Value::Float(dump.get::<f32>(address)?.to_string().parse().ok()?),
            0x0d => Value::Float(dump.get(address)?),
            0x11 => Value::Struct(address, self.ty(ty)?),
            _ => Value::Pointer(dump.word(address)?),
        })
    }

    /// The value of a field that is stored at `address`.
    pub fn stored(&self, address: u64, field: &Field) -> Option<Value> {
        let is_enum = |ty: &Rc<Type>| {
            self.ty(ty.data.parent)
                .is_some_and(|it| &*self.type_name(&it) == "System.Enum")
        };
        let ty = || self.ty(field.data.ty).filter(is_enum);
        Some(match self.value(address, field.kind(), field.data.ty)? {
            Value::Integer(it) => ty().map_or(Value::Integer(it), |ty| Value::Enum(it, ty)),
            other => other,
        })
    }

    pub fn read(&self, of: &Value, field: &Field) -> Option<Value> {
        self.stored(of.body()?.0 + u64::from(field.data.offset), field)
    }

    /// Follows field names with dots between them.
    pub fn field(&self, of: impl Into<Value>, path: &str) -> Option<Value> {
        path.split('.').try_fold(of.into(), |value, name| {
            self.read(&value, self.instance_field(value.body()?.1, name)?)
        })
    }

    pub fn number(&self, of: impl Into<Value>, path: &str) -> Option<i64> {
        self.field(of, path)?.integer()
    }

    pub fn reference(&self, of: impl Into<Value>, path: &str) -> Option<Object> {
        self.field(of, path)?.object()
    }

    /// How the elements are stored, and their type. `None` unless it is an array.
    pub fn element_type(&self, array: &Object) -> Option<(Kind, u64)> {
        *array.ty.element.get_or_init(|| {
            let data: ObjectData = self.dac.get(Sos::ObjectData, &[array.address])?;
            let is_array = array.ty.data.component_size != 0 && !self.is_string(array);
            is_array.then_some((Kind(data.element_kind), data.element_type))
        })
    }

    pub fn is_array(&self, object: &Object) -> bool {
        !object.ty.is_free() && self.element_type(object).is_some()
    }

    /// Elements of an array of several dimensions are counted row by row.
    pub fn element(&self, array: &Object, index: u32) -> Option<Value> {
        let (kind, ty) = self.element_type(array).filter(|_| index < array.length)?;
        let data = &array.ty.data;
        let first = array.address + u64::from(data.base_size).checked_sub(8)?;
        self.value(
            first + u64::from(index) * u64::from(data.component_size),
            kind,
            ty,
        )
    }

    /// The array and the count in use, of an array or a `List<T>`.
    pub fn sequence(&self, of: &Object) -> Option<(Object, u32)> {
        if self.is_array(of) {
            return Some((of.clone(), of.length));
        }
        let items = self
            .reference(of, "_items")
            .filter(|it| self.is_array(it))?;
        let count = u32::try_from(self.number(of, "_size")?)
            .ok()?
            .min(items.length);
        Some((items, count))
    }

    pub fn elements(&self, of: &Object) -> impl Iterator<Item = Value> + use<'_> {
        let each = move |(array, count): (Object, u32)| {
            (0..count).map_while(move |index| self.element(&array, index))
        };
        self.sequence(of).into_iter().flat_map(each)
    }

    pub fn is_string(&self, object: &Object) -> bool {
        object.ty.address == self.string_type
    }

    /// At most `most` UTF-16 units of a string.
    pub fn text(&self, string: &Object, most: u32) -> Option<String> {
        let length = self.is_string(string).then_some(string.length.min(most))?;
        let bytes = self
            .dump
            .bytes(string.address + 12, u64::from(length) * 2)?;
        Some(String::from_utf16_lossy(
            &decode_all(&bytes).collect::<Vec<_>>(),
        ))
    }

    /// The number in a boxed primitive or enum, or in a struct that is one. Other values stay.
    pub fn unboxed(&self, value: Value) -> Value {
        let inner = || {
            let (_, ty) = value.body()?;
            let [field] = self.instance_fields(ty) else {
                return None;
            };
            let is_primitive = || matches!(&*field.name, "m_value" | "_value");
            match self.read(&value, field)? {
                Value::Integer(number) if field.name == "value__" => {
                    Some(Value::Enum(number, ty.clone()))
                }
                Value::Object(_) | Value::Struct(..) | Value::Null => None,
                plain => {
                    (is_primitive() && self.type_name(ty).starts_with("System.")).then_some(plain)
                }
            }
        };
        inner().unwrap_or(value)
    }

    pub fn enum_name(&self, number: i128, ty: &Type) -> Option<String> {
        let mut known = ty.enum_names.borrow_mut();
        (known
            .entry(number)
            .or_insert_with(|| self.constant(number, ty)))
        .clone()
    }

    fn constant(&self, number: i128, ty: &Type) -> Option<String> {
        let module = self.module(ty.data.module)?;
        let metadata = self.metadata(&module)?;
        let (digits, members) = (
            number.to_le_bytes(),
            metadata.members(ty.data.token, Table::Field),
        );
        let field = (1..=metadata.rows(Table::Constant)).find_map(|row| {
            let field = metadata
                .cell(Table::Constant, row, 1)
                .filter(|it| members.contains(it))?;
            let constant = metadata.blob(metadata.cell(Table::Constant, row, 2)?)?;
            digits.starts_with(constant).then_some(field)
        })?;
        metadata.text(Table::Field, field, 1).map(one_line)
    }
}
