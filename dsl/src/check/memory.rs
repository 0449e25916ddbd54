//! Values in C layout: reading them from a place, and writing them to a block.

use super::value::{Repr, Value};
use super::{Checker, Result};
use crate::ir::{BinaryOp, Buf, Data, Input, Leaf, Op, Shape, Space, Word};
use crate::types::{Int, Type};

/// The largest value that a script can copy, in bytes.
const LARGEST_VALUE: u32 = 1 << 16;

/// Where a value lies in C layout.
#[derive(Debug, Clone, Copy)]
pub struct Place {
    pub base: Base,
    pub offset: u32,
}

#[derive(Debug, Clone, Copy)]
pub enum Base {
    /// Traced memory.
    Memory(Space, Word),
    /// A tracepoint's record.
    Context,
    /// A copy that the probe holds.
    Copy(Data),
}

impl Place {
    pub fn at(space: Space, address: Word) -> Place {
        Place {
            base: Base::Memory(space, address),
            offset: 0,
        }
    }

    pub fn in_copy(data: Data) -> Place {
        Place {
            base: Base::Copy(data),
            offset: 0,
        }
    }

    pub fn plus(self, offset: u32) -> Place {
        Place {
            offset: self.offset.wrapping_add(offset),
            ..self
        }
    }
}

impl Value {
    /// Where a struct or array lies.
    pub fn place(&self) -> Option<Place> {
        match (&self.repr, &self.ty) {
            (Repr::Place(place), _) => Some(*place),
            (_, Type::Struct(_) | Type::Array(..)) => self.as_data().map(Place::in_copy),
            _ => None,
        }
    }
}

