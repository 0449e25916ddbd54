//! Following pointers, fields and indices.

use super::memory::{Base, Place};
use super::value::{Origin, Repr, Value};
use super::{Checker, Result};
use crate::diagnostic::did_you_mean;
use crate::ir::{BinaryOp, Cause, Data, Op, Word};
use crate::syntax::ast::{Expr, ExprKind, Name};
use crate::types::{Bits, Field, Int, Type};

impl Checker<'_> {
    pub(super) fn address_of(&mut self, target: &Expr) -> Result<Value> {
        let variable = self.through_parameters(target, |this, target| match &target.kind {
            ExprKind::Variable(name) => Some(this.address_of_variable(name)),
            _ => None,
        });
        if let Some(address) = variable {
            return address;
        }
        // A field or element is found without being read.
        let found = match &target.kind {
            ExprKind::Field(owner, name) if !self.is_self(owner) => {
                let owner = self.operand(owner)?;
                self.member(&owner, name)?
                    .map(|(field, place)| (field.ty, place))
            }
            _ => None,
        };
        let (ty, place) = match found {
            Some(found) => found,
            None => {
                let value = self.operand(target)?;
                match value.repr {
                    Repr::Place(place) => (value.ty, place),
                    _ => {
                        let value = self.settle(value)?;
                        let place = Place::in_copy(Data::Buf(self.image(&value)?));
                        (super::type_names::storable(value.ty), place)
                    }
                }
            }
        };
        let (space, address) = self.address(place);
        Ok(Value::word(ty.pointer_to(), address).pointing_into(space))
    }

    pub(super) fn dereference(&mut self, value: Value) -> Result<Value> {
        match (&value.ty, value.as_word(), value.place()) {
            _ if matches!(value.repr, Repr::Arguments) => Ok(value),
            (Type::Pointer(target), Some(address), _) => {
                self.read(target, Place::at(value.space, address))
            }
            (Type::Int(_), Some(address), _) => {
                self.read(&Type::U64, Place::at(value.space, address))
            }
            (Type::Array(element, _), _, Some(place)) => self.read(element, place),
            (ty, ..) => Err(self.error(format!(
                "Can not dereference type '{ty}'. It is not a pointer."
            ))),
        }
    }

    /// A field of a struct, or of the struct that `owner` points to; `None` for other types.
    fn member(&mut self, owner: &Value, name: &Name) -> Result<Option<(Field, Place)>> {
        let (ty, place) = match (&owner.ty, owner.as_word()) {
            (Type::Pointer(target), Some(address)) => (
                self.complete(target)?,
                Some(Place::at(owner.space, address)),
            ),
            (ty, _) => (ty.clone(), owner.place()),
        };
        let (Type::Struct(_), Some(place)) = (&ty, place) else {
            return Ok(None);
        };
        let field = self.find_field(&ty, name)?;
        let place = place.plus(field.offset);
        Ok(Some((field, place)))
    }

    pub(super) fn find_field(&self, ty: &Type, name: &Name) -> Result<Field> {
        let fields = if let Type::Struct(definition) = ty {
            &definition.fields[..]
        } else {
            &[]
        };
        field_named(ty, &name.text)
            .or_else(|| self.defined_field(ty, &name.text))
            .ok_or_else(|| {
                let hint = did_you_mean(&name.text, fields.iter().map(|field| &field.name));
                self.error_at(
                    name.span,
                    format!(
                        "Struct/union of type '{ty}' does not contain a field named '{}'",
                        name.text
                    ),
                )
                .with_hint(hint)
            })
    }

    /// Headers name nested fields by macros: `#define sk_state __sk_common.skc_state`.
    fn defined_field(&self, ty: &Type, name: &str) -> Option<Field> {
        let body = self.script.c.define(name)?.body;
        let mut path = body.split('.').map(str::trim);
        let first = field_named(ty, path.next()?)?;
        path.try_fold(first, |outer, name| {
            let inner = field_named(&outer.ty, name)?;
            Some(Field {
                offset: outer.offset + inner.offset,
                ..inner
            })
        })
    }

    pub(super) fn field_of(&mut self, owner: &Expr, name: &Name) -> Result<Value> {
        if self.is_self(owner) {
            return self.read_thread_local(name);
        }
        let owner = self.operand(owner)?;
        self.field(owner, name)
    }

    pub fn field(&mut self, owner: Value, name: &Name) -> Result<Value> {
        if let Repr::Arguments = owner.repr {
            return self.named_argument(name);
        }
        if let (Type::Dynamic, Origin::Field(outer)) = (&owner.ty, owner.origin) {
            return Ok(self.inner_field(outer, &name.text));
        }
        if let Some((field, place)) = self.member(&owner, name)? {
            return match field.bits.zip(field.ty.as_int()) {
                Some((bits, int)) => Ok(Value::word(
                    field.ty,
                    self.read_bits(place, bits, int.signed),
                )),
                None => self.read(&field.ty, place),
            };
        }
        let text = &*name.text;
        if let (Type::Tuple(_), Ok(index)) = (&owner.ty, text.parse()) {
            return self.element(&owner, index);
        }
        match &owner.ty {
            Type::Pointer(target)
                if matches!(
                    **target,
                    Type::Tuple(_) | Type::Record(_) | Type::Pointer(_)
                ) =>
            {
                let owner = self.dereference(owner)?;
                self.field(owner, name)
            }
            Type::Record(fields) => match fields.iter().position(|(own, _)| &**own == text) {
                Some(index) => self.element(&owner, index as i128),
                None => {
                    let hint = did_you_mean(text, fields.iter().map(|(own, _)| own));
                    Err(self
                        .error_at(
                            name.span,
                            format!("This record has no field named '{text}'"),
                        )
                        .with_hint(hint))
                }
            },
            ty => Err(self.error(format!(
                "Can not access field '{text}' on expression of type '{ty}'"
            ))),
        }
    }

    fn element(&self, tuple: &Value, index: i128) -> Result<Value> {
        let parts = tuple.parts();
        let count = parts.len();
        let part = usize::try_from(index)
            .ok()
            .and_then(|index| parts.into_iter().nth(index));
        part.ok_or_else(|| {
            self.error(format!(
                "Invalid tuple index: {index}. Found {count} elements in tuple."
            ))
        })
    }

    /// Reads only the bytes that hold the bits, since the struct may end right after them.
    fn read_bits(&mut self, place: Place, Bits { shift, width }: Bits, signed: bool) -> Word {
        let place = place.plus((shift / 8).into());
        let (shift, width) = (u32::from(shift % 8), u32::from(width));
        let length = (shift + width).div_ceil(8);
        let (mut word, mut done) = (Word::Imm(0), 0);
        while done < length {
            let bytes = 1 << (length - done).min(8).ilog2();
            let piece = self.read_int(place.plus(done), Int::new(bytes, false));
            word = if done == 0 {
                self.code
                    .with(BinaryOp::Shr { signed: false }, piece, shift.into())
            } else {
                let piece = self
                    .code
                    .with(BinaryOp::Shl, piece, (done * 8 - shift).into());
                self.code.binary(BinaryOp::Or, word, piece)
            };
            done += u32::from(bytes);
        }
        let unused = u64::from(64u32.saturating_sub(width));
        let word = self.code.with(BinaryOp::Shl, word, unused);
        self.code.with(BinaryOp::Shr { signed }, word, unused)
    }

    pub(super) fn index(&mut self, target: &Expr, index: &Expr) -> Result<Value> {
        let target = self.operand(target)?;
        if let Type::Tuple(_) = target.ty {
            let index = self.number(index, "A tuple's index")?;
            return self.element(&target, index);
        }
        if let (Type::Dynamic, Origin::Field(outer)) = (&target.ty, target.origin) {
            let index: u32 = self.number(index, "The index into an event's field")?;
            return Ok(self.inner_field(outer, &index.to_string()));
        }
        let (index, int) = self.scalar(index, "An index")?;
        if let (Type::String(size) | Type::Interned(size) | Type::Buffer(size), Some(src)) = (
            &target.ty,
            self.text(&target)
                .map(|(data, _)| data)
                .or(target.as_data()),
        ) {
            self.check_bounds(index, int, *size)?;
            let character = match (src, index) {
                (Data::Const(text), Word::Imm(index)) => Word::Imm(
                    Int::I8.wrap(
                        self.code
                            .bytes_of(text)
                            .get(index as usize)
                            .copied()
                            .unwrap_or(0)
                            .into(),
                    ),
                ),
                _ => self.code.compute(|dst| Op::Get {
                    dst,
                    src,
                    offset: index,
                    int: Int::I8,
                }),
            };
            return Ok(Value::word(Type::Int(Int::I8), character));
        }
        let (element, place) = match (&target.ty, target.as_word(), target.place()) {
            (Type::Pointer(element), Some(address), _) => {
                (element, Place::at(target.space, address))
            }
            (Type::Array(element, length), _, Some(place)) => {
                self.check_bounds(index, int, *length)?;
                (element, place)
            }
            (ty, ..) => return Err(self.error(format!(
                "The array index operator [] can only be used on arrays and pointers, found {ty}."
            ))),
        };
        let element = self.complete(element)?;
        let offset = self.code.with(BinaryOp::Mul, index, element.size().into());
        let place = match (offset, place.base, &element) {
            (Word::Imm(offset @ ..0x1000_0000), ..) => place.plus(offset as u32),
            (_, Base::Copy(src), Type::Int(int)) => {
                let offset = self.code.with(BinaryOp::Add, offset, place.offset.into());
                return Ok(Value::word(
                    element.clone(),
                    self.code.compute(|dst| Op::Get {
                        dst,
                        src,
                        offset,
                        int: *int,
                    }),
                ));
            }
            _ => {
                let (space, address) = self.address(place);
                Place::at(space, self.code.binary(BinaryOp::Add, address, offset))
            }
        };
        self.read(&element, place)
    }

    /// A length of 0 is an array whose length C leaves open.
    fn check_bounds(&mut self, index: Word, int: Int, length: u32) -> Result<()> {
        match index {
            _ if length == 0 => {}
            Word::Imm(index) if index >= length.into() => {
                let index = int.number(index);
                return Err(self.error(format!(
                    "the index {index} is out of bounds for array of size {length}"
                )));
            }
            _ => {
                let is_outside = self.code.binary(
                    BinaryOp::Le { signed: false },
                    Word::Imm(length.into()),
                    index,
                );
                self.code.when(is_outside, |code| {
                    code.emit(Op::Fault(Cause::IndexOutOfBounds))
                });
            }
        }
        Ok(())
    }
}

fn field_named(ty: &Type, name: &str) -> Option<Field> {
    let Type::Struct(definition) = ty else {
        return None;
    };
    definition
        .fields
        .iter()
        .find(|field| field.name == name)
        .cloned()
}
