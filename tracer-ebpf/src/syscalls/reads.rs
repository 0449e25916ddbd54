//! Which of a syscall's arguments point to memory that its probes read.
//!
//! The analysis ignores the order of instructions. A read that it misses can still fail, and is then
//! counted; one that it imagines costs a little time.

use sonde_dsl::ir::{self, BinaryOp, Dest, Function, Input, Leaf, Op, Program, Shape, Space, Word};

use super::Call;
use crate::attach::event::Event;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Read {
    /// The argument that holds the address.
    pub argument: u8,
    pub form: Form,
    pub most_bytes: u32,
    /// The argument that says how many bytes, if one does.
    pub length: Option<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Bytes,
    Text,
    /// Pointers to strings, up to a null one.
    Vector,
}

#[derive(Debug, Default)]
pub struct Reads {
    pub all: Vec<Read>,
    /// There are some, and their memory goes away if the syscall succeeds.
    pub is_of_exec: bool,
    /// A bit for each argument that the probes use in any way.
    pub arguments: u8,
}

/// What a register may have come from: a bit for each argument.
#[derive(Clone, Copy, Default, PartialEq)]
struct Origin {
    /// The argument, perhaps with an offset.
    address: u8,
    /// A word in the memory that the argument points to.
    element: u8,
    /// Any arithmetic on the argument.
    number: u8,
}

impl Reads {
    pub fn of(event: &Event, program: &Program) -> Self {
        let mut reads = Self::default();
        for run in &event.runs {
            reads.add(&program.probes[run.probe.index()].body);
        }
        let is_exec = Call::of(event, program).is_exec();
        reads
            .all
            .retain(|read| is_exec || read.form != Form::Vector);
        reads.is_of_exec = is_exec && !reads.is_empty();
        reads
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    fn add(&mut self, body: &Function) {
        let origins = origins(body);
        self.arguments |= origins.iter().fold(0, |all, origin| all | origin.address);
        let of = |word| origin(&origins, word);
        let capacity = |buffer: ir::Buf| match body.bufs[buffer.index()] {
            Shape::Text(bytes) | Shape::Bytes(bytes) | Shape::Block(bytes) => bytes,
            Shape::Word | Shape::Stack { .. } => 0,
        };
        ir::walk(&body.code, &mut |inst| {
            let (address, form, most_bytes, length) = match inst.op {
                Op::Load {
                    space: Space::Kernel,
                    ..
                }
                | Op::Read {
                    space: Space::Kernel,
                    ..
                }
                | Op::ReadText {
                    space: Space::Kernel,
                    ..
                } => return,
                Op::Load {
                    address,
                    offset,
                    int,
                    ..
                } => (
                    address,
                    Form::Bytes,
                    offset.max(0) as u32 + u32::from(int.bytes),
                    Word::Imm(u64::MAX),
                ),
                Op::Read {
                    dst,
                    address,
                    length,
                    ..
                } => (address, Form::Bytes, capacity(dst), length),
                Op::ReadText {
                    dst,
                    address,
                    limit,
                    ..
                } => (address, Form::Text, capacity(dst) + 1, limit),
                _ => return,
            };
            let most_bytes = match length {
                Word::Imm(length) => length.min(most_bytes.into()) as u32,
                Word::Reg(_) => most_bytes,
            };
            let length = bits(of(length).number).next();
            let direct = bits(of(address).address).map(|argument| (argument, form));
            let vectors = bits(of(address).element).filter(|_| form == Form::Text);
            for (argument, form) in direct.chain(vectors.map(|argument| (argument, Form::Vector))) {
                self.merge(Read {
                    argument,
                    form,
                    most_bytes,
                    length,
                });
            }
        });
    }

    fn merge(&mut self, new: Read) {
        let key = |read: &Read| (read.argument, read.form, read.length);
        match self.all.iter_mut().find(|read| key(read) == key(&new)) {
            Some(read) => read.most_bytes = read.most_bytes.max(new.most_bytes),
            None => self.all.push(new),
        }
    }
}

pub fn bits(mask: u8) -> impl Iterator<Item = u8> {
    (0..6).filter(move |bit| mask >> bit & 1 != 0)
}

fn origin(origins: &[Origin], word: Word) -> Origin {
    match word {
        Word::Reg(reg) => origins[reg.index()],
        Word::Imm(_) => Origin::default(),
    }
}

/// By register.
fn origins(body: &Function) -> Vec<Origin> {
    let mut origins = vec![Origin::default(); body.regs as usize];
    // The second round carries values around a loop.
    for _ in 0..2 {
        ir::walk(&body.code, &mut |inst| {
            let of = |word| origin(&origins, word);
            let new = match inst.op {
                Op::Input {
                    input: Input::SyscallArgument(index),
                    ..
                } => Origin {
                    address: 1 << index,
                    element: 0,
                    number: 1 << index,
                },
                Op::Copy { src, .. } => of(src),
                Op::Binary {
                    op: BinaryOp::Add,
                    left,
                    right,
                    ..
                } => of(left).or(of(right)),
                Op::Load { address, .. } => Origin {
                    element: of(address).address,
                    ..Origin::default()
                },
                Op::Unary { .. } | Op::Binary { .. } => {
                    let operands = inst.op.reads().into_iter();
                    let number = operands.fold(0, |all, leaf| match leaf {
                        Leaf::Word(word) => all | of(word).number,
                        Leaf::Data(_) => all,
                    });
                    Origin {
                        number,
                        ..Origin::default()
                    }
                }
                _ => return,
            };
            if let [Dest::Reg(dst)] = inst.op.writes()[..] {
                origins[dst.index()] = origins[dst.index()].or(new);
            }
        });
    }
    origins
}

impl Origin {
    fn or(self, other: Self) -> Self {
        Self {
            address: self.address | other.address,
            element: self.element | other.element,
            number: self.number | other.number,
        }
    }
}
