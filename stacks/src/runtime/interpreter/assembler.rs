//! Writing a [`Program`].

use super::program::{Instruction, Op, Program, REGISTERS, Register};

#[derive(Debug, Clone, Copy)]
pub struct Label(u16);

/// A register plus a constant.
#[derive(Debug, Clone, Copy)]
pub struct Sum(Register, i32);

impl From<Register> for Sum {
    fn from(register: Register) -> Self {
        Self(register, 0)
    }
}

impl From<u32> for Sum {
    fn from(constant: u32) -> Self {
        Register::ZERO + constant
    }
}

impl std::ops::Add<u32> for Register {
    type Output = Sum;

    fn add(self, constant: u32) -> Sum {
        Sum(self, constant as i32)
    }
}

/// Until [`Assembler::finish`], an instruction's two ways on are labels.
#[derive(Default)]
pub struct Assembler {
    code: Vec<Instruction>,
    labels: Vec<Place>,
    /// Labels of the instruction that comes next.
    pending: Vec<Label>,
    registers: u8,
}

#[derive(Debug, Clone, Copy)]
enum Place {
    Unbound,
    At(u16),
    SameAs(Label),
}

/// The instruction that was just written, which can jump by its result.
pub struct Branch<'a>(&'a mut Instruction);

impl Branch<'_> {
    pub fn if_zero(self, label: Label) {
        self.0.if_zero = label.0;
    }

    pub fn unless_zero(self, label: Label) {
        self.0.next = label.0;
    }
}

impl Assembler {
    /// Registers whose values are not yet set.
    pub fn registers<const N: usize>(&mut self) -> [Register; N] {
        [(); N].map(|()| {
            self.registers += 1;
            let number = Register::UNUSED.0 + self.registers;
            assert!(usize::from(number) < REGISTERS, "too many registers");
            Register(number)
        })
    }

    pub fn labels<const N: usize>(&mut self) -> [Label; N] {
        [(); N].map(|()| {
            self.labels.push(Place::Unbound);
            Label(self.labels.len() as u16 - 1)
        })
    }

    pub fn bind(&mut self, label: Label) {
        self.pending.push(label);
    }

    pub fn here(&mut self) -> Label {
        let [label] = self.labels();
        self.bind(label);
        label
    }

    /// It takes no instruction.
    pub fn jump(&mut self, label: Label) {
        self.settle(Place::SameAs(label));
    }

    fn settle(&mut self, place: Place) {
        for label in self.pending.drain(..) {
            self.labels[usize::from(label.0)] = place;
        }
    }

    fn push(&mut self, op: Op, result: Register, a: Sum, b: Sum, size: u32) -> Branch<'_> {
        self.settle(Place::At(self.code.len() as u16));
        let next = self.here().0;
        let index = self.code.len();
        self.code.push(Instruction {
            op,
            result,
            a: a.0,
            b: b.0,
            constant: a.1 + b.1,
            size,
            next,
            if_zero: next,
        });
        Branch(&mut self.code[index])
    }

    pub fn compute(
        &mut self,
        result: Register,
        a: Register,
        op: Op,
        b: impl Into<Sum>,
    ) -> Branch<'_> {
        self.push(op, result, a.into(), b.into(), 0)
    }

    /// As [`Self::compute`], only in order to jump.
    pub fn test(&mut self, a: Register, op: Op, b: impl Into<Sum>) -> Branch<'_> {
        self.compute(Register::UNUSED, a, op, b)
    }

    /// Gives zero if the two are equal.
    pub fn compare(&mut self, a: Register, b: impl Into<Sum>) -> Branch<'_> {
        self.test(a, Op::Subtract, b)
    }

    pub fn set(&mut self, result: Register, value: impl Into<Sum>) -> Branch<'_> {
        self.compute(result, Register::ZERO, Op::Add, value)
    }

    pub fn load_bytes(&mut self, result: Register, address: Sum, size: u32) -> Branch<'_> {
        self.push(Op::Load, result, address, 0.into(), size)
    }

    pub fn load(&mut self, result: Register, address: Sum) -> Branch<'_> {
        self.load_bytes(result, address, 8)
    }

    pub fn peek(&mut self, result: Register, address: Sum) -> Branch<'_> {
        self.push(Op::Peek, result, address, 0.into(), 8)
    }

    pub fn stamp(&mut self, address: Sum, length: impl Into<Sum>) {
        let Sum(length, size) = length.into();
        self.push(
            Op::Stamp,
            Register::UNUSED,
            address,
            length.into(),
            size as u32,
        );
    }

    /// `describe` writes the code that describes the function.
    pub fn frame(
        &mut self,
        function: Register,
        position: Register,
        describe: impl FnOnce(&mut Self),
    ) {
        let [after] = self.labels();
        self.test(function, Op::Frame, position).unless_zero(after);
        describe(self);
        self.test(Register::ZERO, Op::Described, 0);
        self.bind(after);
    }

    pub fn boundary(&mut self) {
        self.test(Register::ZERO, Op::Boundary, 0);
    }

    pub fn copy(&mut self, address: Sum, length: Register) {
        self.push(Op::Copy, Register::UNUSED, address, length.into(), 0);
    }

    /// Adds a part that is only a number.
    pub fn tell(&mut self, value: Register) {
        self.copy(value.into(), Register::ZERO);
    }

    /// Ends the program with a stop.
    pub fn finish(mut self) -> Program {
        let stop = self.here();
        self.test(Register::ZERO, Op::Stop, 0);
        self.jump(stop);
        let resolve = |mut label: u16| loop {
            match self.labels[usize::from(label)] {
                Place::At(index) => return index,
                Place::SameAs(other) => label = other.0,
                Place::Unbound => unreachable!("every label is bound"),
            }
        };
        let resolved = self.code.iter().map(|instruction| Instruction {
            next: resolve(instruction.next),
            if_zero: resolve(instruction.if_zero),
            ..*instruction
        });
        Program(resolved.collect())
    }
}
