//! Makes the front end's naive IR small, in time linear in its size.
//!
//! What an optimised program does, the naive one could have done too. Two things differ: a read
//! that is unused or repeated is not made, so its failure is not counted; and two pairs of steps
//! become single steps that lose no concurrent update (`@x = @x + n`, and `print` with `clear`).

mod algebra;
mod bounds;
mod compact;
mod copies;
mod dead;
mod fuse;
mod propagate;
mod sink;
mod values;

use foldhash::HashSet;

use crate::ir::{Buf, Function, Op, Program, walk};

pub fn optimize(program: &mut Program) {
    for probe in &mut program.probes {
        let body = &mut probe.body;
        let context = propagate::Context {
            constants: &program.constants,
            tables: &program.tables,
            single_point: probe.points.len() == 1,
        };
        propagate::propagate(body, context);
        dead::remove_dead_code(body);
        copies::remove_copies(body);
        dead::remove_dead_code(body);
        sink::sink_prints(body, &program.events);
        fuse::fuse_prints(body, &mut program.events);
        compact::renumber_variables(body);
    }
    compact::remove_unused_events(program);
}

/// The buffers whose address is taken. Any read of memory may read them, so passes leave them be.
fn exposed_buffers(function: &Function) -> HashSet<Buf> {
    let mut exposed = HashSet::default();
    walk(&function.code, &mut |inst| {
        if let Op::AddressOf { src, .. } = inst.op {
            exposed.insert(src);
        }
    });
    exposed
}
