//! Operations on words, with constants folded and costly operations made cheap.

use sonde_dsl::ir::BinaryOp;
use sonde_dsl::types::Int;

use super::inst::{Inst, Unary};
use super::{Alu, Builder, Operand, Test, Var};

macro_rules! operations {
    ($($method:ident: $op:ident,)*) => {$(
        pub fn $method(&mut self, left: impl Into<Operand>, right: impl Into<Operand>) -> Var {
            self.alu(Alu::$op, left, right)
        }
    )*};
}

impl Alu {
    /// The instruction for an IR operation, unless that is a comparison.
    pub fn of(op: BinaryOp) -> Option<Alu> {
        Self::MEANINGS
            .iter()
            .find(|(_, meaning)| *meaning == op)
            .map(|&(alu, _)| alu)
    }

    const MEANINGS: [(Alu, BinaryOp); 13] = [
        (Alu::Add, BinaryOp::Add),
        (Alu::Sub, BinaryOp::Sub),
        (Alu::Mul, BinaryOp::Mul),
        (Alu::Div, BinaryOp::Div { signed: false }),
        (Alu::Rem, BinaryOp::Rem { signed: false }),
        (Alu::SignedDiv, BinaryOp::Div { signed: true }),
        (Alu::SignedRem, BinaryOp::Rem { signed: true }),
        (Alu::And, BinaryOp::And),
        (Alu::Or, BinaryOp::Or),
        (Alu::Xor, BinaryOp::Xor),
        (Alu::Shl, BinaryOp::Shl),
        (Alu::Shr, BinaryOp::Shr { signed: false }),
        (Alu::SignedShr, BinaryOp::Shr { signed: true }),
    ];

    fn apply(self, left: i64, right: i64) -> i64 {
        Self::MEANINGS[self as usize]
            .1
            .apply(left as u64, right as u64) as i64
    }

    pub(super) fn commutes(self) -> bool {
        matches!(
            self,
            Self::Add | Self::Mul | Self::And | Self::Or | Self::Xor
        )
    }

    pub(super) fn code(self) -> u8 {
        match self {
            Self::Add => 0x00,
            Self::Sub => 0x10,
            Self::Mul => 0x20,
            Self::Div => 0x30,
            Self::Or => 0x40,
            Self::And => 0x50,
            Self::Shl => 0x60,
            Self::Shr => 0x70,
            Self::Rem => 0x90,
            Self::Xor => 0xa0,
            Self::SignedShr => 0xc0,
            Self::SignedDiv | Self::SignedRem => unreachable!("built from unsigned division"),
        }
    }
}

impl Builder {
    /// `left op right`, in a new variable.
    pub fn alu(&mut self, op: Alu, left: impl Into<Operand>, right: impl Into<Operand>) -> Var {
        let dst = self.unset();
        self.alu_into(dst, op, left.into(), right.into());
        dst
    }

    /// `var op= right`.
    pub fn update(&mut self, var: Var, op: Alu, right: impl Into<Operand>) {
        self.alu_into(var, op, var.into(), right.into());
    }

    operations! { add: Add, sub: Sub, mul: Mul, and: And, or: Or, xor: Xor, shl: Shl, shr: Shr, }

    pub fn alu_into(&mut self, dst: Var, op: Alu, left: Operand, right: Operand) {
        use Alu::*;
        use Operand::Imm;
        let is_power = |number: i64| (number as u64).is_power_of_two();
        let log = |number: i64| Imm(number.trailing_zeros().into());
        match (op, left, right) {
            (_, Imm(left), Imm(right)) => self.set(dst, op.apply(left, right)),
            (_, Imm(_), _) if op.commutes() => self.alu_into(dst, op, right, left),
            (SignedDiv | SignedRem, ..) => self.divide_signed(dst, op, left, right),
            (Shl | Shr | SignedShr, _, Imm(count)) if count & 63 != count => {
                self.alu_into(dst, op, left, Imm(count & 63))
            }
            (Mul | Div | And, _, Imm(0)) => self.set(dst, 0),
            (_, _, Imm(0)) | (And, _, Imm(-1)) => self.set(dst, left),
            (Mul, _, Imm(by)) if is_power(by) => self.alu_into(dst, Shl, left, log(by)),
            (Div, _, Imm(by)) if is_power(by) => self.alu_into(dst, Shr, left, log(by)),
            (Rem, _, Imm(by)) if is_power(by) => {
                self.alu_into(dst, And, left, Imm(by.wrapping_sub(1)))
            }
            _ => self.push(Inst::Alu {
                op,
                dst,
                left,
                right,
            }),
        }
    }

