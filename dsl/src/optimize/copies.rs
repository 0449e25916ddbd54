//! Removes writes that are overwritten unread, and copies from a temporary that could have been
//! computed in place. Both are what propagation leaves of a variable that is assigned often.

use foldhash::{HashMap, HashSet};

use crate::ir::{Block, Buf, Data, Dest, Function, Inst, Leaf, Op, Operand, Shape, Word, walk};

pub fn remove_copies(function: &mut Function) {
    let mut reads = HashMap::default();
    walk(&function.code, &mut |inst| {
        for leaf in inst.op.reads() {
            *reads.entry(leaf).or_default() += 1;
        }
    });
    let pass = Pass {
        reads,
        exposed: super::exposed_buffers(function),
        shapes: &function.bufs,
    };
    pass.block(&mut function.code);
}

struct Pass<'a> {
    reads: HashMap<Leaf, u32>,
    exposed: HashSet<Buf>,
    shapes: &'a [Shape],
}

impl Pass<'_> {
    fn block(&self, block: &mut Block) {
        // Last first.
        let mut kept: Block = Vec::with_capacity(block.len());
        let mut overwritten = HashSet::<Leaf>::default();
        while let Some(mut inst) = block.pop() {
            inst.op
                .blocks_mut()
                .into_iter()
                .for_each(|nested| self.block(nested));
            if inst.op.is_jump() || !inst.op.blocks().is_empty() {
                overwritten = HashSet::default();
                kept.push(inst);
                continue;
            }
            let writes = inst.op.writes();
            let unread = |dest: &Dest| overwritten.contains(&(*dest).into());
            if !inst.op.has_effects() && writes.iter().all(unread) {
                continue;
            }
            if kept.last().is_some_and(|next| self.absorb(&mut inst, next)) {
                kept.pop();
            }
            let hidden =
                |dest: &Dest| !matches!(dest, Dest::Buf(buf) if self.exposed.contains(buf));
            overwritten.extend(inst.op.writes().into_iter().filter(hidden).map(Leaf::from));
            for leaf in inst.op.reads() {
                overwritten.remove(&leaf);
            }
            kept.push(inst);
        }
        kept.reverse();
        *block = kept;
    }

    /// If `next` is the only reader of a result of `inst`, and just copies it, makes `inst` write
    /// to the copy's destination.
    #[rustfmt::skip]
    fn absorb(&self, inst: &mut Inst, next: &Inst) -> bool {
        let (to, from) = match next.op {
            Op::Copy { dst, src: Word::Reg(src) } => (Dest::Reg(dst), Dest::Reg(src)),
            Op::Assign { dst, src: Data::Buf(src) }
                if self.shapes[dst.index()] == self.shapes[src.index()]
                    && !self.exposed.contains(&dst)
                    && !inst.op.reads().contains(&Dest::Buf(dst).into()) =>
            {
                (Dest::Buf(dst), Dest::Buf(src))
            }
            _ => return false,
        };
        let writes = inst.op.writes();
        if self.reads[&from.into()] != 1 || !writes.contains(&from) || writes.contains(&to) {
            return false;
        }
        inst.op.each_operand_mut(|operand| match (operand, to) {
            (Operand::Reg(reg), Dest::Reg(to)) if Dest::Reg(*reg) == from => *reg = to,
            (Operand::Buf(buf), Dest::Buf(to)) if Dest::Buf(*buf) == from => *buf = to,
            _ => {}
        });
        true
    }
}
