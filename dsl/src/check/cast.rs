//! Explicit casts.

use super::memory::Place;
use super::value::Value;
use super::{Checker, Result};
use crate::ir::{Data, Op, Shape};
use crate::syntax::ast::{Expr, TypeName};
use crate::types::Type;

impl Checker<'_> {
    pub(super) fn cast(&mut self, target: &TypeName, operand: &Expr) -> Result<Value> {
        let target = super::type_names::storable(self.resolve_type(target)?);
        let value = self.operand(operand)?;
        let source = value.shown_type();
        let cast = match value.place() {
            Some(place) => self.cast_place(value, place, &target)?,
            None => {
                let value = self.settle(value)?;
                self.cast_value(value, &target)?
            }
        };
        cast.ok_or_else(|| self.error(format!("Cannot cast from \"{source}\" to \"{target}\"")))
    }

    fn cast_place(&mut self, value: Value, place: Place, target: &Type) -> Result<Option<Value>> {
        let size = value.ty.size();
        Ok(match (&value.ty, target) {
            (Type::Array(..), Type::Pointer(_)) => {
                let (space, address) = self.address(place);
                Some(Value::word(target.clone(), address).pointing_into(space))
            }
            (Type::Array(..), Type::Int(int)) if u32::from(int.bytes) == size => {
                Some(self.read(target, place)?)
            }
            (Type::Array(..), Type::Array(..)) => match array_of_size(target, size) {
                Some(array) => Some(self.read_exactly(&array, place)?),
                None => None,
            },
            _ => {
                let value = self.settle(value)?;
                self.cast_value(value, target)?
            }
        })
    }

    fn cast_value(&mut self, value: Value, target: &Type) -> Result<Option<Value>> {
        // The number in a dynamic value is no address to read a string from.
        let value = match (&value.ty, target) {
            (Type::Dynamic, Type::String(_) | Type::Buffer(_)) => {
                let string = self.longest_string();
                self.widen(&value, &string)?
            }
            _ => value,
        };
        Ok(match (target, value.as_scalar()) {
            (Type::Bool, _) => Some(Value::word(Type::Bool, self.truth(value)?)),
            (Type::Username | Type::KernelSymbol, Some((word, _))) => {
                Some(Value::word(target.clone(), word))
            }
            (Type::String(size), None) if *size == 0 && value.is_string() => Some(value),
            (Type::String(size), Some((address, _))) if value.as_constant().is_none() => {
                let ty = if *size == 0 {
                    self.longest_string()
                } else {
                    target.clone()
                };
                Some(self.read(&ty, Place::at(value.space, address))?)
            }
            (Type::Buffer(1..), Some((address, _))) => {
                Some(self.read(target, Place::at(value.space, address))?)
            }
            (Type::Array(_, length), scalar) if scalar.is_some() || value.is_string() => {
                // An integer is widened or cut to the array's size, so a literal fills any array.
                let value = match (scalar, target.size()) {
                    (Some(_), bytes @ (1 | 2 | 4 | 8)) if *length > 0 => {
                        let int = crate::types::Int::new(bytes as u8, true);
                        self.convert(&value, &Type::Int(int)).unwrap_or(value)
                    }
                    _ => value,
                };
                match array_of_size(target, value.ty.size()) {
                    Some(array) => Some(Value::data(array, Data::Buf(self.image(&value)?))),
                    None => None,
                }
            }
            (Type::Pointer(_), None) if value.is_string() => {
                let place = Place::in_copy(Data::Buf(self.image(&value)?));
                let (space, address) = self.address(place);
                Some(Value::word(target.clone(), address).pointing_into(space))
            }
            (Type::Buffer(size @ 1..), None) if value.is_string() => {
                self.text(&value).map(|(src, _)| {
                    Value::data(
                        target.clone(),
                        Data::Buf(
                            self.code
                                .fill(Shape::Bytes(*size), |dst| Op::Assign { dst, src }),
                        ),
                    )
                })
            }
            _ => {
                self.check_storable(target)?;
                self.convert(&value, target)
                    .map(|value| value.from(super::Origin::Computed))
            }
        })
    }
}

/// `array`, with its length filled in if it has none, provided that it then has this size.
fn array_of_size(array: &Type, size: u32) -> Option<Type> {
    let Type::Array(element, length) = array else {
        return None;
    };
    let length = if *length == 0 {
        size.checked_div(element.size())?
    } else {
        *length
    };
    Some(Type::Array(element.clone(), length)).filter(|array| size > 0 && array.size() == size)
}