    /// The signed instructions came in Linux 6.6, and until 6.12 the least integer divided by -1
    /// crashed the kernel. Dividing magnitudes costs a few cycles more and works everywhere.
    fn divide_signed(&mut self, dst: Var, op: Alu, left: Operand, right: Operand) {
        let mut split = |value: Operand| match value {
            Operand::Imm(number) => (Operand::Imm(number >> 63), number.unsigned_abs().into()),
            _ => {
                let sign = self.alu(Alu::SignedShr, value, 63);
                let flipped = self.xor(value, sign);
                (sign.into(), Operand::from(self.sub(flipped, sign)))
            }
        };
        let ((left_sign, left), (right_sign, right)) = (split(left), split(right));
        let (magnitude, sign) = match op {
            Alu::SignedDiv => (
                self.alu(Alu::Div, left, right),
                self.xor(left_sign, right_sign),
            ),
            _ => (self.alu(Alu::Rem, left, right), self.var(left_sign)),
        };
        let flipped = self.xor(magnitude, sign);
        self.alu_into(dst, Alu::Sub, flipped.into(), sign.into());
    }

    fn unary(&mut self, op: Unary, src: impl Into<Operand>) -> Var {
        let (dst, src) = (self.unset(), src.into());
        self.push(Inst::Unary { op, dst, src });
        dst
    }

    pub fn negate(&mut self, value: impl Into<Operand>) -> Var {
        self.unary(Unary::Negate, value)
    }

    /// Reverses the low `bytes` (2, 4 or 8) and zeroes the rest.
    pub fn swap_bytes(&mut self, value: impl Into<Operand>, bytes: u8) -> Var {
        self.unary(Unary::Swap(bytes), value)
    }

    /// The lesser of `value` (unsigned) and `most`, with a bound that the verifier knows.
    pub fn clamp(&mut self, value: impl Into<Operand>, most: u32) -> Var {
        match value.into() {
            Operand::Imm(number) => self.var((number as u64).min(most.into())),
            value => self.unary(Unary::Clamp(most.min(i32::MAX as u32)), value),
        }
    }

    /// As [`Self::clamp`], but a constant stays one.
    pub fn bounded(&mut self, value: impl Into<Operand>, most: u32) -> Operand {
        match value.into() {
            Operand::Imm(number) => (number as u64).min(most.into()).into(),
            value => self.clamp(value, most).into(),
        }
    }

    /// A pointer's address as a plain number.
    pub fn untype(&mut self, pointer: impl Into<Operand>) -> Var {
        self.unary(Unary::Untype, pointer)
    }

    /// The low bytes of `value`, extended by the sign of `int`.
    pub fn wrap(&mut self, value: impl Into<Operand>, int: Int) -> Var {
        let unused = 64 - int.bits();
        match (int.bytes, int.signed) {
            (8, _) => self.var(value),
            (4, false) => self.unary(Unary::Low32, value),
            (_, false) => self.and(value, u64::MAX >> unused),
            (_, true) => {
                let high = self.shl(value, unused);
                self.alu(Alu::SignedShr, high, unused)
            }
        }
    }

    /// 1 if `test` holds, else 0.
    pub fn flag(&mut self, test: Test) -> Var {
        let (flag, done) = (self.var(1), self.label());
        self.jump_if(test, done);
        self.set(flag, 0);
        self.bind(done);
        flag
    }
}
