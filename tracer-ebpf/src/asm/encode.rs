//! Turns instructions on variables into machine instructions, given each variable's home.

use libbpf_rs::libbpf_sys as sys;
use smallvec::SmallVec;

use super::allocate::Home;
use super::inst::{Callee, Inst, Unary};
use super::{Alu, Base, Comparison, Label, Operand, Place, Test, Var};
use crate::object::opcode::{self, ALU, ALU32, JUMP, MOVE, REGISTER};
use crate::object::{Function, Insn, Reference};

/// Never a variable's home.
const SPARE: [u8; 2] = [4, 5];
const FRAME: u8 = 10;

/// An operand once homes are known. The number beside a register or slot is added to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Value {
    Register(u8, i32),
    Slot(i16, i32),
    Imm(i64),
    Reference(Reference),
}

pub(super) struct Encoder<'a> {
    pub function: &'a mut Function,
    pub homes: &'a [Home],
    /// Slots start this many bytes into the frame.
    pub slots_start: u32,
    pub labels: Vec<usize>,
    pub jumps: Vec<(usize, Label)>,
    /// The map value's address that the first spare register is known to hold.
    pub spare_holds: Option<Reference>,
}

impl Encoder<'_> {
    /// Fails if a backward jump is too long.
    pub fn encode(mut self, code: &[Inst], unassigned: &[Var]) -> Option<()> {
        for inst in code {
            self.inst(inst);
            if let Inst::Enter(_) = inst {
                unassigned
                    .iter()
                    .for_each(|&var| self.assign(var, Value::Imm(0)));
            }
        }
        for (at, label) in self.jumps {
            let distance = self.labels[label.index()] as i64 - at as i64 - 1;
            self.function.insns[at].offset = distance.try_into().ok()?;
        }
        Some(())
    }

    fn inst(&mut self, inst: &Inst) {
        match *inst {
            Inst::Nothing | Inst::NeedScratch => {}
            Inst::Enter(ref parameters) => self.enter(parameters),
            Inst::Site(site) => {
                let (here, sites) = (self.function.insns.len() as u32, &mut self.function.sites);
                sites.pop_if(|(start, _)| *start == here);
                sites.push((here, site));
            }
            Inst::Label(label) => {
                self.labels[label.index()] = self.function.insns.len();
                self.spare_holds = None;
            }
            Inst::Move { dst, src } => self.assign(dst, self.value(src)),
            Inst::Alu {
                op,
                dst,
                left,
                right,
            } => self.alu(op, dst, left, right),
            Inst::Unary { op, dst, src } => self.unary(op, dst, src),
            Inst::Load { dst, from, bytes } => {
                let ((base, offset), target) = (self.address(from), self.target(dst));
                self.put(opcode::LOAD | opcode::size(bytes), target, base, offset, 0);
                self.assign(dst, Value::Register(target, 0));
            }
            Inst::Store { to, src, bytes } => {
                let ((base, offset), size) = (self.address(to), opcode::size(bytes));
                match self.second_operand(self.value(src)) {
                    (REGISTER, src, _) => self.put(opcode::STORE | size, base, src, offset, 0),
                    (_, _, imm) => self.put(opcode::STORE_IMMEDIATE | size, base, 0, offset, imm),
                }
            }
            Inst::Atomic {
                code,
                at,
                operand,
                old,
            } => {
                let (base, offset) = self.address(at);
                self.load(SPARE[1], self.value(operand));
                self.put(opcode::ATOMIC, base, SPARE[1], offset, code);
                old.inspect(|&old| self.assign(old, Value::Register(SPARE[1], 0)));
            }
            Inst::CompareExchange {
                at,
                expected,
                new,
                old,
            } => {
                let moves = (0..).zip([expected, at.into(), new].map(|o| self.value(o)));
                self.load_all(moves.collect(), SPARE[0]);
                self.put(opcode::ATOMIC, 1, 2, 0, sys::BPF_CMPXCHG as i32);
                self.assign(old, Value::Register(0, 0));
            }
            Inst::Call {
                callee,
                ref arguments,
                result,
            } => {
                let moves = (1..).zip(arguments.iter().map(|&operand| self.value(operand)));
                self.load_all(moves.collect(), 0);
                let mut helper_number = 0;
                match callee {
                    Callee::Helper(helper) => helper_number = helper as i32,
                    Callee::Kernel(kfunc) => self.refer(Reference::Kernel(kfunc)),
                    Callee::Function(function) => self.refer(Reference::Call(function)),
                }
                self.put(opcode::CALL, 0, 0, 0, helper_number);
                self.assign(result, Value::Register(0, 0));
            }
            Inst::Jump(label) => {
                self.jumps.push((self.function.insns.len(), label));
                self.put(JUMP, 0, 0, 0, 0);
            }
            Inst::Branch(test, label) => self.branch(test, label),
            Inst::Return(value) => {
                self.load(0, self.value(value));
                self.put(opcode::EXIT, 0, 0, 0, 0);
            }
        }
    }

    fn enter(&mut self, parameters: &[Var]) {
        let mut moves = SmallVec::new();
        for (arrives_in, &var) in (1..).zip(parameters) {
            let value = Value::Register(arrives_in, 0);
            match self.homes[var.index()] {
                Home::Register(home) => moves.push((home, value)),
                _ => self.assign(var, value),
            }
        }
        self.load_all(moves, SPARE[0]);
    }

    fn alu(&mut self, op: Alu, dst: Var, left: Operand, right: Operand) {
        let (mut left, mut right) = (self.value(left), self.value(right));
        let mut target = self.target(dst);
        if right == Value::Register(target, 0) && left != right {
            match op.commutes() {
                true => std::mem::swap(&mut left, &mut right),
                false => target = SPARE[0],
            }
        }
        let (form, src, immediate) = self.second_operand(right);
        self.load(target, left);
        self.put(ALU | op.code() | form, target, src, 0, immediate);
        self.assign(dst, Value::Register(target, 0));
    }

    fn unary(&mut self, op: Unary, dst: Var, src: Operand) {
        let target = self.target(dst);
        self.load(target, self.value(src));
        match op {
            Unary::Negate => self.put(ALU | opcode::NEGATE, target, 0, 0, 0),
            Unary::Low32 => self.put(ALU32 | MOVE | REGISTER, target, target, 0, 0),
            Unary::Swap(bytes) => self.put(opcode::TO_BIG_ENDIAN, target, 0, 0, 8 * bytes as i32),
            Unary::Untype => self.put(opcode::TO_LITTLE_ENDIAN, target, 0, 0, 64),
            Unary::Clamp(most) => {
                // The verifier goes straight on first. Having seen the whole range there, it need
                // not walk on with the one value that the jump gives.
                self.put(JUMP | Comparison::Above as u8, target, 0, 1, most as i32);
                self.put(JUMP, 0, 0, 1, 0);
                self.load(target, Value::Imm(most.into()));
            }
        }
        self.assign(dst, Value::Register(target, 0));
    }

    fn branch(&mut self, test: Test, label: Label) {
        let (comparison, left, right) = match test.left {
            Operand::Imm(_) => (test.comparison.swapped(), test.right, test.left),
            _ => (test.comparison, test.left, test.right),
        };
        let left = self.in_register(self.value(left), SPARE[0]);
        let (form, src, immediate) = self.second_operand(self.value(right));
        self.jumps.push((self.function.insns.len(), label));
        self.put(JUMP | comparison as u8 | form, left, src, 0, immediate);
    }

    fn put(&mut self, code: u8, dst: u8, src: u8, offset: i16, immediate: i32) {
        let class = u32::from(code & 7);
        let only_reads = matches!(class, sys::BPF_ST | sys::BPF_STX);
        if dst == SPARE[0] && !only_reads || code == opcode::CALL {
            self.spare_holds = None;
        }
        self.function.insns.push(Insn {
            code,
            dst,
            src,
            offset,
            immediate,
        });
    }

    /// Notes what the next instruction refers to.
    fn refer(&mut self, reference: Reference) {
        let here = self.function.insns.len() as u32;
        self.function.references.push((here, reference));
    }

    fn slot_offset(&self, slot: u32) -> i16 {
        -((self.slots_start + 8 * (slot + 1)) as i32) as i16
    }

    fn value(&self, operand: Operand) -> Value {
        let of = |var: Var, plus| match self.homes[var.index()] {
            Home::Register(register) => Value::Register(register, plus),
            Home::Slot(slot) => Value::Slot(self.slot_offset(slot), plus),
            Home::Nowhere => unreachable!("a variable that is read has a home"),
        };
        match operand {
            Operand::Var(var) => of(var, 0),
            Operand::Imm(number) => Value::Imm(number),
            Operand::Map(map) => Value::Reference(Reference::Map(map)),
            Operand::Function(function) => Value::Reference(Reference::Callback(function)),
            Operand::Address(Place { base, offset }) => match base {
                Base::Var(var) => of(var, offset),
                Base::Scratch => of(Var::SCRATCH, offset),
                Base::Frame => Value::Register(FRAME, offset),
                Base::Value(map) => Value::Reference(Reference::Value(map, offset)),
            },
        }
    }

    /// The register in which to compute a variable's new value.
    fn target(&self, var: Var) -> u8 {
        match self.homes[var.index()] {
            Home::Register(register) => register,
            _ => SPARE[0],
        }
    }

    fn assign(&mut self, var: Var, value: Value) {
        match self.homes[var.index()] {
            Home::Nowhere => {}
            Home::Register(register) => self.load(register, value),
            Home::Slot(slot) => {
                // Older verifiers forget an immediate that is stored straight to the stack.
                let src = self.in_register(value, SPARE[0]);
                self.put(
                    opcode::STORE | opcode::size(8),
                    FRAME,
                    src,
                    self.slot_offset(slot),
                    0,
                );
            }
        }
    }

    fn load(&mut self, dst: u8, value: Value) {
        match value {
            Value::Register(src, _) if src == dst => {}
            Value::Register(src, _) => self.put(ALU | MOVE | REGISTER, dst, src, 0, 0),
            Value::Slot(at, _) => self.put(opcode::LOAD | opcode::size(8), dst, FRAME, at, 0),
            Value::Imm(number) => match i32::try_from(number) {
                Ok(immediate) => self.put(ALU | MOVE, dst, 0, 0, immediate),
                Err(_) => self.load_wide(dst, number),
            },
            Value::Reference(reference) => {
                self.refer(reference);
                self.load_wide(dst, 0);
            }
        }
        if let Value::Register(_, plus) | Value::Slot(_, plus) = value
            && plus != 0
        {
            self.put(ALU | Alu::Add.code(), dst, 0, 0, plus);
        }
    }

    fn load_wide(&mut self, dst: u8, number: i64) {
        self.put(opcode::LOAD_WIDE, dst, 0, 0, number as i32);
        self.put(0, 0, 0, 0, (number >> 32) as i32);
    }

    /// Loads registers as if all at once. `spare` is none of their destinations.
    fn load_all(&mut self, mut moves: SmallVec<[(u8, Value); 5]>, spare: u8) {
        while let Some(&(first, _)) = moves.first() {
            let is_needed = |register| {
                let reads = |value| matches!(value, Value::Register(src, _) if src == register);
                moves
                    .iter()
                    .any(|&(dst, value)| dst != register && reads(value))
            };
            if let Some(ready) = moves.iter().position(|&(dst, _)| !is_needed(dst)) {
                let (dst, value) = moves.remove(ready);
                self.load(dst, value);
                continue;
            }
            // Only cycles are left, so nothing still reads `spare`.
            self.load(spare, Value::Register(first, 0));
            for (_, value) in &mut moves {
                match value {
                    Value::Register(src, _) if *src == first => *src = spare,
                    _ => {}
                }
            }
        }
    }

    fn in_register(&mut self, value: Value, spare: u8) -> u8 {
        if let Value::Register(register, 0) = value {
            return register;
        }
        self.load(spare, value);
        spare
    }

    /// An instruction's form, source register and immediate.
    fn second_operand(&mut self, value: Value) -> (u8, u8, i32) {
        match value {
            Value::Imm(number) if i32::try_from(number).is_ok() => (0, 0, number as i32),
            _ => (REGISTER, self.in_register(value, SPARE[1]), 0),
        }
    }

    /// A base register and an offset from it.
    fn address(&mut self, place: Place) -> (u8, i16) {
        if let Base::Value(map) = place.base {
            if let Some(Reference::Value(held, start)) = self.spare_holds
                && let Ok(offset) = i16::try_from(place.offset - start)
                && held == map
            {
                return (SPARE[0], offset);
            }
            let address = Reference::Value(map, place.offset);
            self.load(SPARE[0], Value::Reference(address));
            self.spare_holds = Some(address);
            return (SPARE[0], 0);
        }
        match i16::try_from(place.offset) {
            Ok(offset) => {
                let base = self.value(Place::new(place.base, 0).into());
                (self.in_register(base, SPARE[0]), offset)
            }
            Err(_) => (self.in_register(self.value(place.into()), SPARE[0]), 0),
        }
    }
}
