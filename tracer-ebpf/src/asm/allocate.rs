//! Gives each variable one home for its whole life: a register, or else a stack slot.
//!
//! With one home, what the verifier knows about a value is never left behind in a stale copy. Only
//! four registers survive a call, so the variables that need them choose first, the busiest ahead.
//! The rest follow in order, each trying the register that saves a move.

use std::collections::BTreeMap;

use super::inst::Inst;
use super::liveness::{Life, Range};
use super::{Operand, Var};

/// The encoder keeps `r4` and `r5` for values on their way to and from the stack.
const ANY: [u8; 8] = [1, 2, 3, 0, 6, 7, 8, 9];
const PRESERVED: [u8; 4] = [6, 7, 8, 9];
const OFTEN: u32 = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Home {
    /// The variable is never read.
    Nowhere,
    Register(u8),
    /// Counted in words.
    Slot(u32),
}

/// When a register or slot is taken: the end of each range, by its start.
#[derive(Default)]
struct Bookings(BTreeMap<u32, u32>);

impl Bookings {
    fn book(&mut self, ranges: &[Range]) -> bool {
        let is_free = |&(start, end): &Range| {
            let before = self.0.range(..=end).next_back();
            before.is_none_or(|(_, &until)| until < start)
        };
        let free = ranges.iter().all(is_free);
        if free {
            self.0.extend(ranges.iter().copied());
        }
        free
    }
}

/// What would save a variable a move.
#[derive(Clone, Copy, Default)]
struct Wish {
    register: Option<u8>,
    comes_from: Option<Var>,
    goes_to: Option<Var>,
}

fn wishes(code: &[Inst], vars: usize) -> Vec<Wish> {
    let mut wishes = vec![Wish::default(); vars];
    for inst in code.iter().rev() {
        match *inst {
            Inst::Enter(ref parameters) => {
                for (register, var) in (1..).zip(parameters) {
                    wishes[var.index()].register = Some(register);
                }
            }
            Inst::Call {
                ref arguments,
                result,
                ..
            } => {
                wishes[result.index()].register = Some(0);
                for (register, argument) in (1..).zip(arguments) {
                    if let Operand::Var(var) = argument {
                        wishes[var.index()].register = Some(register);
                    }
                }
            }
            Inst::Return(Operand::Var(var)) => wishes[var.index()].register = Some(0),
            Inst::Move {
                dst,
                src: Operand::Var(src),
            }
            | Inst::Unary {
                dst,
                src: Operand::Var(src),
                ..
            }
            | Inst::Alu {
                dst,
                left: Operand::Var(src),
                ..
            } if dst != src => {
                wishes[dst.index()].comes_from = Some(src);
                wishes[src.index()].goes_to = Some(dst);
                wishes[src.index()].register = wishes[dst.index()].register;
            }
            _ => {}
        }
    }
    wishes
}

/// The home of each variable, and how many slots there are.
pub(super) fn allocate(code: &[Inst], lives: &[Life]) -> (Vec<Home>, u32) {
    let wishes = wishes(code, lives.len());
    let mut order: Vec<usize> = (0..lives.len()).collect();
    order.retain(|&var| !lives[var].ranges.is_empty());
    order.sort_by_cached_key(|&var| {
        let Life {
            ranges,
            reads,
            outlives_call,
        } = &lives[var];
        let length: u32 = ranges.iter().map(|(start, end)| end - start + 1).sum();
        match outlives_call {
            // On the stack, it would double the cost of each use of scratch space.
            true if var == Var::SCRATCH.index() && *reads >= OFTEN => (0, 0),
            true => (0, length / reads),
            false => (1, ranges[ranges.len() - 1].0),
        }
    });

    let mut homes = vec![Home::Nowhere; lives.len()];
    let mut registers: [Bookings; 10] = Default::default();
    let mut slots: Vec<Bookings> = Vec::new();
    for var in order {
        let (life, wish) = (&lives[var], wishes[var]);
        let allowed: &[u8] = if life.outlives_call { &PRESERVED } else { &ANY };
        let register_of = |other: Option<Var>| match homes[other?.index()] {
            Home::Register(register) => Some(register),
            _ => None,
        };
        let wished = [
            register_of(wish.comes_from),
            register_of(wish.goes_to),
            wish.register,
        ];
        let wished = wished.into_iter().flatten().filter(|r| allowed.contains(r));
        let mut candidates = wished.chain(allowed.iter().copied());
        let register = candidates.find(|&r| registers[usize::from(r)].book(&life.ranges));
        homes[var] = register.map(Home::Register).unwrap_or_else(|| {
            let free = slots.iter_mut().position(|slot| slot.book(&life.ranges));
            Home::Slot(free.unwrap_or_else(|| {
                slots.push(Bookings(life.ranges.iter().copied().collect()));
                slots.len() - 1
            }) as u32)
        });
    }
    (homes, slots.len() as u32)
}

/// Whether the instruction does nothing, now that variables have these homes.
pub(super) fn is_redundant(inst: &Inst, homes: &[Home]) -> bool {
    match *inst {
        Inst::Move {
            dst,
            src: Operand::Var(src),
        } => homes[dst.index()] == homes[src.index()],
        Inst::Nothing | Inst::NeedScratch => true,
        _ => false,
    }
}
