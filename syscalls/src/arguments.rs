//! A call's arguments as text.

use std::ops::Range;

use crate::Moment::{self, Entry, Exit};
use crate::line::{Line, field};
use crate::signature::{Argument, Count, Signature, Structure, Word};
use crate::structures::network;

impl Line<'_> {
    /// `name(`, and the arguments that are known before the call returns.
    pub fn start(&mut self, name: &str, signature: &Signature) {
        self.push(name);
        self.push("(");
        let form = signature.form(&self.call.arguments);
        let known = known_at_entry(form);
        let wrote = self.arguments(form, 0..known);
        if wrote
            && form.arguments[known..]
                .iter()
                .any(|argument| self.is_shown(argument))
        {
            self.push(", ");
        }
    }

    /// The other arguments, and the closing parenthesis.
    pub fn finish(&mut self, signature: &Signature) {
        let form = signature.form(&self.call.arguments);
        let known = known_at_entry(form);
        if self.call.result.is_none() && known < form.arguments.len() {
            self.push(" <unfinished ...>");
        } else {
            self.arguments(form, known..form.arguments.len());
        }
        self.push(")");
    }

    fn is_shown(&self, argument: &Argument) -> bool {
        match *argument {
            Argument::Hidden => false,
            Argument::If(other, bits, _) => self.value(other) & bits != 0,
            _ => true,
        }
    }

    fn value(&self, position: u8) -> u64 {
        self.call.arguments[usize::from(position)]
    }

    /// Tells whether there was any to show.
    fn arguments(&mut self, form: &Signature, range: Range<usize>) -> bool {
        let mut wrote = false;
        for position in range {
            let argument = form.arguments[position];
            if self.is_shown(&argument) {
                self.push(if wrote { ", " } else { "" });
                self.argument(argument, position as u8);
                wrote = true;
            }
        }
        wrote
    }

    fn argument(&mut self, argument: Argument, position: u8) {
        match argument {
            Argument::Word(kind) => self.word(kind, self.value(position)),
            Argument::If(_, _, inner) => self.argument(*inner, position),
            Argument::At(position, inner) => self.argument(*inner, position),
            Argument::Named(name, inner) => {
                write!(self, "{name}=");
                self.argument(*inner, position);
            }
            _ => {
                let address = self.value(position);
                let is_unread = match self.call.error() {
                    None => false,
                    Some(error) if matches!(argument, Argument::Remainder(_)) => {
                        !crate::result::is_interruption(error)
                    }
                    Some(error) => {
                        error == libc::EFAULT as u32
                            || (argument.is_output() && !matches!(argument, Argument::InOut(_)))
                    }
                };
                let start = self.out.len();
                if address == 0 || is_unread || self.pointed_to(argument, address).is_none() {
                    self.out.truncate(start);
                    self.word(Word::Pointer, address);
                }
            }
        }
    }

    pub(crate) fn structure_at(
        &mut self,
        moment: Moment,
        structure: &Structure,
        address: u64,
    ) -> Option<()> {
        let size = structure.size.into();
        let bytes = self
            .memory
            .bytes(moment, address, size)
            .filter(|bytes| bytes.len() == size)?;
        self.structure(structure, &bytes);
        Some(())
    }

    pub(crate) fn bytes_at(&mut self, address: u64, length: u64) -> Option<()> {
        let length = length as usize;
        match length.min(self.limit) {
            0 => self.excerpt(b"", length),
            wanted => self.excerpt(&self.memory.bytes(Exit, address, wanted)?, length),
        }
        Some(())
    }

    /// The length that the pointer at `position` points to, after the call.
    fn length_at(&self, position: u8) -> Option<usize> {
        let read = |moment| {
            Some(field(&self.memory.bytes(moment, self.value(position), 4)?, 0, 4) as usize)
        };
        Some(read(Exit)?.min(read(Entry)?))
    }

    fn pointed_to(&mut self, argument: Argument, address: u64) -> Option<()> {
        let (memory, result) = (self.memory, self.call.result.unwrap_or(0) as u64);
        match argument {
            Argument::Path | Argument::FilledPath => self.quoted(&memory.text(address)?),
            Argument::Text => {
                let text = memory.text(address)?;
                self.excerpt(&text, text.len());
            }
            Argument::Bytes(length) => self.bytes_at(address, self.value(length))?,
            Argument::FilledBytes => self.bytes_at(address, result)?,
            Argument::RandomBytes => {
                let bytes = memory.bytes(Exit, address, self.limit.min(result as usize))?;
                self.push("\"");
                bytes.iter().for_each(|byte| write!(self, "\\x{byte:02x}"));
                self.push(if bytes.len() < result as usize {
                    "\"..."
                } else {
                    "\""
                });
            }
            Argument::In(structure) | Argument::Out(structure) => {
                self.structure_at(Exit, structure, address)?
            }
            Argument::Remainder(structure) => self
                .call
                .error()
                .and_then(|_| self.structure_at(Exit, structure, address))?,
            Argument::Before(structure) => self.structure_at(Entry, structure, address)?,
            Argument::InOut(structure) => self.change(structure, address)?,
            Argument::Array(element, count) => {
                let count = match count {
                    Count::Argument(position) => self.value(position) as u32 as usize,
                    Count::Result => result as usize,
                };
                let size = usize::from(element.size);
                let bytes = if count == 0 {
                    Default::default()
                } else {
                    memory.bytes(Exit, address, count.min(self.limit) * size)?
                };
                self.list(bytes.chunks_exact(size), count, |line, bytes| {
                    line.element(element, bytes)
                });
            }
            Argument::Address(length) => {
                network::address_at(self, address, self.value(length) as u32 as usize)?
            }
            Argument::FilledAddress(length) => {
                network::address_at(self, address, self.length_at(length)?)?
            }
            Argument::Option(length) => {
                network::option_at(self, address, self.value(length) as u32 as usize)?
            }
            Argument::FilledOption(length) => {
                network::option_at(self, address, self.length_at(length)?)?
            }
            Argument::Vectors(count, is_filled) => {
                self.vectors(address, self.value(count) as u32 as usize, is_filled)?
            }
            Argument::Message(is_filled) => network::message_at(self, address, is_filled)?,
            Argument::Strings => {
                let slots = (0..=self.limit as u64)
                    .map(|index| memory.bytes(Exit, address.wrapping_add(8 * index), 8));
                let pointers: Vec<_> = slots
                    .map_while(|slot| Some(field(&slot?, 0, 8)).filter(|&pointer| pointer != 0))
                    .collect();
                self.list(&pointers, pointers.len(), |line, &pointer| {
                    match memory.text(pointer) {
                        Some(text) => line.excerpt(&text, text.len()),
                        None => line.hex(pointer),
                    }
                });
            }
            Argument::Environment => {
                let count = memory.count(address)?;
                write!(
                    self,
                    "{address:#x} /* {count} var{} */",
                    if count == 1 { "" } else { "s" }
                );
            }
            Argument::DirectoryEntries => write!(
                self,
                "{address:#x} /* {} entries */",
                memory.count(address)?
            ),
            Argument::DescriptorSet => self.descriptor_set(Entry, address).map(drop)?,
            _ => return None,
        }
        Some(())
    }

    /// `[16]`, or `[128 => 16]` if the call changed it.
    fn change(&mut self, structure: &Structure, address: u64) -> Option<()> {
        let read = |moment| self.memory.bytes(moment, address, structure.size.into());
        let (before, after) = (
            read(Entry)?,
            read(Exit).filter(|_| self.call.error().is_none()),
        );
        self.push("[");
        self.element(structure, &before);
        if let Some(after) = after.filter(|after| *after != before) {
            // A length changes inside its brackets, and a file offset does not.
            self.push(if structure.size == 4 {
                " => "
            } else {
                "] => ["
            });
            self.element(structure, &after);
        }
        self.push("]");
        Some(())
    }

    pub(crate) fn vectors(&mut self, address: u64, count: usize, is_filled: bool) -> Option<()> {
        let vectors = if count == 0 {
            Default::default()
        } else {
            self.memory
                .bytes(Exit, address, count.min(self.limit) * 16)?
        };
        let mut left = if is_filled {
            self.call.result.unwrap_or(0) as u64
        } else {
            u64::MAX
        };
        self.list(vectors.chunks_exact(16), count, |line, vector| {
            let (base, length) = (field(vector, 0, 8), field(vector, 8, 8));
            let used = length.min(left);
            left -= used;
            line.push("{iov_base=");
            if base == 0 || line.bytes_at(base, used).is_none() {
                line.word(Word::Pointer, base);
            }
            write!(line, ", iov_len={length}}}");
        });
        Some(())
    }

    /// Tells whether the set has any descriptor.
    pub(crate) fn descriptor_set(&mut self, moment: Moment, address: u64) -> Option<bool> {
        let count = self.value(0) as u32 as usize;
        let bits = if count == 0 {
            Default::default()
        } else {
            self.memory.bytes(moment, address, count.div_ceil(8))?
        };
        let members =
            (0..count.min(bits.len() * 8)).filter(|bit| bits[bit / 8] >> (bit % 8) & 1 != 0);
        let members: Vec<_> = members.map(|descriptor| descriptor.to_string()).collect();
        write!(self, "[{}]", members.join(" "));
        Some(!members.is_empty())
    }
}

fn known_at_entry(form: &Signature) -> usize {
    form.arguments
        .iter()
        .take_while(|argument| !argument.is_output())
        .count()
}
