//! A probe's arguments and return value, fetched from wherever its points keep them.

use std::sync::Arc;

use super::memory::{Base, Place};
use super::value::Value;
use super::{Checker, Result, Stop};
use crate::diagnostic::did_you_mean;
use crate::ir::{BinaryOp, Data, EventField, Input, Op, Shape, Space, Word};
use crate::probe::{DotnetEvents, Location, Parameter, ProbeKind, ProbePoint, Signature};
use crate::syntax::ast::Name;
use crate::types::{Int, Type};

impl Checker<'_> {
    /// One of the probe's points. They are all of one kind, and in one file.
    pub fn point(&self) -> Result<&ProbePoint> {
        self.unit
            .points
            .first()
            .ok_or_else(|| self.error("This depends on the probe, which is not known here"))
    }

    pub fn points(&self) -> std::rc::Rc<[ProbePoint]> {
        self.unit.points.clone()
    }

    /// Which of [`Checker::points`] fired.
    pub fn point_index(&mut self) -> Word {
        if self.unit.points.len() > 1 {
            self.code.input(Input::PointIndex)
        } else {
            Word::Imm(0)
        }
    }

    pub fn signature(&self) -> Result<Arc<Signature>> {
        self.point()?;
        match &self.unit.signature {
            Some(Ok(signature)) => Ok(signature.clone()),
            Some(Err(reason)) => Err(self.error(reason)),
            None => Err(Stop::Split),
        }
    }

    fn named_parameters(&self) -> Result<Vec<Parameter>> {
        if self.signature()?.is_partial {
            return Err(Stop::Split);
        }
        let point = &self.point()?.name;
        let hint = "Use arg0, arg1 and so on. A uprobe has args only if its file has debug info."
            .to_owned();
        self.signature()?.named.clone().ok_or_else(|| {
            self.error(format!("The args builtin is not available in {point}"))
                .with_hint(hint)
        })
    }

    /// Whether `args` may have any field, of any type.
    fn has_open_arguments(&self) -> Result<bool> {
        Ok(self.point()?.kind == ProbeKind::Dotnet && self.signature()?.named.is_none())
    }

    pub(super) fn named_argument(&mut self, name: &Name) -> Result<Value> {
        let is_activity = DotnetEvents::ACTIVITY_FIELDS.contains(&&*name.text);
        if (is_activity && self.point()?.kind == ProbeKind::Dotnet) || self.has_open_arguments()? {
            return Ok(self.inner_field(EventField::All, &name.text));
        }
        let own = self.signature()?;
        let is_own = (own.named.iter().flatten()).any(|parameter| parameter.name == *name.text);
        if !is_own && self.has_entry() {
            let saved_as = format!("args.{}", name.text);
            match self.at_entry(Some(&saved_as), |this| this.named_argument(name)) {
                // Unless the entry has a name like it, the probe's own arguments make the better hint.
                Err(Stop::Error(error))
                    if own.named.is_some()
                        && !error
                            .hint
                            .as_ref()
                            .is_some_and(|hint| hint.starts_with("Did")) => {}
                outcome => return outcome,
            }
        }
        let parameters = self.named_parameters()?;
        if let Some(parameter) = parameters
            .iter()
            .find(|parameter| parameter.name == *name.text)
        {
            return self.parameter(parameter);
        }
        let names: Vec<_> = parameters
            .iter()
            .map(|parameter| parameter.name.as_str())
            .collect();
        let hint = did_you_mean(&name.text, &names)
            .unwrap_or_else(|| format!("It has: {}.", names.join(", ")));
        let message = format!(
            "{} has no argument named '{}'",
            self.point()?.name,
            name.text
        );
        Err(self.error_at(name.span, message).with_hint(hint))
    }

    /// `args` as a record.
    pub(super) fn all_arguments(&mut self) -> Result<Value> {
        if self.has_open_arguments()? {
            return Ok(self.event_field(EventField::All, &Type::Dynamic));
        }
        if self.signature()?.named.is_none() && self.has_entry() {
            return self.at_entry(Some("args"), Self::all_arguments);
        }
        let mut fields = Vec::new();
        for parameter in self.named_parameters()? {
            if !parameter.name.starts_with("common_")
                && !matches!(parameter.location, Location::Unavailable(_))
            {
                let value = self.parameter(&parameter)?;
                fields.push((parameter.name.into(), self.settle(value)?));
            }
        }
        Ok(Value::record(fields))
    }

    pub fn parameter(&mut self, parameter: &Parameter) -> Result<Value> {
        let value = self.fetch(&parameter.location, &parameter.ty)?;
        Ok(value.pointing_into(parameter.space))
    }

    pub fn fetch(&mut self, location: &Location, ty: &Type) -> Result<Value> {
        let word = match location {
            Location::Constant(word) => Word::Imm(*word),
            Location::Input(input) => self.code.input(*input),
            Location::Shifted(input, shift) => {
                let word = self.code.input(*input);
                self.code
                    .with(BinaryOp::Shr { signed: false }, word, (*shift).into())
            }
            Location::Narrow(inner, int) => self
                .fetch(inner, &Type::Int(*int))?
                .as_word()
                .unwrap_or(Word::Imm(0)),
            Location::Pieces(inputs) => {
                let words: Vec<_> = inputs.iter().map(|input| self.code.input(*input)).collect();
                return self.assemble(&words, ty);
            }
            Location::Memory {
                base,
                index,
                offset,
                space,
            } => {
                let mut address = self.code.input(*base);
                if let Some((index, scale)) = index {
                    let index = self.code.input(*index);
                    let scaled = self.code.with(BinaryOp::Mul, index, (*scale).into());
                    address = self.code.binary(BinaryOp::Add, address, scaled);
                }
                let address = self.code.with(BinaryOp::Add, address, *offset as u64);
                return self.read(ty, Place::at(*space, address));
            }
            Location::InContext(offset) => {
                return self.read(
                    ty,
                    Place {
                        base: Base::Context,
                        offset: *offset,
                    },
                );
            }
            Location::Dynamic { offset, relative } => {
                // The field's low half is the data's offset; its high half is the length.
                let start = self.code.input(Input::Context {
                    offset: *offset,
                    int: Int::U16,
                });
                let from = if *relative { offset + 4 } else { 0 };
                let (_, base) = self.address(Place {
                    base: Base::Context,
                    offset: from,
                });
                self.code.binary(BinaryOp::Add, base, start)
            }
            Location::Field(name) => {
                let field = EventField::Named(self.code.constant(name.as_bytes()));
                return Ok(self.event_field(field, ty));
            }
            Location::Unavailable(reason) => return Err(self.error(reason)),
        };
        match ty.as_int() {
            Some(int) => {
                let word = self.code.wrap(int, word);
                Ok(Value::word(
                    ty.clone(),
                    if *ty == Type::Bool {
                        self.code.with(BinaryOp::Ne, word, 0)
                    } else {
                        word
                    },
                ))
            }
            None if matches!(location, Location::Dynamic { .. }) => {
                self.read(ty, Place::at(Space::Kernel, word))
            }
            None => self.assemble(&[word], ty),
        }
    }

    /// A value that was passed in registers.
    fn assemble(&mut self, words: &[Word], ty: &Type) -> Result<Value> {
        if *ty == Type::Void {
            return Err(self.error("The function returns no value"));
        }
        let dst = self
            .code
            .fill(Shape::Block(8 * words.len() as u32), |dst| Op::Assign {
                dst,
                src: Data::EMPTY,
            });
        for (offset, &src) in (0..).step_by(8).zip(words) {
            self.code.emit(Op::Put {
                dst,
                offset,
                int: Int::U64,
                src,
            });
        }
        self.read(ty, Place::in_copy(Data::Buf(dst)))
    }
}
