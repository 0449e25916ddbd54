//! Divides a deferred probe in two.
//!
//! The late half is the probe's own body, in which each read of the machine gives what the early
//! half captured. The early half is that body with no maps and no output. Where a map decides a
//! branch it takes both ways, so it captures all that the late half can ask for. It also works out
//! as it runs which values are known after all, so that `/pid == 1 && @busy[tid]/` sends nothing
//! for other processes.

use foldhash::{HashMap, HashSet};
use sonde_dsl::engine::{EngineError, Result};
use sonde_dsl::ir::{Action, BinaryOp, Block, Buf, ConstId, Data, Dest, Event, EventField};
use sonde_dsl::ir::{EventId, Function, Input, Inst, Leaf, Op, Operand, Probe, Program, Reg};
use sonde_dsl::ir::{Shape, SiteId, Word, walk, walk_mut};
use sonde_dsl::types::{Int, Stack, StackMode, Type};

use super::taint::Taint;
use super::{Halves, new_reg};

const YES: Word = Word::Imm(1);
const NO: Word = Word::Imm(0);

/// The early half sends `event`.
pub fn divide(probe: &Probe, program: &Program, event: EventId) -> Result<Halves> {
    let mut early = Function {
        code: Vec::new(),
        ..probe.body.clone()
    };
    let mut divider = Divider {
        taint: Taint::of(&probe.body.code, program),
        whole: &probe.body.code,
        has_effect: new_reg(&mut early.regs),
        site: probe.site,
        known: HashMap::default(),
        captured: Vec::new(),
        early,
    };
    let mut late = probe.body.clone();
    late.code = divider.block(&probe.body.code, YES)?;
    divider.leave();
    let shapes = Vec::from_iter(divider.captured.iter().map(|&dest| divider.shape(dest)));
    let early = optimized(divider.finish(), probe, program, event);
    Ok(Halves {
        early,
        late,
        shapes,
    })
}

/// A type whose one leaf has this shape.
pub fn type_of(shape: &Shape) -> Type {
    match *shape {
        Shape::Word => Type::U64,
        Shape::Text(size) => Type::String(size + 1),
        Shape::Bytes(size) => Type::Buffer(size),
        Shape::Block(size) => Type::Array(Type::Int(Int::U8).into(), size),
        Shape::Stack { user, limit } => {
            let mode = StackMode::default();
            Type::Stack(Stack { user, mode, limit })
        }
    }
}

fn optimized(body: Function, probe: &Probe, program: &Program, event: EventId) -> Function {
    let mut alone = Program {
        probes: vec![Probe {
            body,
            ..probe.clone()
        }],
        events: vec![Event {
            action: Action::Print,
            arguments: Vec::new(),
            site: probe.site,
        }],
        ..program.clone()
    };
    sonde_dsl::optimize::optimize(&mut alone);
    let mut body = alone.probes.remove(0).body;
    walk_mut(&mut body.code, &mut |inst| {
        if let Op::Emit { event: own, .. } = &mut inst.op {
            *own = event;
        }
    });
    body
}

fn acts_on_machine(op: &Op) -> bool {
    use Op::{DebugPrint, Override, Signal, WriteUser};
    matches!(
        op,
        Signal { .. } | WriteUser { .. } | Override { .. } | DebugPrint { .. }
    )
}

fn refusal(site: SiteId, what: &str) -> EngineError {
    let message = format!(
        "This probe shares a map with a dotnet probe, directly or through others, so it runs \
         after its event and cannot {what}."
    );
    let remedy = "Do this in another probe, which uses none of those maps.";
    EngineError::new(message).at(site).with_remedy(remedy)
}

struct Divider<'a> {
    taint: Taint<'a>,
    whole: &'a [Inst],
    /// Its code is the block that is being written.
    early: Function,
    site: SiteId,
    /// For a tainted register, one that says whether its value is right.
    known: HashMap<Reg, Reg>,
    /// Whether the late half may do anything.
    has_effect: Reg,
    captured: Vec<Dest>,
}

