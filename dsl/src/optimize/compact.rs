//! Drops unused registers, buffers and events, and closes the gaps in their numbers.

use crate::ir::{Action, Data, Function, Op, Operand, Program, Word, walk_mut};

/// New numbers, in order of first use.
struct Numbering {
    new: Vec<Option<u32>>,
    old: Vec<usize>,
}

impl Numbering {
    fn new(count: usize) -> Self {
        Self {
            new: vec![None; count],
            old: Vec::new(),
        }
    }

    fn renumber(&mut self, number: &mut u32) {
        *number = *self.new[*number as usize].get_or_insert_with(|| {
            self.old.push(*number as usize);
            self.old.len() as u32 - 1
        });
    }

    fn select<T: Clone>(&self, items: &[T]) -> Vec<T> {
        self.old.iter().map(|&old| items[old].clone()).collect()
    }
}

pub fn renumber_variables(function: &mut Function) {
    let mut regs = Numbering::new(function.regs as usize);
    let mut bufs = Numbering::new(function.bufs.len());
    walk_mut(&mut function.code, &mut |inst| {
        inst.op.each_operand_mut(|operand| match operand {
            Operand::Word(Word::Reg(reg)) | Operand::Reg(reg) => regs.renumber(&mut reg.0),
            Operand::Data(Data::Buf(buf))
            | Operand::Buf(buf)
            | Operand::Updated(buf)
            | Operand::Exposed(buf) => bufs.renumber(&mut buf.0),
            Operand::Word(Word::Imm(_)) | Operand::Data(Data::Const(_)) => {}
        });
    });
    function.regs = regs.old.len() as u32;
    function.bufs = bufs.select(&function.bufs);
}

pub fn remove_unused_events(program: &mut Program) {
    let mut events = Numbering::new(program.events.len());
    for probe in &mut program.probes {
        walk_mut(&mut probe.body.code, &mut |inst| {
            if let Op::Emit { event, .. } = &mut inst.op {
                events.renumber(&mut event.0);
            }
        });
    }
    // An event that a speculation holds is named only by the one that carries it.
    for carrier in events.old.clone() {
        if let Action::Hold(held) = &mut program.events[carrier].action {
            events.renumber(&mut held.0);
        }
    }
    program.events = events.select(&program.events);
}