impl Checker<'_> {
    /// The space and address of a place.
    pub fn address(&mut self, place: Place) -> (Space, Word) {
        let (space, base) = match place.base {
            Base::Memory(space, address) => (space, address),
            Base::Context => (Space::Kernel, self.code.input(Input::ContextAddress)),
            Base::Copy(data) => {
                let src = match data {
                    Data::Buf(buf) => buf,
                    Data::Const(constant) => {
                        let size = self.code.bytes_of(constant).len() as u32;
                        self.code.fill(Shape::Block(size.max(1)), |dst| Op::Assign {
                            dst,
                            src: data,
                        })
                    }
                };
                (
                    Space::Kernel,
                    self.code.compute(|dst| Op::AddressOf { dst, src }),
                )
            }
        };
        (
            space,
            self.code.with(BinaryOp::Add, base, place.offset.into()),
        )
    }

    pub fn read_int(&mut self, place: Place, int: Int) -> Word {
        let offset = place.offset;
        match (place.base, i32::try_from(offset)) {
            (Base::Copy(src), _) => self.code.compute(|dst| Op::Get {
                dst,
                src,
                offset: Word::Imm(offset.into()),
                int,
            }),
            (Base::Context, _) if offset.is_multiple_of(int.bytes.into()) => {
                self.code.input(Input::Context { offset, int })
            }
            (Base::Memory(space, address), Ok(offset)) => self.code.compute(|dst| Op::Load {
                dst,
                space,
                address,
                offset,
                int,
            }),
            _ => {
                let (space, address) = self.address(place);
                self.code.compute(|dst| Op::Load {
                    dst,
                    space,
                    address,
                    offset: 0,
                    int,
                })
            }
        }
    }

    /// Up to `length` bytes, as a leaf of this shape.
    pub fn read_bytes(&mut self, place: Place, shape: Shape, length: Word) -> Data {
        let buf = if let Base::Copy(src) = place.base {
            self.code.fill(shape, |dst| Op::Slice {
                dst,
                src,
                offset: place.offset,
                length,
            })
        } else {
            let (space, address) = self.address(place);
            self.code.fill(shape, |dst| match shape {
                Shape::Text(_) => Op::ReadText {
                    dst,
                    space,
                    address,
                    limit: length,
                },
                _ => Op::Read {
                    dst,
                    space,
                    address,
                    length,
                },
            })
        };
        Data::Buf(buf)
    }

    pub(super) fn read_text(&mut self, place: Place, length: u32) -> Data {
        self.read_bytes(place, Shape::Text(length), Word::Imm(length.into()))
    }

    pub(super) fn check_storable(&self, ty: &Type) -> Result<()> {
        match ty.size() {
            _ if *ty == Type::Void => Err(self.error("A value cannot have type 'void'")),
            size if size > LARGEST_VALUE => Err(self.error(format!(
                "'{ty}' is {size} bytes, and a value can be at most {LARGEST_VALUE}"
            ))),
            _ => Ok(()),
        }
    }

    /// The value at a place. A struct or array stays unread.
    pub(super) fn read(&mut self, ty: &Type, place: Place) -> Result<Value> {
        let ty = self.complete(ty)?;
        if let Some(int) = ty.as_int() {
            let mut word = self.read_int(place, int);
            if ty == Type::Bool {
                word = self.code.with(BinaryOp::Ne, word, 0);
            }
            // Kernel structs also hold user pointers, so only user memory tells where it points.
            let is_user = matches!(place.base, Base::Memory(Space::User, _));
            return Ok(Value::word(ty, word).pointing_into(if is_user {
                Space::User
            } else {
                Space::Either
            }));
        }
        match &ty {
            Type::Struct(_) | Type::Array(..) => Ok(Value::new(ty, Repr::Place(place))),
            Type::Void => {
                Err(self.error("A 'void *' cannot be read: cast it to another pointer first"))
            }
            Type::Tuple(_) | Type::Record(_) => {
                let parts = ty.parts().into_iter().zip(ty.part_offsets().0);
                let parts = parts.map(|(part, offset)| self.read_exactly(part, place.plus(offset)));
                let parts: Vec<_> = parts.collect::<Result<_>>()?;
                Ok(Value::of_parts(ty, &parts))
            }
            _ => self.read_exactly(&ty, place),
        }
    }

    /// The leaves of a value, with no change of type.
    pub(super) fn read_exactly(&mut self, ty: &Type, place: Place) -> Result<Value> {
        if ty.as_int().is_some() || matches!(ty, Type::Tuple(_) | Type::Record(_)) {
            return self.read(ty, place);
        }
        self.check_storable(ty)?;
        let mut place = place;
        let mut leaves = Vec::new();
        for shape in ty.shapes() {
            leaves.push(match shape {
                Shape::Word if !matches!(ty, Type::Interned(_)) => {
                    Leaf::Word(self.read_int(place, Int::U64))
                }
                Shape::Text(size) | Shape::Bytes(size) | Shape::Block(size) => {
                    Leaf::Data(self.read_bytes(place, shape, Word::Imm(size.into())))
                }
                _ => {
                    return Err(
                        self.error(format!("A value of type '{ty}' cannot be read from memory"))
                    );
                }
            });
            place = place.plus(8);
        }
        Ok(Value::of_leaves(ty.clone(), leaves))
    }

    /// Reads a struct or array. Characters become a string, and an array of no stated length
    /// becomes a pointer.
    pub(super) fn read_whole(&mut self, ty: Type, place: Place) -> Result<Value> {
        match &ty {
            Type::Array(element, 0) => {
                let (space, address) = self.address(place);
                Ok(Value::word(Type::Pointer(element.clone()), address).pointing_into(space))
            }
            Type::Array(element, length) if **element == Type::Int(Int::I8) => {
                self.check_storable(&ty)?;
                Ok(Value::data(
                    Type::String(length + 1),
                    self.read_text(place, *length),
                ))
            }
            _ => self.read_exactly(&ty, place),
        }
    }

    /// A new block that holds `value` in C layout.
    pub fn image(&mut self, value: &Value) -> Result<Buf> {
        let image = self.code.buf(Shape::Block(value.ty.size().max(1)));
        self.write_image(image, value)?;
        Ok(image)
    }

    pub(super) fn write_image(&mut self, dst: Buf, value: &Value) -> Result<()> {
        self.code.emit(Op::Assign {
            dst,
            src: Data::EMPTY,
        });
        self.embed(dst, 0, value)
    }

    fn embed(&mut self, dst: Buf, mut offset: u32, value: &Value) -> Result<()> {
        if let Some((src, int)) = value.as_scalar() {
            self.code.emit(Op::Put {
                dst,
                offset,
                int,
                src,
            });
        } else if let Some((src, _)) = value.is_string().then(|| self.text(value)).flatten() {
            self.code.emit(Op::Embed { dst, offset, src });
        } else if matches!(value.ty, Type::Tuple(_) | Type::Record(_)) {
            for (part, inner) in value.parts().iter().zip(value.ty.part_offsets().0) {
                self.embed(dst, offset + inner, part)?;
            }
        } else if let Type::Stack(_) = value.ty {
            return Err(self.error("A stack has no address"));
        } else {
            for &leaf in value.leaves() {
                self.code.emit(match leaf {
                    Leaf::Word(src) => Op::Put {
                        dst,
                        offset,
                        int: Int::U64,
                        src,
                    },
                    Leaf::Data(src) => Op::Embed { dst, offset, src },
                });
                offset += 8;
            }
        }
        Ok(())
    }
}