impl Divider<'_> {
    /// Writes the early half of `block` and gives the late one. `is_certain` says whether the
    /// late half will come here too.
    fn block(&mut self, block: &[Inst], is_certain: Word) -> Result<Block> {
        let mut late = Block::new();
        for inst in block {
            self.site = inst.site;
            let mut inst = inst.clone();
            match &mut inst.op {
                Op::If {
                    condition,
                    then,
                    otherwise,
                } => self.branch(*condition, [then, otherwise], is_certain)?,
                Op::Return(_) => self.when(is_certain, |this| this.leave()),
                op if acts_on_machine(op) => return Err(refusal(inst.site, "act on it")),
                op if op.is_loop()
                    || self.taint.reads_machine(op)
                    || self.taint.has_early_map(op) =>
                {
                    late.extend(self.capture(inst)?);
                    continue;
                }
                op => self.compute(op, is_certain),
            }
            late.push(inst);
        }
        Ok(late)
    }

    fn branch(&mut self, condition: Word, ways: [&mut Block; 2], is_certain: Word) -> Result<()> {
        let is_known = self.is_known(Leaf::Word(condition));
        let is_certain = self.binary(BinaryOp::And, is_certain, is_known);
        let is_unknown = self.binary(BinaryOp::Eq, is_known, NO);
        let may_go = [BinaryOp::Ne, BinaryOp::Eq].map(|test| {
            let goes = self.binary(test, condition, NO);
            self.binary(BinaryOp::Or, goes, is_unknown)
        });
        for (way, may_go) in ways.into_iter().zip(may_go) {
            *way = self.when(may_go, |this| this.block(way, is_certain))?;
        }
        Ok(())
    }

    fn compute(&mut self, op: &Op, mut is_known: Word) {
        if op.has_effects() {
            self.set(self.has_effect, YES);
        }
        if op.map().is_some() || op.has_effects() {
            return self.forget(&op.writes());
        }
        for leaf in op.reads() {
            let operand = self.is_known(leaf);
            is_known = self.binary(BinaryOp::And, is_known, operand);
        }
        match op.writes()[..] {
            [dest] if !self.taint.has(dest) => self.emit(op.clone()),
            [Dest::Reg(reg)] if op.reads().iter().all(|it| matches!(it, Leaf::Word(_))) => {
                self.emit(op.clone());
                let flag = self.flag(reg);
                self.set(flag, is_known);
            }
            ref dests => self.forget(dests),
        }
    }

    /// A read of the machine or of a map about it, or a loop.
    fn capture(&mut self, mut inst: Inst) -> Result<Block> {
        let (mut written, mut acts, mut has_early_map) = (Vec::new(), false, false);
        walk(std::slice::from_ref(&inst), &mut |inner| {
            written.extend(inner.op.writes());
            acts |= acts_on_machine(&inner.op);
            has_early_map |= self.taint.has_early_map(&inner.op);
        });
        if acts {
            return Err(refusal(inst.site, "act on it"));
        }
        let mut late = Block::new();
        if self.taint.reads_machine(&inst.op) {
            late.push(self.capture_read(&inst)?);
        } else if self.taint.is_early(&inst) && !written.iter().any(|&it| self.taint.has(it)) {
            let results = self.read_outside(&inst, written);
            self.early.code.push(inst);
            for dest in results {
                let copy = self.new_variable(dest);
                self.emit(assign(copy, dest.into()));
                late.push(self.recall(dest, copy));
            }
        } else if has_early_map {
            return Err(refusal(inst.site, "look at a task that depends on a map"));
        } else {
            let mut outcome = Ok(());
            walk_mut(std::slice::from_mut(&mut inst), &mut |inner| {
                if self.taint.reads_machine(&inner.op) {
                    match self.capture_read(inner) {
                        Ok(recalled) => *inner = recalled,
                        Err(error) => outcome = Err(error),
                    }
                }
            });
            outcome?;
            self.forget(&written);
            self.set(self.has_effect, YES);
            late.push(inst);
        }
        Ok(late)
    }

    fn capture_read(&mut self, inst: &Inst) -> Result<Inst> {
        if !self.taint.is_early(inst) {
            return Err(refusal(inst.site, "read memory that depends on a map"));
        }
        let (mut op, dest) = (inst.op.clone(), inst.op.writes()[0]);
        let copy = self.new_variable(dest);
        op.each_operand_mut(|operand| match (operand, copy) {
            (Operand::Reg(reg), Dest::Reg(copy)) => *reg = copy,
            (Operand::Buf(buf), Dest::Buf(copy)) => *buf = copy,
            _ => {}
        });
        self.emit(op);
        match self.taint.has(dest) {
            true => self.forget(&[dest]),
            false => self.emit(assign(dest, copy.into())),
        }
        Ok(self.recall(dest, copy))
    }

    /// Those of a loop's variables that the rest of the probe reads.
    fn read_outside(&self, inst: &Inst, mut written: Vec<Dest>) -> Vec<Dest> {
        let mut reads = HashMap::<Leaf, i32>::default();
        for (code, step) in [(self.whole, 1), (std::slice::from_ref(inst), -1)] {
            walk(code, &mut |inner| {
                for leaf in inner.op.reads() {
                    *reads.entry(leaf).or_default() += step;
                }
            });
        }
        let mut seen = HashSet::default();
        written.retain(|&dest| reads.get(&dest.into()) > Some(&0) && seen.insert(dest));
        written
    }

    /// Sends `copy`, and gives the instruction with which the late half gets it.
    fn recall(&mut self, dest: Dest, copy: Dest) -> Inst {
        let offset = self.captured.len() as u32;
        self.captured.push(copy);
        let (int, field) = (Int::U64, EventField::Named(ConstId(offset)));
        let input = Input::Context { offset, int };
        let op = match dest {
            Dest::Reg(dst) => Op::Input { dst, input },
            Dest::Buf(dst) => Op::Field { dst, field },
        };
        let site = self.site;
        Inst { op, site }
    }

    fn leave(&mut self) {
        let (event, arguments) = (EventId(0), Vec::new());
        self.when(self.has_effect.into(), |this| {
            this.emit(Op::Emit { event, arguments });
        });
        self.emit(Op::Return(NO));
    }

    /// Fills in what is sent. Every variable starts as zero, since the early half takes paths
    /// that the script did not have.
    fn finish(mut self) -> Function {
        let mut code = std::mem::take(&mut self.early.code);
        walk_mut(&mut code, &mut |inst| {
            if let Op::Emit { arguments, .. } = &mut inst.op {
                arguments.extend(self.captured.iter().map(|&dest| Leaf::from(dest)));
            }
        });
        for reg in (0..self.early.regs).map(Reg) {
            self.set(reg, NO);
        }
        for dst in (0..self.early.bufs.len() as u32).map(Buf) {
            self.emit(assign(Dest::Buf(dst), Leaf::Data(Data::EMPTY)));
        }
        self.early.code.append(&mut code);
        self.early
    }

    fn shape(&self, dest: Dest) -> Shape {
        match dest {
            Dest::Reg(_) => Shape::Word,
            Dest::Buf(buf) => self.early.bufs[buf.index()],
        }
    }

    fn new_variable(&mut self, like: Dest) -> Dest {
        match self.shape(like) {
            Shape::Word => Dest::Reg(new_reg(&mut self.early.regs)),
            shape => {
                self.early.bufs.push(shape);
                Dest::Buf(Buf(self.early.bufs.len() as u32 - 1))
            }
        }
    }

    fn flag(&mut self, reg: Reg) -> Reg {
        let flag = self.known.entry(reg);
        *flag.or_insert_with(|| new_reg(&mut self.early.regs))
    }

    fn is_known(&mut self, leaf: Leaf) -> Word {
        match leaf {
            _ if !self.taint.has(leaf) => YES,
            Leaf::Word(Word::Reg(reg)) => self.flag(reg).into(),
            _ => NO,
        }
    }

    fn forget(&mut self, dests: &[Dest]) {
        for &dest in dests {
            if let Dest::Reg(reg) = dest {
                let flag = self.flag(reg);
                self.set(flag, NO);
            }
        }
    }

    fn when<T>(&mut self, condition: Word, write: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::take(&mut self.early.code);
        let result = write(self);
        let then = std::mem::replace(&mut self.early.code, outer);
        self.emit(Op::If {
            condition,
            then,
            otherwise: Block::new(),
        });
        result
    }

    fn binary(&mut self, op: BinaryOp, left: Word, right: Word) -> Word {
        let dst = new_reg(&mut self.early.regs);
        self.emit(Op::Binary {
            dst,
            op,
            left,
            right,
        });
        dst.into()
    }

    fn set(&mut self, dst: Reg, src: Word) {
        self.emit(Op::Copy { dst, src });
    }

    fn emit(&mut self, op: Op) {
        let site = self.site;
        self.early.code.push(Inst { op, site });
    }
}

fn assign(dest: Dest, leaf: Leaf) -> Op {
    match (dest, leaf) {
        (Dest::Reg(dst), Leaf::Word(src)) => Op::Copy { dst, src },
        (Dest::Buf(dst), Leaf::Data(src)) => Op::Assign { dst, src },
        _ => unreachable!("a copy has the shape of its source"),
    }
}
