//! The forward pass: constants and copies are propagated, nothing is computed twice, and branches
//! that cannot be taken go. What this leaves unused is for [`super::dead`] to remove.

mod reuse;
mod rewrite;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::algebra::{Simplest, simplify};
use super::bounds::Bounds;
use super::values::{Formula, Value, Values, Variable};
use crate::eval::bytes;
use crate::ir::{BinaryOp, Block, Buf, Data, Dest, Function, Inst, Leaf, Op, Operand};
use crate::ir::{Shape, SiteId, Word};
use crate::types::Int;

/// What the pass knows beyond the function.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub constants: &'a [Box<[u8]>],
    pub tables: &'a [Box<[u64]>],
    pub single_point: bool,
}

pub fn propagate(function: &mut Function, context: Context<'_>) {
    let mut pass = Pass {
        values: Values::new(&function.code, super::exposed_buffers(function)),
        context,
        shapes: &function.bufs,
        regs: &mut function.regs,
        computed: HashMap::default(),
    };
    let naive = std::mem::take(&mut function.code);
    pass.block(naive, 0, &mut function.code);
}

struct Pass<'a> {
    values: Values,
    context: Context<'a>,
    shapes: &'a [Shape],
    regs: &'a mut u32,
    computed: HashMap<reuse::Computation, SmallVec<[Value; 2]>>,
}

