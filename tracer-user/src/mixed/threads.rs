//! Thread-local variables that both kinds of probe use.
//!
//! The kernel names a thread by the address of its task, which a `dotnet` probe cannot know, and
//! the evaluator names it by its id.

use foldhash::HashSet;
use sonde_dsl::ir::{BinaryOp, Block, Input, Inst, Op, Program, Purpose, Word, walk};

use crate::needs;

/// Keeps the probe that cleans up after dead tasks away from the thread-locals of `dotnet` probes,
/// in which it would find nothing. Gives whether there are any.
pub fn release_from_upkeep(program: &mut Program) -> bool {
    let (mut maps, mut has_locals) = (HashSet::default(), false);
    for probe in program.probes.iter().filter(|it| needs::is_dotnet(it)) {
        walk(&probe.body.code, &mut |inst| {
            maps.extend(inst.op.map());
            has_locals |= names_thread(&inst.op);
        });
    }
    let is_needless = |op: &Op| matches!(op, Op::MapDelete { map, .. } if maps.contains(map));
    for probe in &mut program.probes {
        if probe.purpose == Purpose::Upkeep {
            probe.body.code.retain(|inst| !is_needless(&inst.op));
        }
    }
    has_locals
}

fn names_thread(op: &Op) -> bool {
    matches!(op, Op::Input { input, .. } if *input == Input::Thread)
}

/// Makes a deferred probe name threads as the evaluator does.
pub fn name_by_id(block: &mut Block) {
    for mut inst in std::mem::take(block) {
        inst.op.blocks_mut().into_iter().for_each(name_by_id);
        let Op::Input {
            dst,
            input: Input::Thread,
        } = inst.op
        else {
            block.push(inst);
            continue;
        };
        let (input, site) = (Input::Tid, inst.site);
        let shift = Op::Binary {
            dst,
            op: BinaryOp::Shl,
            left: dst.into(),
            right: Word::Imm(Input::THREAD_SHIFT.into()),
        };
        block.extend([Op::Input { dst, input }, shift].map(|op| Inst { op, site }));
    }
}