impl Pass<'_> {
    /// Adds `block`, which starts at `position`, to `out`. Says whether its end can be reached.
    fn block(&mut self, block: Block, mut position: u32, out: &mut Block) -> bool {
        for Inst { mut op, site } in block {
            self.values.move_to(position);
            self.substitute(&mut op);
            let goes_on = match op {
                Op::If { .. } => self.branch(op, site, position, out),
                _ if op.is_loop() => self.repeat(op, site, position, out),
                _ => {
                    let goes_on = !op.is_jump();
                    self.instruction(op, &mut |op| out.push(Inst { op, site }));
                    goes_on
                }
            };
            if !goes_on {
                return false;
            }
            position = self.values.after(position, 1);
        }
        true
    }

    /// As [`Self::block`], in place, for a block that may not run.
    fn nested(&mut self, block: &mut Block, position: u32) -> bool {
        let end = self.values.after(position, block.len());
        let outer = self.values.set_scope(end);
        let goes_on = self.block(std::mem::take(block), position, block);
        self.values.set_scope(outer);
        goes_on
    }

    #[rustfmt::skip]
    fn branch(&mut self, op: Op, site: SiteId, position: u32, out: &mut Block) -> bool {
        let Op::If { mut condition, mut then, mut otherwise } = op else { return true };
        let otherwise_position = self.values.after(position + 1, then.len());
        let value = self.values.of_word(condition);
        match Bounds::of_binary(BinaryOp::Ne, self.values.bounds(value), Bounds::exactly(0)).constant() {
            Some(_) => return self.block(then, position + 1, out),
            None if value == Value::Imm(0) => return self.block(otherwise, otherwise_position, out),
            None => {}
        }
        let mut negated = false;
        if let Some(Formula::Binary(op @ (BinaryOp::Eq | BinaryOp::Ne), tested, Value::Imm(0))) =
            self.values.formula(value)
            && let Some(tested) = self.values.word(tested)
        {
            (condition, negated) = (tested, op == BinaryOp::Eq);
        }
        let goes_on = self.nested(&mut then, position + 1) | self.nested(&mut otherwise, otherwise_position);
        if negated {
            std::mem::swap(&mut then, &mut otherwise);
        }
        out.push(Inst { op: Op::If { condition, then, otherwise }, site });
        goes_on
    }

    fn repeat(&mut self, mut op: Op, site: SiteId, position: u32, out: &mut Block) -> bool {
        let mut bounds = Bounds::ANY;
        if let Op::Range { start, end, .. } = op {
            let (start, end) = (self.bounds(start), self.bounds(end));
            if start.min >= end.max {
                return true;
            }
            bounds = Bounds::new(start.min, end.max - 1);
        }
        let outer = self.values.set_scope(self.values.after(position, 1));
        self.values.enter_loop();
        self.overwrite(&op, bounds, None);
        for body in op.blocks_mut() {
            self.nested(body, position + 1);
        }
        self.values.leave_loop();
        self.values.set_scope(outer);
        out.push(Inst { op, site });
        true
    }

    /// Makes `op` read each value from the first place that has it.
    fn substitute(&mut self, op: &mut Op) {
        let written = op.writes();
        op.each_operand_mut(|operand| match operand {
            Operand::Word(word) => {
                let value = self.values.of_word(*word);
                *word = self.values.word(value).unwrap_or(*word);
            }
            Operand::Data(data) => {
                let value = self.values.of_leaf(Leaf::Data(*data));
                match self.values.place(value) {
                    Some(Leaf::Data(Data::Buf(buf)))
                        if written.contains(&Dest::Buf(buf)) || self.is_larger(buf, *data) => {}
                    Some(Leaf::Data(place)) => *data = place,
                    _ => {}
                }
            }
            _ => {}
        });
    }

    /// An engine's cost, and `Embed`'s promise to fit, go by capacity.
    fn is_larger(&self, buf: Buf, than: Data) -> bool {
        let capacity = |buf: Buf| bytes::capacity(self.shapes[buf.index()]);
        matches!(than, Data::Buf(other) if capacity(buf) > capacity(other))
    }

    fn bounds(&mut self, word: Word) -> Bounds {
        let value = self.values.of_word(word);
        self.values.bounds(value)
    }

    fn shape(&self, dest: Dest) -> Shape {
        match dest {
            Dest::Reg(_) => Shape::Word,
            Dest::Buf(buf) => self.shapes[buf.index()],
        }
    }

    /// Gives all that `op` writes new values.
    fn overwrite(
        &mut self,
        op: &Op,
        bounds: Bounds,
        formula: Option<Formula>,
    ) -> SmallVec<[Value; 2]> {
        for variable in self.values.shared_write(op) {
            let value = self.values.fresh(Bounds::ANY, None);
            self.values.bind(variable, value);
        }
        let found = match *op {
            Op::MapGet { found, .. } | Op::MapDelete { found, .. } => found.map(Dest::Reg),
            _ => None,
        };
        let results = op.writes().into_iter().map(|dest| {
            let bounds = if Some(dest) == found {
                Bounds::BOOL
            } else {
                bounds
            };
            let value = self.values.fresh(bounds, formula);
            self.values.bind(Variable::Local(dest), value);
            value
        });
        results.collect()
    }

    /// Anything but a branch or a loop.
    fn instruction(&mut self, op: Op, emit: &mut impl FnMut(Op)) {
        let op = self.rewrite(op);
        let formula = match op {
            Op::Copy { dst, src } => return self.copy(Dest::Reg(dst), Leaf::Word(src), emit),
            Op::Assign { dst, src } => return self.copy(Dest::Buf(dst), Leaf::Data(src), emit),
            Op::Unary { dst, op, src } => Some((dst, Formula::Unary(op, self.values.of_word(src)))),
            Op::Binary {
                dst,
                op,
                left,
                right,
            } => {
                let (left, right) = (self.values.of_word(left), self.values.of_word(right));
                Some((dst, Formula::Binary(op, left, right)))
            }
            _ => None,
        };
        let Some((dst, formula)) = formula else {
            return self.compute(result_bounds(&op), None, op, emit);
        };
        let word = |value| {
            self.values
                .word(value)
                .expect("simplify names only readable values")
        };
        match simplify(formula, &self.values) {
            Simplest::Value(value) => self.copy(Dest::Reg(dst), Leaf::Word(word(value)), emit),
            Simplest::Formula(formula, bounds) => {
                let op = match formula {
                    Formula::Unary(op, src) => Op::Unary {
                        dst,
                        op,
                        src: word(src),
                    },
                    Formula::Binary(op, left, right) => Op::Binary {
                        dst,
                        op,
                        left: word(left),
                        right: word(right),
                    },
                };
                self.compute(bounds, Some(formula), op, emit);
            }
        }
    }

    fn copy(&mut self, dest: Dest, source: Leaf, emit: &mut impl FnMut(Op)) {
        let value = self.values.of_leaf(source);
        let op = match (dest, source) {
            (Dest::Reg(dst), Leaf::Word(src)) => Op::Copy { dst, src },
            (Dest::Buf(dst), Leaf::Data(src)) => Op::Assign { dst, src },
            _ => unreachable!("a word is copied to a register, and bytes to a buffer"),
        };
        if self.values.is_exposed(dest) || !self.fits_unchanged(source, self.shape(dest)) {
            self.overwrite(&op, Bounds::ANY, None);
        } else if self.values.holds(dest, value) {
            return;
        } else {
            self.values.bind(Variable::Local(dest), value);
        }
        emit(op);
    }

    /// Whether `source` can stand in for a copy of it that has this shape.
    fn fits_unchanged(&self, source: Leaf, shape: Shape) -> bool {
        match source {
            Leaf::Word(_) => true,
            Leaf::Data(Data::Buf(buf)) => match (self.shapes[buf.index()], shape) {
                (Shape::Text(from), Shape::Text(to)) | (Shape::Bytes(from), Shape::Bytes(to)) => {
                    from <= to
                }
                (from, to) => from == to,
            },
            Leaf::Data(Data::Const(id)) => {
                let constant = &self.context.constants[id.index()];
                match shape {
                    Shape::Text(size) => constant.len() <= size as usize && !constant.contains(&0),
                    Shape::Bytes(size) => constant.len() <= size as usize,
                    Shape::Block(size) => constant.len() == size as usize,
                    Shape::Word | Shape::Stack { .. } => false,
                }
            }
        }
    }
}

fn result_bounds(op: &Op) -> Bounds {
    match *op {
        Op::Input { input, .. } => Bounds::of_input(input),
        Op::Load { int, .. } | Op::Get { int, .. } => Bounds::of_int(int),
        Op::Equal { .. } => Bounds::BOOL,
        Op::Length { .. } | Op::MapLength { .. } => Bounds::of_int(Int::U32),
        Op::Find { .. } => Bounds::new(-1, u32::MAX.into()),
        _ => Bounds::ANY,
    }
}
